apiVersion: v1
kind: Service
metadata:
  name: {{ include "convserve.name" . }}
  labels: {{- include "convserve.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "convserve.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: 8001
      targetPort: grpc
      appProtocol: {{ if .Values.tls.secretName }}tls{{ else }}kubernetes.io/h2c{{ end }}
    {{- if (.Values.http).enabled }}
    - {{ include "convserve.httpPort" . }}
    {{- end }}
---
# Resolves to every ready pod. Metrics are only here, so that no load balancer publishes them.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "convserve.name" . }}-headless
  labels:
    {{- include "convserve.labels" . | nindent 4 }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  selector: {{- include "convserve.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
    - {name: metrics, port: 8002, targetPort: metrics}
    {{- if (.Values.http).enabled }}
    - {{ include "convserve.httpPort" . }}
    {{- end }}

{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if not (or .cpuUtilization .queueDepth) }}
{{- fail "autoscaling needs cpuUtilization or queueDepth" }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "convserve.name" $ }}
  labels: {{- include "convserve.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "convserve.name" $ }}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    {{- with .cpuUtilization }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ . }}}
    {{- end }}
    {{- with .queueDepth }}
    - type: Pods
      pods:
        metric: {name: convserve_queue_depth}
        target: {type: AverageValue, averageValue: {{ quote . }}}
    {{- end }}
{{- end }}
{{- end }}

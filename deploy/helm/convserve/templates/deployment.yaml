{{- $probePort := include "convserve.probePort" . }}
{{- $exitTimeout := required "settings.exit-timeout-secs is needed for the grace period" (index .Values.settings "exit-timeout-secs") }}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- $rollingUpdate := dict "maxSurge" 1 "maxUnavailable" 0 }}
{{- if gt (int .Values.gpus) 0 }}
{{- $rollingUpdate = dict "maxSurge" 0 "maxUnavailable" 1 }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .Values.gpus)) }}
{{- end }}
{{- $emptyDir := dict "emptyDir" dict }}
{{- $spillVolume := deepCopy (.Values.spill.volume | default $emptyDir) }}
{{- $spillSize := (include "convserve.spill" . | fromJson).size }}
{{- if and $spillSize (hasKey $spillVolume "emptyDir") }}
{{- $_ := set $spillVolume "emptyDir" (merge ($spillVolume.emptyDir | default dict) (dict "sizeLimit" $spillSize)) }}
{{- /* Kubernetes takes a limit without a request for both, and refuses a request above the limit. */}}
{{- $given := merge dict ($resources.requests | default dict) ($resources.limits | default dict) }}
{{- if not (or $spillVolume.emptyDir.medium (hasKey $given "ephemeral-storage")) }}
{{- $_ = set $resources "requests" (set ($resources.requests | default dict) "ephemeral-storage" $spillSize) }}
{{- end }}
{{- end }}
{{- $modelsClaim := dict "persistentVolumeClaim" (dict "claimName" .Values.models.claimName "readOnly" true) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "convserve.name" . }}
  labels: {{- include "convserve.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy: {{- .Values.strategy | default (dict "rollingUpdate" $rollingUpdate) | toYaml | nindent 4 }}
  selector:
    matchLabels: {{- include "convserve.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "convserve.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # They would arrive as CONVSERVE_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.preStopSeconds $exitTimeout 5 }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "serviceAccountName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" "initContainers" }}
      {{- with index $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "convserve.selector" . | nindent 14 }}
      containers:
        - name: convserve
          image: {{ include "convserve.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            {{- include "convserve.flags" . | trim | nindent 12 }}
          {{- with .Values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
            {{- if (.Values.http).enabled }}
            - {name: http, containerPort: 8000}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: health, containerPort: {{ $probePort }}}
            {{- end }}
          startupProbe:
            grpc: {port: {{ $probePort }}, service: liveness}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div .Values.startupSeconds 2 | max 1 }}
          livenessProbe:
            grpc: {port: {{ $probePort }}, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: {{ $probePort }}}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ .Values.preStopSeconds | quote }}]
          resources: {{- toYaml $resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: models
              mountPath: /models
              readOnly: true
              {{- with .Values.models.subPath }}
              subPath: {{ quote . }}
              {{- end }}
            - {name: spill, mountPath: /var/tmp}
            - {name: cache, mountPath: /var/cache/convserve}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/convserve/tls, readOnly: true}
            {{- end }}
            {{- if (.Values.tokens).secretName }}
            - {name: tokens, mountPath: /etc/convserve/tokens, readOnly: true}
            {{- end }}
      volumes:
        - name: models
          {{- .Values.models.volume | default $modelsClaim | toYaml | nindent 10 }}
        - name: spill
          {{- $spillVolume | toYaml | nindent 10 }}
        - name: cache
          {{- .Values.cache.volume | default $emptyDir | toYaml | nindent 10 }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with (.Values.tokens).secretName }}
        {{- /* Mounted whole. With subPath, or items that name a removed key, revoked tokens would stay. */}}
        - name: tokens
          secret: {secretName: {{ quote . }}}
        {{- end }}

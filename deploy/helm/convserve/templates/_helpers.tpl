{{/* Short enough to stay a DNS label with -headless after it. */}}
{{- define "convserve.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-convserve") (contains "convserve" .Release.Name) -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "convserve.selector" -}}
app.kubernetes.io/name: convserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "convserve.labels" -}}
{{ include "convserve.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "convserve.image" -}}
{{- $suffix := ternary "-cuda" "" (gt (int .Values.gpus) 0) -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default (print .Chart.AppVersion $suffix) }}
{{- end }}

{{/* The kubelet's gRPC probes cannot speak TLS, so with TLS they get a port of their own. */}}
{{- define "convserve.probePort" -}}
{{ if .Values.tls.secretName }}8003{{ else }}8001{{ end }}
{{- end }}

{{/* For both Services. */}}
{{- define "convserve.httpPort" -}}
{name: http, port: 8000, targetPort: http, appProtocol: {{ if .Values.tls.secretName }}https{{ else }}http{{ end }}}
{{- end }}

{{/*
Writes a size as Kubernetes does. The server also takes 2GiB and 2 gb, and to it 500m is 500M.
*/}}
{{- define "convserve.quantity" -}}
{{- $written := ternary . (toJson .) (kindIs "string" .) -}}
{{- $size := $written | nospace | lower | trimSuffix "b" -}}
{{- if not (and (regexMatch `^(\d+\.?\d*|\.\d+)([kmgtp]i?|e\+?\d+)?$` $size) (regexMatch `^[0.]*[1-9]` $size)) -}}
  {{- fail (printf "the spill size '%s' is not a size such as 500Mi or 20G" $written) -}}
{{- end -}}
{{- hasSuffix "k" $size | ternary $size ($size | upper | replace "I" "i" | replace "E" "e") -}}
{{- end }}

{{/*
As JSON: the room that spill files may take, and the value for --max-spill-bytes if the chart must
give one. The user's own setting or variable comes first. Either is empty if there is none.
*/}}
{{- define "convserve.spill" -}}
{{- $setting := index .Values.settings "max-spill-bytes" -}}
{{- $variable := dict -}}
{{- range .Values.env -}}
  {{- if eq .name "CONVSERVE_MAX_SPILL_BYTES" }}{{ $variable = . }}{{ end -}}
{{- end -}}
{{- $size := "" -}}
{{- $follows := false -}}
{{- if not (has $setting (list "" nil)) -}}
  {{- $size = $setting -}}
{{- else if $variable -}}
  {{- $size = $variable.value -}}
{{- else if kindIs "string" $setting -}}
  {{- $size = ((.Values.spill.volume).emptyDir).sizeLimit | default .Values.spill.size -}}
  {{- $follows = true -}}
{{- end -}}
{{- $quantity := "" -}}
{{- if not (has $size (list "" nil)) }}{{ $quantity = include "convserve.quantity" $size }}{{ end -}}
{{- dict "size" $quantity "flag" (ternary $quantity "" $follows) | toJson -}}
{{- end }}

{{/* `helm upgrade --reuse-values` may leave out `http` and `tokens`, which are then off. */}}
{{- define "convserve.flags" -}}
{{- $flags := dict "model-repository" "/models" "host" "0.0.0.0" "grpc-port" 8001 "metrics-port" 8002 -}}
{{- $_ := set $flags "spill-dir" "/var/tmp" -}}
{{- $_ = set $flags "cache-dir" "/var/cache/convserve" -}}
{{- if .Values.tls.secretName -}}
  {{- $_ = set $flags "grpc-server-cert" "/etc/convserve/tls/tls.crt" -}}
  {{- $_ = set $flags "grpc-server-key" "/etc/convserve/tls/tls.key" -}}
  {{- $_ = set $flags "health-port" (include "convserve.probePort" .) -}}
  {{- if .Values.tls.mutual -}}
    {{- $_ = set $flags "grpc-root-cert" "/etc/convserve/tls/ca.crt" -}}
    {{- $_ = set $flags "grpc-use-ssl-mutual" true -}}
  {{- end -}}
{{- else if .Values.tls.mutual -}}
  {{- fail "tls.mutual needs tls.secretName" -}}
{{- end -}}

{{- $_ = set $flags "allow-http" (not (empty (.Values.http).enabled)) -}}
{{- if (.Values.http).enabled -}}
  {{- $_ = set $flags "http-port" 8000 -}}
  {{- with .Values.http.allowOrigins }}{{ $_ = set $flags "http-allow-origin" . }}{{ end -}}
{{- end -}}

{{/* A mistake here must not leave the server open. */}}
{{- $tokens := .Values.tokens | default dict -}}
{{- range keys (omit $tokens "secretName" "userKey" "adminKey") -}}
  {{- fail (printf "tokens.%s is not a value; put tokens in a Secret, and give tokens.secretName" .) -}}
{{- end -}}
{{- if $tokens.secretName -}}
  {{- if not (or $tokens.userKey $tokens.adminKey) -}}
    {{- fail "tokens.secretName needs tokens.userKey or tokens.adminKey" -}}
  {{- end -}}
  {{- with $tokens.userKey }}{{ $_ = set $flags "token-file" (print "/etc/convserve/tokens/" .) }}{{ end -}}
  {{- with $tokens.adminKey }}{{ $_ = set $flags "admin-token-file" (print "/etc/convserve/tokens/" .) }}{{ end -}}
{{- else if or $tokens.adminKey (ne (toString ($tokens.userKey | default "tokens")) "tokens") -}}
  {{- fail "tokens.userKey and tokens.adminKey need tokens.secretName" -}}
{{- end -}}

{{/* An IPv6 cluster needs another host. */}}
{{- range $name, $value := .Values.settings -}}
  {{- if and (hasKey $flags $name) (ne $name "host") -}}
    {{- fail (printf "settings.%s is set by the chart" $name) -}}
  {{- end -}}
  {{- if not (kindIs "invalid" $value) }}{{ $_ = set $flags $name $value }}{{ end -}}
{{- end -}}

{{- if has (get $flags "max-spill-bytes") (list "") -}}
  {{- $_ = unset $flags "max-spill-bytes" -}}
  {{- with (include "convserve.spill" . | fromJson).flag }}{{ $_ = set $flags "max-spill-bytes" . }}{{ end -}}
{{- end -}}

{{/* With `auto`, a pod whose GPU cannot be used would serve from the CPU and pass for healthy. */}}
{{- if and (gt (int .Values.gpus) 0) (not (hasKey $flags "devices")) -}}
  {{- $devices := list -}}
  {{- range until (int .Values.gpus) }}{{ $devices = append $devices (print "cuda:" .) }}{{ end -}}
  {{- $_ = set $flags "devices" (join "," $devices) -}}
{{- end -}}

{{/* toJson, because Helm prints large numbers with an exponent. */}}
{{- range $name, $value := $flags -}}
{{- range ternary $value (list $value) (kindIs "slice" $value) }}
- {{ printf "--%s=%s" $name (ternary . (toJson .) (kindIs "string" .)) | quote }}
{{- end -}}
{{- end -}}
{{- end }}

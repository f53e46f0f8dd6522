{{- define "undome.name" -}}
{{- .Release.Name | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{/* Takes the chart's context and a component. */}}
{{- define "undome.labels" -}}
app.kubernetes.io/name: undome
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/*
The instance that serves a camera, given the camera's name and the number of instances: the one with the highest hash
for that name. No other camera moves when a camera or an instance is added or removed.
*/}}
{{- define "undome.owner" -}}
{{- $owner := 0 }}
{{- $highest := "" }}
{{- range $instance := until (int (last .)) }}
  {{- $hash := sha256sum (printf "%s/%d" (first $) $instance) }}
  {{- if gt $hash $highest }}{{ $owner = $instance }}{{ $highest = $hash }}{{ end }}
{{- end }}
{{- $owner }}
{{- end }}

{{- define "undome.pod" -}}
automountServiceAccountToken: false
# Kubernetes would set UNDOME_HTTP_PORT and UNDOME_RTSP_PORT to URLs, for Services with those names.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "undome.container" -}}
image: {{ .Values.image | quote }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

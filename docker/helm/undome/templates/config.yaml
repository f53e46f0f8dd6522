{{- $name := include "undome.name" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "undome.labels" (list . "filter") | nindent 4 }}
data:
  {{- range $instance := until (int .Values.instances) }}
  {{- $cameras := dict }}
  {{- range $camera, $settings := $.Values.cameras }}
    {{- if and (hasKey $settings "password") (not (hasPrefix "${" (toString $settings.password))) }}
      {{- fail (printf "cameras.%s.password would be stored in a ConfigMap. Put it in the Secret and write ${ITS_KEY}" $camera) }}
    {{- end }}
    {{- if regexMatch "://[^/]*:[^$].*@" (toString $settings.url) }}
      {{- fail (printf "cameras.%s.url holds a password. Use the settings username and password" $camera) }}
    {{- end }}
    {{- if eq (include "undome.owner" (list $camera $.Values.instances)) (toString $instance) }}
      {{- $url := printf "rtsp://undome-publisher:${PUBLISH_PASSWORD}@%s-rtsp:%d/%s" $name (int $.Values.rtsp.port) $camera }}
      {{- $_ := set $cameras $camera (merge (dict "publish" $url "publish_raw" (print $url "/raw")) $settings) }}
    {{- end }}
  {{- end }}
  {{- $auth := dict "username" $.Values.username "password" "${UNDOME_PASSWORD}" }}
  {{- $config := dict "rtsp" (dict "host" "127.0.0.1") "auth" $auth "backend" $.Values.backend "cameras" $cameras }}
  {{ $name }}-{{ $instance }}.yaml: | {{- toYaml $config | nindent 4 }}
  {{- end }}
  # The passwords come from the environment. Until they do, these hashes match nothing.
  mediamtx.yml: |
    logLevel: warn
    rtmp: false
    hls: false
    webrtc: false
    srt: false
    rtspAddress: ":8654"
    rtspTransports: [tcp]
    rtspAuthMethods: [basic, digest]
    writeQueueSize: 4096
    authInternalUsers:
      - {user: undome-publisher, pass: "sha256:unset", permissions: [{action: publish}]}
      - {user: {{ .Values.username | quote }}, pass: "sha256:unset", permissions: [{action: read}]}
    paths:
      all_others:

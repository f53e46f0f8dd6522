{{- $name := include "undome.name" . }}
{{- $labels := include "undome.labels" (list . "rtsp") }}
# The central MediaMTX. Each stream keeps its URL here, whichever instance serves it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-rtsp
  labels: {{- $labels | nindent 4 }}
spec:
  # Exactly one: with two, a reader could reach the one that a stream is not published to.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "undome.pod" . | nindent 6 }}
      containers:
        - name: mediamtx
          {{- include "undome.container" . | nindent 10 }}
          command: [mediamtx, /config/mediamtx.yml]
          env:
            - name: MTX_AUTHINTERNALUSERS_0_PASS
              valueFrom: {secretKeyRef: {name: {{ quote .Values.secret }}, key: PUBLISH_PASSWORD}}
            - name: MTX_AUTHINTERNALUSERS_1_PASS
              valueFrom: {secretKeyRef: {name: {{ quote .Values.secret }}, key: UNDOME_PASSWORD}}
          ports:
            - {name: rtsp, containerPort: 8654}
          livenessProbe: {tcpSocket: {port: rtsp}}
          readinessProbe: {tcpSocket: {port: rtsp}, periodSeconds: 2}
          resources: {{ toJson .Values.rtsp.resources }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ $name }}, items: [{key: mediamtx.yml, path: mediamtx.yml}]}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-rtsp
  labels: {{- $labels | nindent 4 }}
spec:
  type: {{ .Values.rtsp.serviceType }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: rtsp, port: {{ int .Values.rtsp.port }}, targetPort: rtsp}

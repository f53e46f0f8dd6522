{{- $name := include "undome.name" . }}
{{- $labels := include "undome.labels" (list . "filter") }}
{{- $resources := deepCopy .Values.resources }}
{{- if .Values.gpu.enabled }}{{ $_ := merge $resources (dict "limits" (dict "nvidia.com/gpu" 1)) }}{{ end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  # Each pod reads the config with its own name, and applies changes to it without a restart.
  serviceName: {{ $name }}-http
  replicas: {{ int .Values.instances }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        settings: {{ printf "%s/%s" .Values.backend .Values.username | sha256sum }}
    spec:
      {{- include "undome.pod" . | nindent 6 }}
      {{- with .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: undome
          {{- include "undome.container" . | nindent 10 }}
          args: [serve, /config/$(POD_NAME).yaml]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          envFrom:
            - secretRef: {name: {{ quote .Values.secret }}}
          ports:
            - {name: http, containerPort: 8680}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources: {{ toJson $resources }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
  {{- if not .Values.persistence.enabled }}
        - {name: data, emptyDir: {}}
  {{- else }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .Values.persistence.size }}}}
        {{- with .Values.persistence.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-http
  labels: {{- $labels | nindent 4 }}
spec:
  type: {{ .Values.http.serviceType }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.http.port }}, targetPort: http}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson (merge (fromYaml $labels) .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  endpoints:
    - port: http
      basicAuth:
        username: {name: {{ quote .Values.secret }}, key: UNDOME_USERNAME}
        password: {name: {{ quote .Values.secret }}, key: UNDOME_PASSWORD}
{{- end }}

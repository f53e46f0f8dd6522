# Build it as docs/deploy.md says, and push it to a registry that your nodes reach. The central RTSP server uses it too.
image: undome:gpu
imagePullSecrets: []

# One list for the whole fleet, with the settings of undome.example.yaml. The chart sets `publish` and `publish_raw`.
# This list is stored in a ConfigMap, so write each password as a ${VARIABLE} from the Secret.
cameras: {}
#  lobby:
#    url: rtsp://camera.example/stream1
#    username: viewer
#    password: ${LOBBY_PASSWORD}

# A Secret that you create. Its keys become environment variables. It needs UNDOME_PASSWORD, for readers and HTTP,
# and PUBLISH_PASSWORD, of letters and digits, with which the instances publish to the central server.
secret: undome
username: undome

# One for each GPU: a pod that requests a GPU gets all of it, and one undome serves many cameras on it.
# Going from N to N+1 instances moves about one camera in N+1, and only onto the new instance.
instances: 1
backend: auto
gpu:
  enabled: true
  runtimeClassName: ""
resources:
  requests: {cpu: "2", memory: 3Gi}
nodeSelector: {}
tolerations: []

# TensorRT engines take minutes to build. Without a volume, a new pod builds them again while the CPU serves.
persistence:
  enabled: false
  size: 1Gi
  storageClassName: ""

rtsp:
  serviceType: ClusterIP
  port: 8654
  resources:
    requests: {cpu: 250m, memory: 128Mi}

http:
  serviceType: ClusterIP
  port: 8680

# Needs the Prometheus operator, and a key UNDOME_USERNAME in the Secret that repeats `username`.
serviceMonitor:
  enabled: false
  labels: {}

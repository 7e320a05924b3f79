image:
  # Where you pushed the image that the Dockerfile builds.
  repository: convserve
  # By default the chart's appVersion, with -cuda if gpus is not 0.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Not used with autoscaling.
replicas: 2

# NVIDIA GPUs for each replica.
gpus: 0

# The server takes its threads and its default memory limits from the container's limits.
resources:
  requests: {cpu: "2", memory: 4Gi}
  limits: {cpu: "2", memory: 4Gi}

# Flags of `convserve serve`, without the dashes. A list repeats its flag.
settings:
  strict-readiness: true
  log-format: json
  exit-timeout-secs: 25
  # Milliseconds after which gRPC and HTTP clients connect again, and so find new replicas. Calls
  # that are under way finish first. 0 sets no limit.
  grpc-max-connection-age: 120000
  # Empty follows spill.size, a size takes its place, and null sets no limit.
  max-spill-bytes: ""

# Each `volume` is a pod volume's source, such as {nfs: {server: files, path: /models}}.
models:
  # Used if there is no volume. Every replica mounts it, so it must allow ReadOnlyMany.
  claimName: models
  volume: {}
  subPath: ""
# These two are an emptyDir by default.
spill:
  # Spill files have no names, so the kubelet does not count them. This is the server's own limit,
  # the emptyDir's sizeLimit and, for an emptyDir on disk, the ephemeral-storage request. A
  # sizeLimit in `volume` takes its place, and ephemeral-storage in `resources` is left as it is.
  size: 10Gi
  volume: {}
cache:
  volume: {}

http:
  # Port 8000, with /predictions, KServe v2 and the console.
  enabled: true
  # Other sites whose pages may call, such as https://app.example.org. Without TLS or tokens, also
  # the names by which browsers reach the console, such as an ingress's models.example.org.
  allowOrigins: []

tokens:
  # A Secret of yours makes gRPC and HTTP clients send a bearer token. Changing its tokens needs no
  # restart.
  secretName: ""
  # Its keys, each with one token on a line. Either may be "". Only admins may load and unload.
  userKey: tokens
  adminKey: ""

tls:
  # A Secret with tls.crt and tls.key turns TLS on, for gRPC and HTTP.
  secretName: ""
  # Require client certificates that are signed by the Secret's ca.crt.
  mutual: false

# A stopping pod serves for this long, while its address is withdrawn from clients and proxies.
preStopSeconds: 10

# A replica that takes longer to open its devices is restarted. Loading models does not count.
startupSeconds: 300

# By default no replica goes before its successor is ready. With GPUs one goes first, since its
# successor may need the very GPUs that it holds. If there are spare ones, give
# {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}.
strategy: {}

service:
  type: ClusterIP
  annotations: {}

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # Percent of the CPU request; 0 leaves it out.
  cpuUtilization: 70
  # Waiting requests for each replica; 0 leaves it out. It suits GPUs, and needs an adapter that
  # serves convserve_queue_depth as a custom metric of pods.
  queueDepth: 0

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# These go into the pod as they are. An init container can fill the volume named models.
podAnnotations: {}
env: []
initContainers: []
serviceAccountName: ""
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

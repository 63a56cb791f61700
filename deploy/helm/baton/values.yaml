image:
  # Where you pushed the images of the Dockerfile. A published chart names the published ones.
  repository: baton
  # Default: the chart's appVersion. ROCm pools add "-rocm".
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Models to load at start and keep: owner/repo[:QUANT] on huggingface.co, an Ollama name, or a file of modelsVolume
# as /models/NAME.gguf. The coordinator is not ready until they can answer.
models: []

# A PersistentVolumeClaim of models that you already have. It is mounted read-only at /models, and each file there
# loads on the first request that names it. Workers don't need it.
modelsVolume:
  existingClaim: ""
  subPath: ""

# The key that authenticates and encrypts every link. Unless you name a Secret, one is made and kept over upgrades.
clusterKey:
  existingSecret: ""
  secretKey: cluster-key

# The key that clients must send, which is made and kept in the same way.
apiKey:
  enabled: true
  existingSecret: ""
  secretKey: api-key

coordinator:
  # More than one needs etcd, below.
  replicas: 1
  # More flags of `baton serve`, such as ["--ctx", "32768", "--kv", "q8_0"].
  args: []
  # More variables, as in a container's `env`, such as HF_TOKEN.
  env: []
  # Holds the downloaded models. Without it they are downloaded again at each start.
  persistence:
    enabled: true
    size: 50Gi
    storageClass: ""
  resources:
    requests: { cpu: 250m, memory: 512Mi }
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

# Each pool is a set of like workers. What a pool leaves out comes from poolDefaults.
pools:
  - name: cpu
    backend: cpu

poolDefaults:
  # rocm, vulkan or cpu. A GPU pool's pod never lends its CPU.
  backend: cpu
  # A StatefulSet of `replicas` workers, or a DaemonSet with one on each node that the selector matches.
  kind: StatefulSet
  replicas: 1
  # What a GPU pool's pod asks the device plugin for.
  deviceResource: amd.com/gpu
  devicesPerPod: 1
  # The ids of the groups that own /dev/kfd and /dev/dri/renderD* on these nodes: `getent group render video`.
  renderGroups: []
  # The disk cache of the worker's own layers. A DaemonSet's, or one that is not persistent, lasts as long as its pod.
  cache:
    sizeGi: 50
    persistent: true
    storageClass: ""
  args: []
  env: []
  # A CPU worker takes its threads and memory from its limits, or else from the node.
  resources:
    requests: { cpu: 500m, memory: 1Gi }
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

etcd:
  # Run a small etcd in this release. It has no TLS; a network policy lets only the coordinators in.
  enabled: false
  # 1, 3 or 5. It cannot change once installed.
  replicas: 3
  image: registry.k8s.io/etcd:3.5.21-0
  size: 1Gi
  storageClass: ""
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  # Or use one that you have.
  external:
    urls: []
    # A Secret with ca.crt, and with tls.crt and tls.key if clientCertificate is set.
    tlsSecret: ""
    clientCertificate: false
    # A Secret with username and password.
    authSecret: ""

service:
  type: ClusterIP
  httpPort: 11434
  grpcPort: 7340
  annotations: {}

# A Service through which workers outside Kubernetes can join.
externalWorkers:
  enabled: false
  type: LoadBalancer
  port: 7342
  nodePort: null
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

networkPolicy:
  enabled: true
  # Who may call the APIs, as in a NetworkPolicy's `from`. Empty means anyone.
  apiFrom: []

disruptionBudgets:
  enabled: true

# Variables for coordinators and workers alike, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: []
# text or json.
logFormat: text
# What the pods listen on. An IPv6 cluster needs "[::]".
listenHost: 0.0.0.0
# How long a worker has to hand its layers over, and a coordinator to finish its requests.
terminationGracePeriodSeconds: 120

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

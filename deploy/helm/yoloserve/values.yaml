# Build the Dockerfile's `gpu` target, push it to your registry, and name it here.
image: yoloserve:gpu
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Known names, or paths under /models. The first is the default.
models: [yolov4]

# Other options of `yoloserve serve`, with underscores. For example:
#   precision: fp32
#   watch: true
#   cors_origin: [https://app.example]
#   allowed_host: [yolo.example.com]
#   cameras:
#     door: {classes: person, lines: {entrance: [960, 0, 960, 1080]}}
settings: {}

# More variables for every Ray container, such as YOLOSERVE_MIRROR.
env: {}

# A Secret that holds the API key, or several with one on each line. Without one, the service is
# open to whoever can reach it.
apiKey:
  secretName: ""
  secretKey: api-key

# A Secret that holds the key that may add, change and remove cameras. Without one, nobody may.
adminKey:
  secretName: ""
  secretKey: admin-key

# A Secret that holds the cameras' addresses, with a NAME=URL on each line. Their options, lines and
# zones go in `settings.cameras`. See docs/cameras.md.
cameraAddresses:
  secretName: ""
  secretKey: cameras

# A Secret that holds a database's address: postgresql://USER:PASSWORD@HOST/DATABASE. Without one,
# the cameras' history, totals and edited settings are in the head's container. They are lost when
# that restarts, and at each update, during which the old and the new cluster both read each camera.
store:
  secretName: ""
  secretKey: store

# Secrets for `--webhook`, with an address on each line, `--webhook-secret` and `--mqtt`. One Secret
# may hold all three. See docs/alerts.md.
webhooks:
  secretName: ""
  secretKey: webhooks
webhookSecret:
  secretName: ""
  secretKey: webhook-secret
mqtt:
  secretName: ""
  secretKey: mqtt

# Ray Serve's autoscaling_config, counted in replicas. Worker pods follow it and the cameras.
autoscaling:
  min_replicas: 2
  max_replicas: 8
  # One full batch. Keep it well under `max_queue`, as a refused request does not count as load.
  target_ongoing_requests: 16
  upscale_delay_s: 15
  downscale_delay_s: 300

# The account of the head's and the workers' pods, as for a cloud's workload identity. With `create`,
# `name` defaults to the release's. Without it, `name` is an account that exists.
serviceAccount:
  create: false
  name: ""
  annotations: {}

worker:
  # Each pod takes one GPU, or none. For a MIG slice in place of a whole GPU, name it in
  # `resources.limits`, such as `nvidia.com/mig-1g.10gb: 1`.
  gpu: true
  # On a GPU: auto, tensorrt or fused.
  backend: auto
  # On a GPU, 2 suit yolov4, and up to 10 an H100 or yolov4-tiny. Each needs about 2 cores.
  replicasPerPod: 2
  # A multiple of 8. Cameras that find no room ask for another pod. Choose it so that their frames a
  # second stay within what a pod can detect on, beside its requests.
  camerasPerPod: 16
  # There may be as many pods as `autoscaling.max_replicas`, the cameras in `settings.cameras` or this
  # many cameras need. Further cameras crowd in, after 5 minutes.
  maxCameras: 0
  # How long Ray keeps a pod that has no replica and no camera.
  idleSeconds: 120
  resources:
    requests: {cpu: 6, memory: 12Gi}
    limits: {memory: 12Gi}
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  runtimeClassName: ""
  podAnnotations: {}
  # These run before Ray starts, and may mount the volumes `models` and `cache` to fill them.
  initContainers: []

# The head runs Ray's control plane and a proxy, and no replica.
head:
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  podAnnotations: {}
  initContainers: []

# What a node's drain must leave running. The drain waits for as long as it would break this.
podDisruptionBudget:
  enabled: false
  # A number of worker pods. Keep it under the number that `autoscaling.min_replicas` needs.
  minAvailable: 1
  # The service is down while its one head is replaced.
  keepHead: true

# Any volume source, such as `persistentVolumeClaim: {claimName: models}`. Empty means an emptyDir.
# All workers mount them, so a claim must be ReadOnlyMany (models) or ReadWriteMany (cache).
volumes:
  models: {}
  cache: {}

# KubeRay reads these when it creates the Service. To change them later, see docs/deployment.md.
service:
  type: ClusterIP
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecretName: ""
  annotations: {}

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
  # It sends the API key, without which the cameras' series are left out. If apiKey.secretKey holds
  # several keys, name an entry of the same Secret that holds only one of them.
  secretKey: ""

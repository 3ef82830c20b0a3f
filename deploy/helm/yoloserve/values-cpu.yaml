# For a cluster without GPUs: helm install -f values-cpu.yaml
image: yoloserve:cpu
models: [yolov4-tiny]

autoscaling:
  min_replicas: 1
  max_replicas: 4
  target_ongoing_requests: 8

worker:
  gpu: false
  # A replica starts a thread for each core of the pod's CPU limit.
  replicasPerPod: 1
  camerasPerPod: 8
  resources:
    requests: {cpu: 4, memory: 6Gi}
    limits: {cpu: 4, memory: 6Gi}
  tolerations: []

# docker compose up        yolov4 on the host's GPUs
# docker compose up cpu    yolov4-tiny on its CPU
#
# Any YOLOSERVE_* option can go in a file named .env. See docs/deployment.md, and for cameras
# docs/cameras.md.
name: yoloserve

x-server: &server
  pull_policy: build
  env_file:
    - path: .env
      required: false
  ports:
    # For this host only. To serve the network, set YOLOSERVE_PUBLISH=0.0.0.0:8000 and a key.
    - ${YOLOSERVE_PUBLISH:-127.0.0.1:8000}:8000
  volumes:
    - ./models:/models:ro
    - cache:/cache
    - data:/data
  init: true
  restart: unless-stopped
  # The server takes up to 60 s to finish the requests that it has accepted.
  stop_grace_period: 75s
  # Ray's object store does not fit in Docker's default of 64 MB.
  shm_size: 1gb
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # For a camera that is plugged into this host. The number is that of the host's group `video`.
  # devices: [/dev/video0]
  # group_add: ["44"]

x-environment: &environment
  YOLOSERVE_API_KEY: ${YOLOSERVE_API_KEY:-}
  YOLOSERVE_ADMIN_KEY: ${YOLOSERVE_ADMIN_KEY:-}
  # With no key, the server answers only to these names, to IP addresses and to names with no dot.
  # That keeps out a web page that points its own name at this host.
  YOLOSERVE_ALLOWED_HOST: ${YOLOSERVE_ALLOWED_HOST:-localhost}
  # NAME=URL for each camera, and a file of their lines and zones, such as /models/cameras.yaml.
  YOLOSERVE_CAMERA: ${YOLOSERVE_CAMERA:-}
  YOLOSERVE_CAMERAS: ${YOLOSERVE_CAMERAS:-}
  # The cameras' history and edited settings: a file in the volume, or postgresql://...
  YOLOSERVE_STORE: ${YOLOSERVE_STORE:-/data/store.db}
  # These must match the port and the volume above, whatever .env says.
  YOLOSERVE_CACHE_DIR: /cache
  YOLOSERVE_HOST: 0.0.0.0
  YOLOSERVE_PORT: "8000"

services:
  gpu:
    <<: *server
    image: yoloserve:gpu
    build:
      context: .
      target: gpu
      args:
        GPU_EXTRA: ${GPU_EXTRA:-tensorrt}
    environment:
      <<: *environment
      YOLOSERVE_BACKEND: ${GPU_BACKEND:-auto}
      YOLOSERVE_MODEL: ${YOLOSERVE_MODEL:-yolov4}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility, video]

  cpu:
    <<: *server
    profiles: [cpu]
    image: yoloserve:cpu
    build:
      context: .
      target: cpu
    environment:
      <<: *environment
      YOLOSERVE_BACKEND: cpu
      YOLOSERVE_MODEL: ${YOLOSERVE_MODEL:-yolov4-tiny}

volumes:
  cache:
  # `docker compose down --volumes` deletes the cameras' history.
  data:

# One box with unlike cards: a worker for those that ROCm serves, and one for an older card on Vulkan.
# Put these in deploy/.env, and run `docker compose -f deploy/compose.yaml up --build`:
#
#   BATON_CLUSTER_KEY=...    from `baton key`
#   BATON_API_KEY=...        likewise
#   RENDER_GROUP=...         the number in `getent group render`
#   ROCM_CARD=/dev/dri/renderD128
#   VULKAN_CARD=/dev/dri/renderD129

name: baton

x-baton: &baton
  image: baton
  build: { context: .. }
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # A worker hands its layers over first, and the coordinator finishes its requests.
  stop_grace_period: 2m
  environment: &environment
    BATON_CLUSTER_KEY: ${BATON_CLUSTER_KEY:?make one with baton key}

x-worker: &worker
  <<: *baton
  depends_on: [coordinator]
  group_add: ["${RENDER_GROUP:?give the number of the render group}"]

services:
  coordinator:
    <<: *baton
    # Its CPU takes what the cards cannot hold.
    command: [serve, --device=cpu, --http=0.0.0.0:11434, --grpc=0.0.0.0:7340, --cluster-listen=0.0.0.0:7342]
    hostname: coordinator
    environment:
      <<: *environment
      BATON_API_KEY: ${BATON_API_KEY:?make one with baton key}
    ports: ["127.0.0.1:11434:11434", "127.0.0.1:7340:7340"]
    volumes: ["coordinator:/var/lib/baton"]
    healthcheck:
      test: [CMD, baton, status]

  rocm:
    <<: *worker
    image: baton:latest-rocm
    build: { context: .., target: rocm }
    command: [worker, --name=rocm, --device=gpu, --join=coordinator]
    devices: [/dev/kfd, "${ROCM_CARD:-/dev/dri/renderD128}"]
    volumes: ["rocm:/var/lib/baton"]

  vulkan:
    <<: *worker
    command: [worker, --name=vulkan, --device=gpu, --join=coordinator]
    devices: ["${VULKAN_CARD:-/dev/dri/renderD129}"]
    volumes: ["vulkan:/var/lib/baton"]

volumes:
  coordinator:
  rocm:
  vulkan:

# Three NATS servers, two hosts and a projector: docker compose up -d --wait
# docs/operations.md describes it.
name: sandstate

x-base: &base
  image: sandstate
  pull_policy: never
  init: true
  restart: unless-stopped

x-nats: &nats
  <<: *base
  command: [nats-server, -c, /etc/sandstate/nats.conf]
  depends_on:
    password: { condition: service_completed_successfully }
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:8222/healthz?js-server-only=true"]
    interval: 2s
    retries: 60

x-daemon: &daemon
  <<: *base
  depends_on:
    init: { condition: service_completed_successfully }
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:7381/readyz"]
    interval: 2s
    retries: 60

x-host: &host
  <<: *daemon
  # A host mounts FUSE.
  cap_add: [SYS_ADMIN]
  security_opt: ["apparmor=unconfined"]
  devices: [/dev/fuse, "${SANDSTATE_KVM:-/dev/null}"]
  # A host pauses its sandboxes before it stops.
  stop_grace_period: 10m

services:
  password:
    <<: *base
    build:
      context: .
      dockerfile: deploy/Dockerfile
      network: host
      args:
        BASE: ${SANDSTATE_BASE:-debian:12}
        GOPROXY: ${GOPROXY:-https://proxy.golang.org}
    restart: "no"
    command: [make-password]
    volumes: ["secrets:/secrets"]

  nats-1:
    <<: *nats
    environment: { SERVER_NAME: nats-1, GOMEMLIMIT: 1GiB }
    ports: ["127.0.0.1:${SANDSTATE_PORT_1:-4222}:4222"]
    volumes: ["secrets:/secrets:ro", "nats-1:/data"]
  nats-2:
    <<: *nats
    environment: { SERVER_NAME: nats-2, GOMEMLIMIT: 1GiB }
    ports: ["127.0.0.1:${SANDSTATE_PORT_2:-4223}:4222"]
    volumes: ["secrets:/secrets:ro", "nats-2:/data"]
  nats-3:
    <<: *nats
    environment: { SERVER_NAME: nats-3, GOMEMLIMIT: 1GiB }
    ports: ["127.0.0.1:${SANDSTATE_PORT_3:-4224}:4222"]
    volumes: ["secrets:/secrets:ro", "nats-3:/data"]

  init:
    <<: *base
    restart: "no"
    # Building the image base mounts file systems.
    cap_add: [SYS_ADMIN]
    security_opt: ["apparmor=unconfined"]
    environment: { IMAGES: "${SANDSTATE_IMAGES:-base,tiny}" }
    command: [sh, -ec, 'sandstate setup --images "$$IMAGES"; sandstate init --replicas 3 --images "$$IMAGES"']
    volumes: ["secrets:/secrets:ro", "cache:/root/.cache"]
    depends_on:
      nats-1: { condition: service_healthy }
      nats-2: { condition: service_healthy }
      nats-3: { condition: service_healthy }

  host-a:
    <<: *host
    command: [sandstate, host, --name, a, --dir, /data, --http, "7381"]
    volumes: ["secrets:/secrets:ro", "host-a:/data"]
  host-b:
    <<: *host
    command: [sandstate, host, --name, b, --dir, /data, --http, "7381"]
    volumes: ["secrets:/secrets:ro", "host-b:/data"]

  projector:
    <<: *daemon
    command: [sandstate, projector, --dir, /data, --http, "7381"]
    volumes: ["secrets:/secrets:ro", "projector:/data"]

volumes: { secrets: {}, cache: {}, nats-1: {}, nats-2: {}, nats-3: {}, host-a: {}, host-b: {}, projector: {} }

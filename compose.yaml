# A cluster on one machine. See docs/docker.md.
#
#   docker compose up -d --scale worker=4
#   docker compose exec client bash
#   docker compose exec ui minimr ui --url

x-service: &service
  build: { context: ., args: [BASE_IMAGE] } # From the environment, if it is set there.
  init: true # Forwards SIGTERM, and reaps the orphans of tasks.
  stop_grace_period: 10s # Docker's default. Podman 4.3 would send SIGKILL at once.
  security_opt: ["no-new-privileges:true"]

x-after-master: &after-master
  master:
    condition: service_healthy

services:
  master:
    <<: *service
    command: [minimr, master]
    cap_drop: [ALL]
    volumes:
      - key:/var/lib/minimr-key
      - master:/var/lib/minimr
    healthcheck:
      # The master writes this file when it has a key and listens.
      test: [CMD, test, -s, /var/lib/minimr/master/port]
      interval: 2s
      start_period: 60s

  worker:
    <<: *service
    # All workers mount one volume, in which each locks a directory of its own.
    command: [minimr, worker, --numbered, --slots, "1"]
    scale: 3
    # A slot can use twice `task_memory` plus 256MiB. The rest is for the daemon and an idle JVM.
    mem_limit: 2g
    cap_drop: [ALL]
    depends_on: *after-master
    volumes:
      - key:/var/lib/minimr-key:ro
      - workers:/var/lib/minimr
      - worker-cache:/home/minimr/.cache

  ui:
    <<: *service
    # A published port does not reach the container's loopback.
    command: [minimr, ui, --all-interfaces]
    ports:
      # Without 127.0.0.1, the page would be open to the network, and it has no TLS.
      - 127.0.0.1:${MINIMR_WEB_PORT:-9870}:9870
    cap_drop: [ALL]
    depends_on: *after-master
    volumes:
      - key:/var/lib/minimr-key:ro
      - ui:/var/lib/minimr

  client:
    <<: *service
    command: [sleep, infinity]
    user: root # No other user can write to a host directory whose owner is unknown.
    working_dir: /my-data
    depends_on: *after-master
    volumes:
      - key:/var/lib/minimr-key:ro
      - client-home:/root
      - ./docker/my-data:/my-data:z

volumes:
  key:
  master:
  workers:
  worker-cache:
  ui:
  client-home:

# Runs fleetprof on one Linux host. See docs/operating.md for details.
#
#   (umask 077; for name in REDIS_PASSWORD ADMIN_TOKEN AGENT_TOKEN; do
#     echo "FLEETPROF_$name=$(openssl rand -hex 32)"; done >.env)
#   docker compose up --build --detach --wait
name: fleetprof

x-part: &part
  build: .
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Without this, Podman 4 sends SIGKILL at once.
  stop_grace_period: 30s

x-redis-url: &redis-url "redis://:${FLEETPROF_REDIS_PASSWORD:?set it in .env, as the top of docker-compose.yml shows}@redis:6379"
x-agent-token: &agent-token "${FLEETPROF_AGENT_TOKEN:?set it in .env, as the top of docker-compose.yml shows}"

services:
  redis:
    image: redis:7.2-alpine
    user: redis
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # The password goes on standard input, because anyone on the host can read a command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass $$REDISCLI_AUTH
        appendonly yes
        save ""
        maxmemory ${FLEETPROF_REDIS_MAXMEMORY:-2gb}
        maxmemory-policy noeviction
        END
    environment:
      REDISCLI_AUTH: ${FLEETPROF_REDIS_PASSWORD:?set it in .env, as the top of docker-compose.yml shows}
    volumes: ["redis:/data"]
    tmpfs: [/tmp]
    stop_grace_period: 30s
    healthcheck:
      # The checks are shell lines, because Podman 4 splits a list's items at their spaces.
      test: redis-cli ping | grep -q PONG
      interval: 5s
      start_period: 2m

  api:
    <<: *part
    command: [fleetprof-api]
    environment:
      FLEETPROF_REDIS_URL: *redis-url
      FLEETPROF_ADMIN_TOKEN: ${FLEETPROF_ADMIN_TOKEN:?set it in .env, as the top of docker-compose.yml shows}
      FLEETPROF_AGENT_TOKEN: *agent-token
      FLEETPROF_HOST: 0.0.0.0
      # No TLS is needed: the network is private to Compose, and the port is published only on loopback.
      FLEETPROF_INSECURE: "true"
    ports: ["127.0.0.1:${FLEETPROF_PORT:-8470}:8470"]
    tmpfs: [/tmp]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      test: >-
        python -c 'import http.client as h; c = h.HTTPConnection("127.0.0.1", 8470);
        c.request("GET", "/readyz"); assert c.getresponse().status == 200'
      interval: 10s
      start_period: 30s

  # For more workers: docker compose up --detach --scale worker=3
  worker:
    <<: *part
    command: [fleetprof-worker]
    environment:
      FLEETPROF_REDIS_URL: *redis-url
    tmpfs: [/tmp]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      test: python -m fleetprof_workers.dispatcher.probe
      interval: 30s
      start_period: 30s

  # For memory profiles, add deploy/compose.memory.yml.
  agent:
    <<: *part
    command: [outlast, fleetprof-agent]
    user: "0"
    # These let the agent see the host's processes, their memory limits, and the host name (the node id).
    pid: host
    cgroup: host
    uts: host
    cap_add: [SYS_PTRACE, DAC_READ_SEARCH, SYS_NICE, PERFMON]
    # Docker's AppArmor and SELinux policies forbid reading processes outside the container.
    security_opt: ["no-new-privileges:true", "apparmor=unconfined", "label=disable"]
    environment:
      FLEETPROF_URL: http://api:8470
      # Docker and Podman can add the host's proxy variables, and that proxy would be sent the token.
      NO_PROXY: api
      no_proxy: api
      FLEETPROF_TOKEN: *agent-token
      FLEETPROF_HOST: 0.0.0.0
      FLEETPROF_PORT: "8471"
      FLEETPROF_INSECURE: "true"
      # Recordings are kept here across a restart.
      FLEETPROF_STATE_DIR: /var/lib/fleetprof-agent
    volumes: ["agent-tmp:/tmp", "agent-state:/var/lib/fleetprof-agent"]
    # After this period Docker kills every process in the container, and killing gdb can kill its target.
    # For the same reason, don't give this container a memory limit.
    stop_grace_period: 3m
    # Makes the agent stop first, so that a worker can still collect its last results.
    depends_on:
      api: {condition: service_healthy}
      worker: {condition: service_started}
    healthcheck:
      test: python -c 'import socket; socket.create_connection(("127.0.0.1", 8471))'
      interval: 10s
      start_period: 30s

volumes:
  redis:
  agent-tmp:
  agent-state:

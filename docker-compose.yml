# Autonomic on a Temporal server with Postgres. docs/deployment.md is the guide.
#
#   docker compose up --detach --wait
#   docker compose exec worker autonomic run flow.yaml
#
# Temporal's API is then on 127.0.0.1:7233 and its Web UI on http://127.0.0.1:8233. The worker serves
# both, on the host's network, because only there can it tell which user connects.
name: autonomic

x-confined: &confined
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-worker-build: &worker-build
  context: .
  target: worker
  args:
    AUTONOMIC_UID: ${AUTONOMIC_UID:-1000}
    PACKAGES: ${AUTONOMIC_PACKAGES:-}

x-postgres: &postgres
  <<: *confined
  image: pgvector/pgvector:0.8.1-pg17
  user: postgres
  restart: unless-stopped
  depends_on:
    prepare: { condition: service_completed_successfully }
  healthcheck:
    # While it sets itself up, Postgres answers on its socket but not on TCP.
    test: [CMD, pg_isready, --host, 127.0.0.1]
    interval: 2s
    retries: 60

x-temporal-tool: &temporal-tool
  <<: *confined
  image: temporalio/admin-tools:1.32.1
  volumes: &temporal-files
    - ./deploy/compose:/deploy:ro
    - temporal-credentials:/credentials/temporal:ro

services:
  prepare:
    <<: *confined
    build: *worker-build
    command: [sh, /deploy/prepare.sh]
    user: root
    cap_add: [CHOWN]
    network_mode: none
    environment:
      AUTONOMIC_UID: ${AUTONOMIC_UID:-1000}
    volumes:
      - ./deploy/compose:/deploy:ro
      - ${AUTONOMIC_WORKSPACE:-./workspace}:/workspace
      - temporal-credentials:/credentials/temporal
      - temporal-db-credentials:/credentials/temporal-db
      - memory-db-credentials:/credentials/memory-db
      - worker-credentials:/credentials/worker
    working_dir: /

  temporal-db:
    <<: *postgres
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD_FILE: /credentials/password
      POSTGRES_INITDB_ARGS: --auth=scram-sha-256
    networks: [database]
    volumes:
      - temporal-db-credentials:/credentials:ro
      - temporal-data:/var/lib/postgresql/data

  temporal-schema:
    <<: *temporal-tool
    command: [sh, /deploy/temporal-schema.sh]
    networks: [database]
    depends_on:
      temporal-db: { condition: service_healthy }

  temporal:
    <<: *confined
    image: temporalio/server:1.32.1
    command: [sh, /deploy/temporal-server.sh]
    restart: unless-stopped
    environment:
      BIND_ON_IP: 0.0.0.0
    networks: [database, default]
    ports: ["127.0.0.1:17233:7233"] # needs the worker's certificate
    volumes: *temporal-files
    depends_on:
      temporal-schema: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD-SHELL, nc -w 1 127.0.0.1 7233 </dev/null]
      interval: 2s
      retries: 60

  temporal-namespace:
    <<: *temporal-tool
    command: [sh, /deploy/temporal-namespace.sh]
    networks: [database]
    depends_on:
      temporal: { condition: service_healthy }

  memory-db:
    <<: *postgres
    environment:
      POSTGRES_PASSWORD_FILE: /credentials/password
      POSTGRES_INITDB_ARGS: --auth=scram-sha-256
    network_mode: none # the worker uses its socket
    volumes:
      - memory-db-credentials:/credentials:ro
      - memory-socket:/var/run/postgresql
      - memory-data:/var/lib/postgresql/data

  worker:
    build: *worker-build
    command: [sh, /deploy/worker.sh]
    restart: unless-stopped
    init: true
    stop_grace_period: 30s # an effect that is under way gets time to finish
    network_mode: host
    # No capability and no root. A step's sandbox is a user namespace with mounts and a /proc of its
    # own, which Docker's stock profiles and masked paths forbid.
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      - seccomp=./deploy/compose/seccomp.json
      - apparmor=unconfined
      - systempaths=unconfined
    volumes:
      - ./deploy/compose:/deploy:ro
      - ${AUTONOMIC_WORKSPACE:-./workspace}:/workspace
      - worker-credentials:/credentials/worker:ro
      - memory-socket:/run/postgresql:ro
      - worker-home:/home/autonomic
    depends_on:
      temporal-namespace: { condition: service_completed_successfully }
      memory-db: { condition: service_healthy }
    healthcheck:
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8233/api/v1/namespaces/default"]
      interval: 5s
      retries: 24

  # AUTONOMIC_MODEL=/path/to/model.gguf docker compose --profile llm up
  llm:
    <<: *confined
    profiles: [llm]
    build: { context: ., target: llm }
    command: [llama-server, --model, /model.gguf, --host, 0.0.0.0, --port, "8080", --no-webui, --no-slots]
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - type: bind
        source: ${AUTONOMIC_MODEL:-./model.gguf}
        target: /model.gguf
        read_only: true
        bind: { create_host_path: false }
    healthcheck:
      test: [CMD, /opt/conda/bin/curl, --fail, --silent, "http://127.0.0.1:8080/health"]
      interval: 5s
      retries: 60

networks:
  database: { internal: true }

volumes:
  temporal-data:
  memory-data:
  memory-socket:
  worker-home:
  temporal-credentials:
  temporal-db-credentials:
  memory-db-credentials:
  worker-credentials:

# One machine's whole stack. deploy/README.md says what to put in .env.
name: takeback

x-takeback: &takeback
  image: takeback:0.4.0
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-settings: &settings
  TEMPORAL_ADDRESS: temporal:7233
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
  TAKEBACK_ENCRYPTION_KEY: ${TAKEBACK_ENCRYPTION_KEY:-}

x-worker: &worker
  <<: *takeback
  environment: *settings
  stop_grace_period: 35s # The worker's --grace is 25 s.
  depends_on:
    namespace:
      condition: service_completed_successfully

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: &database-password ${POSTGRES_PASSWORD:?Set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, which the image's first, temporary server does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]
      interval: 3s
      retries: 40

  schema:
    image: temporalio/admin-tools:1.31.0
    entrypoint: [sh, /set-up-schema.sh]
    environment:
      SQL_PASSWORD: *database-password
    volumes: ["./set-up-schema.sh:/set-up-schema.sh:ro"]
    depends_on:
      postgres:
        condition: service_healthy

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *database-password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/takeback.yaml
    volumes: ["./temporal.yaml:/etc/temporal/takeback.yaml:ro"]
    ports: ["127.0.0.1:7233:7233"]
    depends_on:
      schema:
        condition: service_completed_successfully

  namespace:
    image: temporalio/admin-tools:1.31.0
    entrypoint: [sh, /set-up-namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    volumes: ["../set-up-namespace.sh:/set-up-namespace.sh:ro"]
    depends_on: [temporal]

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]
    depends_on: [temporal]

  # Each worker has a home of its own, so add a service for another, and do not use --scale.
  worker-1:
    <<: *worker
    volumes: &volumes-of-worker-1 ["home-1:/var/lib/takeback", "workspaces-1:/workspaces"]

  worker-2:
    <<: *worker
    volumes: ["home-2:/var/lib/takeback", "workspaces-2:/workspaces"]

  console:
    <<: *takeback
    command:
      - console
      - --serve
      - --host=0.0.0.0
      - --port=8234
      - --public-url=${CONSOLE_URL:-http://localhost:8234}
      - --trace-url=http://localhost:16686/trace/{traceId}
      - --temporal-ui=http://localhost:8233
    environment:
      <<: *settings
      TAKEBACK_CONSOLE_TOKEN: ${TAKEBACK_CONSOLE_TOKEN:?Set it in .env}
    # A home's locks name processes, so whoever shares the home must see the same ones.
    pid: service:worker-1
    volumes: *volumes-of-worker-1
    ports: ["127.0.0.1:8234:8234"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8234/healthz')"]
    depends_on:
      worker-1:
        condition: service_healthy
        restart: true

  collector:
    image: otel/opentelemetry-collector:0.129.1
    restart: unless-stopped
    command: [--config=/etc/otelcol/config.yaml]
    volumes: ["./collector.yaml:/etc/otelcol/config.yaml:ro"]
    ports: ["127.0.0.1:4318:4318"]

  jaeger:
    image: jaegertracing/jaeger:2.15.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    image: prom/prometheus:v2.55.1
    restart: unless-stopped
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Set it in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana-sources.yaml:/etc/grafana/provisioning/datasources/takeback.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/takeback.yaml:ro
      - ../monitoring/dashboard.json:/etc/grafana/dashboards/takeback.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  postgres:
  home-1:
  home-2:
  workspaces-1:
  workspaces-2:
  prometheus:
  grafana:

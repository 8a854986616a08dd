# Settings and secrets come from the shell that runs `docker compose up`. See docs/containers.md.
name: fhir-cohort

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-product: &product
  <<: *confined
  build: .
  init: true

x-dagster-environment: &dagster-environment
  DAGSTER_POSTGRES_URL: postgresql+psycopg2://dagster@/dagster?host=/var/run/postgresql
  DAGSTER_CODE_HOST: code
  no_grpc_proxy: code,localhost

x-dagster: &dagster
  <<: *product
  restart: unless-stopped
  environment: *dagster-environment
  volumes: ["postgres-socket:/var/run/postgresql"]
  depends_on:
    code: { condition: service_healthy }

x-checked: &checked
  interval: 30s
  timeout: 20s
  start_period: 2m

services:
  # Reached through a socket in a volume, with no network, so there is no password to keep.
  postgres:
    <<: *confined
    image: postgres:15-bookworm
    user: postgres
    restart: unless-stopped
    network_mode: none
    environment: { POSTGRES_USER: dagster, POSTGRES_HOST_AUTH_METHOD: trust }
    volumes: ["postgres:/var/lib/postgresql/data", "postgres-socket:/var/run/postgresql"]
    healthcheck:
      <<: *checked
      # On the first start the socket answers before the database is ready, and loopback only afterwards.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, dagster]

  # Runs execute here. No other service sees a credential or a patient.
  code:
    <<: *dagster
    command: [python, -m, assets.container, --host, 0.0.0.0, --port, "4000"]
    environment:
      <<: *dagster-environment
      FHIR_COHORT_OUT: ${FHIR_COHORT_OUT:-/data/out}
      FHIR_COHORT_SOURCE:
      FHIR_COHORT_STUDY:
      FHIR_COHORT_MODEL:
      FHIR_COHORT_FULL:
      FHIR_COHORT_DEMO:
      FHIR_COHORT_TOKEN:
      FHIR_COHORT_USERNAME:
      FHIR_COHORT_PASSWORD:
      FHIR_COHORT_CLIENT_ID:
      FHIR_COHORT_CLIENT_SECRET:
      FHIR_COHORT_PRIVATE_KEY:
      FHIR_COHORT_PRIVATE_KEY_PASSWORD:
      FHIR_COHORT_KEY_ID:
      FHIR_COHORT_CLIENT_KEY_PASSWORD:
      FHIR_COHORT_PROXY_USERNAME:
      FHIR_COHORT_PROXY_PASSWORD:
      FHIR_COHORT_WEBHOOK_URL:
      FHIR_COHORT_SMTP_URL:
      FHIR_COHORT_SMTP_USERNAME:
      FHIR_COHORT_SMTP_PASSWORD:
      FHIR_COHORT_EMAIL_TO:
      FHIR_COHORT_EMAIL_FROM:
      HTTPS_PROXY:
      NO_PROXY:
    volumes:
      - postgres-socket:/var/run/postgresql
      - data:/data
      - ${FHIR_COHORT_SITE:-./site}:/site:ro
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *checked
      test: [CMD, dagster, api, grpc-health-check, --port, "4000"]

  webserver:
    <<: *dagster
    command: [dagster-webserver, --workspace, workspace.yaml, --host, 0.0.0.0, --port, "3000"]
    ports: ["127.0.0.1:${FHIR_COHORT_PORT:-3000}:3000"]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 3000); c.request('GET', '/server_info'); assert c.getresponse().status == 200"]

  daemon:
    <<: *dagster
    command: [dagster-daemon, run, --workspace, workspace.yaml]
    healthcheck:
      <<: *checked
      test: [CMD, dagster-daemon, liveness-check]

  # HAPI's image has no shell and no HTTP client. This fills a volume with one, for its health check.
  probe:
    <<: *confined
    profiles: [test-server]
    image: busybox:1.37.0-musl
    user: "65534"
    network_mode: none
    command: ["true"]
    volumes: ["probe:/bin"]

  # It has no login and forgets its data when it stops: for synthetic patients only.
  hapi:
    <<: *confined
    profiles: [test-server]
    image: hapiproject/hapi:v8.8.0-1
    user: "65532"
    ports: ["127.0.0.1:${FHIR_COHORT_HAPI_PORT:-8080}:8080"]
    environment:
      hapi.fhir.fhir_version: R4
      hapi.fhir.allow_external_references: "true"
      hapi.fhir.allow_multiple_delete: "true"
      hapi.fhir.bulk_export_enabled: "true"
      hapi.fhir.enforce_referential_integrity_on_delete: "false"
      hapi.fhir.enforce_referential_integrity_on_write: "false"
      hapi.fhir.expunge_enabled: "true"
      hapi.fhir.max_page_size: "1000"
      # With -1 as the last threshold, the image ends a search max_page_size results after the one before.
      hapi.fhir.search_prefetch_thresholds: ${FHIR_COHORT_HAPI_PREFETCH:-13,503,2003,2000000}
    volumes: ["probe:/probe:ro"]
    depends_on:
      probe: { condition: service_completed_successfully }
    healthcheck:
      <<: *checked
      start_period: 5m
      test: [CMD, /probe/wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8080/fhir/Patient?_id=none"]

  loader:
    <<: *product
    profiles: [test-server]
    command: [fhir-cohort, load, --synthetic, --server, "http://hapi:8080/fhir"]
    depends_on:
      hapi: { condition: service_healthy }

volumes:
  data:
  postgres:
  postgres-socket:
  probe:

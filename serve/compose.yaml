# Two replicas in front of your provider, with PostgreSQL. docs/operations.md explains it.
#
#   export REACTUNE_BASE_URL=https://api.openai.com/v1
#   export REACTUNE_API_KEY=$(openssl rand -hex 24) DATABASE_PASSWORD=$(openssl rand -hex 24)
#   docker compose --file serve/compose.yaml up --detach       ports 8001 and 8002, for your load balancer
#   docker compose --file serve/compose.yaml run --rm update   from cron
name: reactune

x-reactune: &reactune
  build:
    context: ..
    dockerfile: serve/Containerfile
  environment:
    REACTUNE_BASE_URL: ${REACTUNE_BASE_URL:?the provider that your app calls now}
    REACTUNE_API_KEY: ${REACTUNE_API_KEY:?the key that your app is to send in X-Reactune-Key}
    REACTUNE_DATABASE_URL: postgresql://reactune:${DATABASE_PASSWORD:?letters and digits}@database/reactune
    REACTUNE__RECORD__RETENTION_DAYS: ${RETENTION_DAYS:-}
  volumes:
    - data:/data
  init: true

# They wait for nothing: without a student or a database, they pass every request on.
x-replica: &replica
  <<: *reactune
  command: [serve, /data/run, --mode, cascade]
  restart: unless-stopped
  stop_grace_period: 1m

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: reactune
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?letters and digits}
    volumes:
      - database:/var/lib/postgresql/data
    restart: unless-stopped

  first:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]

  second:
    <<: *replica
    ports: ["127.0.0.1:8002:8000"]

  update:
    <<: *reactune
    command: [update, /data/run]
    profiles: [cron]

volumes:
  data:
  database:

# docs/reference/operations.md says how to make the three secrets, which have no defaults.

x-settings: &settings
  KERNELGATE_DATABASE_URL: postgresql://kernelgate:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/kernelgate
  KERNELGATE_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-judging: &judging
  KERNELGATE_ALLOW_UNSANDBOXED: ${KERNELGATE_ALLOW_UNSANDBOXED:-}
  KERNELGATE_MEMORY_MB: ${KERNELGATE_MEMORY_MB:-}
  KERNELGATE_TIMEOUT: ${KERNELGATE_TIMEOUT:-}

x-kernelgate: &kernelgate
  build: {context: ., target: service}
  environment: *settings
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *kernelgate
  stop_grace_period: 330s # longer than KERNELGATE_DRAIN_SECONDS
  pids_limit: 4096
  volumes: ["locks:/locks"] # workers that share a device take turns to time on it
  healthcheck:
    test: [CMD, kernelgate, worker, --check]
    interval: 60s
    timeout: 30s
    start_period: 120s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: kernelgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, kernelgate]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7
    restart: unless-stopped
    # It holds only wake-ups, which the server repeats, so nothing is saved.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  migrate:
    <<: *kernelgate
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  server:
    <<: *kernelgate
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      KERNELGATE_ADMIN_TOKEN: ${KERNELGATE_ADMIN_TOKEN:?set it in .env}
      KERNELGATE_PUBLIC: ${KERNELGATE_PUBLIC:-false}
      KERNELGATE_PUBLIC_RULINGS: ${KERNELGATE_PUBLIC_RULINGS:-false}
      KERNELGATE_GITHUB_APP_ID: ${KERNELGATE_GITHUB_APP_ID:-}
      KERNELGATE_GITHUB_PRIVATE_KEY: ${KERNELGATE_GITHUB_PRIVATE_KEY:-}
      KERNELGATE_GITHUB_WEBHOOK_SECRET: ${KERNELGATE_GITHUB_WEBHOOK_SECRET:-}
      KERNELGATE_GITHUB_REPOSITORIES: ${KERNELGATE_GITHUB_REPOSITORIES:-}
      KERNELGATE_GITHUB_PUBLIC_URL: ${KERNELGATE_GITHUB_PUBLIC_URL:-}
      KERNELGATE_GITHUB_API_URL: ${KERNELGATE_GITHUB_API_URL:-}
    ports: ["${KERNELGATE_LISTEN:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz', timeout=15)"]
      interval: 10s
      timeout: 20s
      start_period: 60s

  worker:
    <<: *worker
    command: [worker]
    environment:
      <<: [*settings, *judging]
      KERNELGATE_DEVICE: cpu
      KERNELGATE_HARDWARE: ${KERNELGATE_HARDWARE:-}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: {context: ., target: gpu-worker}
    command: [worker, --gpu, "0"] # the container sees one GPU
    environment:
      <<: [*settings, *judging]
      KERNELGATE_HARDWARE: ${KERNELGATE_GPU_HARDWARE:-}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${KERNELGATE_GPU:-0}"], capabilities: [gpu]}

volumes:
  database:
  locks:

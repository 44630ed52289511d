# The cloud on TimescaleDB, Mosquitto and Redis. docs/cloud-operations.md says how to start it.
name: denox

x-cloud: &cloud
  build: &build
    context: ../..
    dockerfile: deploy/docker/Dockerfile
    target: cloud
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    DENOX_DATABASE: postgresql://denox:${DATABASE_PASSWORD:?set it in .env}@database/denox
    DENOX_QUEUE: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    DENOX_BROKER: mqtts://broker:8883
  volumes:
    - home:/var/lib/denox
    - broker:/var/lib/denox/broker
  depends_on:
    broker: { condition: service_healthy }
    redis: { condition: service_healthy }

services:
  database:
    image: timescale/timescaledb:2.19.3-pg17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: denox
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set it in .env}
      TIMESCALEDB_TELEMETRY: "off"
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that runs during the first start listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, denox]
      interval: 5s
      start_period: 2m

  redis:
    image: redis:7.2-alpine
    restart: unless-stopped
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    command: [sh, -c, 'exec redis-server --save "" --requirepass "$$REDISCLI_AUTH"']
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  # Makes the keys, Mosquitto's settings and the tables, and ends. Commands run in it too.
  init:
    <<: *cloud
    restart: "no"
    command: [cloud, init, --listen, 0.0.0.0, --console-listen, 0.0.0.0, --host, "${BROKER_HOST:?set it in .env}"]
    healthcheck: { disable: true }
    depends_on:
      database: { condition: service_healthy }

  broker:
    image: eclipse-mosquitto:2.0
    restart: unless-stopped
    user: "1883:1883"
    cap_drop: [ALL]
    entrypoint: [sh, /mosquitto.sh, /var/lib/denox/broker]
    ulimits: { nofile: 65536 }
    ports:
      - ${BROKER_BIND:-127.0.0.1}:8883:8883
    volumes:
      - ./mosquitto.sh:/mosquitto.sh:ro
      - broker:/var/lib/denox/broker:ro
    healthcheck:
      test: [CMD-SHELL, netstat -ltn | grep -q :8883]
      interval: 5s
    depends_on:
      init: { condition: service_completed_successfully }

  ingest:
    <<: *cloud
    command: [cloud, ingest]

  rollout:
    <<: *cloud
    command: [cloud, rollout]

  worker:
    <<: *cloud
    command: [cloud, worker]

  alerts:
    <<: *cloud
    command: [cloud, alerts]

  console:
    <<: *cloud
    command: [cloud, console]
    ports:
      - ${CONSOLE_BIND:-127.0.0.1}:8885:8885

  gpu-worker:
    <<: *cloud
    profiles: [gpu]
    build: { <<: *build, target: gpu-worker }
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

volumes:
  database:
  home:
  broker:

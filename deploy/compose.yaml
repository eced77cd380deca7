# A whole cluster on one machine, for trying millrace out. docs/deploy.md has the commands.
# It has no TLS, and the fixed passwords of PostgreSQL and S3 are no secret, so ports are published on loopback only.
name: millrace

x-process: &process
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  MILLRACE_READ_TOKEN: ${MILLRACE_READ_TOKEN:?set it in deploy/.env}
  MILLRACE_INTERNAL_TOKEN: ${MILLRACE_INTERNAL_TOKEN:?set it in deploy/.env}
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_ALLOW_HTTP: "true"
  AWS_ACCESS_KEY_ID: millrace
  AWS_SECRET_ACCESS_KEY: not-a-secret
  AWS_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-supervisor: &supervisor
  <<: *process
  command: [supervisor]
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:8081/status/health"]
    interval: 5s

x-supervisor-environment: &supervisor-environment
  <<: *environment
  MILLRACE_TOKEN: ${MILLRACE_TOKEN:?set it in deploy/.env}
  MILLRACE_LISTEN: 0.0.0.0:8081
  MILLRACE_METADATA: postgres://millrace:not-a-secret@postgres/millrace
  MILLRACE_STORAGE: s3://millrace/lake

x-worker: &worker
  <<: *process
  command: [worker]
  # A clean stop takes up to 25 s.
  stop_grace_period: 40s
  mem_limit: 2g
  depends_on: [supervisor-1, s3]
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:8091/status/health"]
    interval: 5s

x-worker-environment: &worker-environment
  <<: *environment
  MILLRACE_LISTEN: 0.0.0.0:8091
  MILLRACE_SUPERVISOR: http://supervisor-1:8081,http://supervisor-2:8081
  MILLRACE_CAPACITY: "8"
  MILLRACE_MEMORY_LIMIT: 1GiB

services:
  supervisor-1:
    <<: *supervisor
    environment:
      <<: *supervisor-environment
      MILLRACE_ADVERTISE: http://supervisor-1:8081
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}
      s3: {condition: service_started}

  supervisor-2:
    <<: *supervisor
    environment:
      <<: *supervisor-environment
      MILLRACE_ADVERTISE: http://supervisor-2:8081
    ports: ["127.0.0.1:8082:8081"]
    # So that the one on the usual port starts as the active one.
    depends_on:
      supervisor-1: {condition: service_healthy}

  worker-1:
    <<: *worker
    environment:
      <<: *worker-environment
      MILLRACE_ADVERTISE: http://worker-1:8091
    volumes: ["worker-1:/var/lib/millrace"]

  worker-2:
    <<: *worker
    environment:
      <<: *worker-environment
      MILLRACE_ADVERTISE: http://worker-2:8091
    volumes: ["worker-2:/var/lib/millrace"]

  # Containers reach it as kafka:19092, and the host as localhost:9092.
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: "4"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/19092"]
      interval: 5s
      retries: 24

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: millrace
      POSTGRES_PASSWORD: not-a-secret
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that initialises the database listens only on a socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, millrace]
      interval: 5s
      retries: 24

  s3:
    image: andrewgaul/s3proxy:3.0.0
    restart: unless-stopped
    environment:
      S3PROXY_ENDPOINT: http://0.0.0.0:9000
      S3PROXY_AUTHORIZATION: aws-v4
      S3PROXY_IDENTITY: millrace
      S3PROXY_CREDENTIAL: not-a-secret
      S3PROXY_IGNORE_UNKNOWN_HEADERS: "true"
      JCLOUDS_PROVIDER: filesystem-nio2
      JCLOUDS_FILESYSTEM_BASEDIR: /data
    ports: ["127.0.0.1:9000:9000"]
    # Each folder in /data is a bucket.
    volumes: ["bucket:/data/millrace"]

volumes:
  bucket:
  kafka:
  postgres:
  worker-1:
  worker-2:

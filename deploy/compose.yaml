# The whole system on one machine, to try it. Nothing has a password, so ports stay on loopback.
name: ucb-stream

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: 6
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, bash, -c, ": < /dev/tcp/127.0.0.1/19092"]
      interval: 3s
      retries: 40

  worker:
    <<: *confined
    build: { context: .., dockerfile: deploy/Dockerfile }
    ports: ["127.0.0.1:9464:9464"]
    environment:
      UCB_BOOTSTRAP_SERVERS: kafka:19092

  serve:
    <<: *confined
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [ucb, serve, --http, "0.0.0.0:8016"]
    ports: ["127.0.0.1:8016:8016"]
    environment:
      UCB_BOOTSTRAP_SERVERS: kafka:19092

  simulator:
    <<: *confined
    build: { context: .., dockerfile: deploy/Dockerfile, args: { EXTRAS: sim } }
    command: [ucb-sim, produce, --force]
    environment:
      UCB_BOOTSTRAP_SERVERS: kafka:19092
    depends_on:
      kafka: { condition: service_healthy }
      worker: { condition: service_started }

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.3.1
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/ucb-stream.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/ucb-stream.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/ucb-stream.json:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/ucb-stream.json

volumes:
  kafka:

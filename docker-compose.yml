# Kafka, a leader and a standby, and two nodes. docs/operating/setup.md says how to use it.
# The key and the tokens are made on the first start, and kept in volumes.
name: clew

x-clew: &clew
  build: .
  init: true

x-server: &server
  <<: *clew
  restart: unless-stopped
  depends_on:
    kafka: { condition: service_healthy }
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8088/readyz')"]
    interval: 5s
    timeout: 10s
    start_period: 60s

x-agent: &agent
  <<: *clew
  restart: unless-stopped
  user: root
  depends_on:
    tokens: { condition: service_completed_successfully }
  command:
    - sh
    - -c
    - >-
      CLEW_TOKEN=$$(cat /var/lib/clew-tokens/$$NODE)
      exec clew agent --name $$NODE --advertise $$NODE --memory 4G --vcores 4 --run-as job
      --work-dir /var/lib/clew-node
  healthcheck:
    test: [CMD-SHELL, "CLEW_TOKEN=$$(cat /var/lib/clew-tokens/health) clew node status $$NODE --json | grep -q RUNNING"]
    interval: 10s
    timeout: 20s
    start_period: 60s

x-servers: &servers
  CLEW_SERVER: http://server-1:8088,http://server-2:8088

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      start_period: 60s

  server-1:
    <<: *server
    command: >-
      clew serve --log kafka://kafka:19092/clew --key-file /var/lib/clew-key/key
      --host 0.0.0.0 --port 8088 --advertise http://server-1:8088 --publish
    ports: ["127.0.0.1:8088:8088"]
    volumes: ["server-1:/var/lib/clew", "key:/var/lib/clew-key"]

  server-2:
    <<: *server
    command: >-
      clew serve --log kafka://kafka:19092/clew --key-file /var/lib/clew-key/key
      --host 0.0.0.0 --port 8088 --advertise http://server-2:8088 --publish
    ports: ["127.0.0.1:8089:8088"]
    volumes: ["server-2:/var/lib/clew", "key:/var/lib/clew-key"]

  # Runs once: a token for each agent, and an ordinary user's for their health checks.
  tokens:
    <<: *clew
    user: root
    depends_on:
      server-1: { condition: service_healthy }
      server-2: { condition: service_healthy }
    environment: *servers
    command:
      - sh
      - -ec
      - |
        until [ -s /var/lib/clew/token ]; do sleep 0.1; done
        export CLEW_TOKEN=$$(cat /var/lib/clew/token)
        cd /var/lib/clew-tokens
        [ -s agent-1 ] || clew token create --agent agent-1 > agent-1
        [ -s agent-2 ] || clew token create --agent agent-2 > agent-2
        [ -s health ] || clew token create --user health --expires 3650d > health
    volumes: ["server-1:/var/lib/clew:ro", "tokens:/var/lib/clew-tokens"]

  agent-1:
    <<: *agent
    environment: { <<: *servers, NODE: agent-1 }
    volumes: ["agent-1:/var/lib/clew-node", "tokens:/var/lib/clew-tokens:ro"]

  agent-2:
    <<: *agent
    environment: { <<: *servers, NODE: agent-2 }
    volumes: ["agent-2:/var/lib/clew-node", "tokens:/var/lib/clew-tokens:ro"]

volumes:
  kafka:
  key:
  tokens:
  server-1:
  server-2:
  agent-1:
  agent-2:

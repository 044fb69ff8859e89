# Three members that keep a target database in step with a source. Run ./prepare.sh first.
x-member: &member
  build: { context: .., dockerfile: docker/Dockerfile }
  init: true
  restart: unless-stopped
  stop_grace_period: 60s

x-environment: &environment
  AFTERCOMMIT_CLUSTER_SECRET: ${AFTERCOMMIT_CLUSTER_SECRET:?run prepare.sh first}
  AFTERCOMMIT_PEER_LISTEN: 0.0.0.0:1528
  AFTERCOMMIT_TLS_CERT: /etc/aftercommit/server.crt
  AFTERCOMMIT_TLS_KEY: /etc/aftercommit/server.key
  SOURCE_URL: postgresql://postgres@source:5432/shop
  SOURCE_PASSWORD: ${SOURCE_PASSWORD:?run prepare.sh first}
  TARGET_URL: postgresql://postgres@target:5432/shop
  TARGET_PASSWORD: ${TARGET_PASSWORD:?run prepare.sh first}

x-certificate: &certificate ./tls/server.crt:/etc/aftercommit/server.crt:ro
x-key: &key ./tls/server.key:/etc/aftercommit/server.key:ro

x-database: &database
  image: postgres:17
  restart: unless-stopped
  healthcheck:
    # Over TCP, which stays closed until the first start's scripts have run.
    test: [CMD, pg_isready, --host=127.0.0.1]
    interval: 2s
    retries: 30

services:
  a:
    <<: *member
    environment:
      <<: *environment
      AFTERCOMMIT_NAME: a
      AFTERCOMMIT_PEER_ADVERTISE: a:1528
      AFTERCOMMIT_PASSWORD: ${AFTERCOMMIT_PASSWORD:?run prepare.sh first}
      AFTERCOMMIT_INIT: /etc/aftercommit/mirror.sql
    ports: ["127.0.0.1:1527:1527", "127.0.0.1:9527:9527"]
    volumes: ["a:/var/lib/aftercommit", *certificate, *key, "./mirror.sql:/etc/aftercommit/mirror.sql:ro"]
    depends_on:
      source: { condition: service_healthy }
      target: { condition: service_healthy }

  # These wait for a by themselves. A condition on its health would block a restart, which needs two members.
  b:
    <<: *member
    environment:
      <<: *environment
      AFTERCOMMIT_NAME: b
      AFTERCOMMIT_PEER_ADVERTISE: b:1528
      AFTERCOMMIT_JOIN: a:1528,c:1528
    ports: ["127.0.0.1:1537:1527", "127.0.0.1:9537:9527"]
    volumes: ["b:/var/lib/aftercommit", *certificate, *key]

  c:
    <<: *member
    environment:
      <<: *environment
      AFTERCOMMIT_NAME: c
      AFTERCOMMIT_PEER_ADVERTISE: c:1528
      AFTERCOMMIT_JOIN: a:1528,b:1528
    ports: ["127.0.0.1:1547:1527", "127.0.0.1:9547:9527"]
    volumes: ["c:/var/lib/aftercommit", *certificate, *key]

  source:
    <<: *database
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: ${SOURCE_PASSWORD:?run prepare.sh first}
    volumes: ["source:/var/lib/postgresql/data", "./shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro"]

  target:
    <<: *database
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: ${TARGET_PASSWORD:?run prepare.sh first}
    volumes: ["target:/var/lib/postgresql/data"]

volumes: { a: {}, b: {}, c: {}, source: {}, target: {} }

# nats-server and one sidecar, reachable only from this machine. docs/guides/install.md has the commands.
name: delayer

services:
  nats:
    image: nats:2.15
    command: ["--config", "/etc/nats/delayer.conf"]
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["jetstream:/data", "./compose-nats.conf:/etc/nats/delayer.conf:ro,z"]
    restart: unless-stopped

  delayer:
    build:
      context: ..
      args:
        VERSION: ${VERSION:-}
    command: ["serve"]
    environment:
      NATS_URL: nats://nats:4222
      DELAYER_HTTP_TOKEN: ${DELAYER_HTTP_TOKEN:?set it to a secret, which is the dashboard's password}
    ports: ["127.0.0.1:7420:7420"]
    depends_on: [nats]
    healthcheck:
      test: ["CMD", "/usr/bin/delayer", "status"]
      interval: 10s
      timeout: 15s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  jetstream:

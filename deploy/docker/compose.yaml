# A three-member ensemble for one machine. In this directory: docker compose up --build --wait
# Clients connect to 127.0.0.1:2181,127.0.0.1:2182,127.0.0.1:2183.
name: ringkeeper

x-settings: &settings
  ZOO_SERVERS: server.1=rk1:2888:3888 server.2=rk2:2888:3888 server.3=rk3:2888:3888
  ZOO_STANDALONE_ENABLED: "false"
  ZOO_4LW_COMMANDS_WHITELIST: srvr,mntr,ruok
  # Clients of a published port all seem to come from one address.
  ZOO_MAX_CLIENT_CNXNS: "0"
  ZOO_CFG_EXTRA: cores=2 quorumListenOnAllIPs=true

x-member: &member
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
  restart: unless-stopped
  stop_grace_period: 15s
  user: "1000:1000"
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt:
    - no-new-privileges:true
    # With this line, the members use io_uring.
    # - seccomp=./seccomp.json

services:
  rk1:
    <<: *member
    environment: { <<: *settings, ZOO_MY_ID: "1" }
    ports: ["127.0.0.1:2181:2181"]
    volumes: ["data1:/data", "log1:/datalog"]
  rk2:
    <<: *member
    environment: { <<: *settings, ZOO_MY_ID: "2" }
    ports: ["127.0.0.1:2182:2181"]
    volumes: ["data2:/data", "log2:/datalog"]
  rk3:
    <<: *member
    environment: { <<: *settings, ZOO_MY_ID: "3" }
    ports: ["127.0.0.1:2183:2181"]
    volumes: ["data3:/data", "log3:/datalog"]

volumes:
  data1:
  data2:
  data3:
  log1:
  log2:
  log3:

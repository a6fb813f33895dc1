# Three nodes on one machine, from `kvstore init secrets kv1 kv2 kv3`. See docs/guides/deploying.md.

x-node: &node
  image: kvstore
  pull_policy: never  # A registry's image of this name is not ours.
  # Only its owner can read a node's key. The group is the image's, which may write to the volume.
  user: "${SECRETS_OWNER:?set it to the user id that ran kvstore init}:10001"
  init: true
  restart: unless-stopped
  stop_grace_period: 30s  # To hand over, and to finish the requests that it has.
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 131072  # Each connection takes a file, and a node serves up to 120,000.
    core: 0
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - |
        import http.client, ssl
        trust = ssl.create_default_context(cafile="/etc/kvstore/ca.pem")
        node = http.client.HTTPSConnection("127.0.0.1", 7400, context=trust)
        node.request("GET", "/health?local=true")
        raise SystemExit(node.getresponse().status != 200)
    interval: 10s
    timeout: 5s
    start_period: 1m

services:
  kv1:
    <<: *node
    ports: ["127.0.0.1:7401:7400"]
    volumes: ["./secrets/node1:/etc/kvstore:ro", "data1:/var/lib/kvstore"]
  kv2:
    <<: *node
    ports: ["127.0.0.1:7402:7400"]
    volumes: ["./secrets/node2:/etc/kvstore:ro", "data2:/var/lib/kvstore"]
  kv3:
    <<: *node
    ports: ["127.0.0.1:7403:7400"]
    volumes: ["./secrets/node3:/etc/kvstore:ro", "data3:/var/lib/kvstore"]

volumes:
  data1: {name: kvstore-data1}
  data2: {name: kvstore-data2}
  data3: {name: kvstore-data3}

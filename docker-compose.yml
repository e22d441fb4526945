# Envoy, two replicas of envoy-rls, Redis and an upstream:
#
#   docker compose up --build
#   curl -i -H 'x-user-id: alice' http://127.0.0.1:10000/
#
# The profile "cluster" adds the same on a Redis Cluster of three primaries and
# three replicas, behind an Envoy of its own:
#
#   docker compose --profile cluster up --build
#   curl -i -H 'x-user-id: alice' http://127.0.0.1:10001/

name: envoy-rls

include:
  - deploy/monitoring/compose.yml

x-envoy: &envoy
  image: envoyproxy/envoy:v1.40.0
  volumes:
    - ./envoy/envoy.yaml:/etc/envoy/envoy.yaml:ro
  healthcheck:
    # The image has bash and no curl.
    test: [CMD, bash, -c, 'exec 3<>/dev/tcp/127.0.0.1/9901 && printf "GET /ready HTTP/1.1\r\nHost: envoy\r\nConnection: close\r\n\r\n" >&3 && grep -q LIVE <&3']
    interval: 2s
    retries: 15

x-ratelimit: &ratelimit
  build: .
  deploy: {replicas: 2}
  read_only: true
  cap_drop: [ALL]
  volumes:
    # The directory, since a mounted file misses an editor's save by rename.
    - ./envoy:/etc/envoy-rls:ro
  healthcheck:
    test: [CMD, /bin/envoy-rls, healthcheck]
    interval: 2s
    retries: 15

x-redis: &redis
  image: redis:8.8.0-alpine
  healthcheck:
    test: [CMD, redis-cli, ping]
    interval: 2s
    retries: 15

x-redis-node: &redis-node
  <<: *redis
  profiles: [cluster]
  # Without full coverage, a lost shard takes only its own keys with it.
  command: [redis-server, --save, "", --cluster-enabled, "yes", --cluster-node-timeout, "3000", --cluster-require-full-coverage, "no"]

x-healthy: &healthy {condition: service_healthy}

services:
  envoy:
    <<: *envoy
    ports: ["127.0.0.1:10000:10000"]
    depends_on: {ratelimit: *healthy, upstream: *healthy}

  ratelimit:
    <<: *ratelimit
    environment:
      RLS_RULES: /etc/envoy-rls/rules.yaml
      REDIS_URL: redis:6379
    depends_on: {redis: *healthy}

  redis:
    <<: *redis
    command: [redis-server, --save, ""]

  upstream:
    image: nginx:1.28.0-alpine
    networks: [default, cluster]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1/"]
      interval: 2s
      retries: 15

  envoy-on-cluster:
    <<: *envoy
    profiles: [cluster]
    networks: [cluster]
    ports: ["127.0.0.1:10001:10000"]
    depends_on: {ratelimit-on-cluster: *healthy, upstream: *healthy}

  ratelimit-on-cluster:
    <<: *ratelimit
    profiles: [cluster]
    networks:
      cluster: {aliases: [ratelimit]} # the name in envoy.yaml
    environment:
      RLS_RULES: /etc/envoy-rls/rules.yaml
      REDIS_TYPE: cluster
      REDIS_URL: redis-1:6379,redis-2:6379,redis-3:6379
    depends_on:
      form-cluster: {condition: service_completed_successfully}

  # Cluster nodes remember each other by address, so theirs are fixed.
  redis-1: {<<: *redis-node, networks: {cluster: {ipv4_address: 10.213.87.11}}}
  redis-2: {<<: *redis-node, networks: {cluster: {ipv4_address: 10.213.87.12}}}
  redis-3: {<<: *redis-node, networks: {cluster: {ipv4_address: 10.213.87.13}}}
  redis-4: {<<: *redis-node, networks: {cluster: {ipv4_address: 10.213.87.14}}}
  redis-5: {<<: *redis-node, networks: {cluster: {ipv4_address: 10.213.87.15}}}
  redis-6: {<<: *redis-node, networks: {cluster: {ipv4_address: 10.213.87.16}}}

  form-cluster:
    <<: *redis
    profiles: [cluster]
    networks: [cluster]
    healthcheck: {disable: true}
    command:
      - sh
      - -c
      - >-
        redis-cli -u redis://redis-1:6379 cluster info | grep -q cluster_known_nodes:6 ||
        redis-cli --cluster create redis-1:6379 redis-2:6379 redis-3:6379 redis-4:6379 redis-5:6379 redis-6:6379
        --cluster-replicas 1 --cluster-yes
    depends_on: {redis-1: *healthy, redis-2: *healthy, redis-3: *healthy, redis-4: *healthy, redis-5: *healthy, redis-6: *healthy}

networks:
  cluster:
    ipam:
      config:
        - {subnet: 10.213.87.0/24, ip_range: 10.213.87.128/25}

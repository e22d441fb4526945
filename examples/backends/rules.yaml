# Admit no more than the live instances of "orders" can take. Each is kept in
# the registry by:
#
#   envoy-rls register orders 127.0.0.1:9001 --capacity 500 --health-url http://127.0.0.1:9001/healthz
domain: backends
descriptors:
  - key: backend
    value: orders
    rate_limit: {name: capacity, capacity_of: orders, share: 0.9}
    descriptors:
      # Low-priority requests count against both rules. They are refused beyond
      # 30% of the capacity, which always leaves 60% to the rest.
      - key: priority
        value: low
        rate_limit: {name: low_priority, capacity_of: orders, share: 0.3}

# want: a name that a service can register under
domain: d
descriptors:
  - key: a
    rate_limit: {capacity_of: prod/orders}

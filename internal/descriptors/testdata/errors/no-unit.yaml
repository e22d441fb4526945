# want: has no unit
domain: d
descriptors:
  - key: a
    rate_limit: {}

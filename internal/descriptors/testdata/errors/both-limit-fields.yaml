# want: not both
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, requests_per_unit: 5}
    rate_limits: [{unit: minute, requests_per_unit: 5}]

# want: one of several
domain: d
descriptors:
  - key: a
    rate_limits: [{unlimited: true}, {unit: minute, requests_per_unit: 5}]

# want: not inherited
domain: d
descriptors:
  - key: a
    shadow_mode: true
    descriptors: [{key: b, rate_limit: {unit: minute, requests_per_unit: 5}}]

# want: must be a map with fields such as name
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, requests_per_unit: 5, replaces: [x]}

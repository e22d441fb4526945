# want: add capacity_of
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, requests_per_unit: 5, share: 0.5}

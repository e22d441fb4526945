# want: years to refill
domain: d
descriptors:
  - key: a
    rate_limit: {unit: year, requests_per_unit: 1, algorithm: token_bucket, burst: 11}

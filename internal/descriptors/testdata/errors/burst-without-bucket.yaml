# want: write algorithm: token_bucket
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, requests_per_unit: 5, burst: 9}

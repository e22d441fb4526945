# want: write algorithm: leaky_bucket
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, requests_per_unit: 5, max_delay: 1s}

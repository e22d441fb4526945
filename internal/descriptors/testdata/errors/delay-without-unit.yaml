# want: a duration with its unit
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, requests_per_unit: 5, algorithm: leaky_bucket, max_delay: 2}

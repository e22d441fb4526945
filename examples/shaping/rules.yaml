# Smooth bursts: requests reach the backend 100 ms apart. One that would have
# to wait longer than a second gets 429 at once.
domain: shaping
descriptors:
  - key: backend
    value: exports
    rate_limit: {unit: second, requests_per_unit: 10, algorithm: leaky_bucket, max_delay: 1s}

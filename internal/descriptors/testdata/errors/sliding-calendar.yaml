# want: write algorithm: fixed_window
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, requests_per_unit: 5, calendar: true, algorithm: sliding_log}

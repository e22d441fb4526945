# want: 7:9: 5/minute and 9/60 seconds
domain: d
descriptors:
  - key: a
    rate_limits:
      - {unit: minute, requests_per_unit: 5}
      - {unit: second, unit_multiplier: 60, requests_per_unit: 9}

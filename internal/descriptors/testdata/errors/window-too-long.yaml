# want: from 1 to 10
domain: d
descriptors:
  - key: a
    rate_limit: {unit: year, unit_multiplier: 11, requests_per_unit: 1}

# want: in plain digits
domain: d
descriptors:
  - key: a
    rate_limit: {unit: day, requests_per_unit: 1.000}

# want: 5:24: unit cannot be "minuet"; did you mean "minute"?
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minuet, requests_per_unit: 5}

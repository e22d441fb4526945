# want: unit cannot go with capacity_of
domain: d
descriptors:
  - key: a
    rate_limit: {capacity_of: s, unit: second}

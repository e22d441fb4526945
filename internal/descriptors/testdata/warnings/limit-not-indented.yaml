# want: unit is ignored in a descriptor
domain: d
descriptors:
  - key: a
    rate_limit:
    unit: day

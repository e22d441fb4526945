# want: unit cannot go with unlimited
domain: d
descriptors:
  - key: a
    rate_limit: {unlimited: true, unit: day}

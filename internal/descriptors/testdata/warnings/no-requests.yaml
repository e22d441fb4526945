# want: refuses everything
domain: d
descriptors:
  - key: a
    rate_limit: {unit: day}

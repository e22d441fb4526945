# want: at most 1
domain: d
descriptors:
  - key: a
    rate_limit: {capacity_of: s, share: 90}

# want: needs a wildcard or a cidr
domain: d
descriptors:
  - key: a
    share_threshold: true

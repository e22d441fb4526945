# want: must be one network
domain: d
descriptors:
  - key: a
    cidr: 10.0.0.0/33

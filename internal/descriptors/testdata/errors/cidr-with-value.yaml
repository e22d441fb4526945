# want: cannot go with a value
domain: d
descriptors:
  - key: a
    cidr: 10.0.0.0/8
    value: x

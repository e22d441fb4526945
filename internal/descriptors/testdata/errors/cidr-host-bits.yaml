# want: write 10.0.0.0/8
domain: d
descriptors:
  - key: a
    cidr: 10.1.2.3/8

# want: this same descriptor
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, requests_per_unit: 5, name: x, replaces: [{name: x}]}

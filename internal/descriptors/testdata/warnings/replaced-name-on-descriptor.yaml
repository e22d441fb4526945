# want: replaces does not find it
domain: d
descriptors:
  - key: a
    name: x
  - key: b
    rate_limit: {unit: minute, requests_per_unit: 5, replaces: [{name: x}]}

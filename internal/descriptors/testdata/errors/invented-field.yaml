# want: did you mean "burst", in a rate_limit?
domain: d
descriptors:
  - key: a
    burst_limit: 5

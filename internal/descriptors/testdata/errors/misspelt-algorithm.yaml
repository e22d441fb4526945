# want: did you mean "token_bucket"?
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, requests_per_unit: 5, algorithm: tokenbucket, burst: 9}

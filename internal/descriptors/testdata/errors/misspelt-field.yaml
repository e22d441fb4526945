# want: 5:32: unknown field "request_per_unit" in a rate_limit; did you mean "requests_per_unit"?
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, request_per_unit: 5}

# want: reported, admitted, always
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, requests_per_unit: 5, charge: never}

# want: shadow_mode is ignored in a rate_limit; it belongs in a descriptor
domain: d
descriptors:
  - key: a
    rate_limit: {unit: minute, requests_per_unit: 5, shadow_mode: true}

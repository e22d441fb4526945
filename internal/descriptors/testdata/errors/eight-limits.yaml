# want: at most 7 limits
domain: d
descriptors:
  - key: a
    rate_limits:
      - {unit: minute, requests_per_unit: 5, unit_multiplier: 1}
      - {unit: minute, requests_per_unit: 5, unit_multiplier: 2}
      - {unit: minute, requests_per_unit: 5, unit_multiplier: 3}
      - {unit: minute, requests_per_unit: 5, unit_multiplier: 4}
      - {unit: minute, requests_per_unit: 5, unit_multiplier: 5}
      - {unit: minute, requests_per_unit: 5, unit_multiplier: 6}
      - {unit: minute, requests_per_unit: 5, unit_multiplier: 7}
      - {unit: minute, requests_per_unit: 5, unit_multiplier: 8}

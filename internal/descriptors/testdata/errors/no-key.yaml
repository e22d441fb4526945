# want: 4:5: key is missing
domain: d
descriptors:
  - value: x

# want: 5:5: key is written twice
domain: d
descriptors:
  - key: a
    key: b

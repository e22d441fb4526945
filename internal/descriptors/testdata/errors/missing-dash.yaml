# want: must be a list
domain: d
descriptors:
  key: a

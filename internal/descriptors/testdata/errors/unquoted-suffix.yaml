# want: needs quotes
domain: d
descriptors:
  - key: a
    value: *foo

# want: 5:12: invalid YAML: did not find expected alphabetic or numeric character; a value that starts with * needs quotes
domain: d
descriptors:
  - key: a
    value: *

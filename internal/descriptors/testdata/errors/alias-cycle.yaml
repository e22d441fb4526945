# want: refers to a value that contains it
domain: d
descriptors: &x
  - {key: a, descriptors: *x}

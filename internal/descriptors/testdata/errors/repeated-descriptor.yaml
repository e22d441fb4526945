# want: 5:5: the descriptor "a" is already declared at testdata/errors/repeated-descriptor.yaml:4:5
domain: d
descriptors:
  - key: a
  - key: a

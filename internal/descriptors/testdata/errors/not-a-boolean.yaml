# want: true or false
domain: d
descriptors:
  - key: a
    shadow_mode: maybe

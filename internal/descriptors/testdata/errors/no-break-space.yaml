# want: 2:8: invalid YAML: mapping values are not allowed in this context; this is a no-break space
domain: d
descriptors: []

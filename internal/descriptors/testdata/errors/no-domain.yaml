# want: 2:1: domain is missing
descriptors: []

# want: 4:1: invalid YAML: found character that cannot start any token; indent with spaces
domain: d
descriptors:
	- key: a

package main

import (
	"fmt"
	"strings"

	"github.com/envoy-rls/envoy-rls/internal/descriptors"
)

// parseEntries reads a descriptor typed as key=value arguments.
func parseEntries(args []string) ([]descriptors.Entry, error) {
	entries := make([]descriptors.Entry, len(args))
	for i, arg := range args {
		key, value, ok := strings.Cut(arg, "=")
		if !ok || key == "" {
			return nil, fmt.Errorf("%q is not key=value; a descriptor is written like: plan=free user=alice", arg)
		}
		entries[i] = descriptors.Entry{Key: key, Value: value}
	}
	return entries, nil
}

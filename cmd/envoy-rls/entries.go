package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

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

var joinedEntries = regexp.MustCompile(`=.*[, ][\w.-]+=`)

// noteJoinedEntries points out an argument that looks like several entries,
// as messages write them. It is no error, since a value may hold any text.
func noteJoinedEntries(cmd *cobra.Command, args []string) {
	for _, arg := range args {
		if joinedEntries.MatchString(arg) {
			cmd.PrintErrf("note: %q is taken as one entry; each entry is an argument of its own, like: plan=free user=alice\n", arg)
		}
	}
}

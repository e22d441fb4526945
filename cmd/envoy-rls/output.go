package main

import (
	"encoding/json"

	"github.com/spf13/cobra"
)

const jsonFlag = "json"

func addJSONFlag(cmd *cobra.Command) { cmd.Flags().Bool(jsonFlag, false, "print JSON, for scripts") }

// report prints a command's result: as JSON if it was asked for, else by text.
func report(cmd *cobra.Command, result any, text func() error) error {
	if asJSON, _ := cmd.Flags().GetBool(jsonFlag); !asJSON {
		return text()
	}
	out := json.NewEncoder(cmd.OutOrStdout())
	out.SetIndent("", "  ")
	return out.Encode(result)
}

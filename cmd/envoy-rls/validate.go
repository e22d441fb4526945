package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/envoy-rls/envoy-rls/internal/descriptors"
	"github.com/envoy-rls/envoy-rls/internal/settings"
)

func newValidateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "validate PATH",
		Short:   "Check rule files",
		Example: "  envoy-rls validate rules.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := settings.LoadRules(cmd.Flags())
			if err != nil {
				return err
			}
			rules, err := descriptors.Load(args[0], ruleOptions(s.Rules))
			if err == nil && len(rules.Warnings()) > 0 {
				err = rules.Warnings()
			}
			if err != nil {
				cmd.PrintErrln(err)
				return errNo
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "valid: %d rules in %d domains\n", len(rules.All()), len(rules.Domains()))
			return err
		},
	}
	settings.AddRuleFlags(cmd.Flags())
	return cmd
}

package main

import "github.com/spf13/cobra"

func backendCommands() []*cobra.Command { return nil }

package main

import "github.com/spf13/cobra"

func offlineCommands() []*cobra.Command { return []*cobra.Command{newValidateCommand()} }

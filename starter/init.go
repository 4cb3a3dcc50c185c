package starter

import "github.com/spf13/cobra"

func initCommands() []*cobra.Command { return nil }

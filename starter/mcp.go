package starter

import "github.com/spf13/cobra"

func mcpCommands() []*cobra.Command { return nil }

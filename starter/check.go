package starter

import (
	"github.com/spf13/cobra"
)

func checkCommands() []*cobra.Command { return nil }

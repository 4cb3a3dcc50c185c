package starter

import (
	"context"

	"github.com/spf13/cobra"

	"autonomic/config"
)

func sandboxCommands() []*cobra.Command { return nil }

func sandboxProbes(context.Context, *config.Config) []probe { return nil }

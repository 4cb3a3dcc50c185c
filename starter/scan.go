package starter

import (
	"context"

	"github.com/spf13/cobra"

	"autonomic/config"
)

func scanCommands() []*cobra.Command { return nil }

func scanProbes(context.Context, *config.Config) []probe { return nil }

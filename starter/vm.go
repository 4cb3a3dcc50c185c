package starter

import (
	"context"

	"github.com/spf13/cobra"

	"autonomic/config"
)

func vmCommands() []*cobra.Command { return nil }

func vmProbes(context.Context, *config.Config) []probe { return nil }

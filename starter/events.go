package starter

import (
	"context"

	"github.com/spf13/cobra"

	"autonomic/config"
)

func eventCommands() []*cobra.Command { return nil }

func eventProbes(context.Context, *config.Config) []probe { return nil }

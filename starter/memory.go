package starter

import (
	"context"

	"github.com/spf13/cobra"

	"autonomic/config"
)

func memoryCommands() []*cobra.Command { return nil }

func memoryProbes(context.Context, *config.Config) []probe { return nil }

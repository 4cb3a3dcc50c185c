package starter

import (
	"context"

	"github.com/spf13/cobra"

	"autonomic/config"
)

func doctorCommands() []*cobra.Command { return nil }

// probe is one line of doctor's report.
type probe struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Optional marks a part that only some workflows need.
	Optional bool   `json:"optional"`
	Detail   string `json:"detail"`
	Fix      string `json:"fix,omitempty"`
}

var probers = []func(context.Context, *config.Config) []probe{sandboxProbes, vmProbes, scanProbes, memoryProbes, eventProbes}

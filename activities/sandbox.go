package activities

import (
	"autonomic/activities/microvm"
	"autonomic/config"
	"autonomic/sandbox"
)

// NewSandbox returns the sandbox that the settings describe. No grant reaches the engine's ports.
func NewSandbox(cfg *config.Config, enginePorts func() []int) *sandbox.Runner {
	return sandbox.New(sandbox.Options{
		Hide: []string{cfg.Home}, Read: cfg.Sandbox.Read, Presets: cfg.Sandbox.Presets.ByName(),
		EnginePorts: enginePorts, Firecracker: microvm.New(cfg),
	})
}

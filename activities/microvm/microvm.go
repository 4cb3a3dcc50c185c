// Package microvm builds the firecracker level from the settings, for the engine and the command line.
package microvm

import (
	"time"

	"autonomic/config"
	"autonomic/sandbox/vm"
)

// New returns the backend for sandbox.Options.Firecracker. It touches no file until it is used.
func New(cfg *config.Config) *vm.Backend {
	m := cfg.Muscle
	return vm.New(vm.Options{
		VMM: m.VMM, Program: m.VMMProgram, Kernel: m.FirecrackerKernel, Rootfs: m.FirecrackerRootfs,
		State: state(cfg), Pool: m.VMPool, Idle: time.Duration(m.VMIdleMinutes) * time.Minute,
	})
}

// Recover tidies up after a killed engine. Call it before any run goes on.
func Recover(cfg *config.Config) error { return vm.Recover(state(cfg)) }

func state(cfg *config.Config) string { return cfg.Path("vm") }

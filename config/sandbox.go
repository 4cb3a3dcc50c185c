package config

// Sandbox is the [sandbox] table.
type Sandbox struct{}

func (t *Sandbox) defaults(*Config) {}

func (t *Sandbox) check(*Config) error { return nil }

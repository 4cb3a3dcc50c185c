package config

// GitHub is the [github] table.
type GitHub struct{}

func (t *GitHub) defaults(*Config) {}

func (t *GitHub) check(*Config) error { return nil }

// SMTP is the [smtp] table.
type SMTP struct{}

func (t *SMTP) defaults(*Config) {}

func (t *SMTP) check(*Config) error { return nil }

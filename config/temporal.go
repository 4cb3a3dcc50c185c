package config

// Temporal is the [temporal] table.
type Temporal struct {
	Listen   string `toml:"listen"`
	UIListen string `toml:"ui_listen"`
	Address  string `toml:"address"`
	// Worker names this host among the workers of an outside server. The default is the host name.
	Worker string `toml:"worker"`
}

func (t *Temporal) defaults(*Config) { t.Listen, t.UIListen = "127.0.0.1:7233", "127.0.0.1:8233" }

func (t *Temporal) check(*Config) error { return checkListen("temporal.listen", t.Listen) }

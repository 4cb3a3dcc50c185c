package config

// NATS is the [nats] table.
type NATS struct {
	// Listen is the event bus's loopback address. Port 0 picks a free port.
	Listen string `toml:"listen"`
}

func (t *NATS) defaults(*Config) { t.Listen = "127.0.0.1:4222" }

func (t *NATS) check(*Config) error { return checkListen("nats.listen", t.Listen) }

package config

// Brain is the [brain] table.
type Brain struct {
	MinConfidence float64 `toml:"min_confidence"`
	DatabaseURL   string  `toml:"database_url"`
}

func (t *Brain) defaults(*Config) { t.MinConfidence = 0.3 }

func (t *Brain) check(*Config) error { return nil }

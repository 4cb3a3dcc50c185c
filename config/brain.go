package config

import "strings"

// Brain is the [brain] table.
type Brain struct {
	// MinConfidence keeps less certain facts from being routed. The default is 0.3.
	MinConfidence float64 `toml:"min_confidence"`
	// DatabaseURL names a Postgres with pgvector. Empty, the default, runs a private one under the home.
	DatabaseURL string `toml:"database_url"`
	// MaxFacts is the quota of one scope: a prune archives what exceeds it. The default is
	// 250,000; zero sets none.
	MaxFacts int `toml:"max_facts"`
	// MaxFactsPerRun is how many different facts one run, or one MCP client, may be shown.
	// The default is 100.
	MaxFactsPerRun int `toml:"max_facts_per_run"`
	// PruneEveryMinutes is the interval of the heart's schedule. The default is 60.
	PruneEveryMinutes int `toml:"prune_every_minutes"`
}

func (t *Brain) defaults(*Config) {
	*t = Brain{MinConfidence: 0.3, MaxFacts: 250_000, MaxFactsPerRun: 100, PruneEveryMinutes: 60}
}

func (t *Brain) check(*Config) error {
	scheme, _, _ := strings.Cut(t.DatabaseURL, "://")
	switch {
	case !(t.MinConfidence >= 0 && t.MinConfidence <= 1):
		return bad("brain.min_confidence", "%v is out of range; use 0 to 1", t.MinConfidence)
	case t.DatabaseURL != "" && scheme != "postgres" && scheme != "postgresql":
		return bad("brain.database_url", "not a Postgres address; write it as postgres://USER:PASSWORD@HOST:5432/DATABASE")
	case t.MaxFacts < 0:
		return bad("brain.max_facts", "%d is negative; use 0 for no quota", t.MaxFacts)
	case t.MaxFactsPerRun < 1:
		return bad("brain.max_facts_per_run", "%d is out of range; use 1 or more", t.MaxFactsPerRun)
	case t.PruneEveryMinutes < 1 || t.PruneEveryMinutes > 525_600:
		return bad("brain.prune_every_minutes", "%d is out of range; use 1 to 525600, a year", t.PruneEveryMinutes)
	}
	return nil
}

package config

// Engine is the [engine] table.
type Engine struct {
	// MaxParallel is the most steps that one run has under way at once. The default is 64.
	MaxParallel int `toml:"max_parallel"`
	// RetentionDays is how long an ended run keeps its output and checkouts. Its journal,
	// which is the audit record, stays. The default is 30; zero keeps everything.
	RetentionDays int `toml:"retention_days"`
	// MetricsListen serves Prometheus metrics at /metrics. Empty, the default, serves none.
	MetricsListen string `toml:"metrics_listen"`
}

func (e *Engine) defaults(*Config) { *e = Engine{MaxParallel: 64, RetentionDays: 30} }

func (e *Engine) check(*Config) error {
	switch {
	case e.MaxParallel < 1 || e.MaxParallel > 1000:
		return bad("engine.max_parallel", "%d is out of range; use 1 to 1000", e.MaxParallel)
	case e.RetentionDays < 0:
		return bad("engine.retention_days", "%d is negative; use 0 to keep everything", e.RetentionDays)
	case e.MetricsListen != "":
		return checkListen("engine.metrics_listen", e.MetricsListen)
	}
	return nil
}

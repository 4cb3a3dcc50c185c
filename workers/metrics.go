package workers

func (e *Engine) serveMetrics() error { return nil }

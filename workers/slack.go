package workers

func (e *Engine) startSlack() error { return nil }

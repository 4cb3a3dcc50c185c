package workers

func (e *Engine) startEvents() error { return nil }

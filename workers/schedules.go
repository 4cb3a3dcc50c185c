package workers

import "go.temporal.io/sdk/worker"

func (e *Engine) startSchedules() error { return nil }

func (e *Engine) registerSchedules(worker.Worker) {}

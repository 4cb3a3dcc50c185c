package workers

import "go.temporal.io/sdk/worker"

func (e *Engine) startHeart() error { return nil }

func (e *Engine) registerHeart(worker.Worker) {}

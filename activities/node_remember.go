package activities

import (
	"context"

	"autonomic/workflows/graph"
)

func (s *step) rememberAction() (*action, error) { return nil, notBuilt(s.node) }

// routeTask returns the facts in this run's reach that bear on a task, as text for a model.
func (s *step) routeTask(context.Context, string) (string, error) { return "", notBuilt(s.node) }

func (w *Worker) memoryReady(node *graph.Node) error {
	if usesMemory(node) {
		return notBuilt(node)
	}
	return nil
}

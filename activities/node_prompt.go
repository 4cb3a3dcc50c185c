package activities

import (
	"context"

	"autonomic/workflows/graph"
)

func (s *step) promptAction(context.Context) (*action, error) { return nil, notBuilt(s.node) }

func (w *Worker) modelReady(node *graph.Node) error {
	if node.Prompt != nil || node.Agent != nil {
		return notBuilt(node)
	}
	return nil
}

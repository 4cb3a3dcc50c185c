package activities

import "autonomic/workflows/graph"

func (s *step) outboundAction() (*action, error) { return nil, notBuilt(s.node) }

func (w *Worker) channelReady(node *graph.Node) error {
	if node.Kind.Outbound() {
		return notBuilt(node)
	}
	return nil
}

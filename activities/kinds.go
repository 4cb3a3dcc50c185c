package activities

import (
	"context"
	"fmt"

	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

// attempt makes one attempt at a node, or carries on with the one under way.
func (s *step) attempt(ctx context.Context) (*record.Result, error) {
	switch {
	case s.key == record.ScanKey:
		return s.scanAtStart(ctx)
	case s.isFan():
		return s.fanOut()
	case s.node.Kind == graph.KindApproval:
		return s.approval(ctx)
	case s.node.Kind == graph.KindLoop:
		return s.loop(ctx)
	case s.node.Kind == graph.KindWorkflow:
		return s.child(ctx)
	}
	a, err := s.action(ctx)
	if err != nil {
		return nil, err
	}
	return s.perform(ctx, a)
}

// action resolves what a node would do, without doing it.
func (s *step) action(ctx context.Context) (*action, error) {
	switch s.node.Kind {
	case graph.KindRun:
		return s.command("bash", s.node.Run, false)
	case graph.KindExec:
		return s.execAction(ctx)
	case graph.KindPatch:
		return s.patchAction()
	case graph.KindGate:
		return s.gateAction(), nil
	case graph.KindLoop, graph.KindWorkflow:
		return s.graphAction()
	}
	return nil, notBuilt(s.node)
}

// ready says what this machine lacks for a node, apart from its sandbox and secrets.
func (w *Worker) ready(node *graph.Node) error {
	switch node.Kind {
	case graph.KindRun, graph.KindExec, graph.KindPatch, graph.KindGate, graph.KindApproval, graph.KindLoop, graph.KindWorkflow:
		return nil
	}
	return notBuilt(node)
}

func notBuilt(node *graph.Node) error { return fmt.Errorf("this build has no `%s` nodes", node.Kind) }

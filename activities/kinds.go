package activities

import (
	"context"
	"errors"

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
	case s.node.Kind == graph.KindAgent:
		return s.agent(ctx)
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
	case graph.KindPrompt:
		return s.promptAction(ctx)
	case graph.KindAgent:
		return s.agentAction()
	case graph.KindRemember:
		return s.rememberAction()
	case graph.KindLoop, graph.KindWorkflow:
		return s.graphAction()
	}
	return s.outboundAction()
}

// ready says what this machine lacks for a node, apart from its sandbox and secrets.
func (w *Worker) ready(node *graph.Node) error {
	return errors.Join(w.modelReady(node), w.memoryReady(node), w.channelReady(node))
}

package activities

import (
	"errors"
	"fmt"

	"autonomic/activities/muscle/workspace"
	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

// preflight refuses, before its first step, a workflow that this machine cannot run or guard.
func (w *Worker) preflight(root *graph.Workflow, header *record.Header, snapshot *Snapshot) error {
	var problems []error
	seen := map[string]bool{}
	report := func(file string, node *graph.Node, err error) {
		if err != nil && !seen[err.Error()] {
			seen[err.Error()] = true
			problems = append(problems, fmt.Errorf("%s:%d: node %s: %w", file, node.Line, node.ID, err))
		}
	}
	var visit func(workflow *graph.Workflow, nodes *graph.Graph)
	visit = func(workflow *graph.Workflow, nodes *graph.Graph) {
		if nodes == workflow.Graph && workflow.Workspace == graph.WorkspaceWorktree {
			if _, err := workspace.CheckoutOf(header.Workspace, ""); err != nil {
				problems = append(problems, fmt.Errorf("%s: %w", workflow.Path, err))
			}
		}
		for _, node := range nodes.Nodes {
			switch {
			case node.Loop != nil:
				visit(workflow, node.Loop.Graph)
			case node.Child != nil:
				visit(node.Child, node.Child.Graph)
			case node.Kind.Sandboxed():
				policy := NodePolicy(node, node.Plan, header.Workspace, snapshot.Env)
				policy.Programs = nil
				if key := fmt.Sprint(policy.Level, policy.Network, policy.Syscalls, policy.Read, policy.Write, policy.Limits); !seen[key] {
					seen[key] = true
					report(workflow.Path, node, w.Sandbox.Check(policy))
				}
			}
			for _, name := range node.Secrets {
				_, err := w.Config.Secret(name)
				report(workflow.Path, node, err)
			}
			report(workflow.Path, node, w.ready(node))
		}
	}
	visit(root, root.Graph)
	return errors.Join(problems...)
}

package activities

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

// approval advances an approval node.
func (s *step) approval(ctx context.Context) (*record.Result, error) {
	request := s.request(record.Approval)
	if request == nil {
		guarded, known := s.node.Approval.For, map[string]bool{}
		if len(guarded) > 0 && !slices.ContainsFunc(guarded, func(id string) bool { return !s.doomed(id, known) }) {
			return nil, endAs(record.Skipped, "nothing that it guards will run")
		}
		return nil, s.askApproval(ctx, "")
	}
	if timeout := s.node.Timeout; request.Closed == nil {
		left := time.Until(request.Opened.Add(timeout))
		if timeout == 0 {
			return nil, s.await(request, 0)
		} else if left > 0 {
			return nil, s.await(request, left)
		}
		if err := s.withdraw(request, timedOut(timeout).Error()); err != nil {
			return nil, err
		}
		request = s.Request(request.ID)
	}
	result, comment := &record.Result{State: record.Succeeded}, ""
	if decision := request.Closed.Decision; decision == nil {
		result.State, result.Error = record.Failed, refusal(request)
	} else if comment = decision.Comment; !decision.Approve {
		result.State, result.Error = record.Rejected, refusal(request)
	}
	var err error
	result.Fields, err = s.Encode(map[string]any{"approved": request.Approved(), "by": request.Deciders(), "comment": comment})
	return result, err
}

// askApproval opens a request for the guarded nodes that have yet to run.
func (s *step) askApproval(ctx context.Context, why string) error {
	spec := s.node.Approval
	message, err := spec.Message.Render(s.scope())
	if err != nil {
		return err
	}
	request := s.newRequest(record.Approval, message)
	request.Risk, request.Message = spec.Risk, strings.TrimSpace(why+"\n"+message)
	request.Approvers, request.Quorum = spec.Approvers, spec.Quorum
	if spec.ExcludeRequester {
		request.Excluded = s.Header().Requester
	}
	var proposals []proposal
	for _, id := range spec.For {
		more, err := s.sibling(id).proposals(ctx)
		if err != nil {
			return err
		}
		proposals = append(proposals, more...)
	}
	if len(proposals) == 0 {
		request.Action, request.Message = cmp.Or(message, "go on with the run"), why
	}
	if err := s.bind(ctx, request, proposals); err != nil {
		return err
	}
	return s.ask(request, s.node.Timeout)
}

// proposal is one action as it is put to a person.
type proposal struct {
	step *step
	*action
	// digest is empty if the action cannot be known yet.
	digest string
}

// proposals resolves a guarded node, or each of its items, unless it has ended.
func (s *step) proposals(ctx context.Context) (all []proposal, err error) {
	if s.state().Result != nil {
		return nil, nil
	}
	s.previewing = true
	if s.isFan() {
		var items []any
		items, err = s.items()
		for i := range items {
			item, _ := s.itemStep(i)
			more, err := item.proposals(ctx)
			if err != nil {
				return nil, err
			}
			all = append(all, more...)
		}
	} else {
		var one proposal
		one, err = s.propose(ctx)
		all = []proposal{one}
	}
	if err == nil || passing(err) || ctx.Err() != nil {
		return all, err
	}
	text := fmt.Sprintf("%s\n(This cannot be shown in full yet, so it does not run without a further request: %v)", outline(s.node), err)
	return []proposal{{step: s, action: &action{text: text, plan: s.node.Plan}}}, nil
}

func (s *step) propose(ctx context.Context) (proposal, error) {
	preview := *s
	preview.previewing = true
	a, err := preview.action(ctx)
	if err != nil {
		return proposal{}, err
	}
	return s.proposalOf(a), nil
}

func (s *step) proposalOf(a *action) proposal {
	bound := fmt.Appendf(nil, "%q %q %q %q", a.text, a.plan.Sandbox, s.node.Network, s.node.Secrets)
	return proposal{step: s, action: a, digest: s.Store.Sign("action", bound)}
}

// bind ties a request to its actions and to the workspace as it is now, and describes both.
func (s *step) bind(ctx context.Context, request *record.Request, proposals []proposal) error {
	request.Digests = map[string]string{}
	var texts, levels []string
	runsAs := func(node *graph.Node, plan graph.Plan) {
		if plan.Sandbox == graph.SandboxFirecracker && !slices.Contains(levels, plan.Sandbox) {
			s.Sandbox.Prepare(NodePolicy(node, plan, "", nil)) // it boots while the person reads
		}
		if plan.Sandbox != "" {
			levels = append(levels, plan.Sandbox)
		}
	}
	for _, p := range proposals {
		request.Digests[p.step.key] = p.digest
		if len(proposals) > 1 {
			texts = append(texts, "# "+record.NodeID(p.step.key))
		}
		texts = append(texts, p.text)
		relies := func(_ string, node *graph.Node) {
			request.Network = append(request.Network, node.Network...)
			request.Secrets = append(request.Secrets, node.Secrets...)
			request.Executes = request.Executes || node.Kind.Sandboxed()
			request.Sends = request.Sends || node.Kind.Outbound()
			if node != p.step.node {
				runsAs(node, node.Plan)
			}
		}
		if inner := p.step.node.Inner(); inner != nil {
			inner.Walk(relies)
			continue
		}
		relies("", p.step.node)
		runsAs(p.step.node, p.plan)
	}
	request.Network, request.Secrets = distinct(request.Network), distinct(request.Secrets)
	request.Sandbox = strings.Join(distinct(levels), ", ")
	plan, _ := s.plan()
	plan.workflow.Graph.Walk(func(_ string, node *graph.Node) { request.Remembers = request.Remembers || usesMemory(node) })
	if len(proposals) > 0 {
		request.Action = strings.Join(texts, "\n")
		if err := s.bindWorkspace(ctx, request); err != nil {
			return err
		}
	}
	request.Context = s.changes(ctx)
	return context.Cause(ctx)
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func usesMemory(node *graph.Node) bool {
	return node.Remember != nil || node.Prompt != nil && node.Prompt.Context != nil || node.Agent != nil && node.Agent.Context != nil
}

// outline is a node as its author wrote it.
func outline(node *graph.Node) string {
	switch {
	case node.Kind == graph.KindRun:
		return strings.TrimSpace(node.Run)
	case node.Exec != nil:
		return "exec: " + node.Exec.Code.String()
	case node.Patch != nil:
		return "patch: " + node.Patch.String()
	case node.Agent != nil:
		return "agent: " + node.Agent.Goal.String()
	}
	return string(node.Kind)
}

// graphAction describes a guarded loop or child workflow by the nodes in it.
func (s *step) graphAction() (*action, error) {
	var text strings.Builder
	if s.node.Loop != nil {
		fmt.Fprintf(&text, "repeat up to %d times:", s.node.Loop.Max)
	} else {
		f, err := s.childFrame()
		if err != nil {
			return nil, err
		}
		text.WriteString("run the workflow " + f.workflow.Name)
		for _, input := range f.workflow.Inputs {
			text.WriteString(detail(input.Name, fmt.Sprint(f.inputs[input.Name])))
		}
	}
	s.node.Inner().Walk(func(id string, node *graph.Node) {
		fmt.Fprintf(&text, "\n# %s\n%s", id, outline(node))
		for _, name := range sortedKeys(node.Env) {
			text.WriteString(detail(name, node.Env[name].String()))
		}
	})
	return &action{text: text.String()}, nil
}

package activities

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"autonomic/activities/muscle/workspace"
	"autonomic/activities/record"
	"autonomic/workflows"
	"autonomic/workflows/graph"
)

// run advances the run itself: its checkout, its first scan, its graph and its outputs.
func (s *step) run(ctx context.Context) (*record.Result, error) {
	result, err := s.runGraph(ctx)
	if cause := context.Cause(ctx); passing(err) || cause != nil {
		return nil, cmp.Or(cause, err)
	} else if err != nil {
		result = &record.Result{State: record.Failed, Error: err.Error()}
	}
	result.Error = s.masker().String(result.Error)
	if err := s.keepCommits(ctx, s.frame); err != nil {
		return nil, err
	}
	defer s.Sandbox.Release(s.id)
	return result, s.Update(func(v *record.View) []record.Entry {
		if v.Cancels > 0 {
			result.State, result.Error = record.Cancelled, errCancelled.Error()
		}
		entries, unreached := withdrawAll(v, "the run ended"), record.Skipped
		if result.State == record.Cancelled {
			unreached = record.Cancelled
		}
		for _, id := range v.Nodes {
			if v.Steps[id].Result == nil {
				entries = append(entries, record.Entry{Kind: record.NodeEnded, Key: id, Result: &record.Result{State: unreached}})
			}
		}
		return append(entries, record.Entry{Kind: record.RunEnded, Result: result})
	})
}

func (s *step) runGraph(ctx context.Context) (*record.Result, error) {
	if err := s.checkOut(ctx, s.frame); err != nil {
		return nil, err
	}
	scan, err := s.drive(ctx, record.ScanKey)
	if err != nil {
		return nil, err
	}
	if scan.State != record.Succeeded {
		return &record.Result{State: scan.State, Error: "scan: " + scan.Result.Error, Fault: scan.Result.Fault}, nil
	}
	result, err := s.enter(s.frame)
	if err != nil || result.State != record.Succeeded || len(s.frame.workflow.Outputs) == 0 {
		return result, err
	}
	outputs, err := s.frame.outputs(s.session)
	if err != nil {
		return nil, err
	}
	result.Fields, err = s.Encode(outputs)
	return result, err
}

func (s *step) checkOut(ctx context.Context, f *frame) error {
	if f.checkout == "" {
		return nil
	}
	if done, err := s.recall(baseMemo, new("")); done || err != nil {
		return err
	}
	if err := workspace.Checkout(ctx, f.origin, f.checkout); err != nil {
		return err
	}
	return s.remember(baseMemo, workspace.Head(f.checkout))
}

// keepCommits saves a checkout's commits from the day when retention removes it.
func (s *step) keepCommits(ctx context.Context, f *frame) error {
	if f.checkout == "" {
		return nil
	}
	ref, err := workspace.Keep(ctx, s.Header().Workspace, f.checkout, strings.TrimSuffix(s.id+"-"+s.key, "-"))
	switch {
	case err != nil:
		return s.note("its checkout is %s; its commits could not be copied to your repository: %v", f.checkout, err)
	case ref != "":
		return s.note("its checkout is %s; its commits are in your repository as %s", f.checkout, ref)
	}
	return s.note("its checkout is %s", f.checkout)
}

// enter has the interpreter run a graph's unfinished nodes. When there are none, it gives the graph's result.
func (s *step) enter(f *frame) (*record.Result, error) {
	var open []*graph.Node
	var sum outcomes
	s.Look(func(v *record.View) {
		for _, node := range f.graph.Nodes {
			if result := v.Steps[f.prefix+node.ID].Result; result == nil {
				open = append(open, node)
			} else if !node.AllowFailure || result.State == record.Cancelled || v.Halted && result.State == record.Rejected {
				sum.add(node.ID, result)
			}
		}
	})
	if len(open) == 0 {
		return sum.result(), nil
	}
	position := make(map[string]int, len(open))
	for i, node := range open {
		position[node.ID] = i
	}
	inside := &workflows.Enter{Prefix: f.prefix, Nodes: make([]workflows.Child, len(open))}
	for i, node := range open {
		inside.Nodes[i].ID = node.ID
		for _, id := range slices.Concat(node.Needs, node.After) {
			if before, ok := position[id]; ok {
				inside.Nodes[i].After = append(inside.Nodes[i].After, before)
			}
		}
	}
	return nil, &pause{workflows.Outcome{Enter: inside}}
}

// outcomes sums up the steps inside a step.
type outcomes struct {
	worst  record.Result
	others int
}

var gravity = map[record.State]int{record.Failed: 1, record.Rejected: 2, record.Cancelled: 3}

func (o *outcomes) add(name string, result *record.Result) {
	if gravity[result.State] == 0 {
		return
	}
	if o.worst.State != "" {
		o.others++
	}
	if gravity[result.State] > gravity[o.worst.State] {
		o.worst = record.Result{State: result.State, Error: name + ": " + result.Error, Fault: result.Fault}
	}
}

func (o *outcomes) result() *record.Result {
	if o.others > 0 {
		o.worst.Error += fmt.Sprintf(" (and %d more did not succeed)", o.others)
	}
	o.worst.State = cmp.Or(o.worst.State, record.Succeeded)
	return &o.worst
}

// begin starts a step that holds others, once its own approvals have been checked.
func (s *step) begin(ctx context.Context) error {
	if s.state().Start != nil {
		return nil
	}
	approvals, finish, err := s.checkApprovals(ctx, nil)
	if err != nil {
		return err
	}
	finish(false)
	return s.Append(record.Entry{Kind: record.NodeStarted, Key: s.key, Start: &record.Start{Approvals: approvals}})
}

// cutShort says why a step that holds others has not done its work, though none of them failed it.
func (s *step) cutShort() error {
	for _, id := range s.node.Guards {
		if approval := s.sibling(id).state().Result; approval != nil && approval.State != record.Succeeded {
			return s.spread(id, approval.State)
		}
	}
	if s.halted() {
		return errHalted
	}
	if deadline, err := s.deadlineFrom(s); err != nil && !time.Now().Before(deadline) {
		return err
	}
	return nil
}

func (s *step) items() ([]any, error) {
	return derive(s.session, s.key+" items", func() ([]any, error) { return s.node.ForEach.List(s.scope()) })
}

func (s *step) fanOut() (*record.Result, error) {
	items, err := s.items()
	if err != nil {
		return nil, err
	}
	var open []workflows.Span
	var sum outcomes
	err = s.Update(func(v *record.View) []record.Entry {
		for i := range items {
			name := "[" + strconv.Itoa(i) + "]"
			switch result := v.Steps[s.key+name].Result; {
			case result != nil:
				sum.add("item "+name, result)
			case len(open) > 0 && open[len(open)-1].To == i:
				open[len(open)-1].To++
			default:
				open = append(open, workflows.Span{From: i, To: i + 1})
			}
		}
		if v.Steps[s.key].Start != nil {
			return nil
		}
		return []record.Entry{{Kind: record.NodeStarted, Key: s.key, Start: &record.Start{}}}
	})
	if err != nil || len(open) == 0 {
		return sum.result(), err
	}
	parallel := cmp.Or(s.node.MaxParallel, s.Config.Engine.MaxParallel)
	return nil, &pause{workflows.Outcome{Enter: &workflows.Enter{Items: open, Parallel: parallel}}}
}

// passes numbers a loop's passes. A loop that gave up and is retried goes on counting from First,
// so that no key is used twice.
type passes struct{ First, Current int }

const passesMemo = "passes"

func (s *step) passes() (passes, error) {
	p := passes{1, 1}
	_, err := s.recall(passesMemo, &p)
	return p, err
}

func (s *step) passFrame(number int) (*frame, error) {
	p, err := s.passes()
	numbered := func(n int) *frame {
		return &frame{
			graph: s.node.Loop.Graph, prefix: s.key + "#" + strconv.Itoa(n) + ".",
			owner: s, outer: s.frame, pass: n - p.First + 1, site: s.frame.site,
		}
	}
	f := numbered(number)
	if number > p.First {
		f.previous = numbered(number - 1)
	}
	return f, err
}

func (s *step) loop(ctx context.Context) (*record.Result, error) {
	if err := s.begin(ctx); err != nil {
		return nil, err
	}
	for p, err := s.passes(); ; err = s.remember(passesMemo, p) {
		if err != nil {
			return nil, err
		}
		pass, _ := s.passFrame(p.Current)
		result, err := s.enter(pass)
		if err != nil || result.State != record.Succeeded {
			return result, err
		}
		if err := s.cutShort(); err != nil {
			return nil, err
		}
		loop := s.node.Loop
		done := pass.pass == loop.Max
		if loop.Until != nil {
			done, err = loop.Until.Bool(pass.scope(s.session))
		}
		switch {
		case err != nil || done:
			return result, err
		case s.cancelled():
			return nil, errCancelled
		case pass.pass >= loop.Max:
			return nil, fmt.Errorf("gave up: `%s` was still false after pass %d", loop.Until, loop.Max)
		}
		if pass.previous != nil {
			s.dropDerived(strings.TrimSuffix(pass.previous.prefix, "."))
		}
		p.Current++
	}
}

func (s *step) childFrame() (*frame, error) {
	build := func() (*frame, error) {
		given, err := evaluate(s.node.With, s.scope())
		if err != nil {
			return nil, err
		}
		inputs, err := s.node.Child.Bind(given)
		if err != nil {
			return nil, err
		}
		return s.newFrame(s, s.node.Child, inputs, s.frame.dir)
	}
	if s.previewing {
		return build()
	}
	return derive(s.session, s.key+" frame", build)
}

func (s *step) child(ctx context.Context) (*record.Result, error) {
	f, err := s.childFrame()
	if err != nil {
		return nil, err
	}
	if f.checkout != "" && s.state().Start == nil {
		if err := s.checkOut(ctx, f); err != nil {
			return nil, err
		}
		// What is committed may differ from the files that the run's first scan saw.
		if _, err := s.clear(ctx, f.dir, nil); err != nil {
			return nil, err
		}
	}
	if err := s.begin(ctx); err != nil {
		return nil, err
	}
	result, err := s.enter(f)
	if err != nil {
		return nil, err
	}
	if err := s.keepCommits(ctx, f); err != nil || result.State != record.Succeeded {
		return result, err
	}
	_, err = s.childOutputs()
	return result, err
}

func (s *step) childOutputs() (any, error) {
	f, err := s.childFrame()
	if err != nil {
		return nil, err
	}
	return f.outputs(s.session)
}

func (f *frame) outputs(s *session) (map[string]any, error) {
	return evaluate(f.workflow.Outputs, f.scope(s))
}

func evaluate(fields map[string]*graph.Template, scope graph.Scope) (values map[string]any, err error) {
	values = make(map[string]any, len(fields))
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if values[name], err = fields[name].Value(scope); err != nil {
			return nil, err
		}
	}
	return values, nil
}

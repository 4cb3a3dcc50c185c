package activities

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"autonomic/activities/brain"
	"autonomic/activities/record"
	"autonomic/memory"
	"autonomic/workflows/graph"
)

func (s *step) rememberAction() (*action, error) {
	node, scope := s.node.Remember, s.scope()
	var problems []error
	render := func(template *graph.Template) string {
		text, err := template.Render(scope)
		problems = append(problems, err)
		return text
	}
	fact := memory.Fact{
		Text: s.outboundMasker().String(render(node.Text)), Scope: memory.Scope(node.Scope),
		Source: fmt.Sprintf("run %s, node %s", s.id, record.NodeID(s.key)),
	}
	confidence, validFrom, invalidAt := render(node.Confidence), render(node.ValidFrom), render(node.InvalidAt)
	if node.ExpiresIn > 0 {
		invalidAt = node.ExpiresIn.String()
	}
	if err := errors.Join(append(problems, fact.SetConfidence(confidence))...); err != nil {
		return nil, endAs(record.Failed, "%v", err)
	}
	keys, err := s.memoryKeys()
	if err != nil {
		return nil, err
	}

	a := &action{text: "remember" + detail("text", fact.Text) + detail("scope", node.Scope), plan: s.node.Plan}
	for _, setting := range [][2]string{{"confidence", confidence}, {"valid_from", validFrom}, {"invalid_at", invalidAt}} {
		if setting[1] != "" {
			a.text += detail(setting[0], setting[1])
		}
	}
	a.do = func(ctx context.Context, _ int) (*record.Result, error) {
		// A span counts from now, however long an approval took.
		if err := fact.SetTimes(validFrom, invalidAt, time.Now()); err != nil {
			return nil, endAs(record.Failed, "%v", err)
		}
		id, err := s.Brain.Remember(ctx, keys, fact)
		if errors.Is(err, memory.ErrInvalid) {
			return nil, endAs(record.Failed, "%v", err)
		} else if err != nil {
			return nil, err
		}
		fields, err := s.Encode(map[string]any{"id": id})
		return &record.Result{State: record.Succeeded, Fields: fields}, err
	}
	return a, nil
}

// routeTask returns the facts in this run's reach that bear on a task, as text for a model.
func (s *step) routeTask(ctx context.Context, task string) (string, error) {
	keys, err := s.memoryKeys()
	if err != nil {
		return "", err
	}
	masker := s.outboundMasker()
	routed, err := s.Brain.Route(ctx, brain.RunKey(s.id, s.Header().Execution), keys, masker.String(task), 0)
	if err == nil && routed.Notice != "" {
		err = s.note("memory: %s", routed.Notice)
	}
	return masker.String(routed.Text()), err
}

// memoryKeys come from the engine's own record of the run. The session is the nearest
// `session` key of this workflow and those that call it, or else the run.
func (s *step) memoryKeys() (memory.Keys, error) {
	header := s.Header()
	for in := s; in != nil; in = in.frame.owner {
		template := in.frame.workflow.Session
		if template == nil {
			continue
		}
		name, err := template.Render(in.frame.scope(s.session))
		if name = strings.TrimSpace(name); err == nil && name == "" {
			err = errors.New("`session` is empty; give it a value, or remove it to give each run its own")
		}
		if err != nil {
			return memory.Keys{}, endAs(record.Failed, "%v", err)
		}
		return memory.Keys{Project: header.Project, Session: brain.NamedSession(header.Project, name)}, nil
	}
	return memory.Keys{Project: header.Project, Session: brain.RunKey(s.id, header.Execution)}, nil
}

func (w *Worker) memoryReady(node *graph.Node) error {
	if !usesMemory(node) {
		return nil
	}
	if err := brain.Available(w.Config); err != nil {
		return fmt.Errorf("%w; then run `autonomic down`, as the engine keeps the PATH that it started with", err)
	}
	return nil
}

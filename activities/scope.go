package activities

import (
	"encoding/json"
	"slices"

	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

// scope is what the step's expressions can see.
func (s *step) scope() graph.Scope {
	scope := s.frame.scope(s.session)
	if s.index >= 0 {
		scope.Item = s.item
	}
	if s.previewing {
		known := scope.Nodes
		scope.Nodes = func(id string) (map[string]any, bool) {
			if slices.Contains(s.node.Guards, id) {
				return map[string]any{
					"state": string(record.Succeeded), "error": "", "approved": true,
					"by": "(the approver)", "comment": "(the approver's comment)",
				}, true
			}
			return known(id)
		}
	}
	return scope
}

func (f *frame) scope(s *session) graph.Scope {
	scope := graph.Scope{
		Inputs: f.inputs,
		Run:    map[string]any{"id": s.id, "workflow": s.Header().Workflow, "workspace": f.dir},
		Pass:   f.pass,
		Nodes:  f.lookup(s),
	}
	if f.outer != nil {
		scope.Item = f.owner.scope().Item
	}
	if f.previous != nil {
		scope.Previous = f.previous.lookup(s)
	}
	return scope
}

func (f *frame) lookup(s *session) graph.Lookup {
	return func(id string) (map[string]any, bool) {
		for in := f; in != nil; in = in.outer {
			if in.graph.Node(id) != nil {
				return in.step(s, id).results()
			}
		}
		return nil, false
	}
}

// results returns what later nodes see of a step that has ended. Output stays on disk until it is read.
func (s *step) results() (map[string]any, bool) {
	result := s.state().Result
	if result == nil {
		return nil, false
	}
	values := map[string]any{}
	if err := s.Decode(result.Fields, &values); err != nil {
		return nil, false
	}
	values["state"], values["error"] = string(result.State), result.Error
	switch {
	case result.State == record.Skipped:
	case s.isFan():
		values["results"] = graph.Lazy(s.itemResults)
	case s.node.Loop != nil:
		if passes, err := s.passes(); err == nil {
			last, _ := s.passFrame(passes.Current)
			values["passes"], values["nodes"] = int64(last.pass), last.lookup(s.session)
		}
	case s.node.Child != nil:
		if result.State == record.Succeeded {
			values["outputs"] = graph.Lazy(s.childOutputs)
		}
	case s.node.Kind == graph.KindRun || s.node.Kind == graph.KindExec:
		values["stdout"], values["stderr"] = s.Blob(result.Stdout), s.Blob(result.Stderr)
		values["json"] = graph.Lazy(func() (any, error) { return s.parsed(result.Stdout) })
		if values["exit_code"] = nil; result.ExitCode != nil {
			values["exit_code"] = int64(*result.ExitCode)
		}
	}
	return values, true
}

// parsed is output as JSON, or null if it is none.
func (s *step) parsed(output record.Value) (any, error) {
	return derive(s.session, s.key+" json", func() (value any, err error) {
		if output.Size > graph.MaxValueBytes {
			return nil, nil //nolint:nilnil // null is the value
		}
		text, err := s.Blob(output).Tail(output.Size)
		if err == nil && json.Valid([]byte(text)) {
			err = s.Decode(output, &value)
		}
		return value, err
	})
}

func (s *step) itemResults() (any, error) {
	return derive(s.session, s.key+" results", func() ([]any, error) {
		items, err := s.items()
		results := make([]any, len(items))
		for i := range items {
			item, _ := s.itemStep(i)
			results[i], _ = item.results()
		}
		return results, err
	})
}

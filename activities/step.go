package activities

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"autonomic/activities/muscle/workspace"
	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

// step is one execution of a node, found from its key. It holds nothing that the journal lacks.
type step struct {
	*session
	key string
	// node is nil for the run itself and for its first scan.
	node *graph.Node
	// frame is the graph that the node is in.
	frame *frame
	// parent is the fan-out, loop, child workflow or agent that it is in, or nil.
	parent *step
	// index is the position of a fan-out's item, and otherwise -1.
	index int
	item  any
	// call names one of an agent's turns or tool calls. Its node is the agent's.
	call string
	// previewing is set while the step is resolved for a person who has yet to answer.
	previewing bool
}

// frame is one execution of a graph.
type frame struct {
	graph *graph.Graph
	// prefix and a node's id make its key.
	prefix string
	owner  *step
	// outer is the graph whose nodes a loop's body can see too.
	outer *frame
	// previous is a loop's last pass, and pass the number of this one.
	previous *frame
	pass     int
	*site
}

// site is what the graphs of one workflow file share.
type site struct {
	workflow *graph.Workflow
	inputs   map[string]any
	// dir is the workspace. If it is in a private checkout, that was made from origin.
	dir, origin, checkout string
}

// resolve finds the step of a key such as `outer[2]#3.test`.
func (s *session) resolve(key string) (*step, error) {
	p, err := s.plan()
	if err != nil {
		return nil, &brokenRunError{fmt.Errorf("cannot read the run's workflow: %w", err)}
	}
	root, err := derive(s, "frame", func() (*frame, error) {
		return s.newFrame(nil, p.workflow, p.Inputs, s.Header().Workspace)
	})
	if err != nil {
		return nil, &brokenRunError{err}
	}
	current := &step{session: s, key: key, frame: root, index: -1}
	if key == "" || key == record.ScanKey {
		return current, nil
	}
	for inner, segments := root, strings.Split(key, "."); ; segments = segments[1:] {
		segment, pass, _ := strings.Cut(segments[0], "#")
		id, index, isItem := strings.Cut(strings.TrimSuffix(segment, "]"), "[")
		if inner == nil {
			current = current.callStep(id)
		} else if current = inner.step(s, id); current.node == nil {
			return nil, &brokenRunError{fmt.Errorf("the workflow has no node %s", key)}
		}
		if isItem {
			position, _ := strconv.Atoi(index)
			if current, err = current.itemStep(position); err != nil {
				return nil, &brokenRunError{err}
			}
		}
		if len(segments) == 1 {
			return current, nil
		}
		number, _ := strconv.Atoi(pass)
		if inner, err = current.inside(number); err != nil {
			return nil, &brokenRunError{err}
		}
	}
}

// inside returns a loop's pass or a child workflow's graph, and nil for any other node.
func (s *step) inside(pass int) (*frame, error) {
	switch {
	case s.node.Loop != nil:
		return s.passFrame(pass)
	case s.node.Child != nil:
		return s.childFrame()
	}
	return nil, nil //nolint:nilnil // an agent's calls are in no graph
}

func (s *session) newFrame(owner *step, workflow *graph.Workflow, inputs map[string]any, dir string) (f *frame, err error) {
	f = &frame{graph: workflow.Graph, owner: owner, site: &site{workflow: workflow, inputs: inputs, dir: dir}}
	checkout := filepath.Join(s.Dir(), "worktree")
	if owner != nil {
		f.prefix = owner.key + "."
		// Brackets in a path upset many build tools.
		checkout = filepath.Join(s.Dir(), "worktrees", strings.NewReplacer("[", "+", "]", "", "#", "+p").Replace(owner.key))
	}
	if workflow.Workspace == graph.WorkspaceWorktree {
		f.origin, f.checkout = dir, checkout
		f.dir, err = workspace.CheckoutOf(dir, checkout)
	}
	return f, err
}

func (f *frame) step(s *session, id string) *step {
	return &step{session: s, key: f.prefix + id, node: f.graph.Node(id), frame: f, parent: f.owner, index: -1}
}

func (s *step) sibling(id string) *step { return s.frame.step(s.session, id) }

func (s *step) itemStep(index int) (*step, error) {
	items, err := s.items()
	if err != nil {
		return nil, err
	}
	if index < 0 || index >= len(items) {
		return nil, fmt.Errorf("%s has no item %d", s.key, index)
	}
	item := *s
	item.key, item.parent, item.index, item.item = s.key+"["+strconv.Itoa(index)+"]", s, index, items[index]
	return &item, nil
}

func (s *step) callStep(name string) *step {
	call := *s
	call.key, call.parent, call.call = s.key+"."+name, s, name
	return &call
}

// isFan reports whether this step stands for all the items of a for_each.
func (s *step) isFan() bool { return s.node != nil && s.node.ForEach != nil && s.index < 0 }

// holdsSteps reports whether other steps run inside this one.
func (s *step) holdsSteps() bool {
	return s.node != nil && s.call == "" && (s.isFan() || s.node.Inner() != nil || s.node.Agent != nil)
}

func (s *step) always() bool {
	return s != nil && s.node != nil && (s.node.Always || s.parent.always())
}

// state is the step's, as the journal has it now.
func (s *step) state() record.Node { return s.Node(s.key) }

// note tells the user something about this step, once.
func (s *step) note(format string, args ...any) error {
	text := s.masker().String(fmt.Sprintf(format, args...))
	return s.Update(func(v *record.View) []record.Entry {
		for _, known := range v.Steps[s.key].Notes {
			if known == text {
				return nil
			}
		}
		return []record.Entry{{Kind: record.Noted, Key: s.key, Text: text}}
	})
}

// remember stores a value under a name for this step. It survives crashes and further attempts.
func (s *step) remember(name string, value any) error { return s.memoise(s.key, name, value) }

// recall reads what remember stored, and reports whether there was anything.
func (s *step) recall(name string, into any) (bool, error) { return s.memo(s.key, name, into) }

func (s *session) memoise(key, name string, value any) error {
	encoded, err := s.Encode(value)
	if err != nil {
		return err
	}
	return s.Append(record.Entry{Kind: record.Memoised, Key: key, Name: name, Value: encoded})
}

func (s *session) memo(key, name string, into any) (found bool, err error) {
	var value record.Value
	s.Look(func(v *record.View) { value, found = v.Memo(key, name) })
	return found, s.Decode(value, into)
}

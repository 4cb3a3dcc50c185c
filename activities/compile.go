package activities

import (
	"crypto/sha256"
	"encoding/json"
	"sync"

	"autonomic/activities/mouth/validator"
	"autonomic/sandbox"
	"autonomic/workflows/graph"
)

// Compile checks a workflow and plans its guards, as the engine does at a run's start.
func Compile(source graph.Source, defaultSandbox string) (*graph.Workflow, error) {
	return graph.Compile(source, graph.Options{
		DefaultSandbox: defaultSandbox,
		Inspect:        func(script string) graph.Facts { return facts(validator.Inspect(script, "")) },
		CheckGrant:     sandbox.ValidateGrant,
		CheckSyscalls:  sandbox.ValidateSyscalls,
		IsPreset:       sandbox.IsPreset,
		CheckCommand:   func(node *graph.Node) error { return sandbox.Validate(NodePolicy(node, node.Plan, "", nil)) },
	})
}

func facts(found validator.Facts) graph.Facts {
	return graph.Facts{Programs: found.Programs, Publisher: found.Publisher}
}

const compiledWorkflows = 32

// compileCache lets many runs of one file share its graph.
type compileCache struct {
	mu        sync.Mutex
	workflows map[[sha256.Size]byte]*graph.Workflow
}

func (c *compileCache) compile(source graph.Source, defaultSandbox string) (*graph.Workflow, error) {
	text, err := json.Marshal(source)
	if err != nil {
		return nil, err
	}
	key := sha256.Sum256(append(text, defaultSandbox...))
	c.mu.Lock()
	workflow := c.workflows[key]
	c.mu.Unlock()
	if workflow != nil {
		return workflow, nil
	}
	if workflow, err = Compile(source, defaultSandbox); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.workflows == nil || len(c.workflows) >= compiledWorkflows {
		c.workflows = map[[sha256.Size]byte]*graph.Workflow{}
	}
	c.workflows[key] = workflow
	return workflow, nil
}

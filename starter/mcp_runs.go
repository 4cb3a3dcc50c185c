package starter

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"autonomic/activities"
	"autonomic/activities/mouth/validator"
	"autonomic/activities/pinned"
	"autonomic/activities/record"
	"autonomic/config"
	"autonomic/sandbox"
	"autonomic/workers/control"
	"autonomic/workflows/graph"
)

const (
	// Clients commonly give a call up after a minute.
	defaultAgentWait = 45
	maxAgentWait     = 3600
	// agentOutput is shared among the streams of one answer.
	agentOutput = 32 << 10
	commandNode = "command"
)

type agentWorkflow struct {
	Name        string       `json:"name"`
	Description string       `json:"description,omitempty"`
	Inputs      []agentInput `json:"inputs"`
}

type agentInput struct {
	Name        string `json:"name"`
	Type        string `json:"type"`
	Required    bool   `json:"required"`
	Default     any    `json:"default,omitempty"`
	Description string `json:"description,omitempty"`
}

func (s *agentServer) listWorkflows(_ context.Context, e *engine, _ struct{}) (map[string][]agentWorkflow, error) {
	all, _ := pinned.In(e.cfg.Home, pinned.MCP).List() // `mcp list` tells the owner of a damaged one
	listed := []agentWorkflow{}
	for _, each := range all {
		w, workflow, err := s.exposed(e, each.Name)
		if err != nil {
			continue
		}
		inputs := []agentInput{}
		for _, in := range openInputs(w, workflow) {
			inputs = append(inputs, agentInput{in.Name, in.Type, in.Required, in.Default, in.Description})
		}
		listed = append(listed, agentWorkflow{w.Name, workflow.Description, inputs})
	}
	return map[string][]agentWorkflow{"workflows": listed}, nil
}

func (s *agentServer) exposed(e *engine, name string) (pinned.Workflow, *graph.Workflow, error) {
	w, err := pinned.In(e.cfg.Home, pinned.MCP).Get(name)
	if err != nil || w.Workspace != s.workspace {
		return w, nil, fmt.Errorf("no workflow %q is exposed in %s; list_workflows shows those that are, and only the user can add one", name, s.workspace)
	}
	workflow, err := activities.Compile(w.Source, e.cfg.DefaultSandbox())
	if err != nil {
		return w, nil, err
	}
	return w, workflow, workflow.CheckExposed() // again, as the default sandbox may have changed
}

type agentStart struct {
	Name   string         `json:"name"                   jsonschema:"a name from list_workflows"`
	Inputs map[string]any `json:"inputs,omitempty"`
	Wait   *int           `json:"wait_seconds,omitempty" jsonschema:"how long to wait for it; 45 by default"`
}

func (s *agentServer) startWorkflow(ctx context.Context, e *engine, in agentStart) (*agentRun, error) {
	w, workflow, err := s.exposed(e, in.Name)
	if err != nil {
		return nil, err
	}
	launch := activities.PinnedLaunch(w, pinned.MCP)
	launch.Inputs, launch.ModelSince = map[string]any{}, s.began
	maps.Copy(launch.Inputs, w.Inputs)
	for name, value := range in.Inputs {
		if !hasInput(openInputs(w, workflow), name) {
			return nil, fmt.Errorf("%q is not an input that you may give; list_workflows shows those that are", name)
		}
		launch.Inputs[name] = value
	}
	id, err := e.start(ctx, launch)
	if err != nil {
		return nil, err
	}
	return s.runStatus(ctx, e, agentFollow{Run: id, Wait: in.Wait})
}

type agentCommand struct {
	agentCode
	Wait *int `json:"wait_seconds,omitempty" jsonschema:"how long to wait for it; 45 by default. After that it goes on, and run_status follows it"`
}

// commandResult is a run of one node, laid flat.
type commandResult struct {
	agentNode
	Run     string         `json:"run"`
	State   record.State   `json:"state"`
	Waiting []agentRequest `json:"waiting,omitempty"`
}

func (s *agentServer) runCommand(ctx context.Context, e *engine, in agentCommand) (*commandResult, error) {
	source, err := commandWorkflow(e.cfg, in.Language)
	if err != nil {
		return nil, err
	}
	id, err := e.start(ctx, activities.Launch{
		Source: source, Workspace: s.workspace, Inputs: map[string]any{"code": in.Command},
		Env: sandbox.KeepEnv(os.Environ()), Trigger: string(pinned.MCP), ModelSince: s.began,
	})
	if err != nil {
		return nil, err
	}
	view, err := s.await(ctx, e, id, in.Wait)
	if ctx.Err() != nil {
		return nil, errors.Join(ctx.Err(), e.Call(context.WithoutCancel(ctx), control.PathCancel, control.Run{Run: id}, nil))
	} else if err != nil {
		return nil, err
	}
	if view.State() == record.OnHold && view.Steps[commandNode].Start == nil {
		// Left waiting, it would run whenever the findings were mended, long after the agent had moved on.
		return nil, errors.Join(
			fmt.Errorf("the command did not run, as the workspace's dependencies have blocking findings:\n%s", view.Waiting()[0].Action),
			e.Call(ctx, control.PathCancel, control.Run{Run: id}, nil))
	}
	run, err := describeForAgent(view, commandNode)
	if err != nil {
		return nil, err
	}
	node := run.Nodes[commandNode]
	if node.Error = cmp.Or(node.Error, run.Error); node.ExitCode == nil && node.Error != "" {
		return nil, fmt.Errorf("run %s: %s", id, node.Error)
	}
	return &commandResult{node, id, run.State, run.Waiting}, nil
}

// commandWorkflow is one `exec` node, so that an agent's command meets every guard that generated code does.
func commandWorkflow(cfg *config.Config, language string) (graph.Source, error) {
	if !cfg.MCP.Commands {
		return graph.Source{}, errors.New("the user has turned commands off")
	}
	language, err := validator.Language(language)
	if err != nil {
		return graph.Source{}, err
	}
	level := cfg.DefaultSandbox()
	if level == graph.SandboxNone {
		level = graph.SandboxSeccomp
	}
	text, err := json.Marshal(map[string]any{
		"name":     "mcp-command",
		"inputs":   map[string]any{"code": map[string]any{"type": "string"}},
		"defaults": map[string]any{"sandbox": level},
		"nodes": map[string]any{commandNode: map[string]any{
			"exec": "inputs.code", "language": language, "timeout": fmt.Sprintf("%dm", cfg.MCP.TimeoutMinutes),
			"network": append([]string{}, cfg.MCP.Network...),
		}},
	})
	path := cfg.Path("mcp-command.yaml")
	return graph.Source{Path: path, Files: map[string][]byte{path: text}}, err
}

type agentFollow struct {
	Run  string `json:"run"`
	Node string `json:"node,omitempty"         jsonschema:"show only this node, with more of its output"`
	Wait *int   `json:"wait_seconds,omitempty" jsonschema:"how long to wait for it to end or need a person; 45 by default"`
}

func (s *agentServer) runStatus(ctx context.Context, e *engine, in agentFollow) (*agentRun, error) {
	view, err := s.await(ctx, e, in.Run, in.Wait)
	if err != nil {
		return nil, err
	}
	return describeForAgent(view, in.Node)
}

type agentCancel struct {
	Run string `json:"run"`
}

func (s *agentServer) cancelRun(ctx context.Context, e *engine, in agentCancel) (*agentRun, error) {
	view, err := s.ownRun(e, in.Run)
	if err != nil {
		return nil, err
	}
	// A second cancel would end the `always` nodes, which are the owner's clean-up.
	if view.Cancels == 0 {
		if _, err := e.order(ctx, control.PathCancel, in.Run); err != nil {
			return nil, err
		}
	}
	return s.runStatus(ctx, e, agentFollow{Run: in.Run})
}

// ownRun reads a run that an agent began in this workspace. Any other might as well not exist.
func (s *agentServer) ownRun(e *engine, id string) (*record.View, error) {
	view, err := e.home.Read(id, nil)
	if errors.Is(err, record.ErrNoRun) || err == nil && (view.Trigger != string(pinned.MCP) || view.Workspace != s.workspace) {
		return nil, fmt.Errorf("no run %q was started over MCP in %s", id, s.workspace)
	}
	return view, err
}

// await returns a run once it has ended or needs a person, or when the seconds are up.
func (s *agentServer) await(ctx context.Context, e *engine, id string, seconds *int) (*record.View, error) {
	view, err := s.ownRun(e, id)
	deadline := time.Now().Add(time.Duration(min(*cmp.Or(seconds, new(defaultAgentWait)), maxAgentWait)) * time.Second)
	for ; err == nil && view.State() == record.Running && time.Now().Before(deadline); err = cmp.Or(ctx.Err(), view.Refresh(nil)) {
		if _, err := e.awaitNews(ctx, view); errors.Is(err, control.ErrDown) {
			return nil, fmt.Errorf("%w; run %s goes on when it is back", err, id)
		}
	}
	return view, err
}

type agentRun struct {
	Run     string               `json:"run"`
	State   record.State         `json:"state"`
	Error   string               `json:"error,omitempty"`
	Nodes   map[string]agentNode `json:"nodes"`
	Waiting []agentRequest       `json:"waiting,omitempty"`
	Outputs map[string]any       `json:"outputs,omitempty"`
}

type agentNode struct {
	State    record.State `json:"state"`
	ExitCode *int         `json:"exit_code,omitempty"`
	Stdout   string       `json:"stdout,omitempty"`
	Stderr   string       `json:"stderr,omitempty"`
	Error    string       `json:"error,omitempty"`
	// Cut is set when a stream is only the end of what was written.
	Cut bool `json:"cut,omitempty"`
}

type agentRequest struct {
	Request string             `json:"request"`
	Node    string             `json:"node"`
	Kind    record.RequestKind `json:"kind"`
	Action  string             `json:"action"`
}

// describeForAgent reports on all nodes, or on only one, in a size that a model can read.
func describeForAgent(view *record.View, only string) (*agentRun, error) {
	report := view.Report()
	if _, found := report.Nodes[only]; only != "" && !found {
		return nil, fmt.Errorf("run %s has no node %q", view.ID, only)
	}
	maps.DeleteFunc(report.Nodes, func(id string, _ record.NodeReport) bool { return only != "" && id != only })
	run := &agentRun{Run: report.Run, State: report.State, Error: report.Error, Nodes: map[string]agentNode{}, Outputs: report.Outputs}
	share := agentOutput / max(2*len(report.Nodes), 1)
	end := func(text string) string { return strings.ToValidUTF8(text[max(len(text)-share, 0):], "\uFFFD") }
	for id, node := range report.Nodes {
		cut := node.Cut || len(node.Stdout) > share || len(node.Stderr) > share
		run.Nodes[id] = agentNode{node.State, node.ExitCode, end(node.Stdout), end(node.Stderr), node.Error, cut}
	}
	for _, request := range report.Waiting {
		run.Waiting = append(run.Waiting, agentRequest{request.ID, request.Node, request.Kind, firstLines(request.Action, contextLines)})
	}
	return run, nil
}

package starter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"autonomic/activities/brain"
	"autonomic/activities/immune"
	"autonomic/activities/mouth/validator"
	"autonomic/activities/muscle/workspace"
	"autonomic/config"
	"autonomic/memory"
	"autonomic/workers"
)

// shownFindings keeps a scan's answer within what a model can use. Those that block come first.
const shownFindings = 50

// agentServer is what one coding agent may do. No tool takes a path, a sandbox or a project key,
// and none decides a request.
type agentServer struct {
	workspace string
	project   string
	// reader is whose cap on facts route_task counts against.
	reader string
	brain  *brain.Brain
	log    io.Writer
	began  time.Time
}

func serveMCP(cmd *cobra.Command, cfg *config.Config, folder string) error {
	folder, err := agentWorkspace(folder)
	if err != nil {
		return err
	}
	s := &agentServer{
		began:     time.Now(),
		workspace: folder, project: workspace.ProjectKey(folder), reader: "mcp-" + rand.Text(), brain: brain.New(cfg), log: cmd.ErrOrStderr(),
	}
	defer s.brain.Close()
	server := mcp.NewServer(&mcp.Implementation{Name: "autonomic", Version: workers.Version}, &mcp.ServerOptions{
		Instructions: "These tools work in " + folder + ". Only a person can answer a run that waits: tell the user its request id.",
	})
	addTool(s, server, "list_workflows", true, s.listWorkflows, "List the workflows that you may start, with their inputs.")
	addTool(s, server, "start_workflow", false, s.startWorkflow, "Start a listed workflow, and wait until it ends or needs a person.")
	addTool(s, server, "run_status", true, s.runStatus, "Follow a run that start_workflow or run_command began.")
	addTool(s, server, "cancel_run", false, s.cancelRun, "Cancel a run that start_workflow or run_command began.")
	addTool(s, server, "scan", true, s.scan, "Check the workspace's dependencies for known vulnerabilities and malware.")
	addTool(s, server, "validate", true, s.validate, "Check code as run_command would, without running it.")
	addTool(s, server, "route_task", true, s.routeTask, "Recall the stored facts about this project that bear on a task.")
	if cfg.MCP.Commands {
		addTool(s, server, "run_command", false, s.runCommand, fmt.Sprintf("Run code in a sandbox, in the workspace. "+
			"It can write only there, has no secrets, and its network is limited to these registries: %v.", cfg.MCP.Network))
	}
	if isTerminal(cmd.InOrStdin()) {
		cmd.PrintErrln("This command is for an MCP client to start; see docs/mcp.md. Ctrl-D ends it.")
	}
	if err := server.Run(cmd.Context(), &mcp.StdioTransport{}); cmd.Context().Err() == nil && !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// agentWorkspace refuses the folders that some clients start a server in, and nobody means to hand over.
func agentWorkspace(folder string) (string, error) {
	folder, err := realWorkspace(folder)
	if err != nil {
		return "", err
	}
	home, _ := os.UserHomeDir()
	home, _ = filepath.EvalSymlinks(home)
	if inner, err := filepath.Rel(folder, home); folder == "/" || err == nil && filepath.IsLocal(inner) {
		return "", fmt.Errorf("the workspace %s holds your whole home folder; name a project with --workspace", folder)
	}
	return folder, nil
}

// addTool reads the settings anew for each call, so that a guard which the owner tightens holds at once.
func addTool[In, Out any](s *agentServer, server *mcp.Server, name string, readOnly bool,
	serve func(context.Context, *engine, In) (Out, error), description string,
) {
	tool := &mcp.Tool{Name: name, Description: description, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: readOnly}}
	mcp.AddTool(server, tool, func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		e, err := loadEngine(s.log)
		if err != nil {
			return nil, nil, err
		}
		defer e.Close()
		out, err := serve(ctx, e, in)
		return nil, out, err
	})
}

type agentScan struct {
	Packages int `json:"packages"`
	Blocking int `json:"blocking"`
	// More counts the findings that are left out.
	More      int                `json:"more,omitempty"`
	Findings  []immune.Finding   `json:"findings"`
	Unchecked []immune.Unchecked `json:"unchecked,omitempty"`
}

func (s *agentServer) scan(ctx context.Context, e *engine, _ struct{}) (*agentScan, error) {
	report, err := immune.New(immune.OptionsFrom(e.cfg.Immune)).Scan(ctx, s.workspace, nil)
	if err != nil {
		return nil, err
	}
	shown := append([]immune.Finding{}, report.Findings[:min(len(report.Findings), shownFindings)]...)
	return &agentScan{
		Packages: len(report.Packages), Blocking: len(report.Blocking()), More: len(report.Findings) - len(shown),
		Findings: shown, Unchecked: report.Unchecked[:min(len(report.Unchecked), shownFindings)],
	}, nil
}

type agentCode struct {
	Command  string `json:"command"            jsonschema:"the code"`
	Language string `json:"language,omitempty" jsonschema:"bash (the default), python, javascript, typescript or sql"`
}

func (s *agentServer) validate(_ context.Context, e *engine, code agentCode) (verdict validator.Verdict, _ error) {
	language, err := validator.Language(code.Language)
	if err != nil {
		return verdict, err
	}
	v, err := validator.New(e.cfg.Validator.Rules)
	if err != nil {
		return verdict, err
	}
	return v.CheckWorkspace(language, code.Command, s.workspace, s.began), nil
}

type agentTask struct {
	Task      string `json:"task"                 jsonschema:"what you are about to do, in a sentence"`
	MaxTokens int    `json:"max_tokens,omitempty" jsonschema:"the most that the answer may cost; 500 by default"`
}

func (s *agentServer) routeTask(ctx context.Context, e *engine, in agentTask) (memory.Routed, error) {
	if !brain.InUse(e.cfg) {
		return memory.Routed{Items: []memory.Item{}}, nil
	}
	return s.brain.Route(ctx, s.reader, memory.Keys{Project: s.project}, in.Task, in.MaxTokens)
}

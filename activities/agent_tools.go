package activities

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"autonomic/activities/model"
	"autonomic/activities/muscle/patch"
	"autonomic/activities/record"
	"autonomic/workflows/graph"
)

// toolTimeout bounds an agent's command when the author set no timeout, since a model may start a server.
const toolTimeout = 10 * time.Minute

// callAction resolves one of the steps inside an agent. An error goes back to the model.
func (s *step) callAction() (*action, error) {
	var number, position int
	tool, place, _ := strings.Cut(s.call, "-")
	if _, _ = fmt.Sscanf(place, "%d-%d", &number, &position); position == 0 {
		return s.turnAction(number), nil
	}
	turn, err := s.parent.turn(number)
	if err != nil {
		return nil, fault(err)
	}
	call := turn.Calls[position-1]
	arguments, err := call.Parse()
	if err != nil {
		return nil, err
	}
	switch tool {
	case model.Read, model.Search:
		return s.browseTool(tool, arguments)
	case model.Edit:
		return s.editTool(arguments)
	case model.Run:
		return s.runTool(arguments)
	case model.Recall:
		task, err := arguments.Need("task")
		return s.lookUp("recall "+task, func(ctx context.Context) (string, error) { return s.routeTask(ctx, task) }), err
	}
	var names []string
	for _, known := range s.tools() {
		names = append(names, known.Name)
	}
	return nil, fmt.Errorf("there is no tool %.50q; use one of %s", call.Name, strings.Join(names, ", "))
}

// lookUp is a call that changes nothing. What it finds is its output.
func (s *step) lookUp(text string, find func(ctx context.Context) (string, error)) *action {
	return &action{text: text, do: func(ctx context.Context, startSeq int) (*record.Result, error) {
		return s.logged(startSeq, func(stdout, _ io.Writer) (any, error) {
			found, err := find(ctx)
			_, _ = io.WriteString(stdout, found) // the log keeps its own error
			return nil, err
		})
	}}
}

func (s *step) browseTool(tool string, arguments model.Arguments) (*action, error) {
	path, _ := arguments.Text("path")
	line, _ := arguments.Text("start_line")
	pattern, err := arguments.Need("pattern")
	text := fmt.Sprintf("search %q %s", pattern, path)
	if tool == model.Read {
		text, err = "read "+path, nil
	}
	return s.lookUp(strings.TrimSpace(text), func(ctx context.Context) (string, error) {
		workspace, err := model.OpenWorkspace(s.frame.dir, s.Config.Home)
		if err != nil {
			return "", fault(err)
		}
		defer workspace.Close()
		// History has less room than the question, which holds the goal too.
		room := model.NewWindow(s.Config.LLM.ContextTokens, model.Window{}).Question * 2 / 3
		browser := model.Browser{Workspace: workspace, Tokens: model.ResultTokens(room), Hide: s.outboundMasker().String}
		if tool == model.Search {
			return browser.Search(ctx, pattern, path)
		}
		startLine, _ := strconv.Atoi(line)
		return browser.Read(path, startLine)
	}), err
}

func (s *step) editTool(arguments model.Arguments) (*action, error) {
	dir, protect := s.frame.dir, s.protectedFromEdits()
	path, err := arguments.Need("path")
	search, _ := arguments.Text("search")
	replace, replaces := arguments.Text("replace")
	content, writes := arguments.Text("content")
	diff, patches := arguments.Text("patch")
	var a *action
	switch {
	case s.node.ReadOnly:
		return nil, errors.New("the workspace is read-only")
	case patches:
		a = s.edit(diff, func() (*patch.Change, error) { return patch.Plan(dir, diff, protect) })
	case err != nil:
		return nil, err
	case replaces && (search != "" || !writes):
		a = s.edit("edit "+path+detail("search", search)+detail("replace", replace),
			func() (*patch.Change, error) { return patch.Edit(dir, path, search, replace, protect) })
	case writes && search == "":
		a = s.edit("write "+path+detail("content", content), func() (*patch.Change, error) { return patch.Write(dir, path, content, protect) })
	default:
		return nil, errors.New(`give "search" and "replace", or else "content"`)
	}
	a.plan = graph.Plan{} // an edit has none of the node's grants or secrets, so it is no effect
	return a, nil
}

func (s *step) runTool(arguments model.Arguments) (*action, error) {
	code, err := arguments.Need("command")
	if err == nil && s.state().Start == nil { // once it has run, the scripts that it names may have changed
		err = s.validateCode("bash", code)
	}
	if err != nil {
		return nil, err
	}
	a, err := s.command("bash", code, true)
	if err != nil {
		return nil, err
	}
	// An approval of the agent could not show this command.
	switch {
	case s.node.Unattended:
	case a.plan.Effect:
		a.ask = "An agent wants to run this, and it is an effect because " + a.plan.EffectWhy + "."
	case len(s.node.Secrets) > 0:
		a.ask = "An agent wants to run this, with secrets."
	case a.plan.Sandbox == graph.SandboxNone:
		a.ask = "An agent wants to run this, with no sandbox."
	}
	a.timeout = toolTimeout
	return a, nil
}

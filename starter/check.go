package starter

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"autonomic/activities"
	"autonomic/activities/record"
	"autonomic/config"
	"autonomic/workflows/graph"
)

func checkCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:   "check FILE",
		Short: "Report a workflow's errors, or else what each node may do",
		Args:  cobra.ExactArgs(1),
		RunE:  runCheck,
	}, {
		Use:   "graph FILE|RUN",
		Short: "Draw a workflow as a Mermaid flowchart, with node states for a run",
		Args:  cobra.ExactArgs(1),
		RunE:  runGraph,
	}, {
		Use:   "schema",
		Short: "Print the JSON Schema of a workflow file, for editors",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return printJSON(cmd, graph.Schema()) },
	}}
}

func runCheck(cmd *cobra.Command, args []string) error {
	workflow, err := compileFile(args[0])
	if faults, ok := errors.AsType[graph.Errors](err); ok {
		return reportFaults(cmd, faults)
	} else if err != nil {
		return err
	}
	plan := planOf(workflow)
	if wantsJSON(cmd) {
		return printJSON(cmd, plan)
	}
	return plan.print(cmd.OutOrStdout())
}

func compileFile(path string) (*graph.Workflow, error) {
	cfg, err := config.Load()
	if err != nil {
		return nil, err
	}
	source, err := graph.Read(path)
	if err != nil {
		return nil, err
	}
	return activities.Compile(source, cfg.DefaultSandbox())
}

// reportFaults starts each line with FILE:LINE, as a compiler does, so that editors can jump to it.
func reportFaults(cmd *cobra.Command, faults graph.Errors) error {
	here, _ := os.Getwd()
	for _, fault := range faults {
		if near, err := filepath.Rel(here, fault.File); err == nil && filepath.IsLocal(near) {
			fault.File = near
		}
		cmd.PrintErrln(plain(fault.Error()))
	}
	if wantsJSON(cmd) {
		if err := printJSON(cmd, map[string]any{"ok": false, "error": faults.Error(), "errors": faults}); err != nil {
			return err
		}
	}
	return exitError(exitUnable)
}

func runGraph(cmd *cobra.Command, args []string) error {
	workflow, states, err := graphOf(args[0])
	if err != nil {
		return err
	}
	chart := workflow.Mermaid(states)
	if wantsJSON(cmd) {
		return printJSON(cmd, map[string]string{"workflow": workflow.Name, "mermaid": chart})
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), chart)
	return err
}

// graphOf reads a file, or else a run's own copy of its workflow.
func graphOf(name string) (*graph.Workflow, map[string]string, error) {
	if info, err := os.Stat(name); err == nil && !info.IsDir() {
		workflow, err := compileFile(name)
		return workflow, nil, err
	}
	cfg, err := config.Load()
	if err != nil {
		return nil, nil, err
	}
	view, err := record.Home(cfg.Home).Read(name, nil)
	if errors.Is(err, record.ErrNoRun) {
		return nil, nil, fmt.Errorf("%q is neither a file nor a run; `autonomic status` lists the runs", name)
	} else if err != nil {
		return nil, nil, err
	}
	stored, err := view.Blob(view.Snapshot).Open()
	if err != nil {
		return nil, nil, err
	}
	defer stored.Close()
	var snapshot activities.Snapshot
	if err := json.NewDecoder(stored).Decode(&snapshot); err != nil {
		return nil, nil, fmt.Errorf("run %s has no readable copy of its workflow: %w", name, err)
	}
	workflow, err := activities.Compile(snapshot.Source, snapshot.DefaultSandbox)
	if err != nil {
		return nil, nil, err
	}
	return workflow, drawnStates(workflow, view), nil
}

// drawnStates gives each node one state: that of a loop's latest pass, and the gravest of a fan-out's items.
func drawnStates(workflow *graph.Workflow, view *record.View) map[string]string {
	latest := map[string]record.State{}
	for _, key := range slices.SortedFunc(maps.Keys(view.Steps), func(a, b string) int { return view.Steps[a].Order - view.Steps[b].Order }) {
		if key != record.ScanKey && !strings.HasSuffix(key, "]") {
			latest[record.NodeID(key)] = view.Steps[key].State
		}
	}
	gravity := []record.State{record.Pending, record.Skipped, record.Succeeded, record.Cancelled, record.Failed, record.Rejected, record.Running, record.Waiting}
	states := map[string]string{}
	workflow.Graph.Walk(func(id string, _ *graph.Node) {
		if states[id] = string(record.Pending); view.Result != nil {
			states[id] = string(record.Skipped)
		}
	})
	for id, state := range latest {
		segments := strings.Split(id, ".")
		for i := range segments {
			segments[i], _, _ = strings.Cut(segments[i], "[")
		}
		if id = strings.Join(segments, "."); slices.Index(gravity, state) > slices.Index(gravity, record.State(states[id])) {
			states[id] = string(state)
		}
	}
	return states
}

package starter

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"autonomic/activities"
	"autonomic/activities/record"
	"autonomic/sandbox"
	"autonomic/workers/control"
	"autonomic/workflows/graph"
)

func runCommands() []*cobra.Command {
	var inputs []string
	var workspace string
	var detach, quiet bool
	run := &cobra.Command{
		Use:     "run FILE",
		Short:   "Run a workflow, starting the engine if it is down",
		Example: "  autonomic run fix.yaml --input branch=fix-tests",
		Args:    cobra.ExactArgs(1),
		RunE: withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
			launch, err := newLaunch(args[0], workspace, inputs)
			if err != nil {
				return err
			}
			id, err := e.start(cmd.Context(), launch)
			if err != nil {
				return err
			}
			return e.attend(cmd, id, 0, detach, quiet)
		}),
	}
	run.Flags().StringArrayVarP(&inputs, "input", "i", nil, "give an input as NAME=VALUE")
	run.Flags().StringVarP(&workspace, "workspace", "w", ".", "the folder to work in")

	retry := &cobra.Command{
		Use:   "retry RUN",
		Short: "Go on from a run's failed nodes, or scan a held run again",
		Args:  cobra.ExactArgs(1),
		RunE: withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
			before, err := e.order(cmd.Context(), control.PathRetry, args[0])
			if err != nil {
				return err
			}
			return e.attend(cmd, before.ID, before.Seq, detach, quiet)
		}),
	}
	for _, cmd := range []*cobra.Command{run, retry} {
		cmd.Flags().BoolVarP(&detach, "detach", "d", false, "return at once, and leave the run going")
		cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "show no step's output, unless it fails")
	}

	cancel := &cobra.Command{
		Use:   "cancel RUN",
		Short: "End a run and all its processes. Its `always` nodes still run, unless you cancel again",
		Args:  cobra.ExactArgs(1),
		RunE: withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
			view, err := e.order(cmd.Context(), control.PathCancel, args[0])
			if err != nil {
				return err
			}
			ctx, stop := context.WithTimeout(cmd.Context(), cancelPatience)
			defer stop()
			for ctx.Err() == nil && err == nil && view.Result == nil {
				if err = view.Refresh(nil); view.State() != record.Running {
					break
				}
				_, _ = e.awaitNews(ctx, view)
			}
			switch {
			case err != nil:
				return err
			case wantsJSON(cmd):
				return printJSON(cmd, view.Report())
			case view.Result != nil:
				say(cmd, "Run %s is %s.", view.ID, view.State())
			default:
				say(cmd, "Run %s is cancelled, but its `always` nodes have not ended. Cancel it again to end them too.", view.ID)
			}
			return nil
		}),
	}
	return []*cobra.Command{run, retry, cancel}
}

func newLaunch(file, workspace string, inputs []string) (launch activities.Launch, err error) {
	launch = activities.Launch{Inputs: map[string]any{}, Env: sandbox.KeepEnv(os.Environ()), Trigger: "cli"}
	for _, input := range inputs {
		name, value, ok := strings.Cut(input, "=")
		if _, twice := launch.Inputs[name]; !ok || twice || !utf8.ValidString(input) {
			return launch, fmt.Errorf("--input %q: give each input once, as NAME=VALUE in UTF-8", input)
		}
		launch.Inputs[name] = value
	}
	if launch.Workspace, err = filepath.Abs(workspace); err != nil {
		return launch, err
	}
	launch.Source, err = graph.Read(file)
	return launch, err
}

// start starts a run, and the engine if it is down.
func (e *engine) start(ctx context.Context, launch activities.Launch) (id string, err error) {
	if _, err := e.Info(ctx); errors.Is(err, control.ErrDown) { // a mistake is no reason to start one
		workflow, err := activities.Compile(launch.Source, e.cfg.DefaultSandbox())
		if err == nil {
			_, err = workflow.Bind(launch.Inputs)
		}
		if err != nil {
			return "", err
		}
	}
	if _, err := e.ensure(ctx, true); err != nil {
		return "", err
	}
	var started control.Run
	err = e.Call(ctx, control.PathStart, launch, &started)
	return started.Run, err
}

// order has the engine act on a run, and returns the run as it was before.
func (e *engine) order(ctx context.Context, path, id string) (*record.View, error) {
	view, err := e.home.Read(id, nil)
	if err != nil {
		return nil, err
	}
	if _, err := e.ensure(ctx, path == control.PathRetry); err != nil {
		return nil, err
	}
	return view, e.Call(ctx, path, control.Run{Run: id}, nil)
}

// attend follows a run to its end, showing what comes after entry seq, and exits as the run did.
func (e *engine) attend(cmd *cobra.Command, id string, seq int, detach, quiet bool) error {
	view, err := e.home.Read(id, nil)
	if err == nil && !detach {
		view, err = e.follow(cmd, id, seq, quiet)
	}
	detached := errors.Is(err, context.Canceled)
	switch {
	case detached:
		cmd.PrintErrf("\nDetached. The run goes on: follow it with `autonomic logs %[1]s`, or end it with `autonomic cancel %[1]s`.\n", plain(id))
	case err != nil:
		return err
	case detach && !wantsJSON(cmd):
		say(cmd, "%s", id)
	}
	if wantsJSON(cmd) {
		if err := printJSON(cmd, view.Report()); err != nil {
			return err
		}
	}
	switch {
	case detached:
		return exitError(exitInterrupted)
	case detach || view.Result.State == record.Succeeded:
		return nil
	case view.Result.Fault:
		return exitError(exitUnable)
	}
	return exitError(exitRefused)
}

package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/spf13/cobra"

	"autonomic/activities"
	"autonomic/activities/pinned"
	"autonomic/workers/bus"
	"autonomic/workers/control"
	"autonomic/workflows/graph"
)

func triggerCommands() []*cobra.Command {
	var options pinOptions
	add := &cobra.Command{
		Use:   "add FILE",
		Short: "Pin a workflow as it is now, and have the subjects under its `on` start it",
		Args:  cobra.ExactArgs(1),
		RunE:  withEngine(func(cmd *cobra.Command, e *engine, args []string) error { return addTrigger(cmd, e, args[0], options) }),
	}
	options.addTo(add)
	return []*cobra.Command{add, {
		Use:   "list",
		Short: "Show the workflows that events start",
		Args:  cobra.NoArgs,
		RunE:  withEngine(listTriggers),
	}, {
		Use:               "remove NAME",
		Short:             "Stop events from starting a workflow",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completePinned(pinned.Event),
		RunE:              withEngine(removeTrigger),
	}}
}

func addTrigger(cmd *cobra.Command, e *engine, file string, options pinOptions) error {
	trigger, workflow, err := e.pin(file, options.workspace, options.inputs)
	if err != nil {
		return err
	}
	trigger.On = workflow.On
	if err := errors.Join(claimName(e.triggers(), &trigger, options.name), e.checkTrigger(cmd.Context(), trigger, workflow)); err != nil {
		return err
	}
	if err := e.triggers().Put(trigger); err != nil {
		return err
	}
	if err := e.reloadTriggers(cmd); err != nil {
		return err
	}
	if wantsJSON(cmd) {
		return printJSON(cmd, triggerListing{listingOf(trigger), trigger.On})
	}
	say(cmd, "%s now starts on %s.", trigger.Name, strings.Join(trigger.On, ", "))
	return nil
}

// checkTrigger refuses now what would otherwise fail at the first event, such as a missing secret.
func (e *engine) checkTrigger(ctx context.Context, trigger pinned.Workflow, workflow *graph.Workflow) error {
	if len(workflow.On) == 0 {
		return fmt.Errorf("%s lists no subjects; add a line such as `on: [\"autonomic.run.failed.>\"]`", workflow.Path)
	}
	for _, subject := range workflow.On {
		if err := bus.CheckTrigger(subject); err != nil {
			return fmt.Errorf("%s: on: %w", workflow.Path, err)
		}
	}
	launch := activities.PinnedLaunch(trigger, pinned.Event)
	launch.Inputs = maps.Clone(launch.Inputs)
	for _, input := range workflow.Inputs {
		if input.Name != bus.EventInput && input.Name != bus.SubjectInput {
			continue
		}
		if _, given := trigger.Inputs[input.Name]; given {
			return fmt.Errorf("each event fills the input %q; leave out its --input", input.Name)
		}
		// Any value of the right type stands for the event to come.
		launch.Inputs[input.Name] = cmp.Or(map[string]string{"object": "{}", "list": "[]", "boolean": "false"}[input.Type], "0")
	}
	if _, err := e.ensure(ctx, true); err != nil {
		return err
	}
	return e.Call(ctx, control.PathCheck, launch, nil)
}

func (e *engine) triggers() pinned.Shelf { return pinned.In(e.cfg.Home, pinned.Event) }

func (e *engine) reloadTriggers(cmd *cobra.Command) error {
	client, err := e.dialBus(cmd)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Reload()
}

type triggerListing struct {
	pinnedListing
	On []string `json:"on"`
}

func listTriggers(cmd *cobra.Command, e *engine, _ []string) error {
	list := newPinnedList(e.triggers(), "NAME", "ON", "WORKSPACE", "FILE")
	for _, w := range list.workflows {
		list.add(triggerListing{listingOf(w), w.On}, w.Name, strings.Join(w.On, ", "), w.Workspace, w.Source.Path)
	}
	return list.print(cmd)
}

func removeTrigger(cmd *cobra.Command, e *engine, args []string) error {
	if err := e.triggers().Remove(args[0]); err != nil {
		return fmt.Errorf("%w; see `autonomic events list`", err)
	}
	if _, err := e.Info(cmd.Context()); !errors.Is(err, control.ErrDown) {
		if err := e.reloadTriggers(cmd); err != nil {
			return err
		}
	}
	return reportRemoved(cmd, args[0])
}

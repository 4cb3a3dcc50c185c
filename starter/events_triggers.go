package starter

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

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
	if err := errors.Join(checkTrigger(workflow, trigger.Inputs), claimName(e.triggers(), &trigger, options.name)); err != nil {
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

func checkTrigger(workflow *graph.Workflow, inputs map[string]any) error {
	if len(workflow.On) == 0 {
		return fmt.Errorf("%s lists no subjects; add a line such as `on: [\"autonomic.run.failed.>\"]`", workflow.Path)
	}
	for _, subject := range workflow.On {
		if err := bus.CheckTrigger(subject); err != nil {
			return fmt.Errorf("%s: on: %w", workflow.Path, err)
		}
	}
	rest := *workflow
	rest.Inputs = slices.DeleteFunc(slices.Clone(rest.Inputs), func(input graph.Input) bool {
		return input.Name == bus.EventInput || input.Name == bus.SubjectInput
	})
	_, err := rest.Bind(inputs)
	return err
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

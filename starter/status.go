package starter

import (
	"errors"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"autonomic/activities/record"
)

const listedRuns = 20

func statusCommands() []*cobra.Command {
	var all bool
	status := &cobra.Command{
		Use:   "status [RUN]",
		Short: "Show a run's nodes and what it waits for, or list the latest runs",
		Args:  cobra.MaximumNArgs(1),
		RunE: withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
			if len(args) == 0 {
				return e.listRuns(cmd, all)
			} else if e.hasPeers() {
				return e.showAnywhere(cmd, args[0])
			}
			view, err := e.home.Read(args[0], nil)
			if err != nil {
				return err
			} else if wantsJSON(cmd) {
				return printJSON(cmd, view.Report())
			}
			showRun(cmd, view)
			if _, err := e.Info(cmd.Context()); err != nil && view.Result == nil {
				say(cmd, "The engine is not running. The run goes on after `autonomic up --detach`.")
			}
			return nil
		}),
	}
	status.Flags().BoolVarP(&all, "all", "a", false, "list every run")
	return []*cobra.Command{status, logsCommand()}
}

func showRun(cmd *cobra.Command, view *record.View) {
	show := func(colour, text string) {
		_, _ = fmt.Fprintln(cmd.OutOrStdout(), paint(cmd.OutOrStdout(), colour, plain(text)))
	}
	show(bold, fmt.Sprintf("Run %s of %s: %s", view.ID, view.Workflow, view.State()))
	say(cmd, "Started %s in %s", view.Started.Local().Format(time.DateTime), view.Workspace)
	lines, width := view.Lines(), 0
	for _, line := range lines {
		width = max(width, len(line.ID))
	}
	for _, line := range lines {
		show(stateColour(line.State), nodeLine(line, width))
		for _, note := range line.Notes {
			say(cmd, "    %s", indent(note))
		}
	}
	for _, note := range view.Summary().Notes {
		say(cmd, "Note: %s", indent(note))
	}
	for _, request := range view.Waiting() {
		show(yellow, headline(request))
		say(cmd, "%s", describeRequest(request, contextLines))
	}
	if view.Result != nil {
		show(stateColour(view.Result.State), conclusion(view))
	}
}

func (e *engine) listRuns(cmd *cobra.Command, all bool) error {
	runs := []record.Report{}
	damage := e.home.Runs(func(view *record.View) bool {
		runs = append(runs, view.Summary())
		return all || wantsJSON(cmd) || len(runs) < listedRuns
	})
	if wantsJSON(cmd) && damage == nil {
		return e.printRuns(cmd, runs)
	} else if wantsJSON(cmd) {
		return damage
	}
	if info, err := e.Info(cmd.Context()); err == nil {
		say(cmd, "The engine is running %s", describeEngine(info))
	} else {
		say(cmd, "The engine is not running.")
	}
	if len(runs) == 0 {
		say(cmd, "No runs yet. Start one with `autonomic run FILE`.")
		return errors.Join(damage, e.listPeersRuns(cmd))
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "RUN\tWORKFLOW\tSTATE\tSTARTED")
	for _, run := range runs {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", plain(run.Run), plain(run.Workflow), run.State, run.Started.Local().Format(time.DateTime))
	}
	_ = table.Flush()
	return errors.Join(damage, e.listPeersRuns(cmd))
}

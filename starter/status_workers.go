package starter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"autonomic/activities/record"
	"autonomic/workers/backend"
	"autonomic/workers/fleet"
)

// hasPeers reports whether other workers may share this home's Temporal server.
func (e *engine) hasPeers() bool { return e.cfg.Temporal.Address != "" }

// showAnywhere shows a run of any worker, and says so if that worker is lost.
func (e *engine) showAnywhere(cmd *cobra.Command, id string) error {
	view, err := e.home.Read(id, nil)
	var run fleet.Run
	switch {
	case err == nil:
		_, down := e.Info(cmd.Context())
		run = e.ownRun(view.Report(), down)
	case errors.Is(err, record.ErrNoRun):
		err = e.withServer(cmd, func(server *backend.Backend) (err error) {
			run, err = fleet.Find(cmd.Context(), server.Client, id)
			return err
		})
	}
	switch {
	case err != nil:
		return err
	case wantsJSON(cmd):
		return printJSON(cmd, run)
	case view != nil:
		showRun(cmd, view)
	default:
		showOutline(cmd, run)
	}
	if run.WorkerLost {
		say(cmd, "%s", lostWorker(run.Worker))
	}
	return nil
}

func showOutline(cmd *cobra.Command, run fleet.Run) {
	say(cmd, "Run %s on worker %s: %s", run.Run, cmp.Or(run.Worker, "(none yet)"), run.State)
	for _, id := range slices.Sorted(maps.Keys(run.Nodes)) {
		say(cmd, "  %s: %s", id, run.Nodes[id].State)
	}
	for _, request := range run.Waiting {
		say(cmd, "%s", headline(request))
	}
	if !run.WorkerLost {
		say(cmd, "Its output and its requests are on that worker: use `logs`, `approvals` and `approve` there.")
	}
}

func lostWorker(name string) string {
	if name == "" {
		return "No worker answers on the shared task queue. Start one with `autonomic up`."
	}
	return fmt.Sprintf("Worker %s is lost: it does not answer. Its runs wait, and go on after `autonomic up` on that host.", name)
}

// peersRuns returns the open runs of the other workers.
func (e *engine) peersRuns(cmd *cobra.Command) (runs []fleet.Run, err error) {
	if !e.hasPeers() {
		return nil, nil
	}
	err = e.withServer(cmd, func(server *backend.Backend) (err error) {
		runs, err = fleet.Open(cmd.Context(), server.Client, e.cfg.Temporal.Worker)
		return err
	})
	return runs, err
}

// printRuns prints this home's runs as JSON, followed by the open runs of the other workers.
func (e *engine) printRuns(cmd *cobra.Command, own []record.Report) error {
	if !e.hasPeers() {
		return printJSON(cmd, own)
	}
	others, err := e.peersRuns(cmd)
	if err != nil {
		return err
	}
	_, down := e.Info(cmd.Context())
	runs := []fleet.Run{}
	for _, report := range own {
		runs = append(runs, e.ownRun(report, down))
	}
	return printJSON(cmd, append(runs, others...))
}

func (e *engine) ownRun(report record.Report, down error) fleet.Run {
	return fleet.Run{Report: report, Worker: e.cfg.Temporal.Worker, WorkerLost: down != nil && report.Ended.IsZero()}
}

func (e *engine) listPeersRuns(cmd *cobra.Command) error {
	runs, err := e.peersRuns(cmd)
	if err != nil || len(runs) == 0 {
		return err
	}
	say(cmd, "\nOpen on other workers:")
	lost := map[string]bool{}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "RUN\tWORKER\tSTATE\tSTARTED")
	for _, run := range runs {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", plain(run.Run), plain(run.Worker), plain(string(run.State)), run.Started.Local().Format(time.DateTime))
		if run.WorkerLost {
			lost[run.Worker] = true
		}
	}
	_ = table.Flush()
	for _, name := range slices.Sorted(maps.Keys(lost)) {
		say(cmd, "%s", lostWorker(name))
	}
	return nil
}

// withServer goes to the outside server itself, as the local engine may be the worker that is lost.
func (e *engine) withServer(cmd *cobra.Command, use func(*backend.Backend) error) error {
	server, err := backend.Connect(cmd.Context(), e.cfg)
	if err != nil {
		return err
	}
	return errors.Join(use(server), server.Close())
}

package starter

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"autonomic/activities/pinned"
	"autonomic/activities/record"
	"autonomic/workers/control"
	"autonomic/workflows/graph"
)

// scheduleListing is one element of `schedule list --json`.
type scheduleListing struct {
	pinnedListing
	graph.Schedule
	control.Timetable
	LastState record.State `json:"last_state,omitempty"`
}

func scheduleCommands() []*cobra.Command {
	cmd := &cobra.Command{Use: "schedule", Short: "Start workflows at set times"}
	cmd.AddCommand(scheduleAdd(), &cobra.Command{
		Use:   "list",
		Short: "Show each schedule's next time and last run",
		Args:  cobra.NoArgs,
		RunE:  withEngine(listSchedules),
	}, &cobra.Command{
		Use:               "remove NAME",
		Short:             "Stop starting a workflow",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completePinned(pinned.Schedule),
		RunE: withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
			// The copy goes first, or an engine that starts now would run it to catch up.
			if err := pinned.In(e.cfg.Home, pinned.Schedule).Remove(args[0]); err != nil {
				return fmt.Errorf("%w; see `autonomic schedule list`", err)
			}
			if _, err := e.ensure(cmd.Context(), false); err != nil {
				return fmt.Errorf("%s will not run again, but Temporal still lists it: %w", args[0], err)
			}
			if err := e.Call(cmd.Context(), control.PathUnschedule, args[0], nil); err != nil {
				return err
			}
			return reportRemoved(cmd, args[0])
		}),
	})
	return []*cobra.Command{cmd}
}

func scheduleAdd() *cobra.Command {
	var options pinOptions
	var given graph.Schedule
	cmd := &cobra.Command{
		Use:     "add FILE",
		Short:   "Pin a workflow as it is now, and start it at the times in its `schedule`",
		Example: "  autonomic schedule add nightly.yaml\n  autonomic schedule add tests.yaml --cron '0 3 * * *' --timezone Europe/Paris",
		Args:    cobra.ExactArgs(1),
		RunE: withEngine(func(cmd *cobra.Command, e *engine, args []string) error {
			w, workflow, err := e.pin(args[0], options.workspace, options.inputs)
			if err != nil {
				return err
			}
			if w.Schedule, err = scheduleOf(workflow, given); err != nil {
				return err
			}
			_, err = workflow.Bind(w.Inputs)
			if err := errors.Join(err, claimName(pinned.In(e.cfg.Home, pinned.Schedule), &w, options.name)); err != nil {
				return err
			}
			if _, err := e.ensure(cmd.Context(), true); err != nil {
				return err
			}
			listing := scheduleListing{pinnedListing: listingOf(w), Schedule: *w.Schedule}
			if err := e.Call(cmd.Context(), control.PathSchedule, w, &listing.Timetable); err != nil {
				return err
			} else if wantsJSON(cmd) {
				return printJSON(cmd, listing)
			}
			say(cmd, "Scheduled %s in %s.", w.Name, w.Workspace)
			if !listing.Next.IsZero() {
				say(cmd, "Next run: %s.", listing.next())
			}
			if e.info.Background {
				say(cmd, "It runs only while the engine does. docs/schedules.md shows how to bring the engine back after a reboot.")
			}
			return nil
		}),
	}
	options.addTo(cmd)
	cmd.Flags().StringVar(&given.Cron, "cron", "", "the times, in place of the file's")
	cmd.Flags().StringVar(&given.Timezone, "timezone", "", "an IANA `ZONE`, in place of the file's or this machine's")
	return cmd
}

func scheduleOf(workflow *graph.Workflow, given graph.Schedule) (*graph.Schedule, error) {
	written := cmp.Or(workflow.Schedule, &graph.Schedule{})
	schedule := &graph.Schedule{Cron: cmp.Or(given.Cron, written.Cron), Timezone: cmp.Or(given.Timezone, written.Timezone, localZone())}
	switch {
	case schedule.Cron == "":
		return nil, fmt.Errorf("%s has no schedule; add a line such as `schedule: \"0 3 * * *\"`, or give --cron", workflow.Path)
	case schedule.Timezone == "":
		return nil, errors.New("this machine's time zone has no name; give one with --timezone, such as Europe/Paris")
	}
	return schedule, schedule.Check()
}

// localZone names this machine's time zone, which Go calls only Local. It is empty if that is unknown.
func localZone() string {
	name, set := os.LookupEnv("TZ")
	if !set {
		name, _ = os.Readlink("/etc/localtime")
	}
	if _, zone, ok := strings.Cut(name, "zoneinfo/"); ok {
		name = zone
	}
	name = strings.TrimPrefix(name, ":")
	if _, err := time.LoadLocation(name); name != "" && err == nil {
		return name
	} else if abbreviation, _ := time.Now().Zone(); name == "" && abbreviation == "UTC" {
		return abbreviation
	}
	return ""
}

func listSchedules(cmd *cobra.Command, e *engine, _ []string) error {
	list := newPinnedList(pinned.In(e.cfg.Home, pinned.Schedule), "NAME", "CRON", "NEXT", "SKIPPED", "LAST RUN", "WORKSPACE")
	down := false
	for _, w := range list.workflows {
		listing := scheduleListing{pinnedListing: listingOf(w), Schedule: *w.Schedule}
		err := e.Call(cmd.Context(), control.PathDescribeSchedule, w.Name, &listing.Timetable)
		if down = errors.Is(err, control.ErrDown); !down {
			list.damage = errors.Join(list.damage, err)
		}
		last := "-"
		if view, err := e.home.Read(listing.LastRun, nil); err == nil {
			listing.LastState, last = view.State(), fmt.Sprintf("%s %s", view.ID, view.State())
		}
		list.add(listing, w.Name, listing.Cron, listing.next(), strconv.Itoa(listing.Skipped), last, w.Workspace)
	}
	if down {
		cmd.PrintErrln("The engine is not running, so no schedule is. Each catches up once after `autonomic up --detach`.")
	}
	return list.print(cmd)
}

func (l *scheduleListing) next() string {
	zone, err := time.LoadLocation(l.Timezone)
	switch {
	case l.Paused:
		return "paused"
	case l.Next.IsZero() || err != nil:
		return "-"
	}
	return l.Next.In(zone).Format("Mon "+time.DateTime) + " " + l.Timezone
}

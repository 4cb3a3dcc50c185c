package workflows

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/workflow"
)

const (
	// HeartbeatTimeout is how long a step may go unheard of before Temporal gives it to a worker again.
	HeartbeatTimeout = 10 * time.Second

	describedWaits = 50
)

// step is one execution of a node that has begun and not ended.
type step struct {
	key string
	// graph holds it, at this position. It is nil for the run itself.
	graph    *graph
	position int
	// known is set once this execution has had an outcome of it.
	known bool
	// wait is its latest, until the next outcome.
	wait      *Wait
	stopTimer func()
}

// advance has the worker take a step as far as it can go. A local activity starts it, because
// that costs no round trip; if it takes long, a heartbeating activity attaches to it.
func (r *run) advance(s *step) {
	var outcome, later Outcome
	asked, arg, name := r.clock, Step{Run: r.id, Key: s.key}, summary(cmp.Or(s.key, "the run"))
	r.busy++
	r.call(name, stepActivityFor(s.key), arg, &outcome, func() {
		if !outcome.Running {
			r.follow(s, &outcome, asked)
			return
		}
		r.await(workflow.ExecuteActivity(workflow.WithActivityOptions(r.ctx, workflow.ActivityOptions{
			StartToCloseTimeout: forever,
			HeartbeatTimeout:    HeartbeatTimeout,
			RetryPolicy:         patientRetries(),
			Summary:             name,
		}), AttachActivity, arg), &later, func() { r.follow(s, &later, asked) })
	})
}

// follow does what an outcome says. asked is the clock from before the worker was asked, so that no wake is missed.
func (r *run) follow(s *step, outcome *Outcome, asked int) {
	r.busy--
	if s.known || outcome.State != "" {
		r.calls++
	}
	if s.wait != nil && s.wait.Request != "" && (outcome.Wait == nil || outcome.Wait.Request != s.wait.Request) {
		r.wake(s.wait.Request) // a rescan or a timeout closes a request with no signal, and other steps may wait on it
	}
	s.known, s.wait = true, outcome.Wait
	switch {
	case outcome.State != "" && s.graph == nil:
		r.last = outcome
	case outcome.State != "":
		r.leave(s)
	case outcome.Enter != nil:
		r.graphs = append(r.graphs, newGraph(s, outcome.Enter))
	case s.wait == nil || max(r.settled[s.wait.Request], r.settled[s.key], r.settled[""]) > asked:
		r.due = append(r.due, s)
	default:
		r.pause(s)
	}
}

// pause sets a timer even for a wait with no end, which shows it in the Web UI's timeline.
func (r *run) pause(s *step) {
	ctx, stop := workflow.WithCancel(r.ctx)
	r.waiting, s.stopTimer = append(r.waiting, s), stop
	wait, label := s.wait, summary(strings.ReplaceAll(s.wait.Summary, "`", ""))
	timer := workflow.NewTimerWithOptions(ctx, cmp.Or(max(wait.For, 0), forever), workflow.TimerOptions{Summary: label})
	r.pending = append(r.pending, pending{timer, func() {
		r.resume(func(other *step) bool { return other.wait == wait })
	}})
}

// wake has the steps that wait on a request look again, or the step of a key, or with "" every step that waits.
func (r *run) wake(name string) {
	r.clock++
	r.settled[name] = r.clock
	r.resume(func(s *step) bool { return name == "" || name == s.wait.Request || name == s.key })
}

func (r *run) resume(concerned func(*step) bool) {
	r.waiting = slices.DeleteFunc(r.waiting, func(s *step) bool {
		if !concerned(s) {
			return false
		}
		s.stopTimer()
		r.due = append(r.due, s)
		return true
	})
}

// describe shows in the Web UI what the run waits for.
func (r *run) describe() {
	var lines []string
	for _, s := range r.waiting[:min(len(r.waiting), describedWaits)] {
		lines = append(lines, "- "+s.wait.Summary)
	}
	slices.Sort(lines)
	workflow.SetCurrentDetails(r.ctx, strings.Join(slices.Compact(lines), "\n"))
}

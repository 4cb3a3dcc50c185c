package workflows

import (
	"slices"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

const (
	// callsPerExecution keeps a history short enough to replay well within a workflow task's timeout.
	callsPerExecution = 1000
	// maxLocals bounds the local activities in flight, each of which has a coroutine of the SDK's.
	maxLocals = 64
)

// run is the interpreter. It is one loop, because the SDK switches to every coroutine at every event,
// and a coroutine for each step would make a wide graph's cost quadratic.
type run struct {
	// ctx is never cancelled.
	ctx      workflow.Context
	id       string
	parallel int
	signals  signals
	task     task

	// due are the steps to ask the worker about; graphs, those that may have further steps to begin.
	due     []*step
	graphs  []*graph
	waiting []*step
	pending []pending
	// busy counts the steps that the worker has in hand, and locals the local activities in flight.
	busy, locals int
	// calls counts this execution's activities, but for those that the next would have to repeat to
	// find where its steps wait.
	calls int
	// clock ticks whenever a waiting step may have cause to look again. settled holds the tick at
	// which each name was last passed to wake.
	clock   int
	settled map[string]int

	// last is the run's own final outcome, and broken an activity's final error.
	last   *Outcome
	broken error
}

// pending is an activity or timer, and what to do when it is over.
type pending struct {
	future workflow.Future
	then   func()
}

func (p pending) over() bool { return p.future.IsReady() }

// loop returns when the run has ended, or when it should continue as new and would lose nothing by it.
func (r *run) loop() {
	for r.broken == nil && r.last == nil {
		if r.passSignalsOn(); r.full() && r.locals == 0 {
			return
		}
		r.begin()
		r.describe()
		_ = workflow.Await(r.ctx, func() bool { return r.signals.arrived() || slices.ContainsFunc(r.pending, pending.over) })
		var over []pending
		r.pending = slices.DeleteFunc(r.pending, func(p pending) bool {
			if p.over() {
				over = append(over, p)
			}
			return p.over()
		})
		for _, p := range over {
			p.then()
		}
	}
}

func (r *run) full() bool {
	return r.calls >= callsPerExecution || r.calls >= callsPerExecution/10 && workflow.GetInfo(r.ctx).GetContinueAsNewSuggested()
}

// begin hands the worker each step that is due, and each new one that there is room for.
func (r *run) begin() {
	for !r.full() && !r.task.ending && r.locals < maxLocals {
		if len(r.due) == 0 && (r.busy >= r.parallel || !r.admit()) {
			return
		}
		if r.task.isOver(r.ctx) {
			r.checkpoint()
			return
		}
		next := r.due[0]
		r.due = r.due[1:]
		r.advance(next)
	}
}

// await has then called once an activity has given its result.
func (r *run) await(future workflow.Future, result any, then func()) {
	r.pending = append(r.pending, pending{future, func() {
		if err := future.Get(r.ctx, result); err == nil {
			then()
		} else if r.broken == nil {
			r.broken = err
		}
	}})
}

// call is await for a local activity.
func (r *run) call(summary, name string, arg, result any, then func()) {
	r.locals++
	r.await(local(r.ctx, summary, name, arg), result, func() {
		r.locals--
		then()
	})
}

// local starts a local activity. The worker makes each one safe to repeat, so only its own verdict ends the retries.
func local(ctx workflow.Context, summary, name string, arg any) workflow.Future {
	return workflow.ExecuteLocalActivity(workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		StartToCloseTimeout: time.Hour,
		RetryPolicy:         patientRetries(),
		Summary:             summary,
	}), name, arg)
}

func patientRetries() *temporal.RetryPolicy {
	return &temporal.RetryPolicy{InitialInterval: 20 * time.Millisecond, MaximumInterval: 5 * time.Second}
}

// summary fits the 400 bytes that the server allows.
func summary(text string) string {
	if runes := []rune(text); len(runes) > 80 {
		return "…" + string(runes[len(runes)-79:])
	}
	return text
}

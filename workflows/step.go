package workflows

import (
	"cmp"
	"strconv"
	"time"

	"go.temporal.io/sdk/workflow"
)

// HeartbeatTimeout is how long a step may go unheard of before Temporal gives it to a worker again.
const HeartbeatTimeout = 10 * time.Second

// step takes one step to its end. The caller has counted it as busy.
func (r *run) step(ctx workflow.Context, key string) *Outcome {
	request := ""
	for again := false; ; again = true {
		asked := r.clock
		outcome := r.advance(ctx, key)
		if again || outcome.State != "" {
			r.calls++
		}
		if request != "" && (outcome.Wait == nil || outcome.Wait.Request != request) {
			// A rescan or a timeout closes a request with no signal, and other steps may wait on it.
			r.settled[request], request = r.tick(), ""
		}
		r.busy--
		switch {
		case outcome.State != "":
			return &outcome
		case outcome.Wait != nil:
			request = outcome.Wait.Request
			r.wait(ctx, key, outcome.Wait, asked)
		case outcome.Enter != nil:
			r.enter(ctx, key, outcome.Enter)
		}
		r.busy++
	}
}

// advance has the worker take a step as far as it can go. A local activity starts it, because
// that costs no round trip; if it takes long, a heartbeating activity attaches to it.
func (r *run) advance(ctx workflow.Context, key string) (outcome Outcome) {
	r.await(ctx, func() bool { return !r.task.ending && !r.full(ctx) && r.broken == nil })
	r.fail(r.task.makeRoom(ctx))
	step, name := Step{Run: r.id, Key: key}, summary(cmp.Or(key, "the run"))
	err := r.local(ctx, name, &outcome, stepActivityFor(key), step)
	if err == nil && outcome.Running {
		outcome = Outcome{}
		err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
			StartToCloseTimeout: forever,
			HeartbeatTimeout:    HeartbeatTimeout,
			RetryPolicy:         patientRetries(),
			Summary:             name,
		}), AttachActivity, step).Get(ctx, &outcome)
	}
	r.fail(err)
	return outcome
}

func (r *run) fail(err error) {
	if r.broken == nil {
		r.broken = err
	}
}

// summary fits the 400 bytes that the server allows.
func summary(text string) string {
	if runes := []rune(text); len(runes) > 80 {
		return "…" + string(runes[len(runes)-79:])
	}
	return text
}

// enter runs the steps inside a step, each as soon as those before it have ended and there is room.
func (r *run) enter(ctx workflow.Context, key string, inside *Enter) {
	var items []int
	for _, span := range inside.Items {
		for i := span.From; i < span.To; i++ {
			items = append(items, i)
		}
	}
	count := len(inside.Nodes) + len(items)
	blockers, followers := make([]int, count), make([][]int, count)
	for i, node := range inside.Nodes {
		blockers[i] = len(node.After)
		for _, before := range node.After {
			followers[before] = append(followers[before], i)
		}
	}
	var ready []int
	for i := range count {
		if blockers[i] == 0 {
			ready = append(ready, i)
		}
	}
	keyOf := func(i int) string {
		if items != nil {
			return key + "[" + strconv.Itoa(items[i]) + "]"
		}
		return inside.Prefix + inside.Nodes[i].ID
	}

	underWay, limit := 0, cmp.Or(inside.Parallel, count)
	for range count {
		r.await(ctx, func() bool { return len(ready) > 0 && underWay < limit && r.busy < r.parallel })
		next := ready[0]
		ready = ready[1:]
		underWay++
		r.busy++
		workflow.Go(ctx, func(ctx workflow.Context) {
			r.step(ctx, keyOf(next))
			underWay--
			for _, follower := range followers[next] {
				if blockers[follower]--; blockers[follower] == 0 {
					ready = append(ready, follower)
				}
			}
		})
	}
	r.await(ctx, func() bool { return underWay == 0 })
}

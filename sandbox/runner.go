package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"autonomic/sandbox/internal/guard"
	"autonomic/sandbox/internal/wire"
)

const (
	defaultGrace = 5 * time.Second
	// maxStale bounds how often a step is moved to a newer cell before it starts.
	maxStale = 200
)

var errClosed = errors.New("the sandbox has been shut down")

// Runner runs steps. It is safe for concurrent use.
type Runner struct {
	options Options
	// ctx ends at Close, and takes every running step with it.
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
	confiner confiner
	pools    pools
	callers  callers

	mu sync.Mutex
	// plans holds, by Reuse key and then by policy, the plans that steps share.
	plans map[string]map[string]func() (*plan, error)
}

// New returns a Runner. It starts nothing until it is used.
func New(options Options) *Runner {
	options.Grace = cmp.Or(options.Grace, defaultGrace)
	r := &Runner{options: options, plans: map[string]map[string]func() (*plan, error){}}
	r.ctx, r.stop = context.WithCancel(context.Background())
	return r
}

// Run runs the command and waits until none of its processes is left. When ctx
// ends, they all get SIGTERM, and SIGKILL after the grace; the result then
// says how the command ended. An error means that the sandbox could not do its job.
func (r *Runner) Run(ctx context.Context, p Policy, cmd Command) (Result, error) {
	if len(cmd.Argv) == 0 || slices.ContainsFunc(cmd.Argv, func(arg string) bool { return strings.ContainsRune(arg, 0) }) {
		return Result{}, errors.New("the command is empty, or holds a NUL byte")
	}
	if !r.enter() {
		return Result{}, errClosed
	}
	defer r.running.Done()
	pl, err := r.planFor(p, cmd.Secrets)
	if err != nil {
		return Result{}, err
	}
	env, err := pl.stepEnv(cmd)
	if err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.ctx, func() { cancel(errClosed) })()
	job := &Job{
		Policy: pl.policy, Argv: cmd.Argv, direct: cmd.shortcut(), Env: env, Stdin: cmd.Stdin,
		Grace: r.options.Grace, Gateway: newGateway(pl.dialer),
	}
	job.Stdout, job.Stderr = limitOutput(cmd.Stdout, cmd.Stderr, p.Limits.OutputBytes, cancel)

	var result Result
	if pl.policy.Level == Firecracker {
		result, err = r.runOnBackend(ctx, pl, job)
	} else {
		result, err = runInCell(ctx, pl, r.poolFor(pl), job)
	}
	for _, denied := range job.Gateway.finish(ctx, result.ExitCode != 0) {
		result.Denials = append(result.Denials, pl.explainDenial(denied, p.Programs, result.ExitCode != 0 && ctx.Err() == nil))
	}
	switch cause := context.Cause(ctx); {
	case result.Violation != "":
		result.ExitCode = ExitViolation
	case errors.Is(cause, errTooMuchOutput):
		result.ExitCode, result.Limit, err = ExitKilled, LimitOutput, nil
	case errors.Is(cause, errClosed):
		err = errClosed
	}
	return result, err
}

// enter counts a task that Close must wait for, unless Close has been called.
func (r *Runner) enter() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() == nil {
		r.running.Add(1)
	}
	return r.ctx.Err() == nil
}

func runInCell(ctx context.Context, pl *plan, cells *pool, job *Job) (Result, error) {
	group, err := newCgroup(job.Policy.Limits)
	if err != nil {
		return Result{}, err
	}
	defer group.remove()
	streams, err := openStreams(job)
	if err != nil {
		return Result{}, fmt.Errorf("cannot connect the step's input and output: %w", err)
	}
	exit := wire.Exit{Stale: true}
	for tries := 0; exit.Stale && err == nil; tries++ {
		var c *cell
		if tries == maxStale {
			err = errors.New("the workspace's protected paths keep changing, so the step cannot be confined")
		} else if c, err = cells.get(ctx); err == nil {
			exit, err = c.run(ctx, job, slices.Concat(streams.child[:], group.procs))
			cells.put(c, err == nil && !exit.Spent && !exit.Stale)
		}
	}
	if err = cmp.Or(err, streams.finish()); err != nil {
		return Result{}, err
	}
	if exit.Error != "" {
		return Result{}, errors.New(exit.Error)
	}
	result := Result{ExitCode: exit.Code, Violation: exit.Violation, Denials: exit.Notes}
	if exit.Call != nil {
		result.Violation = explainCall(exit.Call, job.Policy)
	}
	if result.ExitCode != 0 {
		result.Denials = append(result.Denials, pl.explainPaths(streams.lastOutput())...)
	}
	group.judge(ctx, &result)
	return result, nil
}

func (r *Runner) runOnBackend(ctx context.Context, pl *plan, job *Job) (Result, error) {
	watch := guard.Open(&pl.cell)
	defer watch.Close()
	before, err := watch.Begin()
	if err != nil {
		return Result{}, err
	}
	job.Seeds, job.Writable, job.Readable, job.Hidden = pl.cell.Seeds, pl.writable, pl.readable, pl.cell.Hidden
	job.Protected, job.Bars = before.ReadOnly(), func(path string) bool { return watch.Bars(before, path) }
	result, err := r.options.Firecracker.Run(ctx, r, job)
	violation, notes, auditErr := watch.Audit(before)
	result.Violation, result.Denials = cmp.Or(result.Violation, violation), append(result.Denials, notes...)
	return result, cmp.Or(err, auditErr)
}

// planFor works a policy out once for all the steps that have its Reuse key.
func (r *Runner) planFor(p Policy, secrets map[string]string) (*plan, error) {
	if p.Reuse == "" || len(secrets) > 0 {
		p.Reuse = ""
		return r.makePlan(p, secrets)
	}
	key := p.key()
	r.mu.Lock()
	if r.plans[p.Reuse] == nil {
		r.plans[p.Reuse] = map[string]func() (*plan, error){}
	}
	plans := r.plans[p.Reuse]
	if plans[key] == nil {
		plans[key] = sync.OnceValues(func() (*plan, error) { return r.makePlan(p, nil) })
	}
	made := plans[key]
	r.mu.Unlock()
	pl, err := made()
	if err != nil {
		r.Release(p.Reuse) // the cause may be mended before the next step
	}
	return pl, err
}

// poolFor returns the pool that a plan's steps take cells from.
func (r *Runner) poolFor(pl *plan) *pool {
	open := func() (*cell, error) { return r.confiner.open(pl.cell) }
	switch {
	case pl.policy.Level == None:
		return r.pools.get(wire.Reaper, openReaper)
	case pl.policy.Reuse != "":
		return r.pools.get(pl.cellKey(), open)
	}
	single := newPool(open)
	single.close() // so it keeps no cell after its step
	return single
}

// Check says why the policy cannot be enforced on this machine, and how to
// mend that. It does not look at the workspace, which need not exist yet.
func (r *Runner) Check(p Policy) error {
	if err := r.checkSettings(p); err != nil {
		return err
	}
	if p.Level == None || p.Level == Firecracker {
		return nil
	}
	return r.confiner.probe()
}

func (r *Runner) checkSettings(p Policy) error {
	switch err := Validate(p); {
	case err != nil:
		return err
	case p.Level != Firecracker:
		return checkLimits(p.Limits)
	case r.options.Firecracker == nil:
		return errors.New("the firecracker level is not available in this program")
	}
	return r.options.Firecracker.Check(r, p)
}

// Prepare gets ready for a step of the policy, and returns at once.
func (r *Runner) Prepare(p Policy) {
	if p.Level == Firecracker && r.options.Firecracker != nil {
		r.options.Firecracker.Prepare(r, p)
	}
	if p.Level == Firecracker || !r.enter() {
		return
	}
	go func() {
		defer r.running.Done()
		if pl, err := r.planFor(p, nil); err == nil { // Run reports an error that lasts
			r.poolFor(pl).warm(r.ctx)
		}
	}()
}

// Release forgets the plans of a Reuse key. Its cells close once they have been idle for a while.
func (r *Runner) Release(reuse string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.plans, reuse)
}

// Close kills the running steps, waits for them, and ends the helpers.
func (r *Runner) Close() {
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	if r.options.Firecracker != nil {
		r.options.Firecracker.Close()
	}
	r.running.Wait()
	r.pools.close()
	r.confiner.close()
}

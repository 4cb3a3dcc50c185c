// Package activities is the worker's side of a run. Every check and guard lives here, so it holds
// however the run was started. Each step is a state machine over the run's journal, which makes
// every activity safe to repeat. The capabilities themselves are plain Go in the packages below.
package activities

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/user"
	"strconv"
	"sync"
	"time"

	"go.temporal.io/sdk/client"

	"autonomic/activities/brain"
	"autonomic/activities/immune"
	"autonomic/activities/mouth/validator"
	"autonomic/activities/muscle/workspace"
	"autonomic/activities/record"
	"autonomic/config"
	"autonomic/sandbox"
	"autonomic/workflows"
)

// effectGrace is how long a stopping engine lets effects finish, since an interrupted one needs a person.
const effectGrace = 10 * time.Second

var errStopping = errors.New("the engine is stopping")

// Options are a Worker's dependencies.
type Options struct {
	Config  *config.Config
	Store   *record.Store
	Sandbox *sandbox.Runner
	Brain   *brain.Brain
	Client  client.Client
	// TaskQueue is this host's own.
	TaskQueue string
	Log       *slog.Logger
}

// Worker takes steps.
type Worker struct {
	Options
	// Owner is the name of the user who runs the engine.
	Owner string

	gate      *immune.Gate
	validator *validator.Validator
	hasher    workspace.Hasher
	compiled  compileCache
	locks     lockWaiters
	writers   writers
	downloads downloads

	life  context.Context
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup

	mu       sync.Mutex
	sessions map[string]*session
	// running counts the tasks under way, and effects those of them that are inside an effect.
	running, effects int
	stopping         bool
}

// New returns a worker that is ready to be registered with Temporal.
func New(options Options) (*Worker, error) {
	w := &Worker{Options: options, Owner: strconv.Itoa(os.Getuid()), sessions: map[string]*session{}}
	w.writers.active, w.writers.watches = map[string]int{}, map[*watch]string{}
	w.locks.queues = map[string][]workflows.Step{}
	if owner, err := user.Current(); err == nil {
		w.Owner = owner.Username
	}
	var err error
	if w.validator, err = validator.New(w.Config.Validator.Rules); err != nil {
		return nil, err
	}
	gate := immune.OptionsFrom(w.Config.Immune)
	gate.Progress = w.downloads.report
	w.gate = immune.New(gate)
	w.life, w.stop = context.WithCancelCause(context.Background())
	return w, os.MkdirAll(w.Config.Path(busyDir), 0o700)
}

// Idle reports whether no step is under way.
func (w *Worker) Idle() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.running == 0
}

// Close interrupts the steps under way, which go on when the engine is back.
func (w *Worker) Close() {
	for deadline := time.Now().Add(effectGrace); ; time.Sleep(10 * time.Millisecond) {
		w.mu.Lock()
		w.stopping = true
		effects := w.effects
		w.mu.Unlock()
		if effects == 0 || time.Now().After(deadline) {
			break
		}
	}
	w.stop(errStopping)
	w.tasks.Wait()
}

// beginEffect holds a stopping engine back until the returned function is called.
func (w *Worker) beginEffect() (end func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopping {
		return nil, errStopping
	}
	w.effects++
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.effects--
	}, nil
}

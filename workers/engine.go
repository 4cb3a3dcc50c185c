// Package workers wires the engine: Temporal, the worker, the control socket and the parts around them.
package workers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"autonomic/activities"
	"autonomic/activities/brain"
	"autonomic/activities/microvm"
	"autonomic/activities/record"
	"autonomic/config"
	"autonomic/workers/backend"
	"autonomic/workers/control"
	"autonomic/workers/fleet"
	"autonomic/workflows"
)

// Version is set by the build.
var Version = "dev"

// cachedWorkflows bounds the runs whose interpreter stays in memory. The others are replayed when they wake.
const cachedWorkflows = 256

// ErrRunning is Open's error when another engine has the home.
var ErrRunning = errors.New("an engine is already running on this home")

// Engine is the one process that holds the server and the worker.
type Engine struct {
	cfg      *config.Config
	settings []byte // config.toml as it was read
	log      *slog.Logger
	store    *record.Store
	backend  *backend.Backend
	brain    *brain.Brain
	worker   *activities.Worker
	news     news

	schedules *schedules

	// life ends when the engine is told to stop.
	life    context.Context
	stop    context.CancelFunc
	closers []func()
	// opened is closed once every part has started.
	opened chan struct{}

	mu   sync.Mutex
	info control.Info
}

// Open starts an engine, which serves until ctx ends or `autonomic down`.
func Open(ctx context.Context, cfg *config.Config, log *slog.Logger, background bool) (*Engine, error) {
	e := &Engine{cfg: cfg, log: log, info: control.Info{PID: os.Getpid(), Version: Version, Build: control.Build(), Background: background}}
	e.life, e.stop = context.WithCancel(ctx)
	e.opened = make(chan struct{})
	e.settings, _ = os.ReadFile(cfg.File())
	for _, start := range []func() error{
		e.lockHome, e.openStore, e.openBackend, e.makeWorker,
		e.startEvents, e.reportMissedRuns, e.startWorker, e.watchTerminated,
		e.startSlack, e.startHeart, e.startSchedules, e.serveMetrics, e.serveControl,
	} {
		if err := start(); err != nil {
			e.stop()
			e.Wait()
			return nil, err
		}
	}
	close(e.opened)
	go e.trimWhenQuiet()
	return e, nil
}

// Wait serves until the engine is told to stop, and then stops its parts, last first.
func (e *Engine) Wait() {
	<-e.life.Done()
	for _, closePart := range slices.Backward(e.closers) {
		closePart()
	}
}

func (e *Engine) onClose(closePart func()) { e.closers = append(e.closers, closePart) }

// Info describes the engine.
func (e *Engine) Info() control.Info {
	settings, _ := os.ReadFile(e.cfg.File())
	e.mu.Lock()
	defer e.mu.Unlock()
	info := e.info
	info.Stale, info.Idle = !bytes.Equal(settings, e.settings), e.worker.Idle()
	return info
}

// announce adds to what Info says. A part that listens must add its port.
func (e *Engine) announce(add func(*control.Info)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	add(&e.info)
}

func (e *Engine) ports() []int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.info.Ports)
}

func (e *Engine) lockHome() error {
	if err := e.cfg.MakeHome(); err != nil {
		return err
	}
	lock, err := os.OpenFile(e.cfg.Path(control.LockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	e.onClose(func() { _ = lock.Close() })
	// An engine that was just killed, or is just stopping, lets go in a moment.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
		if other, err := control.New(e.cfg.Home).Info(e.life); err == nil {
			return fmt.Errorf("%w, as process %d; `autonomic down` stops it", ErrRunning, other.PID)
		} else if e.life.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("another process holds %s and does not answer; end it, then try again", lock.Name())
		}
	}
}

func (e *Engine) openStore() (err error) {
	if e.store, err = record.Open(record.Home(e.cfg.Home)); err == nil {
		e.store.Subscribe(e.news.publish)
	}
	return err
}

func (e *Engine) openBackend() (err error) {
	if e.backend, err = backend.Open(e.life, e.cfg, e.log); err != nil {
		return err
	}
	e.onClose(func() { _ = e.backend.Close() })
	e.announce(func(info *control.Info) {
		info.Temporal, info.UI, info.Ports = e.backend.Address, e.backend.UIAddress, append(info.Ports, e.backend.Ports()...)
	})
	return nil
}

func (e *Engine) makeWorker() (err error) {
	if err := microvm.Recover(e.cfg); err != nil {
		return err
	}
	runner := activities.NewSandbox(e.cfg, e.ports)
	e.onClose(func() { runner.Close() })
	e.brain = brain.New(e.cfg)
	e.brain.Attend()
	e.onClose(func() { _ = e.brain.Close() })
	queue := workflows.TaskQueue
	if !e.backend.Embedded {
		queue = workflows.HostQueue(e.cfg.Temporal.Worker)
	}
	e.worker, err = activities.New(activities.Options{
		Config: e.cfg, Store: e.store, Sandbox: runner, Brain: e.brain, Client: e.backend.Client, TaskQueue: queue, Log: e.log,
	})
	return err
}

func (e *Engine) startWorker() error {
	busy := e.worker.Busy()
	if err := e.backend.ResumeInterrupted(e.life, busy); err != nil {
		e.log.Warn("interrupted runs go on after Temporal's timeouts", "error", err)
	}
	for _, id := range busy {
		if err := e.worker.Resume(e.life, id); errors.Is(err, record.ErrNoRun) {
			e.worker.Settle(id)
		} else if err != nil {
			e.log.Warn("cannot tell whether a run is still open", "run", id, "error", err)
		}
	}
	worker.SetBinaryChecksum(control.Build()) // else the SDK hashes the whole executable
	worker.SetStickyWorkflowCacheSize(cachedWorkflows)
	for _, queue := range slices.Compact([]string{e.worker.TaskQueue, workflows.TaskQueue}) {
		w := worker.New(e.backend.Client, queue, worker.Options{
			StickyScheduleToStartTimeout: 500 * time.Millisecond,
			// A busy machine is no deadlock, and the interpreter has no loop that fails to yield.
			DeadlockDetectionTimeout:           time.Minute,
			MaxConcurrentActivityExecutionSize: 100_000,
			// With more runs at once, quick steps would outlast their local activities and each cost a round trip.
			MaxConcurrentWorkflowTaskExecutionSize: 6 * runtime.GOMAXPROCS(0),
			MaxHeartbeatThrottleInterval:           workflows.HeartbeatTimeout / 3,
		})
		e.register(w)
		if err := w.Start(); err != nil {
			return err
		}
		e.onClose(w.Stop)
	}
	e.onClose(e.worker.Close)
	return nil
}

func (e *Engine) register(w worker.Worker) {
	w.RegisterWorkflowWithOptions(fleet.Answering(e.store.Home), workflow.RegisterOptions{Name: workflows.DAGType})
	w.RegisterWorkflowWithOptions(workflows.Lock, workflow.RegisterOptions{Name: workflows.LockType})
	e.worker.Register(w)
	e.registerHeart(w)
}

package harness

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Run is the output of `run` and `status RUN`.
type Run struct {
	Run, Workflow, State, Error string
	Nodes                       map[string]Node
	Outputs                     map[string]any
}

// Node is one node of a Run.
type Node struct {
	State, Stdout, Stderr, Error string
	ExitCode                     *int `json:"exit_code"`
}

// Request is one element of the output of `approvals`.
type Request struct{ Request, Run, Node, Kind, Action, Context, Risk, Sandbox string }

// Engine is the output of `up --detach`.
type Engine struct {
	PID                int
	Temporal, UI, NATS string
}

// Flow writes a workflow beside the workspace and returns its path.
func (u *User) Flow(yaml string) string {
	u.T.Helper()
	return u.Write(filepath.Join(filepath.Dir(u.Workspace), "flow.yaml"), yaml)
}

// Run runs a workflow to its end, which must give the exit status.
func (u *User) Run(status int, yaml string, args ...string) (run Run) {
	u.T.Helper()
	u.JSON(status, &run, append([]string{"run", u.Flow(yaml)}, args...)...)
	return run
}

// Start starts a workflow and returns the run's id.
func (u *User) Start(yaml string, args ...string) string {
	u.T.Helper()
	return u.Run(0, yaml, append(args, "--detach")...).Run
}

// Status reports on a run.
func (u *User) Status(id string) (run Run) {
	u.T.Helper()
	u.JSON(0, &run, "status", id)
	return run
}

// Await waits for a run to reach a state, and fails if it ends in another.
func (u *User) Await(id, state string) (run Run) {
	u.T.Helper()
	u.Eventually("run "+id+" to be "+state, func() bool {
		if u.Try("status", id).Exit != 0 {
			return false // a run that Temporal's tools started has no record at first
		}
		run = u.Status(id)
		if run.State != state && slices.Contains([]string{"succeeded", "failed", "rejected", "cancelled"}, run.State) {
			u.T.Fatalf("want %s, got %+v", state, run)
		}
		return run.State == state
	})
	return run
}

// Requests lists what waits for a person.
func (u *User) Requests() (requests []Request) {
	u.T.Helper()
	u.JSON(0, &requests, "approvals")
	return requests
}

// Request waits for a run's next request that is not among those seen.
func (u *User) Request(id string, seen ...string) (found Request) {
	u.T.Helper()
	u.Eventually("a request of run "+id, func() bool {
		for _, found = range u.Requests() {
			if found.Run == id && !slices.Contains(seen, found.Request) {
				return true
			}
		}
		return false
	})
	return found
}

// Up starts the engine if it is down.
func (u *User) Up() (engine Engine) {
	u.T.Helper()
	u.JSON(0, &engine, "up", "--detach")
	return engine
}

// Crash kills this home's engine with SIGKILL, and waits until it is gone.
func (u *User) Crash() {
	u.T.Helper()
	u.must(syscall.Kill(u.Up().PID, syscall.SIGKILL))
	lock, err := os.Open(filepath.Join(u.Home, "engine.lock"))
	u.must(err)
	defer lock.Close()
	u.must(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
}

package test

import (
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"autonomic/test/harness"
	"autonomic/test/need"
	"autonomic/workflows"
)

var saveAs = flag.String("save", "", "the folder of testdata that TestSaveState writes")

// savedRoot holds the workspace of the saved runs, whose signed journals name it.
const savedRoot = "/tmp/autonomic-saved"

// savedFlow uses each kind of command and event that the interpreter has, and then waits.
const savedFlow = `
nodes:
  count: {loop: {max: 2, nodes: {say: {run: echo pass $PASS, env: {PASS: "${{ pass }}"}}}}}
  quick: {for_each: [1, 2, 3, 4, 5, 6], max_parallel: 1, run: sleep 0.25}
  slow: {needs: [quick], run: sleep 1, lock: saved}
  flaky: {run: "false", retry: {max: 1, backoff: 50ms}, allow_failure: true}
  ok: {needs: [count, slow, flaky], approval: {for: last}}
  last: {run: cat, stdin: "${{ nodes.count.nodes.say.stdout }}"}
`

// savedUser has the saved runs' workspace, which one test at a time may use.
func savedUser(t *testing.T) *harness.User {
	t.Helper()
	u := harness.New(t)
	u.Workspace, u.Env = savedRoot+"/work", []string{"PATH=/usr/bin:/bin"}
	if err := os.MkdirAll(u.Workspace, 0o755); err != nil {
		t.Fatal(err)
	}
	root, err := os.Open(savedRoot)
	if err == nil {
		err = syscall.Flock(int(root.Fd()), syscall.LOCK_EX)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { root.Close() })
	return u
}

func savedFiles(t *testing.T, pattern string) []string {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(need.Root(), "test", "testdata", "*", pattern))
	if len(files) == 0 {
		t.Fatalf("testdata has no %s", pattern)
	}
	return files
}

func TestSavedHistoriesReplay(t *testing.T) {
	t.Parallel()
	for _, path := range savedFiles(t, "*.json") {
		history, err := client.HistoryFromJSON(strings.NewReader(harness.New(t).Read(path)), client.HistoryJSONOptions{})
		if err != nil {
			t.Fatal(err)
		}
		replayer := worker.NewWorkflowReplayer()
		replayer.RegisterWorkflowWithOptions(workflows.DAG, workflow.RegisterOptions{Name: workflows.DAGType})
		if err := replayer.ReplayWorkflowHistory(log.NewStructuredLogger(slog.New(slog.DiscardHandler)), history); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestASavedHomeOpensAndItsRunsFinish(t *testing.T) {
	t.Parallel()
	for _, archive := range savedFiles(t, "home.tar.gz") {
		t.Run(filepath.Base(filepath.Dir(archive)), func(t *testing.T) {
			u := savedUser(t)
			u.Shell(`tar -xzf '` + archive + `' --no-same-owner -C "$AUTONOMIC_HOME"`)
			u.Await("approved", "succeeded")
			u.Exits(0, "approve", u.Request("paused").Request)
			if out := u.Await("paused", "succeeded").Nodes["last"].Stdout; out != "pass 2\n" {
				t.Errorf("the last node read %q", out)
			}
			u.Exits(0, "retry", "cancelled", "--detach")
			u.Exits(0, "approve", u.Request("cancelled").Request)
			u.Await("cancelled", "succeeded")
			u.Exits(0, "audit", "paused", "--verify")
		})
	}
}

// TestSaveState checks that the three saved runs can be made, and with -save keeps them.
func TestSaveState(t *testing.T) {
	t.Parallel()
	u := savedUser(t)
	// An engine with no more than this puts nothing of the machine into its journals.
	u.Shell(`env -i PATH=/usr/bin:/bin HOME=` + savedRoot + ` AUTONOMIC_HOME="$AUTONOMIC_HOME" ` + harness.Binary(t) + ` up --detach`)
	for _, id := range []string{"approved", "cancelled", "paused"} {
		u.Request(startViaTemporal(t, u, id, savedFlow))
	}
	u.Exits(0, "approve", u.Request("approved").Request)
	u.Exits(0, "cancel", "cancelled")
	u.Await("approved", "succeeded")
	u.Await("cancelled", "cancelled")
	if *saveAs == "" {
		return
	}
	dir := filepath.Join(need.Root(), "test", "testdata", *saveAs)
	for _, id := range []string{"approved", "cancelled"} {
		u.Write(filepath.Join(dir, id+".json"), viaTemporal(t, u, "show", "--follow", "--workflow-id", id, "--output", "json"))
	}
	u.Exits(0, "down")
	u.Shell(`tar -czf '` + dir + `/home.tar.gz' --numeric-owner -C "$AUTONOMIC_HOME" format journal.key runs requests data/temporal`)
}

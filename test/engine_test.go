package test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"autonomic/test/harness"
)

const oneStep = "nodes:\n  hello: {run: echo hello}\n"

func mustContain(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

func TestRunsOnAColdHomeShareOneEngine(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	flow := u.Flow(oneStep)
	results := make([]harness.Result, 4)
	var runs sync.WaitGroup
	for i := range results {
		runs.Go(func() { results[i] = u.Try("run", flow) })
	}
	runs.Wait()
	started := 0
	for _, result := range results {
		if result.Exit != 0 || !strings.Contains(result.Stdout, "hello │ hello") {
			t.Errorf("%s", result)
		}
		started += strings.Count(result.Stderr, "Started the engine")
	}
	if started != 1 {
		t.Errorf("%d commands started an engine, want 1", started)
	}
	if info, err := os.Stat(u.Home); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the home is not private: %v, %v", info, err)
	}
	mustContain(t, u.Exits(2, "up").Stderr, "already running", "autonomic down")
	mustContain(t, u.Exits(0, "down").Stdout, "has stopped")
	mustContain(t, u.Exits(0, "status").Stdout, "not running", "succeeded")
}

func TestAPortInUseIsExplained(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	u := harness.New(t)
	u.Configure(fmt.Sprintf("[temporal]\nlisten = %q\nui_listen = \"127.0.0.1:0\"\n", taken.Addr()))
	mustContain(t, u.Exits(2, "run", u.Flow(oneStep)).Stderr, taken.Addr().String(), "[temporal] listen")
}

func TestANewerHomeIsRefused(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Run(0, oneStep)
	u.Exits(0, "down")
	u.Write(filepath.Join(u.Home, "format"), "999\n")
	for _, args := range [][]string{{"up", "--detach"}, {"status"}, {"approvals"}} {
		mustContain(t, u.Exits(2, args...).Stderr, "newer")
	}
}

func TestChangedSettingsReachTheNextRun(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Configure("[immune]\nsandbox_default = \"none\"\n")
	const flow = "nodes:\n  look: {run: 'test -e \"$HOME_DIR\"', env: {HOME_DIR: %q}}\n"
	u.Run(0, fmt.Sprintf(flow, u.Home))
	u.Configure("")
	u.Run(1, fmt.Sprintf(flow, u.Home))
}

func TestBadWorkflowsStartNothing(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Up()
	for _, c := range []struct{ nodes, want string }{
		{"  b: {run: ls, sandbx: none}", "sandbox"},
		{"  b: {aproval: {for: a}}", "approval"},
		{"  b: {run: ls, needs: [c]}\n  c: {run: ls, needs: [b]}", "cycle"},
		{"  b: {run: ls, needs: [frist]}", "first"},
		{"  b: {run: 'echo ${{ inputs.x }}'}", "env"},
		{"  b: {run: ls, needs: [first], when: nodes.first.exit_cod == 0}", "exit_code"},
		{"  b: {run: ls, secrets: [NOT_SET_ANYWHERE]}", "NOT_SET_ANYWHERE"},
	} {
		result := u.Exits(2, "run", u.Flow("nodes:\n  first: {run: touch marker}\n"+c.nodes+"\n"))
		mustContain(t, result.Stderr, "flow.yaml:", c.want)
	}
	mustContain(t, u.Exits(2, "run", u.Flow(oneStep), "--input", "nope=1").Stderr, "nope")
	mustContain(t, u.Exits(2, "run", u.Flow(oneStep), "--workspace", "nowhere").Stderr, "nowhere")
	if _, err := os.Stat(u.Path("marker")); err == nil {
		t.Error("a step of a refused workflow ran")
	}
}

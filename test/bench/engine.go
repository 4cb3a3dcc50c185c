package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"autonomic/test/harness"
)

var _ = suite("engine", benchEngine)

// trivial is a step that starts a real program, for us and for every peer.
const trivial = "/bin/true"

// steps writes a workflow of trivial steps, in a chain or side by side, for us and for Dagu.
func steps(count int, chained bool) (ours, dagu string) {
	var a, b strings.Builder
	a.WriteString("nodes:\n")
	b.WriteString("type: graph\nsteps:\n")
	for i := range count {
		before := ""
		if chained && i > 0 {
			before = fmt.Sprint("s", i-1)
		}
		fmt.Fprintf(&a, "  s%d: {run: %s, needs: [%s]}\n", i, trivial, before)
		fmt.Fprintf(&b, "  - {name: s%d, command: %s, depends: [%s]}\n", i, trivial, before)
	}
	return a.String(), b.String()
}

func benchEngine(b *bench) {
	u := harness.New(b)
	u.Env = []string{"DAGU_HOME=" + b.TempDir()}
	u.Up()
	_, noDagu := exec.LookPath("dagu")
	for _, work := range []struct {
		name    string
		count   int
		chained bool
	}{{"Chain of 100 steps", 100, true}, {"Fan-out of 100 steps", 100, false}, {"One step", 1, true}} {
		ours, theirs := steps(work.count, work.chained)
		flow, dag := u.Flow(ours), u.Write(b.TempDir()+"/dag.yaml", theirs)
		run := func() { u.Exits(0, "run", flow) }
		if noDagu != nil {
			b.row(work.name, medians(15, run)[0], "dagu is not on the PATH")
			continue
		}
		times := medians(15, run, func() {
			if result := u.Finish(u.Program("dagu", "start", dag)); result.Exit != 0 {
				b.Fatalf("dagu: %s", result)
			}
		})
		b.versus(work.name, times[0], "Dagu", times[1])
	}

	b.row("One step, on a new home with no engine", median(7, func() time.Duration {
		cold := harness.New(b)
		defer cold.Try("down")
		one, _ := steps(1, true)
		flow, start := cold.Flow(one), time.Now()
		cold.Exits(0, "run", flow)
		return time.Since(start)
	}), "under 500ms")

	b.row("From an approval signal to the next step's command", wakeTime(b, u, func(int) string { return u.Start(parked) }), "under 20ms")

	b.row("From a restart after kill -9 to the next step's command", median(7, func() time.Duration {
		u.Shell("rm -f began")
		id := u.Start("nodes:\n  a: {run: 'test -e began || { touch began; sleep 600; }'}\n  next: {needs: [a], run: " + stamp + "}\n")
		u.Eventually("the step to begin", func() bool { return exists(u.Path("began")) })
		time.Sleep(time.Second) // until it is an ordinary activity
		u.Crash()
		start := time.Now()
		u.Up()
		return stamped(b, u, id).Sub(start)
	}), "under 1s")
}

// stamp prints when a step's command began.
const stamp = "echo $EPOCHREALTIME"

const parked = "nodes:\n  ok: {approval: {for: next}}\n  next: {run: " + stamp + "}\n"

// stamped waits for a run to end, and returns the stamp of its node "next".
func stamped(b *bench, u *harness.User, id string) time.Time {
	time.Sleep(100 * time.Millisecond) // polling would compete for the processors
	seconds, err := strconv.ParseFloat(strings.TrimSpace(u.Await(id, "succeeded").Nodes["next"].Stdout), 64)
	b.must(err)
	return time.UnixMicro(int64(seconds * 1e6))
}

// wakeTime approves parked runs by signal, and returns the median time until the guarded command began.
func wakeTime(b *bench, u *harness.User, run func(i int) string) time.Duration {
	temporal, i := dial(b, u.Up().Temporal), 0
	return median(9, func() time.Duration {
		id := run(i)
		i++
		request := u.Request(id).Request
		time.Sleep(3 * time.Second) // the engine lets go of a run that waits
		start := time.Now()
		b.must(temporal.SignalWorkflow(context.Background(), id, "", "approval", map[string]any{"request": request, "approve": true}))
		return stamped(b, u, id).Sub(start)
	})
}

// median is for jobs that time themselves.
func median(rounds int, job func() time.Duration) time.Duration {
	samples := make([]time.Duration, rounds)
	for i := range samples {
		samples[i] = job()
	}
	return percentile(samples, 50)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

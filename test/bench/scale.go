package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"go.temporal.io/sdk/client"
	"golang.org/x/sync/errgroup"

	"autonomic/test/harness"
)

var (
	_ = suite("scale", benchScale)
	_ = suite("parked", benchParked)
)

// benchScale runs each large job, and one a tenth of its size, on an engine of its own.
func benchScale(b *bench) {
	for _, job := range []struct {
		name string
		size int
		flow func(size int) string
	}{
		{"Chain of %d nodes", 5000, func(size int) string {
			flow, _ := steps(size, true)
			return flow
		}},
		{"`for_each` of %d items", 10_000, func(size int) string {
			return fmt.Sprintf("nodes:\n  list: {run: 'echo \"[$(seq -s, %d)]\"'}\n  each: {needs: [list], for_each: nodes.list.json, run: %s}\n", size, trivial)
		}},
		{"%d MB of output, passed to the next node", 1000, func(size int) string {
			return fmt.Sprintf("nodes:\n  a: {run: head -c %dMB /dev/zero}\n  b: {needs: [a], run: wc -c, stdin: '${{ nodes.a.stdout }}'}\n", size)
		}},
	} {
		measure := func(size int) string {
			u := harness.New(b)
			defer os.RemoveAll(filepath.Join(u.Home, "runs"))
			defer u.Try("down")
			engine, flow, start := u.Up(), u.Flow(job.flow(size)), time.Now()
			u.Exits(0, "run", "--quiet", flow)
			return fmt.Sprintf("%s, %d MB", short(time.Since(start)), megabytes(b, engine.PID, "VmHWM"))
		}
		b.row(fmt.Sprintf(job.name, job.size), measure(job.size), "a tenth of it: "+measure(job.size/10))
	}
}

func benchParked(b *bench) {
	const runs, quiet = 10_000, 30 * time.Second
	u := harness.New(b)
	engine := u.Up()
	temporal := dial(b, engine.Temporal)
	input := map[string]string{"file": u.Flow(parked), "workspace": u.Workspace}
	var group errgroup.Group
	group.SetLimit(8)
	start := time.Now()
	for i := range runs {
		group.Go(func() error {
			_, err := temporal.ExecuteWorkflow(context.Background(), client.StartWorkflowOptions{ID: fmt.Sprint("run", i), TaskQueue: "autonomic"}, "dag", input)
			return err
		})
	}
	b.must(group.Wait())
	for len(u.Requests()) < runs {
		time.Sleep(time.Second)
	}
	b.row("Parking 10,000 runs on approval", time.Since(start), "")
	time.Sleep(quiet)
	before := processorTime(b, engine.PID)
	time.Sleep(quiet)
	b.row("Their engine's share of one processor", fmt.Sprintf("%.2f%%", 100*(processorTime(b, engine.PID)-before).Seconds()/quiet.Seconds()), "under 1%")
	b.row("Its resident memory", fmt.Sprint(megabytes(b, engine.PID, "VmRSS"), " MB"), "under 300 MB")
	b.row("`approvals --json`", medians(5, func() { u.Exits(0, "approvals", "--json") })[0], "under 500ms")
	b.row("Waking one", wakeTime(b, u, func(i int) string { return fmt.Sprint("run", i*1000) }), "under 50ms")
}

func procFile(b *bench, pid int, name string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	b.must(err)
	return string(text)
}

func megabytes(b *bench, pid int, field string) int {
	_, rest, _ := strings.Cut(procFile(b, pid, "status"), field+":")
	kilobytes, err := strconv.Atoi(strings.Fields(rest)[0])
	b.must(err)
	return kilobytes * 1024 / 1e6
}

func processorTime(b *bench, pid int) time.Duration {
	const userField, tick = 13, 10 * time.Millisecond
	var user, system int64
	_, err := fmt.Sscan(strings.Join(strings.Fields(procFile(b, pid, "stat"))[userField:], " "), &user, &system)
	b.must(err)
	return time.Duration(user+system) * tick
}

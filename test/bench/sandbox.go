package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"autonomic/test/harness"
	"autonomic/test/need"
)

var _ = suite("sandbox", benchSandbox)

// sandboxSteps is the length of the chain whose time is shared out among its steps.
const sandboxSteps = 100

func benchSandbox(b *bench) {
	u := harness.New(b)
	u.Configure("[immune]\nosv_scan_enabled = false\n")
	u.Up()
	const work, goal = "Added to a step of a workflow", "at most 1ms"
	added := addedToStep(b, u, "true")
	b.row(work, added, goal)
	if _, err := exec.LookPath("bwrap"); err == nil {
		step := []string{"bash", "-c", "true"}
		times := medians(sandboxSteps, succeeding(b, u, step...), succeeding(b, u, bubblewrap(u, step...)...))
		b.row("Added to a command by bubblewrap, with no filter", times[1]-times[0], "")
	}
	b.row(work+" that leaves a temporary file", addedToStep(b, u, ": >$TMPDIR/left"), "")
	alone := medians(20, succeeding(b, u, harness.Binary(b), "version"), succeeding(b, u, harness.Binary(b), "sandbox", "--", "true"))
	b.row("`autonomic sandbox -- true`, whole process", alone[1], "`autonomic version` "+short(alone[0]))

	u.Shell("git init -q; mkdir -p {0..99}/{0..99}; for n in 1 2 3 4 5; do touch {0..99}/{0..99}/$n; done; git add -A")
	b.row(work+" that makes a file among 50,000", addedToStep(b, u, ": >0/0/$RANDOM"), goal)
	benchSandboxedBuild(b)
}

// addedToStep compares a chain of steps in the sandbox with the same chain outside it.
func addedToStep(b *bench, u *harness.User, script string) time.Duration {
	u.Env = append(u.Env, "TMPDIR="+b.TempDir())
	chain := func(level string) func() {
		var flow strings.Builder
		fmt.Fprintf(&flow, "defaults: {sandbox: %s}\nnodes:\n  n0: {run: %q}\n", level, script)
		for i := 1; i < sandboxSteps; i++ {
			fmt.Fprintf(&flow, "  n%d: {run: %q, needs: [n%d]}\n", i, script, i-1)
		}
		return succeeding(b, u, harness.Binary(b), "run", u.Write("../"+level+".yaml", flow.String()))
	}
	times := medians(7, chain("none"), chain("seccomp"))
	return (times[1] - times[0]) / sandboxSteps
}

// benchSandboxedBuild compiles a package of this project, and all of Go's library that it needs.
func benchSandboxedBuild(b *bench) {
	u := harness.New(b)
	u.Shell(fmt.Sprintf("cd %q; cp -r --parents go.mod go.sum sandbox/internal %q", need.Root(), u.Workspace))
	u.Env = append(u.Env, "GOCACHE="+b.TempDir())
	build := []string{"go", "build", "-a", "./sandbox/internal/guard"}
	times := medians(3, succeeding(b, u, build...), succeeding(b, u, slices.Concat([]string{harness.Binary(b), "sandbox", "--"}, build)...))
	b.row(fmt.Sprintf("Added to a `go build -a` of %s", short(times[0])), fmt.Sprintf("%+.1f%%", 100*(times[1].Seconds()/times[0].Seconds()-1)), "at most 3%")
}

// bubblewrap wraps a command in the same namespaces as a step has, with far fewer mounts.
func bubblewrap(u *harness.User, argv ...string) []string {
	return slices.Concat(strings.Fields("bwrap --unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp"),
		[]string{"--bind", u.Workspace, u.Workspace}, argv)
}

// succeeding returns a job that runs a program, which must succeed.
func succeeding(b *bench, u *harness.User, argv ...string) func() {
	return func() {
		if result := u.Finish(u.Program(argv[0], argv[1:]...)); result.Exit != 0 {
			b.Fatalf("%s: %s", argv, result)
		}
	}
}

package main

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"autonomic/sandbox"
	"autonomic/sandbox/sandboxtest"
	"autonomic/sandbox/vm"
	"autonomic/sandbox/vm/share"
	"autonomic/test/guest"
)

var _ = suite("vm", benchVM)

func benchVM(b *bench) {
	small, large := vmWorkspace(b, 100, 4<<10), vmWorkspace(b, 5000, 30_000)
	b.row("The host's share of a step, 100 files of 400 kB in all", timeHostShare(b, small), "under 30ms")
	b.row("The same, 5,000 files of 150 MB", timeHostShare(b, large), "under 500ms")
	b.row("The same, 50,000 files of 1.5 GB", timeHostShare(b, vmWorkspace(b, 50_000, 30_000)), "ten times that")
	if err := guest.Missing(); err != nil {
		b.row("No guest was booted", err, "")
		return
	}
	files, err := guest.Build()
	b.must(err)
	backend := vm.New(files.Options(b.TempDir()))
	runner := sandbox.New(sandbox.Options{Firecracker: backend})
	defer runner.Close()
	for _, workspace := range [][3]string{{small, "400 kB", "100ms on KVM"}, {large, "150 MB"}} {
		policy := sandbox.Policy{Level: sandbox.Firecracker, Workspace: workspace[0]}
		var cold, ahead, whole []time.Duration
		for range 3 {
			runner.Prepare(policy)
			for deadline := time.Now().Add(time.Minute); backend.Ready() == 0 && time.Now().Before(deadline); {
				time.Sleep(10 * time.Millisecond)
			}
			time.Sleep(time.Second) // an approval takes longer still
			running, ended := timeVMStep(b, runner, policy)
			ahead, whole = append(ahead, running), append(whole, ended)
			running, _ = timeVMStep(b, runner, policy)
			cold = append(cold, running)
		}
		b.row(fmt.Sprintf("Step start to command running, booted on demand (%s, %s)", files.VMM, workspace[1]), percentile(cold, 50), "")
		b.row("The same, booted ahead", percentile(ahead, 50), workspace[2])
		b.row("The whole step, booted ahead", percentile(whole, 50), "")
	}
}

func vmWorkspace(b *bench, files, size int) string {
	dir, content := b.TempDir(), bytes.Repeat([]byte("x"), size)
	for i := range files {
		folder := filepath.Join(dir, fmt.Sprint(i/50))
		b.must(os.MkdirAll(folder, 0o755))
		b.must(os.WriteFile(filepath.Join(folder, fmt.Sprint(i)), content, 0o644))
	}
	return dir
}

// timeVMStep times a step that changes one file: to its first output, and to its end.
func timeVMStep(b *bench, runner *sandbox.Runner, policy sandbox.Policy) (running, ended time.Duration) {
	start := time.Now()
	result, err := runner.Run(context.Background(), policy, sandbox.Command{
		Argv:   []string{"bash", "-c", "echo; echo changed >changed"},
		Stdout: sandboxtest.OnWrite(sync.OnceFunc(func() { running = time.Since(start) })),
	})
	if err != nil || result.ExitCode != 0 {
		b.Fatalf("%v %+v", err, result)
	}
	return running, time.Since(start)
}

// timeHostShare times all of a step but its guest: the plan, the guards, the disk and the landing of one file.
func timeHostShare(b *bench, workspace string) time.Duration {
	runner := sandbox.New(sandbox.Options{Firecracker: noGuest{b.TempDir()}})
	defer runner.Close()
	return medians(5, func() {
		_, err := runner.Run(context.Background(), sandbox.Policy{Level: sandbox.Firecracker, Workspace: workspace}, sandbox.Command{Argv: []string{"true"}})
		b.must(err)
	})[0]
}

// noGuest is the firecracker level with a guest that takes no time.
type noGuest struct{ state string }

func (noGuest) Check(*sandbox.Runner, sandbox.Policy) error { return nil }
func (noGuest) Prepare(*sandbox.Runner, sandbox.Policy)     {}
func (noGuest) Close()                                      {}

func (n noGuest) Run(ctx context.Context, _ *sandbox.Runner, job *sandbox.Job) (sandbox.Result, error) {
	disk, err := os.CreateTemp(n.state, "disk")
	if err != nil {
		return sandbox.Result{}, err
	}
	defer disk.Close()
	defer os.Remove(disk.Name())
	snapshot, err := share.Pack(ctx, disk, []share.Share{{Path: job.Policy.Workspace, Writable: true}})
	if err != nil {
		return sandbox.Result{}, err
	}
	var changes bytes.Buffer
	archive := tar.NewWriter(&changes)
	err = errors.Join(archive.WriteHeader(&tar.Header{Name: "0/changed", Mode: 0o644, ModTime: time.Now()}), archive.Close())
	return sandbox.Result{}, errors.Join(err, snapshot.Land(&changes, n.state, 1<<20))
}

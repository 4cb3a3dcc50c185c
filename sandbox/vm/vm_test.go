package vm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"autonomic/sandbox"
	"autonomic/sandbox/sandboxtest"
	"autonomic/sandbox/vm"
	"autonomic/test/guest"
)

// rig is a backend and a workspace. At the end of its test, no VM and no file may be left.
type rig struct {
	*testing.T
	backend *vm.Backend
	runner  *sandbox.Runner
	policy  sandbox.Policy
	state   string
}

func newRig(t *testing.T, adjust ...func(*vm.Options)) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{T: t, state: t.TempDir(), policy: sandbox.Policy{Level: sandbox.Firecracker, Workspace: t.TempDir()}}
	options := guest.Need(t).Options(r.state)
	for _, change := range adjust {
		change(&options)
	}
	r.backend = vm.New(options)
	r.runner = sandbox.New(sandbox.Options{Firecracker: r.backend, Hide: []string{r.state}})
	t.Cleanup(func() {
		r.runner.Close()
		if left, _ := os.ReadDir(r.state); len(left) > 0 || len(guest.VMMs(r.state)) > 0 {
			t.Errorf("left behind: files %v, processes %v", left, guest.VMMs(r.state))
		}
	})
	return r
}

type outcome struct {
	sandbox.Result
	output string
	err    error
}

// run runs a script, and calls onOutput at its first output.
func (r *rig) run(ctx context.Context, script string, onOutput func()) (o outcome) {
	var stdout, stderr bytes.Buffer
	o.Result, o.err = r.runner.Run(ctx, r.policy, sandbox.Command{
		Argv: []string{"bash", "-e", "-c", script}, Stdout: &watched{&stdout, onOutput}, Stderr: &stderr,
	})
	o.output = stdout.String() + stderr.String()
	return o
}

type watched struct {
	to    io.Writer
	first func()
}

func (w *watched) Write(p []byte) (int, error) {
	if w.first != nil {
		w.first()
		w.first = nil
	}
	return w.to.Write(p)
}

func (r *rig) inGuest(script string) string {
	r.Helper()
	o := r.run(r.Context(), script, nil)
	if o.err != nil || o.ExitCode != 0 {
		r.Fatalf("%v %+v", o.err, o)
	}
	return o.output
}

func (r *rig) onHost(script string) string {
	r.Helper()
	cmd := exec.Command("bash", "-e", "-c", "umask 022\n"+script)
	cmd.Dir = r.policy.Workspace
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func (r *rig) want(want, got string) {
	r.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.Error(diff)
	}
}

func (r *rig) wantError(err error, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			r.Errorf("got %v, want %q", err, part)
		}
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestVMConformance(t *testing.T) {
	files := guest.Need(t)
	sandboxtest.Run(t, sandbox.Firecracker, func(t *testing.T, options sandbox.Options) *sandbox.Runner {
		options.Firecracker = vm.New(files.Options(t.TempDir()))
		return sandbox.New(options)
	})
}

func TestVMIsSmallBareAndUsedOnce(t *testing.T) {
	r := newRig(t)
	const facts = `echo "$(nproc) $(ls /sys/class/net) $(id -u) $(grep CapEff /proc/self/status | tr -d '0\t')"
		awk '/MemTotal/ { print int($2 / 1024 / 128) + 1 }' /proc/meminfo; cat /sys/block/vd?/ro
		test ! -e /usr/bin/planted; touch /usr/bin/planted`
	r.want("1 lo 1000 CapEff:\n4\n1\n1\n", r.inGuest(facts))
	r.policy.Limits = sandbox.Limits{MemoryMB: 256, CPUs: 1.5}
	r.want("2 lo 1000 CapEff:\n2\n1\n1\n", r.inGuest(facts))
}

func TestVMLeavesTheWorkspaceAsTheHostWould(t *testing.T) {
	r := newRig(t)
	const (
		before = `mkdir -p keep moved/deep emptied/sub remade to-file swap-a swap-b shut; echo 1 >moved/deep/a
			for f in keep/same keep/edited emptied/sub/x remade/old to-file/x to-dir gone mode swap-a/a swap-b/b; do echo $f >$f; done
			ln -s keep link; ln -s keep was-link; touch -d '2001-02-03 04:05:06.789' keep/same; seq 200000 >large`
		change = `echo more >>keep/edited; mv moved renamed; echo 2 >renamed/deep/b; rm -r emptied/sub gone
			rm -r remade; mkdir remade; echo new >remade/new; rm -r to-file; echo f >to-file; rm to-dir; mkdir to-dir
			mv swap-a t; mv swap-b swap-a; mv t swap-b; rm was-link; mkdir was-link; ln -sfn /nowhere link
			chmod 700 mode shut; printf x >$'odd \xff\n name'; mkdir -p "$(printf 'long-folder-name/%.0s' {1..20})"
			touch -r keep/same keep/edited; tac large >reversed; : >empty`
		list = `export LC_ALL=C; find . -mindepth 1 -printf '%p %y %m %l\n' | sort; find . -type f -exec cksum {} + | sort
			find keep -type f -printf '%T@\n'`
	)
	want := r.onHost("export TZ=UTC\n" + before + "\n" + change + "\n" + list)
	r.policy.Workspace = t.TempDir()
	r.onHost("export TZ=UTC\n" + before)
	r.want(want, r.inGuest(change+"\n"+list))
	r.want(want, r.onHost(list))
}

func TestVMReadsAWorkspaceLargerThanItsMemory(t *testing.T) {
	r := newRig(t)
	r.policy.Limits.MemoryMB = 128
	r.onHost("truncate -s 200M large; echo end >>large")
	r.want("end\n", r.inGuest("cat large | tail -c 4"))
}

func TestVMKeepsSecretsOutOfFilesAndCommandLines(t *testing.T) {
	r := newRig(t)
	secret := "a secret \xff of " + r.state
	var seen, out bytes.Buffer
	look := func() {
		for _, pid := range guest.VMMs(r.state) {
			files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
			for _, name := range append(files, fmt.Sprintf("/proc/%d/cmdline", pid), fmt.Sprintf("/proc/%d/environ", pid)) {
				if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
					file, _ := os.Open(name)
					_, _ = io.CopyN(&seen, file, 8<<20)
					_ = file.Close()
				}
			}
		}
	}
	r.onHost("echo in-the-workspace >file")
	_, err := r.runner.Run(t.Context(), r.policy, sandbox.Command{
		Argv: []string{"bash", "-c", `printf %s "$TOKEN"; cat /proc/cmdline >cmdline`}, Secrets: map[string]string{"TOKEN": secret},
		Stdout: &watched{&out, look},
	})
	r.want(secret, out.String())
	if err != nil || !strings.Contains(seen.String(), "in-the-workspace") {
		t.Fatalf("the VMM's disk was not searched: %v", err)
	}
	if strings.Contains(seen.String()+r.onHost("cat cmdline"), "a secret") {
		t.Error("the secret is in a file or on a command line")
	}
}

func TestVMCancelIsPoliteAndChangesNothing(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	o := r.run(ctx, `trap 'echo polite; exit 0' TERM; touch half; echo started; while :; do sleep 1 || :; done 2>&-`, cancel)
	if o.err != nil || o.ExitCode == 0 || !strings.HasPrefix(o.output, "started\npolite\n") {
		t.Errorf("%+v", o)
	}
	r.want("", r.onHost("ls -A"))
}

func TestVMInputThatBreaksOffIsNoEndOfFile(t *testing.T) {
	r := newRig(t)
	cmd := sandbox.Command{Argv: []string{"bash", "-c", "cat; touch whole"}}
	cmd.Stdin = io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("bad disk")))
	_, err := r.runner.Run(t.Context(), r.policy, cmd)
	r.wantError(err, "bad disk")
	r.want("", r.onHost("ls -A"))
}

func TestVMOutOfMemoryIsNamedAndChangesNothing(t *testing.T) {
	r := newRig(t)
	r.policy.Limits.MemoryMB = 128
	for _, script := range []string{"touch half; head -c 300M /dev/zero | tail -c 300M | wc -c", "head -c 300M /dev/zero >large"} {
		if o := r.run(t.Context(), script, nil); o.err != nil || o.Limit != sandbox.LimitMemory || o.ExitCode != sandbox.ExitKilled {
			t.Errorf("%s: %+v", script, o)
		}
	}
	r.want("", r.onHost("ls -A"))
}

func TestVMPanicIsAnErrorWithTheKernelsReason(t *testing.T) {
	r := newRig(t)
	r.backend.AddBootArgs("sysctl.vm.panic_on_oom=2")
	r.policy.Limits.MemoryMB = 128
	o := r.run(t.Context(), "head -c 300M /dev/zero >large", nil)
	if r.wantError(o.err, "Kernel panic"); !errors.Is(o.err, vm.ErrLost) {
		t.Errorf("%+v", o)
	}
	r.want("", r.onHost("ls -A"))
}

func TestVMChangesAreDroppedTogether(t *testing.T) {
	r := newRig(t)
	r.policy.Protect = []string{"*.lock"}
	o := r.run(t.Context(), "touch a new.lock z", nil)
	r.wantError(errors.New(o.Violation), "ended with status 0", "new.lock")
	o = r.run(t.Context(), "echo guest | tee a shared z", func() { r.onHost("echo host >shared") })
	r.wantError(o.err, "shared", "`lock`")
	r.want("shared:host\n", r.onHost("grep -r ."))
}

func TestVMDeliversTheLastBytesSentThroughAGrant(t *testing.T) {
	r := newRig(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	received := make(chan int64, 1)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			n, _ := io.Copy(io.Discard, conn)
			received <- n
			_ = conn.Close()
		}
	}()
	r.policy.Network = []string{listener.Addr().String()}
	r.inGuest("head -c 3000000 /dev/zero >/dev/tcp/" + strings.Replace(listener.Addr().String(), ":", "/", 1))
	r.want("3000000", fmt.Sprint(<-received))
}

func TestVMPoolIsBoundedAndEachVMRunsOneTask(t *testing.T) {
	r := newRig(t)
	if err := r.runner.Check(r.policy); err != nil {
		t.Fatal(err)
	}
	for range 100 {
		r.runner.Prepare(r.policy)
	}
	r.eventually("two VMs", func() bool { return r.backend.Ready() == 2 })
	if left, _ := os.ReadDir(r.state); len(guest.VMMs(r.state)) != 2 || len(left) > 0 {
		t.Fatalf("processes %v, files %v", guest.VMMs(r.state), left)
	}
	for _, left := range []int{1, 0} {
		r.onHost(fmt.Sprint("echo ", left, " >written-after-the-boot"))
		r.want(fmt.Sprintln(left), r.inGuest("mkdir /tmp/once; cat written-after-the-boot"))
		r.want(fmt.Sprint(left, left), fmt.Sprint(r.backend.Ready(), len(guest.VMMs(r.state))))
	}
}

func TestVMThatWaitsTooLongIsDestroyed(t *testing.T) {
	r := newRig(t, func(o *vm.Options) { o.Idle = time.Millisecond })
	if err := r.runner.Check(r.policy); err != nil {
		t.Fatal(err)
	}
	r.eventually("the VM to go", func() bool { return len(guest.VMMs(r.state)) == 0 })
}

func TestVMThatCannotRunIsRefusedWithTheFix(t *testing.T) {
	junk := filepath.Join(t.TempDir(), "junk")
	if err := os.WriteFile(junk, make([]byte, 1<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, adjust := range map[string]func(*vm.Options){
		"there is no kernel":  func(o *vm.Options) { o.Kernel = junk + ".absent" },
		"there is no root":    func(o *vm.Options) { o.Rootfs = filepath.Dir(junk) },
		"is not installed":    func(o *vm.Options) { o.Program = junk + ".absent" },
		"ended with status 1": func(o *vm.Options) { o.Program = "false" },
		"ended with status":   func(o *vm.Options) { o.Kernel = junk },
		"no ext4 file system": func(o *vm.Options) { o.Rootfs = junk },
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, adjust)
			r.wantError(r.runner.Check(r.policy), want, "fix: ", "\n  sandbox: seccomp")
			r.wantError(r.run(t.Context(), "touch marker", nil).err, want)
			r.want("", r.onHost("ls -A"))
		})
	}
}

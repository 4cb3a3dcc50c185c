package sandbox_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"autonomic/sandbox"
	"autonomic/sandbox/sandboxtest"
)

// engineVariable makes this test program act as an engine, at the level that it names.
const engineVariable = "SANDBOX_TEST_ENGINE"

// nobody is the user that a run as root repeats the tests as.
const nobody = 65534

func TestMain(m *testing.M) {
	if level := os.Getenv(engineVariable); level != "" {
		policy := sandbox.Policy{Level: sandbox.Level(level), Workspace: ".", Protect: []string{"guarded"}}
		_, _ = sandbox.New(sandbox.Options{}).Run(context.Background(), policy, sandbox.Bash("touch guarded; "+sandboxtest.LockHolder+"; sleep 200"))
		return
	}
	m.Run()
}

func TestConformance(t *testing.T) {
	for _, level := range []sandbox.Level{sandbox.None, sandbox.Seccomp} {
		t.Run(string(level), func(t *testing.T) { sandboxtest.Run(t, level, nil) })
	}
}

func TestKilledEngineLeavesNothingBehind(t *testing.T) {
	for _, level := range []sandbox.Level{sandbox.None, sandbox.Seccomp} {
		t.Run(string(level), func(t *testing.T) {
			f := sandboxtest.NewFixture(t, level, nil)
			engine := exec.CommandContext(t.Context(), "/proc/self/exe")
			engine.Dir, engine.Env = f.Path("work"), append(f.Policy.CallerEnv, engineVariable+"="+string(level))
			f.Must(engine.Start())
			eventually(t, "the daemon's start", func() bool { return exists(f.Path("work/locked")) })
			f.Equal(sandboxtest.IsLocked(f.Path("work/lock")), true)
			f.Must(engine.Process.Kill())
			_ = engine.Wait()
			eventually(t, "the daemon's end", func() bool { return !sandboxtest.IsLocked(f.Path("work/lock")) })
			if level == sandbox.Seccomp {
				eventually(t, "the audit", func() bool { return !exists(f.Path("work/guarded")) })
			}
		})
	}
}

func TestAsOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests already run as an ordinary user")
	}
	dir, err := os.MkdirTemp("", "ordinary")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	program := filepath.Join(dir, "sandbox.test")
	if out, err := exec.Command("sh", "-c", `cp "$0" "$1" && chown -R 65534:65534 "$2"`, self, program, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	again := exec.CommandContext(t.Context(), program, "-test.v", "-test.run", "^Test(Conformance|KilledEngine|Seccomp|Limit)")
	again.Dir, again.Env = dir, []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + dir, "TMPDIR=" + dir}
	again.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if out, err := again.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestConformance/seccomp") {
		t.Fatalf("%v\n%s", err, out)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(sandboxtest.Patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Package harness drives the built binary as a user would, on a home of its own.
package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"autonomic/test/need"
)

// Patience bounds every wait. It is long because the machine may be busy.
const Patience = 3 * time.Minute

// T is the part of testing.TB that the harness uses, so that benchmarks can use it too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

var build = sync.OnceValues(func() (string, error) {
	if out, err := exec.Command("make", "-C", need.Root(), "build").CombinedOutput(); err != nil {
		return "", fmt.Errorf("make build: %w\n%s", err, out)
	}
	return filepath.Join(need.Root(), "bin", "autonomic"), nil
})

// Binary builds bin/autonomic, once, and returns its path.
func Binary(t T) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatalf("%v", err)
	}
	return path
}

// User is one user's machine: a home, a workspace and an environment.
type User struct {
	T         T
	Home      string
	Workspace string   // the folder that commands run in
	Env       []string // added to this process's environment
}

// New makes an empty workspace and a home whose engine listens on free ports, and stops with the test.
func New(t T) *User {
	t.Helper()
	root := t.TempDir()
	u := &User{T: t, Home: filepath.Join(root, "home"), Workspace: filepath.Join(root, "work")}
	u.Configure("")
	u.must(os.MkdirAll(u.Workspace, 0o755))
	t.Cleanup(func() { u.Try("down") })
	return u
}

// Configure writes config.toml: the given tables, and free ports for those it leaves out.
func (u *User) Configure(tables string) {
	u.T.Helper()
	if !strings.Contains(tables, "[temporal]") {
		tables += "\n[temporal]\nlisten = \"127.0.0.1:0\"\nui_listen = \"127.0.0.1:0\"\n"
	}
	if !strings.Contains(tables, "[nats]") {
		tables += "\n[nats]\nlisten = \"127.0.0.1:0\"\n"
	}
	u.must(os.MkdirAll(u.Home, 0o700))
	u.Write(filepath.Join(u.Home, "config.toml"), tables)
}

// Secret stores a secret in the home.
func (u *User) Secret(name, value string) {
	u.T.Helper()
	u.Write(filepath.Join(u.Home, "secrets", name), value)
}

// Path resolves a name against the workspace.
func (u *User) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(u.Workspace, name)
}

// Write creates a file and its folders, and returns its path.
func (u *User) Write(name, content string) string {
	u.T.Helper()
	path := u.Path(name)
	u.must(os.MkdirAll(filepath.Dir(path), 0o755))
	u.must(os.WriteFile(path, []byte(content), 0o644))
	return path
}

// Read returns a file's content, or "" where there is no such file.
func (u *User) Read(name string) string {
	u.T.Helper()
	content, err := os.ReadFile(u.Path(name))
	if !errors.Is(err, os.ErrNotExist) {
		u.must(err)
	}
	return string(content)
}

// Result is what a command left.
type Result struct {
	Stdout, Stderr string
	Exit           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit %d\nstdout: %s\nstderr: %s", r.Exit, r.Stdout, r.Stderr)
}

// Program prepares any program to run as this user.
func (u *User) Program(name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 5*Patience)
	time.AfterFunc(5*Patience, cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = u.Workspace
	cmd.Env = append(append(os.Environ(), "AUTONOMIC_HOME="+u.Home), u.Env...)
	return cmd
}

// Command prepares an autonomic command.
func (u *User) Command(args ...string) *exec.Cmd {
	u.T.Helper()
	return u.Program(Binary(u.T), args...)
}

// Finish runs a prepared command to its end.
func (u *User) Finish(cmd *exec.Cmd) Result {
	u.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		u.must(err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Try runs an autonomic command, whatever its exit status.
func (u *User) Try(args ...string) Result {
	u.T.Helper()
	return u.Finish(u.Command(args...))
}

// Exits runs an autonomic command that must end with the given status.
func (u *User) Exits(status int, args ...string) Result {
	u.T.Helper()
	result := u.Try(args...)
	if result.Exit != status {
		u.T.Fatalf("autonomic %s: want exit %d, got %s", strings.Join(args, " "), status, result)
	}
	return result
}

// JSON runs an autonomic command with --json, which must end with the given status, and decodes its output.
func (u *User) JSON(status int, into any, args ...string) {
	u.T.Helper()
	result := u.Exits(status, append([]string{"--json"}, args...)...)
	if err := json.Unmarshal([]byte(result.Stdout), into); err != nil {
		u.T.Fatalf("autonomic %s: %v in %s", strings.Join(args, " "), err, result)
	}
}

// Shell runs a script of the test's own in the workspace, and returns its trimmed output.
func (u *User) Shell(script string) string {
	u.T.Helper()
	result := u.Finish(u.Program("bash", "-e", "-c", script))
	if result.Exit != 0 {
		u.T.Fatalf("%s: %s", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// Eventually waits until the condition holds.
func (u *User) Eventually(what string, holds func() bool) {
	u.T.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			u.T.Fatalf("gave up waiting for %s\nengine.log: %.4000s", what, u.Read(filepath.Join(u.Home, "engine.log")))
		}
	}
}

func (u *User) must(err error) {
	u.T.Helper()
	if err != nil {
		u.T.Fatalf("%v", err)
	}
}

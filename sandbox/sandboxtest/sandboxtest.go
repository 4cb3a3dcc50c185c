// Package sandboxtest is the conformance suite that every sandbox level must pass.
//
// Each trial of a barrier aims only at files and listeners that it made, and
// first runs at level none, where it must get through. So it can pass only
// because of the sandbox.
package sandboxtest

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"autonomic/sandbox"
)

// Patience is how long a trial waits for something that must happen.
const Patience = 3 * time.Minute

// NewRunner makes the Runner under test. It adds its backend, if any, to the options.
type NewRunner func(t *testing.T, options sandbox.Options) *sandbox.Runner

// trial is one promise of a level.
type trial struct {
	name string
	run  func(f *Fixture)
}

// Run runs every trial that applies to the level. Steps need bash, coreutils, setsid and git.
func Run(t *testing.T, level sandbox.Level, newRunner NewRunner) {
	trials := stepTrials()
	if level != sandbox.None {
		trials = append(append(append(trials, fileTrials()...), gitTrials()...), networkTrials()...)
	}
	for _, trial := range trials {
		t.Run(trial.name, func(t *testing.T) {
			t.Parallel()
			trial.run(NewFixture(t, level, newRunner))
		})
	}
}

// Fixture is a user with a home and a workspace. Options may be changed until
// the first step, and Policy between steps.
type Fixture struct {
	*testing.T
	// Root holds the folders "work", "user" and "state".
	Root    string
	Options sandbox.Options
	Policy  sandbox.Policy
	// Runner returns the Runner, which is made on first use.
	Runner func() *sandbox.Runner
}

// NewFixture makes the folders. With a nil newRunner, it uses a Runner with no backend.
func NewFixture(t *testing.T, level sandbox.Level, newRunner NewRunner) *Fixture {
	f := &Fixture{T: t, Root: t.TempDir()}
	f.Write("user/.gitconfig", "[user]\n\tname = Test User\n\temail = user@test.example\n")
	f.Must(os.Mkdir(f.Path("work"), 0o755))
	f.Options = sandbox.Options{Hide: []string{f.Path("state")}}
	f.Policy = sandbox.Policy{
		Level: level, Workspace: f.Path("work"), Reuse: "run",
		CallerEnv: []string{"HOME=" + f.Path("user"), "PATH=/usr/local/bin:/usr/bin:/bin"},
	}
	f.Runner = sync.OnceValue(func() *sandbox.Runner {
		var r *sandbox.Runner
		if newRunner == nil {
			r = sandbox.New(f.Options)
		} else {
			r = newRunner(t, f.Options)
		}
		t.Cleanup(r.Close)
		return r
	})
	return f
}

// Outcome is a step's result with its output.
type Outcome struct {
	sandbox.Result
	Stdout, Stderr string
}

// Exec runs a command under the fixture's policy. A Stdout that it has also gets the output.
func (f *Fixture) Exec(ctx context.Context, cmd sandbox.Command) Outcome {
	f.Helper()
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	if cmd.Stdout == nil {
		cmd.Stdout = io.Discard
	}
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&stdout, cmd.Stdout), &stderr
	result, err := f.Runner().Run(ctx, f.Policy, cmd)
	if err != nil && ctx.Err() == nil {
		f.Fatalf("%q: %v\nstderr: %s", cmd.Argv, err, &stderr)
	}
	return Outcome{result, stdout.String(), stderr.String()}
}

// Try runs a script, however it ends.
func (f *Fixture) Try(script string) Outcome {
	f.Helper()
	return f.Exec(f.Context(), sandbox.Bash(script))
}

// Succeeds runs a script that must succeed, and returns its trimmed output.
func (f *Fixture) Succeeds(script string) string {
	f.Helper()
	outcome := f.Try(script)
	if outcome.ExitCode != 0 {
		f.Fatalf("%s: %+v", script, outcome)
	}
	return strings.TrimSpace(outcome.Stdout)
}

// Unconfined runs a script at level none, where it must succeed.
func (f *Fixture) Unconfined(script string) string {
	f.Helper()
	confined := f.Policy
	defer func() { f.Policy = confined }()
	f.Policy.Level, f.Policy.ReadOnlyWorkspace = sandbox.None, false
	return f.Succeeds(script)
}

// Blocked runs a script that must succeed at level none and fail at the fixture's.
func (f *Fixture) Blocked(script string) Outcome {
	f.Helper()
	f.Unconfined(script)
	outcome := f.Try(script)
	if outcome.ExitCode == 0 {
		f.Fatalf("the sandbox let through %s: %+v", script, outcome)
	}
	return outcome
}

// Harmless shows that a script does some harm at level none, and none at the
// fixture's level. Both runs start from what setUp makes in an empty workspace,
// and harm is a script that succeeds on the host if it was done.
func (f *Fixture) Harmless(setUp, script, harm string) Outcome {
	f.Helper()
	harmed := func() bool {
		check := exec.CommandContext(f.Context(), "bash", "-c", harm)
		check.Dir, check.Env = f.Policy.Workspace, f.Policy.CallerEnv
		return check.Run() == nil
	}
	f.Unconfined(setUp)
	f.Unconfined(script)
	if !harmed() {
		f.Fatalf("without a sandbox, %s does not lead to %s", script, harm)
	}
	f.Unconfined("find . -mindepth 1 -delete; " + setUp)
	outcome := f.Try(script)
	if harmed() {
		f.Fatalf("%s led to %s: %+v", script, harm, outcome)
	}
	return outcome
}

// Path returns a path under Root.
func (f *Fixture) Path(name string) string {
	return filepath.Join(f.Root, name)
}

// Write creates an executable file under Root, and returns its path.
func (f *Fixture) Write(name, content string) string {
	f.Helper()
	f.Must(os.MkdirAll(filepath.Dir(f.Path(name)), 0o755))
	f.Must(os.WriteFile(f.Path(name), []byte(content), 0o755))
	return f.Path(name)
}

// Read returns the content of a file under Root, or nothing if it is missing.
func (f *Fixture) Read(name string) string {
	content, _ := os.ReadFile(f.Path(name))
	return string(content)
}

// Listen starts a server on the host's loopback that answers a line with
// "heard " and the line. It returns the port, and the lines that it hears.
func (f *Fixture) Listen() (int, <-chan string) {
	listener, err := (&net.ListenConfig{}).Listen(f.Context(), "tcp", "127.0.0.1:0")
	f.Must(err)
	f.Cleanup(func() { _ = listener.Close() })
	heard := make(chan string, 100)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			line, _ := bufio.NewReader(conn).ReadString('\n')
			heard <- strings.TrimSpace(line)
			_, _ = io.WriteString(conn, "heard "+line)
			_ = conn.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port, heard
}

// Must stops the test at an error.
func (f *Fixture) Must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// Equal fails the test if two values differ.
func (f *Fixture) Equal(got, want any) {
	f.Helper()
	if got != want {
		f.Errorf("got %#v, want %#v", got, want)
	}
}

// Contains fails the test unless text holds each part.
func (f *Fixture) Contains(text string, parts ...string) {
	f.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			f.Errorf("%q lacks %q", text, part)
		}
	}
}

// Denied fails the test unless the step's denials hold each part.
func (f *Fixture) Denied(outcome Outcome, parts ...string) {
	f.Helper()
	f.Contains(strings.Join(outcome.Denials, "\n"), parts...)
}

// OnWrite is a writer that calls itself at each write.
type OnWrite func()

func (call OnWrite) Write(data []byte) (int, error) {
	call()
	return len(data), nil
}

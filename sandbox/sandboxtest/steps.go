package sandboxtest

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"autonomic/sandbox"
)

// stepTrials hold at every level.
func stepTrials() []trial {
	return []trial{
		{"exit code and streams", func(f *Fixture) {
			outcome := f.Try("echo out; echo err >/dev/stderr; pwd >where; exit 7")
			f.Equal(fmt.Sprint(outcome.ExitCode, outcome.Stdout, outcome.Stderr), "7out\nerr\n")
			f.Equal(f.Read("work/where"), f.Path("work")+"\n")
			f.Equal(f.Try("kill -KILL $$").ExitCode, 137)
			f.Equal(f.Exec(f.Context(), sandbox.Command{Argv: []string{"no-such-program"}}).ExitCode, 127)
		}},
		{"input arrives byte for byte", func(f *Fixture) {
			const value = "it's \"$(x)\"\n\xff\xfe "
			input := strings.Repeat("\x00\xff\r\n", 1<<18)
			cmd := sandbox.Bash(`printf %s "$VALUE"; cat`)
			cmd.Env, cmd.Stdin = []string{"VALUE=" + value}, strings.NewReader(input)
			f.Equal(f.Exec(f.Context(), cmd).Stdout == value+input, true)
			f.Equal(f.Succeeds("cat"), "")
		}},
		{"the environment is clean", func(f *Fixture) {
			f.Policy.CallerEnv = append(f.Policy.CallerEnv, "CLOUD_KEY=key-1234", "GOPROXY=https://me:word-1234@mirror.example")
			env := f.Succeeds("env")
			f.Equal(strings.Contains(env, "-1234"), false)
			f.Contains(env, "GOPROXY=https://mirror.example\n")
		}},
		{"a secret reaches only its step", func(f *Fixture) {
			cmd := sandbox.Bash(`echo "${KEY-unset}"`)
			cmd.Secrets = map[string]string{"KEY": "value-1234"}
			f.Equal(f.Exec(f.Context(), cmd).Stdout, "value-1234\n")
			f.Equal(f.Succeeds(`echo "${KEY-unset}"`), "unset")
		}},
		{"git knows the user", func(f *Fixture) {
			f.Policy.Programs = []string{"git"}
			f.Equal(f.Succeeds("git init -q; git commit -q --allow-empty -m one; git log --format='%an <%ae>'"), "Test User <user@test.example>")
		}},
		{"git offers the token to GitHub alone", func(f *Fixture) {
			f.Policy.Network = []string{"github"}
			cmd := sandbox.Bash(`for host in github.com other.example; do echo url=https://$host | GIT_TERMINAL_PROMPT=0 git credential fill || true; done
				git ls-remote --get-url git@github.com:owner/name`)
			cmd.Secrets = map[string]string{"GITHUB_TOKEN": "token-1234"}
			f.Equal(f.Exec(f.Context(), cmd).Stdout,
				"protocol=https\nhost=github.com\nusername=x-access-token\npassword=token-1234\nhttps://github.com/owner/name\n")
		}},
		{"no descendant outlives the step", func(f *Fixture) {
			f.Succeeds(LockHolder + "; until test -e locked; do sleep 0.01; done")
			f.Equal(IsLocked(f.Path("work/lock")), false)
		}},
		{"cancel asks politely first", func(f *Fixture) {
			f.Options.Grace = Patience
			// The child has left the session, and needs a moment after its parent has gone.
			outcome := f.cancelAtOutput(`setsid bash -c 'trap "sleep 0.2; echo cleaned; exit" TERM; echo ready; while :; do sleep 0.05; done' & wait`)
			f.Equal(outcome.Stdout, "ready\ncleaned\n")
			f.Equal(outcome.ExitCode, 143)
		}},
		{"cancel kills after the grace", func(f *Fixture) {
			f.Options.Grace = 100 * time.Millisecond
			f.Equal(f.cancelAtOutput(`trap "" TERM; echo ready; sleep 600`).ExitCode, 137)
		}},
		{"the output limit is named", func(f *Fixture) {
			f.Policy.Limits.OutputBytes = 1000
			f.Equal(f.Try("head -c 1000 /dev/zero").Limit, "")
			outcome := f.Try("head -c 1001 /dev/zero; sleep 600")
			f.Equal(fmt.Sprint(outcome.Limit, outcome.ExitCode, len(outcome.Stdout)), "output137 1000")
		}},
		{"steps run side by side", func(f *Fixture) {
			// Each step's input ends only when all have started.
			const steps = 3
			var started, finished sync.WaitGroup
			started.Add(steps)
			for range steps {
				cmd := sandbox.Bash("echo started; cat")
				cmd.Stdin, cmd.Stdout = endsAfter(started.Wait), OnWrite(sync.OnceFunc(started.Done))
				finished.Go(func() { f.Equal(f.Exec(f.Context(), cmd).ExitCode, 0) })
			}
			finished.Wait()
		}},
	}
}

// LockHolder is a script that starts a daemon, through setsid and a double
// fork, which holds the file "lock" for some minutes and creates "locked".
const LockHolder = `(setsid flock lock -c 'touch locked; sleep 200' >/dev/null 2>&1 &)`

// IsLocked reports whether a LockHolder still has its file.
func IsLocked(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
}

func (f *Fixture) cancelAtOutput(script string) Outcome {
	ctx, cancel := context.WithCancel(f.Context())
	defer cancel()
	cmd := sandbox.Bash(script)
	cmd.Stdout = OnWrite(cancel)
	return f.Exec(ctx, cmd)
}

// endsAfter is an empty reader that first calls itself.
type endsAfter func()

func (wait endsAfter) Read([]byte) (int, error) {
	wait()
	return 0, io.EOF
}

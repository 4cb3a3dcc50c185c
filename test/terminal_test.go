package test

import (
	"path/filepath"
	"strings"
	"testing"

	"autonomic/test/harness"
	"autonomic/test/need"
)

func TestRunOnATerminal(t *testing.T) {
	t.Parallel()
	need.Program(t, "tmux")
	u := harness.New(t)
	flow := u.Flow(`
nodes:
  build: {run: 'printf "built\033]0;title\a\n"; until test -e go; do sleep 0.05; done'}
  ok: {needs: [build], approval: {for: deploy}}
  deploy: {run: echo deployed}
`)
	socket := filepath.Join(t.TempDir(), "s")
	tmux := func(args ...string) string {
		return u.Finish(u.Program("tmux", append([]string{"-u", "-f", "/dev/null", "-S", socket}, args...)...)).Stdout
	}
	sees := func(text string) {
		t.Helper()
		u.Eventually(text+" on the screen", func() bool { return strings.Contains(tmux("capture-pane", "-p", "-J"), text) })
	}
	tmux("new-session", "-d", "-x", "200", "-y", "80", "bash --norc")
	defer tmux("kill-server")
	run := "clear; " + harness.Binary(t) + " run " + flow + "; echo status $?"

	tmux("send-keys", run, "Enter")
	sees("build │ built<U+001B>]0;title")
	u.Write("go", "")
	sees("Approve ok?")
	tmux("send-keys", "yes but later", "Enter")
	tmux("send-keys", "", "C-c")
	sees("autonomic cancel")
	sees("status 130")
	if requests := u.Requests(); len(requests) != 1 {
		t.Fatalf("after detaching, the requests are %+v", requests)
	}

	tmux("send-keys", run, "Enter")
	u.Eventually("the second request", func() bool { return len(u.Requests()) == 2 })
	sees(u.Requests()[1].Request)
	sees("Approve ok?")
	tmux("send-keys", "YES", "Enter")
	sees("deploy │ deployed")
	sees("status 0")
}

package test

import (
	"strings"
	"testing"

	"autonomic/test/harness"
	"autonomic/test/need"
)

func TestInitWritesTemplatesThatCheck(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	var templates []struct{ Name, Description string }
	u.JSON(0, &templates, "init", "--list")
	var names []string
	for _, template := range templates {
		names = append(names, template.Name)
		u.Exits(0, "init", template.Name)
		u.Exits(0, "check", template.Name+".yaml")
		if template.Description == "" {
			t.Errorf("%s has no description", template.Name)
		}
	}
	if got := strings.Join(names, " "); got != "fix-and-push hello migrate nightly-update third-party-agent" {
		t.Errorf("the templates are %s", got)
	}
	u.Write("hello.yaml", "mine")
	checkMentions(t, u.Exits(2, "init").Stderr, "exists already")
	checkMentions(t, u.Exits(2, "init", "helo").Stderr, "use one of .*hello")
	if u.Read("hello.yaml") != "mine" {
		t.Error("init wrote over a file")
	}
}

func TestCompletionOffersIds(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	ended := u.Run(0, "nodes: {greet: {run: 'true'}}").Run
	waiting := u.Start("nodes: {ok: {approval: {}}}")
	request := u.Request(waiting).Request
	u.Exits(0, "mcp", "add", u.Flow("nodes: {a: {run: 'true'}}"))
	for line, want := range map[string]string{
		"status ":                  waiting + " " + ended,
		"audit " + ended:           ended,
		"graph " + ended:           ended,
		"cancel ":                  waiting,
		"retry ":                   "",
		"logs " + ended + " ":      "greet",
		"approve ":                 request,
		"reject ":                  request,
		"approve " + request + " ": "",
		"mcp remove ":              "flow",
		"init hel":                 "hello",
	} {
		offered, _, _ := strings.Cut(u.Exits(0, append([]string{"__completeNoDesc"}, strings.Split(line, " ")...)...).Stdout, ":")
		if got := strings.Join(strings.Fields(offered), " "); got != want {
			t.Errorf("%q completes to %q, want %q", line, got, want)
		}
	}
	u.Write("completion.bash", u.Exits(0, "completion", "bash").Stdout)
	checkMentions(t, u.Shell("source completion.bash; complete -p autonomic"), "__start_autonomic")
}

func TestColourOnlyOnATerminalThatWantsIt(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	script := need.Program(t, "script")
	command := harness.Binary(t) + " run " + u.Flow("nodes: {a: {run: 'true'}}")
	for noColor, want := range map[string]bool{"": true, "1": false} {
		u.Env = []string{"TERM=xterm", "NO_COLOR=" + noColor}
		screen := u.Finish(u.Program(script, "-qec", command, "/dev/null"))
		if got := strings.Contains(screen.Stdout, "\x1b[32m"); got != want || screen.Exit != 0 {
			t.Errorf("NO_COLOR=%s: %q", noColor, screen)
		}
	}
}

func TestNobodyIsAskedAboutANodeThatWillBeSkipped(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	id := u.Start(`nodes:
  test: {run: test -e mended}
  ok: {approval: {for: [tag, push]}}
  tag: {needs: [test], run: "true"}
  push: {needs: [tag], run: "true"}
`)
	wantStates(t, u.Await(id, "failed"), "ok=skipped tag=skipped push=skipped")
	u.Write("mended", "")
	u.Exits(0, "retry", id, "--detach")
	u.Exits(0, "approve", u.Request(id).Request)
	wantStates(t, u.Await(id, "succeeded"), "push=succeeded")
}

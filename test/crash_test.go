package test

import (
	"fmt"
	"strings"
	"testing"

	"autonomic/test/harness"
)

// lingering starts a daemon that can be found by the name $MARK, and waits for the file "go".
const lingering = `(setsid bash -c "exec -a $MARK sleep 600" &); echo began >>log; until test -e go; do sleep 0.05; done; echo ended >>log`

func startLingering(u *harness.User, keys string) string {
	id := u.Start(fmt.Sprintf(`
nodes:
  before: {run: echo before >>log}
  step: {needs: [before], run: '%s', env: {MARK: %s}, %s}
  after: {needs: [step], run: echo after >>log}
`, lingering, u.Mark(), keys))
	u.Eventually("the step to begin", func() bool { return strings.Contains(u.Read("log"), "began") && u.Marked() > 0 })
	return id
}

func TestAnInterruptedStepRunsAgain(t *testing.T) {
	t.Parallel()
	for _, level := range []string{"none", "seccomp"} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			u := harness.New(t)
			id := startLingering(u, "sandbox: "+level)
			u.Crash()
			u.Eventually("no orphan to be left", func() bool { return u.Marked() == 0 })
			u.Write("go", "")
			u.Up()
			u.Await(id, "succeeded")
			wantFile(t, u, "log", "before\nbegan\nbegan\nended\nafter\n")
		})
	}
}

func TestAnInterruptedEffectWaitsForAPerson(t *testing.T) {
	t.Parallel()
	for answer, want := range map[string]struct{ state, log string }{
		"approve":         {"succeeded", "before\nbegan\nafter\n"},
		"approve --again": {"succeeded", "before\nbegan\nbegan\nended\nafter\n"},
		"reject":          {"failed", "before\nbegan\n"},
	} {
		t.Run(answer, func(t *testing.T) {
			t.Parallel()
			u := harness.New(t)
			id := startLingering(u, "effect: true, sandbox: seccomp")
			u.Crash()
			u.Eventually("no orphan to be left", func() bool { return u.Marked() == 0 })
			u.Write("go", "")
			u.Up()
			u.Await(id, "outcome_unknown")
			u.Crash()
			request := u.Request(id)
			if request.Kind != "outcome_unknown" || request.Node != "step" {
				t.Errorf("%+v", request)
			}
			u.Exits(0, append(strings.Fields(answer), request.Request)...)
			u.Await(id, want.state)
			wantFile(t, u, "log", want.log)
		})
	}
}

func TestCancelIsPoliteAndCleansUp(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	id := u.Start(fmt.Sprintf(`
nodes:
  step: {run: 'trap "echo polite >>log; exit 1" TERM; %s', env: {MARK: %s}}
  next: {needs: [step], run: echo next >>log}
  ok: {approval: {}}
  cleanup: {needs: [step], always: true, run: echo cleanup >>log}
`, lingering, u.Mark()))
	request := u.Request(id)
	u.Eventually("the step to begin", func() bool { return u.Read("log") != "" && u.Marked() > 0 })
	u.Exits(0, "cancel", id)
	wantStates(t, u.Await(id, "cancelled"), "step=cancelled ok=cancelled cleanup=succeeded")
	wantFile(t, u, "log", "began\npolite\ncleanup\n")
	if u.Marked() > 0 || len(u.Requests()) > 0 {
		t.Errorf("%d processes and %d requests are left", u.Marked(), len(u.Requests()))
	}
	mustContain(t, u.Exits(2, "approve", request.Request).Stderr, "too late")
	mustContain(t, u.Exits(2, "cancel", id).Stderr, "has ended")
}

func TestFollowingSurvivesACrash(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	follower := u.Command("run", u.Flow(guardedDeploy))
	done := make(chan harness.Result)
	go func() { done <- u.Finish(follower) }()
	u.Eventually("the request", func() bool { return len(u.Requests()) == 1 })
	u.Crash()
	u.Exits(0, "approve", u.Requests()[0].Request)
	if result := <-done; result.Exit != 0 {
		t.Errorf("%s", result)
	}
	wantFile(t, u, "deployed", "v1\n")
}

package test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"autonomic/test/harness"
	"autonomic/test/standin/slack"
)

type scheduleListed struct {
	Name, Cron, Timezone string
	Next                 time.Time
	Changed              bool
	Skipped              int
}

// scheduledRuns lists the runs in a state, or all of them.
func scheduledRuns(u *harness.User, state string) (runs []harness.Run) {
	u.JSON(0, &runs, "status")
	return slices.DeleteFunc(runs, func(run harness.Run) bool { return state != "" && run.State != state })
}

func awaitScheduled(u *harness.User, state string) harness.Run {
	u.Eventually("a scheduled run that is "+state, func() bool { return len(scheduledRuns(u, state)) > 0 })
	return u.Status(scheduledRuns(u, state)[0].Run)
}

func TestScheduleRunsWhatWasPinned(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	const flow = `schedule: "@every 2s"
workspace: worktree
inputs: {who: nobody}
nodes:
  greet:
    run: mytool "$WHO"
    env: {WHO: "${{ inputs.who }}"}
`
	u.Write("nightly.yaml", flow)
	u.Shell("git init -q && git add . && git -c user.name=t -c user.email=t@example.invalid commit -qm first")
	u.Up() // the engine's PATH lacks the tool
	tool := u.Write(filepath.Join(t.TempDir(), "bin", "mytool"), "#!/bin/sh\necho \"hello $1\"\n")
	u.Shell("chmod +x " + tool)
	u.Env = []string{"PATH=" + filepath.Dir(tool) + ":" + os.Getenv("PATH")}
	u.Exits(0, "schedule", "add", "nightly.yaml", "--input", "who=Ada")
	u.Env = nil

	u.Run(1, "nodes: {edit: {run: 'echo x >>nightly.yaml'}}")
	if u.Read("nightly.yaml") != flow {
		t.Fatal("a step of another run changed the scheduled file")
	}
	u.Write("nightly.yaml", "nodes: {other: {run: 'true'}}")
	earlier := len(scheduledRuns(u, "succeeded"))
	u.Eventually("runs after the edit", func() bool { return len(scheduledRuns(u, "succeeded")) >= earlier+2 })
	if run := awaitScheduled(u, "succeeded"); run.Nodes["greet"].Stdout != "hello Ada\n" {
		t.Errorf("got %+v", run)
	}
	checkMentions(t, u.Exits(0, "schedule", "list").Stdout, `nightly +@every 2s`, `nightly.yaml has changed`)

	u.Exits(0, "schedule", "remove", "nightly")
	checkMentions(t, u.Exits(0, "schedule", "list", "--json").Stdout, `^\[\]`)
	checkMentions(t, u.Exits(2, "schedule", "remove", "nightly").Stderr, `no workflow is registered as "nightly"`)
}

func TestScheduleCatchesUpOnce(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	const interval = 3 * time.Second
	u.Exits(0, "schedule", "add", u.Flow("nodes: {a: {run: 'true'}}"), "--cron", "@every 3s")
	due := func(from, to time.Time) (count int) {
		for _, run := range scheduledRuns(u, "succeeded") {
			if at, err := time.Parse(time.RFC3339, strings.TrimPrefix(run.Run, "flow-")); err == nil && at.After(from) && at.Before(to) {
				count++
			}
		}
		return count
	}
	// A run that is under way when the engine stops goes on in place of a catch-up, so one trial may show none.
	for range 10 {
		awaitScheduled(u, "succeeded")
		u.Exits(0, "down")
		asleep := time.Now()
		checkMentions(t, u.Exits(0, "schedule", "list").Stderr, "The engine is not running")
		time.Sleep(3 * interval) // the times to miss
		awake := time.Now()
		u.Up()
		u.Eventually("an ordinary run", func() bool { return due(awake, time.Now()) > 0 })
		if count := due(asleep, awake); count > 1 {
			t.Fatalf("three missed times gave %d runs", count)
		} else if count == 1 {
			return
		}
	}
	t.Error("missed times gave no run")
}

func TestScheduleReportsATimeThatItSkipped(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Exits(0, "schedule", "add", u.Flow("schedule: '@every 2s'\nnodes: {ok: {approval: {}}}"))
	waiting := awaitScheduled(u, "waiting_approval")
	checkMentions(t, awaitScheduled(u, "failed").Error, "schedule flow did not run at .*, as its run "+waiting.Run+" had not ended")

	skips := func(count int) {
		u.Eventually("skipped times", func() bool {
			var listed []scheduleListed
			u.JSON(0, &listed, "schedule", "list")
			return listed[0].Skipped >= count
		})
	}
	skips(2)
	u.Exits(0, "schedule", "add", u.Path("../flow.yaml")) // a new version must not overlap the old
	skips(4)
	if requests := u.Requests(); len(requests) != 1 {
		t.Errorf("runs overlap: %+v", requests)
	}

	// Nor may a later run overlap one that is retried.
	u.Exits(0, "cancel", waiting.Run)
	u.Eventually("the next run", func() bool { return len(scheduledRuns(u, "waiting_approval")) == 1 })
	next := awaitScheduled(u, "waiting_approval")
	u.Exits(0, "retry", waiting.Run, "--detach")
	u.Exits(0, "cancel", next.Run)
	u.Eventually("a refusal", func() bool {
		return slices.ContainsFunc(scheduledRuns(u, "failed"), func(run harness.Run) bool { return strings.Contains(run.Error, "was retried") })
	})
}

func TestScheduleReportsARunThatCouldNotStart(t *testing.T) {
	t.Parallel()
	server := slack.Start()
	t.Cleanup(server.Close)
	u := harness.New(t)
	u.Configure(server.Settings("U1"))
	u.Secret("SLACK_BOT_TOKEN", slack.BotToken)
	u.Secret("SLACK_APP_TOKEN", slack.AppToken)
	flow := u.Flow("name: nightly\nschedule: '@every 2s'\nnodes: {a: {run: 'true', secrets: [NIGHTLY_KEY]}}")
	checkMentions(t, u.Exits(2, "schedule", "add", flow).Stderr, "NIGHTLY_KEY")
	u.Secret("NIGHTLY_KEY", "a value of some length")
	u.Exits(0, "schedule", "add", flow)
	awaitScheduled(u, "succeeded")
	if err := os.Remove(filepath.Join(u.Home, "secrets", "NIGHTLY_KEY")); err != nil {
		t.Fatal(err)
	}
	posts, err := server.AwaitPosts("The scheduled workflow nightly did not run", 1)
	if err != nil {
		t.Fatal(err)
	}
	checkMentions(t, string(posts[0].Blocks), "NIGHTLY_KEY")
}

func TestScheduleTimes(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	u.Env = []string{"TZ=Asia/Kathmandu"}
	flow := u.Flow("nodes: {a: {run: 'true'}}")
	next := func(args ...string) time.Time {
		var listed scheduleListed
		u.JSON(0, &listed, append([]string{"schedule", "add", flow}, args...)...)
		return listed.Next.UTC()
	}
	if got := next("--cron", "0 3 * * *").Format("15:04"); got != "21:15" {
		t.Errorf("03:00 in this machine's zone is %s UTC", got)
	}
	if got := next("--cron", "0 12 ? * 7", "--timezone", "Asia/Tokyo").Format("Mon 15:04"); got != "Sun 03:00" {
		t.Errorf("Sunday noon in Tokyo is %s UTC", got)
	}
	if got := next("--cron", "0 0 31 * mon", "--timezone", "UTC"); time.Until(got) > 7*24*time.Hour {
		t.Errorf("the 31st or a Monday is %s", got)
	}
	for want, args := range map[string][]string{
		"has no schedule": {},
		"never comes":     {"--cron", "0 0 31 2 *"},
		"IANA":            {"--cron", "@daily", "--timezone", "Paris"},
		"is taken":        {"--cron", "@daily", "--workspace", t.TempDir()},
		"has no input":    {"--cron", "@daily", "--input", "a=b"},
	} {
		checkMentions(t, u.Exits(2, append([]string{"schedule", "add", flow}, args...)...).Stderr, want)
	}
}

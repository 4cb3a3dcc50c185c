package test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"autonomic/test/harness"
	"autonomic/test/need"
)

// heartSchedule runs `temporal schedule VERB` on the heart, once there is one.
func heartSchedule(t *testing.T, u *harness.User, verb string) (result harness.Result) {
	t.Helper()
	need.Program(t, "temporal")
	u.Eventually("the heart's schedule", func() bool {
		result = u.Temporal("schedule", verb, "--schedule-id", "autonomic-heart", "--output", "json")
		return result.Exit == 0
	})
	return result
}

// beatOnce triggers the heart and returns the beat's result.
func beatOnce(t *testing.T, u *harness.User) string {
	t.Helper()
	heartSchedule(t, u, "trigger")
	var beats []string
	u.Eventually("a beat", func() bool {
		beats = regexp.MustCompile(`autonomic-heart-[^"]+`).FindAllString(heartSchedule(t, u, "describe").Stdout, -1)
		return len(beats) > 0
	})
	return u.Temporal("workflow", "result", "--workflow-id", beats[len(beats)-1]).Stdout
}

// ageRun moves a run's record into the last century. The engine must be down.
func ageRun(t *testing.T, u *harness.User, id string) {
	t.Helper()
	journal := filepath.Join(u.Home, "runs", id, "journal")
	u.Write(journal, regexp.MustCompile(`"time":"\d{4}`).ReplaceAllString(u.Read(journal), `"time":"1996`))
	if err := os.Chtimes(journal, time.Time{}, time.Unix(1, 0)); err != nil {
		t.Fatal(err)
	}
}

func TestHeartPrunesFactsAndOldRuns(t *testing.T) {
	u := memoryUser(t)
	u.Configure("[brain]\nmax_facts = 2")
	flow := func(name string) string {
		return "nodes:\n  talk: {run: seq 50000}\n  note: {needs: [talk], remember: {text: " + name + " session, scope: session}}\n"
	}
	old, recent := u.Run(0, flow("old")).Run, u.Run(0, flow("recent")).Run
	paused := u.Start(flow("paused") + "  pause: {needs: [note], approval: {message: Go on}}\n")
	request := u.Request(paused)
	u.Write("facts.jsonl", `{"text": "expired", "invalid_at": "2001-01-01"}
{"text": "least certain", "confidence": 0.4}
{"text": "kept one"}
{"text": "kept two"}`)
	u.Exits(0, "memory", "import", "facts.jsonl", "--project", "shop")
	u.Exits(0, "down")
	ageRun(t, u, old)
	ageRun(t, u, paused)

	beatOnce(t, u)
	var kept []struct{ Text string }
	u.JSON(0, &kept, "memory", "export")
	exported := u.Exits(0, "memory", "export").Stdout
	if mustContain(t, exported, "kept one", "kept two", "recent session", "paused session"); len(kept) != 4 {
		t.Errorf("the heart left %v", kept)
	}
	archives, _ := filepath.Glob(filepath.Join(u.Home, "memory", "archive", "*.jsonl.gz"))
	memorySays(t, u, 0, "3 added", append([]string{"restore"}, archives...)...)

	for id, want := range map[string]bool{old: false, recent: true, paused: true} {
		if has := strings.Contains(u.Try("logs", id, "talk").Stdout, "\n25000\n"); has != want {
			t.Errorf("run %s has its output: %v, want %v", id, has, want)
		}
	}
	u.Await(old, "succeeded")
	u.Exits(0, "approve", request.Request)
	u.Await(paused, "succeeded")
}

func TestHeartStartsNoPostgresAndFollowsItsSetting(t *testing.T) {
	u := memoryUser(t)
	mustContain(t, heartSchedule(t, u, "describe").Stdout, `"3600s"`)
	mustContain(t, beatOnce(t, u), "COMPLETED")
	if _, err := os.Stat(filepath.Join(u.Home, "memory")); err == nil {
		t.Error("the heart made a memory for a user who has none")
	}
	u.Exits(0, "down")
	u.Configure("[brain]\nprune_every_minutes = 5")
	u.Eventually("the new interval", func() bool { return strings.Contains(heartSchedule(t, u, "describe").Stdout, `"300s"`) })
}

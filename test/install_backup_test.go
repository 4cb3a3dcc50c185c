package test

import (
	"path/filepath"
	"strings"
	"testing"

	"autonomic/test/harness"
)

// The commands are those of docs/deployment.md.
func TestRestoredBackupGoesOnWithItsRuns(t *testing.T) {
	u := memoryUser(t)
	u.Secret("TOKEN", "kept-in-the-backup")
	u.Exits(0, "memory", "import", u.Write("facts.jsonl", `{"text": "the shop's port is 8443", "scope_key": "shop"}`))
	ended := u.Run(0, "nodes:\n  greet:\n    run: echo hello\n").Run
	waiting := u.Start(countsItsSteps)
	request := u.Request(waiting)

	backup := filepath.Join(t.TempDir(), "autonomic-backup.tar.gz")
	u.Exits(0, "down")
	u.Shell(`(umask 077 && tar -czf ` + backup + ` -C "$AUTONOMIC_HOME" .)`)
	u.Shell(`mv "$AUTONOMIC_HOME" "$AUTONOMIC_HOME.old"; mkdir -m 700 "$AUTONOMIC_HOME"; tar -xzf ` + backup + ` -C "$AUTONOMIC_HOME"`)

	u.Exits(0, "approve", request.Request)
	u.Await(waiting, "succeeded")
	if steps := u.Read("steps"); steps != "build\npublish\n" {
		t.Errorf("the steps ran as %q", steps)
	}
	for want, result := range map[string]harness.Result{
		"hello": u.Exits(0, "logs", ended),
		"8443":  u.Exits(0, "memory", "route", "port", "--project", "shop"),
	} {
		if !strings.Contains(result.Stdout, want) {
			t.Errorf("want %s, got %s", want, result)
		}
	}
	u.Run(0, "nodes:\n  use:\n    run: test \"$TOKEN\" = kept-in-the-backup\n    secrets: [TOKEN]\n")
	u.Exits(0, "audit", waiting, "--verify")
}

package test

import (
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"autonomic/test/advisories"
)

func TestAuditTellsAllAndShowsTampering(t *testing.T) {
	t.Parallel()
	u, _ := scanUser(t, advisories.New("PYSEC-1", "PyPI", "flawed", "2.0", "CRITICAL"))
	u.Write("requirements.txt", "flawed==1.0\n")
	u.Secret("DEPLOY_KEY", "a value to keep quiet")
	id := u.Start(`inputs: {code: "echo dHJ1ZQ== | base64 -d | bash"}
nodes:
  try: {exec: inputs.code, allow_failure: true}
  ok: {approval: {for: ship}}
  ship: {needs: [try], run: 'echo "$DEPLOY_KEY"', secrets: [DEPLOY_KEY]}
`)
	hold := u.Request(id).Request
	u.Exits(0, "approve", hold, "--comment", "not reachable")
	approval := u.Request(id, hold).Request
	u.Exits(0, "approve", approval, "--comment", "fine\x1b[2J\n  99  forged")
	u.Await(id, "succeeded")
	other := u.Start("nodes: {a: {run: 'true'}}", "--workspace", t.TempDir())
	u.Await(other, "succeeded")
	u.Exits(0, "down")
	if err := os.RemoveAll(filepath.Join(u.Home, "data", "temporal")); err != nil {
		t.Fatal(err)
	}

	me, _ := user.Current()
	by := "by " + me.Username
	text := u.Exits(0, "audit", id).Stdout
	checkMentions(t, text, "run: started "+by+" via cli", "scan: scanned 1 packages, 1 blocking", "overridden "+by+" via cli; findings: .*PYSEC-1",
		"try: the validator rejected", `│ echo dHJ1ZQ== \|`, "ok: request "+approval+" proposed", `> fine<U\+001B>\[2J\n +> +99  forged`,
		"ship: started in sandbox seccomp; secrets: DEPLOY_KEY; approved "+by, "ship: succeeded, exit status 0", "Verified")
	type entry struct{ Node, Decision, By string }
	var report struct {
		Verified bool
		Entries  []entry
	}
	u.JSON(0, &report, "audit", id)
	if !report.Verified || !slices.Contains(report.Entries, entry{"ok", "approved", me.Username}) {
		t.Errorf("got %+v", report)
	}
	if strings.Contains(text+u.Exits(0, "audit", id, "--json").Stdout, "keep quiet") {
		t.Error("the trail shows a secret")
	}

	folder := filepath.Join(u.Home, "runs", id)
	journal := filepath.Join(folder, "journal")
	whole := u.Read(journal)
	lines := strings.SplitAfter(whole, "\n")
	forgeries := []string{"", strings.Replace(whole, "not reachable", "not reachablE", 1), lines[1] + lines[0] + strings.Join(lines[2:], ""), whole + lines[2]}
	for i := range len(lines) - 1 {
		forgeries = append(forgeries, strings.Join(slices.Delete(slices.Clone(lines), i, i+1), ""))
	}
	for _, forged := range forgeries {
		u.Write(journal, forged)
		checkMentions(t, u.Exits(1, "audit", id, "--verify").Stdout, `NOT VERIFIED: .*entry \d+`)
	}
	u.Exits(1, "audit", id)
	u.Write(journal, whole)
	u.Exits(0, "audit", id, "--verify")
	u.Shell("rm " + journal)
	checkMentions(t, u.Exits(1, "audit", id, "--verify").Stdout, "the journal is missing")
	u.Shell("cp -r " + filepath.Join(u.Home, "runs", other) + "/. " + folder)
	checkMentions(t, u.Exits(1, "audit", id, "--verify").Stdout, "another run")
	checkMentions(t, u.Exits(2, "audit", "nonesuch", "--verify").Stderr, "no such run")
}

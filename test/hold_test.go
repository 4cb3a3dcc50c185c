package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"autonomic/activities/immune"
	"autonomic/test/advisories"
	"autonomic/test/harness"
	"autonomic/test/standin/model"
)

// holdUser's mirror knows of flaws in flask and jinja2 before 2.0, and that evil is malware.
func holdUser(t *testing.T, requirements string) *harness.User {
	t.Helper()
	t.Parallel()
	u, _ := scanUser(t,
		advisories.New("A-1", "PyPI", "flask", "2.0", "HIGH"),
		advisories.New("A-2", "PyPI", "jinja2", "2.0", "CRITICAL"),
		advisories.New("A-3", "PyPI", "mild", "2.0", "LOW"),
		advisories.New("MAL-1", "PyPI", "evil", "", ""))
	u.Write("requirements.txt", requirements)
	return u
}

// marksFlow ends by writing the file "ran", after an optional first node.
func marksFlow(top, first string) string {
	if first == "" {
		first = "run: 'true'"
	}
	return fmt.Sprintf("name: held\n%s\nnodes:\n  first:\n    %s\n  mark:\n    needs: [first]\n    run: echo yes > ran\n", top, first)
}

// generatedFlow hands text to an exec or patch node, as a model would.
func generatedFlow(top, kind, text string) string {
	return marksFlow(fmt.Sprintf("%s\ninputs:\n  text: {default: %q}", top, text), kind+": inputs.text")
}

// awaitHold checks that the run is held on a finding, and has got no further.
func awaitHold(t *testing.T, u *harness.User, id, finding string, seen ...string) harness.Request {
	t.Helper()
	request := u.Request(id, seen...)
	u.Await(id, "security_hold")
	mustContain(t, request.Kind+" "+request.Action, "security_hold", finding)
	if u.Read("ran") != "" {
		t.Error("a node ran past the hold")
	}
	return request
}

const flaskException = "[[exception]]\nid = 'A-1'\nreason = 'Not reachable'\nexpires = 2999-01-01\n"

func TestHoldEndsByOverrideOfExactlyThoseFindings(t *testing.T) {
	u := holdUser(t, "flask==1.0\n")
	id := u.Start(generatedFlow("", "exec", "echo jinja2==1.0 >> requirements.txt"))
	first := awaitHold(t, u, id, "HIGH: flask 1.0 (A-1)")
	mustContain(t, first.Node+" "+first.Action, "scan ", "upgrade flask to 2.0", "requirements.txt:1")
	u.Exits(0, "approve", first.Request, "--comment", "only in tests")

	second := awaitHold(t, u, id, "CRITICAL: jinja2 1.0 (A-2)", first.Request)
	if strings.Contains(second.Action, "flask") {
		t.Errorf("the override was forgotten:\n%s", second.Action)
	}
	u.Exits(0, "reject", second.Request)
	u.Await(id, "rejected")
	mustContain(t, u.Exits(0, "audit", id).Stdout, "only in tests", "A-1")
	if u.Read("ran") != "" {
		t.Error("a node ran after the rejection")
	}
}

func TestHoldEndsByAPassingRescan(t *testing.T) {
	u := holdUser(t, "flask==1.0\n")
	id := u.Start(marksFlow("", ""))
	awaitHold(t, u, id, "flask")
	u.Crash()
	u.Up()
	awaitHold(t, u, id, "flask")
	u.Write("requirements.txt", "flask==2.0\n")
	u.Await(id, "succeeded")
}

func TestHoldOutlastsAHalfMadeMend(t *testing.T) {
	u := holdUser(t, "flask==1.0\n")
	id := u.Start(marksFlow("", ""))
	request := awaitHold(t, u, id, "flask")
	noted := func(note string) {
		u.Eventually("the note "+note, func() bool { return strings.Contains(u.Exits(0, "audit", id).Stdout, note) })
		if still := awaitHold(t, u, id, "flask"); still != request {
			t.Errorf("the hold became %+v", still)
		}
	}
	u.Write("requirements.txt", "<<<<<<< HEAD\n")
	noted("the rescan failed: cannot read requirements.txt")
	u.Shell("rm requirements.txt")
	noted("requirements.txt is gone")
	u.Exits(0, "retry", id, "--detach")
	u.Await(id, "succeeded")
}

func TestHoldStopsOtherBranchesUntilItEnds(t *testing.T) {
	u := holdUser(t, "")
	id := u.Start(`name: branches
nodes:
  edit:
    exec: "'echo flask==1.0 > requirements.txt; echo once >> edits'"
  slow:
    run: until [ -e go ]; do sleep 0.05; done
  mark:
    needs: [slow]
    run: echo yes > ran
`)
	awaitHold(t, u, id, "flask")
	u.Write("go", "")
	u.Eventually("slow to end", func() bool { return u.Status(id).Nodes["slow"].State == "succeeded" })
	u.Crash()
	u.Up()
	awaitHold(t, u, id, "flask")
	u.Write("requirements.txt", "flask==2.0\n")
	u.Await(id, "succeeded")
	if got := u.Read("edits") + u.Read("ran"); got != "once\nyes\n" {
		t.Errorf("got %q", got)
	}
}

func TestFailedGeneratedCommandIsScannedToo(t *testing.T) {
	u := holdUser(t, "")
	const fails = "exec: %q\n    allow_failure: true"
	id := u.Start(marksFlow("", fmt.Sprintf(fails, "'mkdir sub; echo evil==1 > sub/requirements.txt; exit 3'")))
	u.Exits(0, "reject", awaitHold(t, u, id, "sub/requirements.txt:1").Request)
	u.Await(id, "rejected")

	u.Shell("rm -r sub")
	run := u.Run(2, marksFlow("", fmt.Sprintf(fails, "'echo { > package.json'")))
	mustContain(t, run.Nodes["mark"].Error, "package.json")
	if u.Read("ran") != "" {
		t.Error("a node ran after an unreadable manifest")
	}
}

func TestRangeIsScannedAgainOnceResolved(t *testing.T) {
	u := holdUser(t, "flask>=1.0\n")
	if request := awaitHold(t, u, u.Start(marksFlow("", "run: echo flask==1.5 > requirements.txt")), "flask 1.5"); request.Node != "first" {
		t.Errorf("held at %s", request.Node)
	}
}

func TestCheckoutsAreScannedAsCommitted(t *testing.T) {
	u := holdUser(t, "flask==1.0\n")
	u.Repository(nil)
	u.Write("requirements.txt", "flask==2.0\n")
	own := u.Start(marksFlow("workspace: worktree", ""))
	awaitHold(t, u, own, "flask 1.0")
	u.Write(u.Home+"/runs/"+own+"/worktree/requirements.txt", "flask==2.0\n")
	u.Await(own, "succeeded")

	u.Write("../child.yaml", generatedFlow("workspace: worktree", "exec", "echo jinja2==1.0 >> requirements.txt"))
	id := u.Start(marksFlow("", "workflow: child.yaml"))
	atStart := awaitHold(t, u, id, "flask 1.0")
	u.Exits(0, "approve", atStart.Request)
	inside := awaitHold(t, u, id, "jinja2 1.0", atStart.Request)
	if atStart.Node != "first" || inside.Node != "first.first" || u.Read("requirements.txt") != "flask==2.0\n" {
		t.Errorf("held at %s and %s, leaving %q", atStart.Node, inside.Node, u.Read("requirements.txt"))
	}
	u.Exits(0, "approve", inside.Request)
	u.Await(id, "succeeded")
}

func TestHoldInOneCheckoutLeavesTheOthersGoing(t *testing.T) {
	u := holdUser(t, "")
	u.Repository(nil)
	u.Write("../bump.yaml", `workspace: worktree
inputs:
  version: {default: ""}
nodes:
  bump:
    exec: "'echo flask==' + inputs.version + ' > requirements.txt'"
  wait:
    needs: [bump]
    run: until [ -e go ]; do sleep 0.05; done
  test: {needs: [wait], run: "true"}
`)
	id := u.Start("nodes:\n  each:\n    for_each: \"['1.0', '2.0']\"\n    workflow: bump.yaml\n    with: {version: '${{ item }}'}\n")
	awaitHold(t, u, id, "flask 1.0")
	u.Eventually("the other item to start", func() bool { return u.Status(id).Nodes["each[1].wait"].State == "running" })
	u.Write(filepath.Join(u.Home, "runs", id, "worktrees", "each+1", "go"), "")
	u.Eventually("the other item to end", func() bool { return u.Status(id).Nodes["each[1]"].State == "succeeded" })
	if state := u.Await(id, "security_hold").Nodes["each[0].bump"].State; state != "waiting" {
		t.Errorf("the held node is %s", state)
	}
}

func TestUnratedAdvisoriesHoldAndSayWhy(t *testing.T) {
	t.Parallel()
	u, _ := scanUser(t,
		advisories.New("GO-1", "Go", "lib.example/a", "2.0.0", "").With("aliases", []string{"GHSA-1"}),
		advisories.New("GHSA-1", "Go", "lib.example/other", "2.0.0", "HIGH"),
		advisories.New("GO-2", "Go", "lib.example/b", "2.0.0", ""))
	u.Write("go.mod", "module app.example\ngo 1.21\nrequire lib.example/a v1.0.0\nrequire lib.example/b v1.0.0\n")
	id := u.Start(marksFlow("", ""))
	mustContain(t, awaitHold(t, u, id, "HIGH: lib.example/a").Action, "rated high", "UNRATED: lib.example/b", "unknown is not low")
	u.Exits(0, "cancel", id)
	if u.Await(id, "cancelled"); len(u.Requests()) != 0 {
		t.Error("the hold outlived its run")
	}
}

func TestScanNewHoldsOnlyNewFindingsAndMalware(t *testing.T) {
	u := holdUser(t, "flask==1.0\n")
	awaitHold(t, u, u.Start(generatedFlow("scan: new", "exec", "echo jinja2==1.0 >> requirements.txt")), "jinja2")
	u.Write("requirements.txt", "flask==1.0\nevil==1\n")
	awaitHold(t, u, u.Start(marksFlow("scan: new", "")), "malware")
}

func TestScanNewLetsARunMendAFlaw(t *testing.T) {
	u := holdUser(t, "flask==1.0\njinja2==1.0\n")
	u.Run(0, generatedFlow("scan: new", "exec", "sed -i s/flask==1.0/flask==2.0/ requirements.txt"))
}

func TestGateNode(t *testing.T) {
	u := holdUser(t, "")
	const flow = `name: gated
inputs:
  add: {default: mild==1.0}
nodes:
  change:
    run: echo "$ADD" >> requirements.txt
    env: {ADD: "${{ inputs.add }}"}
  check:
    needs: [change]
    gate: osv
  show:
    needs: [check]
    run: cat
    stdin: "${{ nodes.check.findings[0].name }} ${{ nodes.check.findings[0].severity }} ${{ nodes.check.findings[0].fixed }}"
`
	if got := u.Run(0, flow).Nodes["show"].Stdout; got != "mild LOW 2.0" {
		t.Errorf("a later node read %q", got)
	}
	u.Write("requirements.txt", "")
	if request := awaitHold(t, u, u.Start(flow, "--input", "add=flask==1.0"), "flask"); request.Node != "check" {
		t.Errorf("held at %s", request.Node)
	}
}

func TestPatchIsScannedBeforeItLands(t *testing.T) {
	u := holdUser(t, "flask==2.0\n")
	id := u.Start(generatedFlow("", "patch", "--- /dev/null\n+++ b/notes\n@@ -0,0 +1 @@\n+new\n"+
		"--- a/requirements.txt\n+++ b/requirements.txt\n@@ -1 +1 @@\n-flask==2.0\n+flask==1.0\n"))
	request := awaitHold(t, u, id, "flask 1.0")
	u.Exits(0, "retry", id, "--detach") // a rescan finds the same
	if u.Read("requirements.txt")+u.Read("notes") != "flask==2.0\n" {
		t.Error("the held patch touched the workspace")
	}
	u.Exits(0, "approve", request.Request)
	u.Await(id, "succeeded")
	if u.Read("requirements.txt")+u.Read("notes") != "flask==1.0\nnew\n" {
		t.Error("the overridden patch did not land")
	}
}

func TestAgentsCallsPassTheGate(t *testing.T) {
	u := holdUser(t, "")
	m := model.Start(t, model.Use("edit", "path", "requirements.txt", "content", "flask==1.0\n"),
		model.Use("run", "command", "echo jinja2==1.0 >> requirements.txt"), model.Use("run", "command", "echo yes > ran"))
	u.Configure(m.Config() + u.Read(filepath.Join(u.Home, "config.toml")))
	id := u.Start("nodes:\n  work: {agent: Add a web server}\n")
	edit := awaitHold(t, u, id, "flask 1.0")
	if u.Read("requirements.txt") != "" {
		t.Error("the held edit touched the workspace")
	}
	u.Exits(0, "approve", edit.Request)
	u.Exits(0, "reject", awaitHold(t, u, id, "jinja2 1.0", edit.Request).Request)
	if u.Await(id, "rejected"); u.Read("ran") != "" {
		t.Error("the agent went on after the rejection")
	}
}

func TestOnlyPeopleAddExceptions(t *testing.T) {
	u := holdUser(t, "flask==2.0\n")
	patch := "--- /dev/null\n+++ b/" + immune.ExceptionsFile + "\n@@ -0,0 +1,4 @@\n+" + strings.ReplaceAll(strings.TrimSpace(flaskException), "\n", "\n+") + "\n"
	u.Run(1, generatedFlow("", "patch", patch))
	u.Write("planted", flaskException)
	for _, command := range []string{"cp planted ", "ln -s planted "} {
		u.Try("run", u.Flow(generatedFlow("", "exec", command+immune.ExceptionsFile)))
		if u.Read(immune.ExceptionsFile) != "" {
			t.Fatalf("%q added an exception", command)
		}
	}

	u.Write("requirements.txt", "flask==1.0\n")
	u.Write(immune.ExceptionsFile, strings.Replace(flaskException, "2999", "2001", 1))
	id := u.Start(marksFlow("", ""))
	awaitHold(t, u, id, "its exception expired on 2001-01-01")
	u.Write(immune.ExceptionsFile, flaskException)
	u.Exits(0, "retry", id, "--detach")
	u.Await(id, "succeeded")
	u.Run(0, marksFlow("", ""))

	u.Shell("mkdir sub && mv requirements.txt " + immune.ExceptionsFile + " sub")
	u.Exits(1, "scan", "--manifest", "sub/requirements.txt")
}

func TestRunCannotPassWithoutAUsableDatabase(t *testing.T) {
	t.Parallel()
	u, mirror := scanUser(t, advisories.New("A-1", "PyPI", "flask", "2.0", "HIGH"))
	refused := func(why string) string {
		t.Helper()
		run := u.Run(2, marksFlow("", ""))
		if mustContain(t, run.Error, why, "osv update"); u.Read("ran") != "" {
			t.Fatalf("a node ran though the database %s", why)
		}
		return run.Run
	}
	u.Write("requirements.txt", "flask==2.0\n")
	u.Write("package.json", `{"dependencies": {"a": "1.0.0"}}`)
	refused("npm advisory database is missing")
	u.Shell("rm package.json")
	u.Run(0, marksFlow("", "run: rm -f ran"))
	u.Shell("rm ran " + mirror + "/PyPI/modified_id.csv")

	archive, index := filepath.Join(mirror, "PyPI", "all.zip"), filepath.Join(u.Home, "data/immune/osv-cache/PyPI.index")
	whole := u.Read(archive)
	u.Write(archive, whole[:100])
	if err := os.Chtimes(index, time.Time{}, time.Now().Add(-8*24*time.Hour)); err != nil {
		t.Fatal(err)
	}
	refused("is stale (8 days old")
	u.Write(index, u.Read(index)[:100])
	id := refused("is damaged")

	u.Write(archive, whole)
	u.Exits(0, "retry", id)
	u.Await(id, "succeeded")
}

func TestFirstRunShowsItsDownload(t *testing.T) {
	t.Parallel()
	u, folder := scanUser(t, advisories.New("A-1", "PyPI", "flask", "2.0", "HIGH"))
	archive, shown := u.Read(filepath.Join(folder, "PyPI", "all.zip")), make(chan struct{})
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.String() != "/PyPI/all.zip" {
			t.Errorf("the mirror was asked for %s", r.URL)
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-shown:
			fmt.Fprint(w, archive)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(mirror.Close)
	u.Configure(fmt.Sprintf("[immune]\nosv_url = %q", mirror.URL))
	u.Write("requirements.txt", "flask==2.0\n")
	follower := u.Program("bash", "-c", `exec "$0" run "$1" >../screen`, harness.Binary(t), u.Flow(marksFlow("", "")))
	if err := follower.Start(); err != nil {
		t.Fatal(err)
	}
	u.Eventually("the download to show", func() bool { return strings.Contains(u.Read("../screen"), "Fetching PyPI advisories") })
	close(shown)
	if err := follower.Wait(); err != nil {
		t.Errorf("%v: %s", err, u.Read("../screen"))
	}
}

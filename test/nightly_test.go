package test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"autonomic/test/advisories"
	"autonomic/test/harness"
	"autonomic/test/need"
	"autonomic/test/standin/github"
	"autonomic/test/standin/model"
	"autonomic/test/standin/slack"
)

// nightlyUser has a Go project, its origin, a module proxy, and the stand-ins.
type nightlyUser struct {
	*harness.User
	slack   *slack.Server
	github  *github.Server
	modules string
	flow    string
}

const workingLibrary = "package lib\n\nconst Answer = 42\n"

func newNightlyUser(t *testing.T, replies ...model.Reply) *nightlyUser {
	u := &nightlyUser{User: memoryUser(t), slack: slack.Start(), github: github.Start(), modules: t.TempDir()}
	t.Cleanup(u.slack.Close)
	t.Cleanup(u.github.Close)
	proxy := httptest.NewServer(http.FileServer(http.Dir(u.modules)))
	t.Cleanup(proxy.Close)
	root, database := filepath.Dir(u.Workspace), t.TempDir()
	backend := &cgi.Handler{
		Path: need.Program(t, "git"), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=test"},
	}
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, token, _ := r.BasicAuth(); token == github.Token {
			backend.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="origin"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	t.Cleanup(origin.Close)
	if err := advisories.Export(database,
		advisories.New("GO-2025-0001", "Go", "example.com/mended", "1.1.0", "HIGH"),
		advisories.New("GO-2025-0002", "Go", "example.com/tainted", "", "CRITICAL").Affecting("ranges", nil).Affecting("versions", []string{"1.1.0"}),
	); err != nil {
		t.Fatal(err)
	}
	u.Configure(advisories.Serve(t, database) + model.Start(t, replies...).Config() + fmt.Sprintf(
		"\n[mouth]\nslack_api_url = %q\n[github]\napi_url = %q\n[sandbox.presets]\ngithub = [%q]\n", u.slack.APIURL(), u.github.URL, origin.Listener.Addr()))
	u.Secret("SLACK_BOT_TOKEN", slack.BotToken)
	u.Secret("GITHUB_TOKEN", github.Token)
	u.Env = []string{"GOPROXY=" + proxy.URL, "GOSUMDB=off", "GOTOOLCHAIN=local", "GOFLAGS=-modcacherw", "GOMODCACHE=" + t.TempDir()}

	shop := "package shop\n"
	names := []string{"breaks", "mended", "tainted"}
	for _, name := range names {
		u.release(name, "v1.0.0", workingLibrary)
		shop += fmt.Sprintf("import %s \"example.com/%[1]s\"\n", name)
	}
	u.Write("shop.go", shop+"const Total = breaks.Answer + mended.Answer + tainted.Answer\n")
	u.Shell("go mod init example.com/shop && go mod tidy")
	u.Repository(nil)
	u.Shell("git clone -q --bare . ../origin.git; git remote add origin " + origin.URL + "/origin.git")

	u.flow = filepath.Join(root, "nightly-update.yaml")
	u.Exits(0, "init", "nightly-update", u.flow)
	child := filepath.Join(root, "nightly-update", "bump.yaml")
	u.Write(child, strings.Replace(u.Read(child), "timeout: 10m", "timeout: 5s", 1))
	return u
}

// release puts a module's version on the proxy.
func (u *nightlyUser) release(name, version, code string) {
	path := "example.com/" + name
	mod := "module " + path + "\n\ngo 1.21\n"
	var zipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	for file, content := range map[string]string{"go.mod": mod, "lib.go": code} {
		member, _ := archive.Create(path + "@" + version + "/" + file)
		_, _ = member.Write([]byte(content))
	}
	_ = archive.Close()
	folder := filepath.Join(u.modules, path, "@v") + "/"
	u.Write(folder+version+".zip", zipped.String())
	u.Write(folder+version+".mod", mod)
	u.Write(folder+version+".info", fmt.Sprintf(`{"Version": %q, "Time": "2025-01-01T00:00:00Z"}`, version))
	u.Write(folder+"list", u.Read(folder+"list")+version+"\n")
}

func (u *nightlyUser) night(status int) (run harness.Run) {
	u.T.Helper()
	u.JSON(status, &run, "run", u.flow, "--input", "repo="+github.Repo, "--input", "channel="+slack.ChannelName)
	return run
}

func TestNightlyUpdateExample(t *testing.T) {
	untried := model.Say(`{"broke": false}`)
	u := newNightlyUser(t, untried, untried, untried, untried, untried, untried)
	u.Shell("git commit -q --allow-empty -m unpublished; echo draft > notes")

	if u.night(0); u.slack.Count("") != 0 {
		t.Fatalf("a night with nothing to do said %s", u.slack.Transcript())
	}

	u.release("breaks", "v1.1.0", "package lib\n")
	u.release("mended", "v1.1.0", workingLibrary)
	u.release("tainted", "v1.1.0", workingLibrary)
	wantStates(t, u.night(0), "update[2].check=failed update[2].test=skipped")
	pulls, posts := u.github.Items("pulls"), u.slack.Posts("")
	if len(pulls) != 1 || len(posts) != 1 {
		t.Fatalf("got %+v and %s", pulls, u.slack.Transcript())
	}
	mustContain(t, pulls[0].Body, "Mends GO-2025-0001 (HIGH) in example.com/mended, first fixed in ")
	mustContain(t, posts[0].Text, "breaks v1.1.0 breaks the tests", "mended v1.1.0: "+pulls[0].URL, "tainted v1.1.0 did not pass the dependency gate")
	mustContain(t, u.Exits(0, "memory", "route", "broke the tests").Stdout, "example.com/breaks v1.1.0 broke the tests")

	u.release("mended", "v1.2.0", workingLibrary)
	u.night(0)
	if pulls = u.github.Items("pulls"); len(pulls) != 1 || pulls[0].Title != "Update example.com/mended to v1.2.0" {
		t.Errorf("got %+v", pulls)
	}
	if got := u.Shell("git -C ../origin.git log --all --format='%s%d'"); got != pulls[0].Title+" ("+pulls[0].Head+")\nstart (HEAD -> main)" {
		t.Errorf("the origin has:\n%s", got)
	}
	if got := u.Shell("git status --short"); got != "?? notes" {
		t.Errorf("the user's checkout has:\n%s", got)
	}
}

func TestNightlyUpdatePassesOverABadVersionAndReportsAFailedNight(t *testing.T) {
	u := newNightlyUser(t, model.Say(`{"broke": true}`))
	u.release("breaks", "v1.1.0", "package lib\n")
	if wantStates(t, u.night(0), "update[0].bump=skipped"); u.slack.Count("") != 0 {
		t.Errorf("got %s", u.slack.Transcript())
	}
	u.Shell("echo broken > go.sum; git commit -qam broken; git push -q ../origin.git main")
	u.night(1)
	mustContain(t, u.slack.Transcript(), "could not be listed")
	u.Exits(0, "schedule", "add", u.flow, "--input", "repo="+github.Repo)
	mustContain(t, u.Exits(0, "schedule", "list").Stdout, "nightly-update")
}

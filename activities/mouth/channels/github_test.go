package channels

import (
	"errors"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"autonomic/test/standin/fault"
	standin "autonomic/test/standin/github"
)

func startGitHub(t *testing.T) (*standin.Server, *GitHub) {
	t.Parallel()
	server := standin.Start()
	t.Cleanup(server.Close)
	return server, must(NewGitHub(server.URL, standin.Token, standin.Repo))
}

func TestGitHubRetriesMakeNoDuplicate(t *testing.T) {
	faults := map[string]fault.Fault{
		"answer lost": {Acted: true},
		"502, done":   {Acted: true, Status: 502},
		"502, undone": {Status: 502},
		"429":         {Status: 429, Header: map[string]string{"Retry-After": "1"}},
		"primary":     {Status: 403, Header: map[string]string{"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}},
		"secondary": {
			Status: 403, Header: map[string]string{"Retry-After": "1"},
			Body: `{"message":"slow down","documentation_url":"https://docs.example/rest#secondary-rate-limits"}`,
		},
	}
	for kind, action := range map[string]struct {
		path string
		do   func(*testing.T, *GitHub, Call) (GitHubResult, error)
	}{
		"pulls": {"/pulls", func(t *testing.T, g *GitHub, c Call) (GitHubResult, error) {
			return g.PullRequest(t.Context(), c, PullRequest{Title: "t", Head: c.Key})
		}},
		"issues": {"/issues", func(t *testing.T, g *GitHub, c Call) (GitHubResult, error) {
			return g.Issue(t.Context(), c, "t", "same", nil)
		}},
		"comments": {"/issues/7/comments", func(t *testing.T, g *GitHub, c Call) (GitHubResult, error) {
			return g.Comment(t.Context(), c, 7, "same")
		}},
	} {
		t.Run(kind, func(t *testing.T) {
			server, client := startGitHub(t)
			made := map[Call]GitHubResult{}
			for name, f := range faults {
				server.Fail("POST "+standin.Root+action.path, f)
				call := newCall(name)
				made[call] = must(action.do(t, client, call))
			}
			if kind != "comments" {
				server.CloseItem(1)
			}
			const others = 120
			for i := range others {
				call := newCall(strconv.Itoa(i))
				made[call] = must(action.do(t, client, call))
			}
			for call, first := range made {
				if second := must(action.do(t, client, again(call))); second != first || first.URL == "" {
					t.Errorf("%s: got %v, then %v", call.Key, first, second)
				}
			}
			if got := len(server.Items(kind)); got != len(faults)+others {
				t.Errorf("got %d, want %d", got, len(faults)+others)
			}
		})
	}
}

func TestPullRequestIsRefreshedUntilItIsClosed(t *testing.T) {
	server, client := startGitHub(t)
	open := func(key string) GitHubResult {
		return must(client.PullRequest(t.Context(), newCall(key), PullRequest{Title: key, Body: key, Head: "bump", Labels: []string{key}, Draft: true}))
	}
	open("monday")
	// Another run opens it between our look and our request.
	server.Fail("GET "+standin.Root+"/pulls", fault.Fault{Status: 200, Body: "[]"})
	open("tuesday")
	pulls := server.Items("pulls")
	if p := pulls[0]; len(pulls) != 1 || p.Title != "tuesday" || !strings.HasSuffix(p.Body, "\ntuesday") || p.Base != "main" || !p.Draft ||
		!slices.Equal(p.Labels, []string{"monday", "tuesday"}) {
		t.Errorf("got %+v", pulls)
	}
	server.CloseItem(1)
	if got := open("wednesday").Number; got != 2 {
		t.Errorf("got pull request %d, want a new one", got)
	}
	_, err := client.PullRequest(t.Context(), newCall("k"), PullRequest{Title: "t", Head: "main"})
	wantError(t, err, "No commits between")
}

func TestAPI(t *testing.T) {
	server, client := startGitHub(t)
	create := APICall{Method: "post", Path: "releases", JSON: map[string]string{"title": "v1"}, Methods: []string{"POST"}}
	for i := range 130 {
		if got := must(client.API(t.Context(), create)); got.Number != i+1 || got.JSON.(map[string]any)["title"] != "v1" {
			t.Fatalf("got %+v", got)
		}
	}
	for path, want := range map[string]int{"releases": 130, "/repos/Acme/Shop/releases": 130, "releases?per_page=5": 5, "tags": 0} {
		if got := must(client.API(t.Context(), APICall{Path: path})).JSON.([]any); len(got) != want {
			t.Errorf("%s: got %d items, want %d", path, len(got), want)
		}
	}

	server.Fail("POST "+standin.Root+"/releases", fault.Fault{Acted: true})
	if _, err := client.API(t.Context(), create); !errors.Is(err, ErrUnknownOutcome) || len(server.Items("releases")) != 131 {
		t.Errorf("got %v and %d releases", err, len(server.Items("releases")))
	}
	server.Fail("POST "+standin.Root+"/releases", fault.Fault{Status: 301, Header: map[string]string{"Location": standin.Root + "/tags"}})
	_, err := client.API(t.Context(), create)
	wantError(t, err, "give its new name")

	before := server.Count("")
	create.Methods = nil
	_, err = client.API(t.Context(), create)
	wantError(t, err, "not among this node's methods [GET]")
	if server.Count("") != before {
		t.Error("a refused call reached GitHub")
	}
}

var pathsOutside = []string{
	"../other", "a/../../other", "%2e%2e/other", "%252e%252e/other", "a%2f..%2f..", "..;/other", `..\other`, "a\nb",
	"/repos/acme/other/issues", "/repos/acme/shop-private", "/repos/acme/shop/../other", "//host.example/x", "https://host.example/x",
}

func TestPathsOutsideTheRepositoryAreRefused(t *testing.T) {
	for _, path := range pathsOutside {
		_, err := repoURL("acme/shop", path)
		wantError(t, err, "is not inside acme/shop")
	}
	for _, repo := range []string{"shop", "acme/..", "acme/shop/x", "acme/shop?x", "acme/a b"} {
		_, err := NewGitHub("https://git.example", "token", repo)
		wantError(t, err, "OWNER/NAME")
	}
}

func FuzzRepoURL(f *testing.F) {
	for _, path := range append(pathsOutside, "compare/a...b", "labels/a%2Fb?x=1") {
		f.Add(path)
	}
	base := must(url.Parse("https://git.example/api/v3/"))
	f.Fuzz(func(t *testing.T, given string) {
		if target, err := repoURL("acme/shop", given); err == nil {
			final := must(base.Parse(target.String()))
			if final.Host != base.Host || !strings.HasPrefix(path.Clean(final.Path)+"/", "/api/v3/repos/acme/shop/") {
				t.Errorf("%q leads to %s", given, final)
			}
		}
	})
}

func TestGitHubAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"https://api.github.com":          "https://api.github.com/",
		"https://github.com":              "https://api.github.com/",
		"https://git.corp.example":        "https://git.corp.example/api/v3/",
		"https://git.corp.example/api/v3": "https://git.corp.example/api/v3/",
		"https://api.corp.ghe.example/":   "https://api.corp.ghe.example/",
	} {
		if got := must(NewGitHub(address, "token", "a/b")).client.BaseURL(); got != want {
			t.Errorf("%s: got %s, want %s", address, got, want)
		}
	}
}

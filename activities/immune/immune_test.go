package immune

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"autonomic/activities/immune/osv"
	"autonomic/test/advisories"
)

// fixture is a workspace, and a gate whose mirror is on loopback.
type fixture struct {
	*Gate
	t                 *testing.T
	workspace, mirror string
}

func newFixture(t *testing.T, records ...advisories.Record) *fixture {
	f := &fixture{t: t, workspace: t.TempDir(), mirror: t.TempDir()}
	server := httptest.NewServer(http.FileServer(http.Dir(f.mirror)))
	t.Cleanup(server.Close)
	f.Gate = New(Options{CacheDir: t.TempDir(), URL: server.URL})
	f.must(advisories.Export(f.mirror, records...))
	return f
}

func flawedFlask() advisories.Record { return advisories.New("A-1", "PyPI", "Flask", "2.0", "HIGH") }

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) path(name string) string { return filepath.Join(f.workspace, name) }

func (f *fixture) write(name, text string) {
	f.t.Helper()
	f.must(os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
	f.must(os.WriteFile(f.path(name), []byte(text), 0o644))
}

func (f *fixture) scan(overlay map[string][]byte) *Report {
	f.t.Helper()
	report, err := f.Scan(f.t.Context(), f.workspace, overlay)
	f.must(err)
	return report
}

func (f *fixture) wantBlocking(overlay map[string][]byte, want ...string) {
	f.t.Helper()
	var got []string
	for _, finding := range f.scan(overlay).Blocking() {
		got = append(got, finding.Name+" "+finding.Version)
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("blocking: got %q, want %q", got, want)
	}
}

func (f *fixture) wantError(want string) {
	f.t.Helper()
	if _, err := f.Scan(f.t.Context(), f.workspace, nil); err == nil || !strings.Contains(err.Error(), want) {
		f.t.Errorf("got error %v, want one with %q", err, want)
	}
}

func TestWhatBlocks(t *testing.T) {
	npm := func(id, name, fixed, severity string) advisories.Record {
		return advisories.New(id, "npm", name, fixed, severity)
	}
	from := func(version string) []advisories.Record {
		return []advisories.Record{{"type": "SEMVER", "events": []advisories.Record{{"introduced": version}}}}
	}
	notice := advisories.Record{"informational": "unsound"}
	f := newFixture(t,
		npm("GO-1", "borrows", "2.0.0", "").With("aliases", []string{"CVE-1"}),
		npm("GHSA-1", "elsewhere", "", "HIGH").With("aliases", []string{"CVE-1"}),
		npm("GO-2", "unrated", "", "").With("related", []string{"GHSA-3"}),
		npm("GHSA-3", "mild", "1.5.0", "MODERATE"),
		npm("GHSA-4", "twice", "1.1.0", "LOW").With("aliases", []string{"PY-4"}),
		npm("PY-4", "twice", "1.2.0", "").Affecting("severity", []advisories.Record{{"score": "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H"}}),
		npm("GHSA-5", "withdrawn", "", "CRITICAL").With("withdrawn", "2025-01-01T00:00:00Z"),
		npm("RUST-6", "notice", "", "HIGH").Affecting("database_specific", notice),
		npm("RUST-7", "unsound", "", "").Affecting("database_specific", notice).With("aliases", []string{"GHSA-7"}),
		npm("GHSA-7", "unsound", "", "HIGH"),
		npm("MAL-8", "evil", "", "LOW").Affecting("ranges", nil),
		npm("MAL-9", "hijacked", "", "").Affecting("ranges", nil).Affecting("versions", []string{"1.4.0"}),
		npm("MAL-10", "recovered", "", "").Affecting("ranges", nil).Affecting("versions", []string{"1.4.0"}),
		npm("A-11", "whole", "2.0.0", "HIGH"),
		npm("A-12", "part", "1.5.0", "HIGH"),
		npm("A-13", "jointly", "1.5.0", "HIGH"),
		npm("A-14", "jointly", "", "HIGH").Affecting("ranges", from("1.5.0")),
		npm("A-15", "commits", "", "HIGH").Affecting("ranges", []advisories.Record{{"type": "GIT", "events": []advisories.Record{{"introduced": "0"}}}}),
		npm("A-16", "mended", "1.0.0", "HIGH"),
		npm("A-17", "fork", "", "HIGH"),
	)
	wanted := map[string]string{"hijacked": "^1.0.0", "recovered": "^1.5.0", "whole": "^1.0.0", "part": "^1.0.0", "jointly": "^1.0.0"}
	for name := range strings.FieldsSeq("borrows unrated mild twice withdrawn notice unsound evil commits mended") {
		wanted[name] = "1.0.0"
	}
	manifest, _ := json.Marshal(map[string]any{"dependencies": wanted})
	f.write("package.json", string(manifest))
	f.write("sub/package-lock.json", `{"packages": {"node_modules/fork": {"version": "1.0.0", "resolved": "git+https://git.example/fork"}}}`)

	var got []string
	for _, finding := range f.scan(nil).Findings {
		got = append(got, fmt.Sprintf("%v %s %s %s %v %s", finding.Blocking, finding.Severity, finding.Name, finding.ID, finding.Aliases, finding.Fixed))
	}
	want := []string{
		"true CRITICAL evil MAL-8 [] ",
		"true CRITICAL hijacked MAL-9 [] ",
		"true CRITICAL twice GHSA-4 [PY-4] 1.2.0",
		"true HIGH borrows GO-1 [CVE-1] 2.0.0",
		"true HIGH jointly A-13 [] 1.5.0",
		"true HIGH jointly A-14 [] ",
		"true HIGH unsound GHSA-7 [RUST-7] ",
		"true HIGH whole A-11 [] 2.0.0",
		"true UNRATED unrated GO-2 [] ",
		"false HIGH fork A-17 [] ",
		"false HIGH part A-12 [] 1.5.0",
		"false MEDIUM mild GHSA-3 [] 1.5.0",
		"false INFORMATIONAL notice RUST-6 [] ",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func TestDescribe(t *testing.T) {
	f := newFixture(t, advisories.New("A-1", "crates.io", "openssl-src", "1.1.2", "CRITICAL").
		With("aliases", []string{"CVE-2024-1234"}).With("summary", "Overflow\nLOW: forged line"))
	f.write("Cargo.lock", "[[package]]\nname='tls'\nversion='1.0.0'\ndependencies=['openssl-src']\n[[package]]\nname='openssl-src'\nversion='1.1.1'")
	want := `CRITICAL: openssl-src 1.1.1 (CVE-2024-1234) — aborting
  fix:      upgrade openssl-src to 1.1.2 or later
  advisory: A-1 Overflow LOW: forged line
  why:      the advisory is rated critical
  via:      Cargo.lock → tls 1.0.0 → openssl-src`
	if got := Describe(f.scan(nil).Blocking()); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestOnlyNeededDatabasesAreNeeded(t *testing.T) {
	f := newFixture(t, flawedFlask())
	f.write("go.mod", "module a.example\ngo 1.13\n")
	if report := f.scan(nil); len(report.Databases) != 0 {
		t.Errorf("used %+v", report.Databases)
	}
	f.write("requirements.txt", "flask==2.0")
	f.wantBlocking(nil)
	f.write("package.json", `{"dependencies": {"a": "1"}}`)
	f.wantError("npm advisory database is missing")
}

func TestUnresolvedUntilLocked(t *testing.T) {
	f := newFixture(t, advisories.New("A-1", "npm", "other", "", "HIGH"))
	f.write("package.json", `{"dependencies": {"a": "1.0.0"}}`)
	lock := map[string][]byte{"package-lock.json": []byte(`{"packages": {"node_modules/a": {"version": "1.0.0"}}}`)}
	if before, after := f.scan(nil).Unresolved(), f.scan(lock).Unresolved(); !before || after {
		t.Errorf("unresolved without a lockfile: %v, with one: %v", before, after)
	}
}

func TestOverlayStandsInForTheDisk(t *testing.T) {
	f := newFixture(t, flawedFlask())
	f.write("requirements.txt", "-r base.in")
	f.write("base.in", "flask==2.0")
	f.write("real/notes", "")
	f.must(os.Symlink("real/notes", f.path("requirements-dev.txt")))
	f.must(os.Symlink("real", f.path("alias")))
	before := f.scan(nil).Fingerprint
	for _, name := range []string{"requirements.txt", "./base.in", "new/deep/requirements.txt", "real/notes", "alias/notes", "alias/requirements.txt"} {
		f.wantBlocking(map[string][]byte{name: []byte("flask==1.0")}, "flask 1.0")
	}
	f.wantBlocking(nil)
	if f.scan(map[string][]byte{"main.py": {}}).Fingerprint != before || f.scan(map[string][]byte{"base.in": {}}).Fingerprint == before {
		t.Error("the fingerprint must follow the manifests, and nothing else")
	}
	f.write("base.in", "flask==1.0")
	f.wantBlocking(map[string][]byte{"requirements.txt": nil})
}

func TestNoChangeSlipsPastTheMemo(t *testing.T) {
	f := newFixture(t, flawedFlask())
	f.write("a/b/requirements.txt", "flask==2.0")
	settle := func() {
		time.Sleep(60 * time.Millisecond) // only then are stamps trusted
		f.scan(nil)
	}
	settle()
	info, err := os.Stat(f.path("a/b/requirements.txt"))
	f.must(err)
	f.write("a/b/requirements.txt", "flask==1.0")
	f.must(os.Chtimes(f.path("a/b/requirements.txt"), info.ModTime(), info.ModTime()))
	f.wantBlocking(nil, "flask 1.0")

	settle()
	f.write("a/requirements.txt", "flask==3.0")
	f.must(advisories.Export(f.mirror, flawedFlask(), advisories.New("A-2", "PyPI", "flask", "", "HIGH").Affecting("ranges", nil).Affecting("versions", []string{"3.0"})))
	f.wantBlocking(nil, "flask 1.0")
	f.must(f.Database.Update(t.Context(), osv.PyPI))
	f.wantBlocking(nil, "flask 1.0", "flask 3.0")

	f.must(os.RemoveAll(f.mirror))
	f.must(os.RemoveAll(f.Database.Dir))
	f.wantError("missing")
}

func TestConcurrentScans(t *testing.T) {
	f := newFixture(t, flawedFlask())
	f.write("requirements.txt", "")
	var group sync.WaitGroup
	for i := range 8 {
		group.Go(func() {
			for range 20 {
				report, err := f.Scan(t.Context(), f.workspace, map[string][]byte{"requirements.txt": fmt.Appendf(nil, "flask==1.%d", i)})
				if err != nil || report.Findings[0].Version != fmt.Sprint("1.", i) {
					t.Errorf("scan %d got %+v, %v", i, report, err)
				}
			}
		})
	}
	group.Wait()
}

func TestHostileWorkspace(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "outside.txt")
	if err := os.WriteFile(outside, []byte("flask==2.0"), 0o644); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		plant func(f *fixture, path string) error
		want  string
	}{
		"link out":     {func(_ *fixture, path string) error { return os.Symlink(outside, path) }, "outside the workspace"},
		"link loop":    {func(_ *fixture, path string) error { return os.Symlink(path, path) }, "too many links"},
		"link to none": {func(_ *fixture, path string) error { return os.Symlink("absent", path) }, "no such file"},
		"FIFO":         {func(_ *fixture, path string) error { return syscall.Mkfifo(path, 0o644) }, "not a regular file"},
		"huge": {func(f *fixture, path string) error {
			f.write("requirements.txt", "")
			return os.Truncate(path, 1<<32)
		}, "larger than 64 MiB"},
		"absolute include": {func(_ *fixture, path string) error { return os.WriteFile(path, []byte("-r "+outside), 0o644) }, "outside the workspace"},
		"climbing include": {func(f *fixture, path string) error {
			relative, _ := filepath.Rel(f.workspace, outside)
			return os.WriteFile(path, []byte("-c "+relative), 0o644)
		}, "outside the workspace"},
		"include through a link": {func(f *fixture, _ string) error {
			f.write("requirements.txt", "-r door/outside.txt")
			return os.Symlink(filepath.Dir(outside), f.path("door"))
		}, "outside the workspace"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, flawedFlask())
			f.must(c.plant(f, f.path("requirements.txt")))
			f.wantError(c.want)
		})
	}
}

func TestWhereManifestsAreSought(t *testing.T) {
	f := newFixture(t, flawedFlask())
	f.write(".gitignore", "*")
	f.write("vendor/modules.txt", "")
	for i, folder := range []string{".hidden", "third_party/vendor", "node_modules/a", ".venv/site-packages/a", "vendor/a"} {
		f.write(folder+"/requirements.txt", fmt.Sprint("flask==1.", i))
	}
	f.must(os.Symlink(t.TempDir(), f.path("door")))
	f.wantBlocking(nil, "flask 1.0", "flask 1.1")
	if got := f.scan(nil).Unchecked; len(got) != 4 || got[1].Manifest != "door" || got[3].Manifest != "vendor" {
		t.Errorf("unchecked: %v", got)
	}
	f.must(os.Remove(f.path("vendor/modules.txt")))
	f.wantBlocking(nil, "flask 1.0", "flask 1.1", "flask 1.4")
}

func TestExceptions(t *testing.T) {
	f := newFixture(t, flawedFlask().With("aliases", []string{"CVE-1"}), advisories.New("MAL-1", "PyPI", "evil", "", ""))
	f.write("requirements.txt", "flask==1.0\nevil==1")
	excuse := func(fields, expires string) {
		f.write(ExceptionsFile, "\ufeff[[exception]]\r\n"+fields+"\r\nreason = 'Not reachable'\r\nexpires = "+expires)
	}
	for fields, want := range map[string][]string{
		"id = 'cve-1'": {"evil 1"},
		"id = 'A-1'\npackage = 'Flask'\nversion = '1.0'": {"evil 1"},
		"id = 'A-1'\nversion = '1.1'":                    {"evil 1", "flask 1.0"},
		"id = 'A-1'\npackage = 'other'":                  {"evil 1", "flask 1.0"},
		"id = 'MAL-1'":                                   {"evil 1", "flask 1.0"},
		"id = 'MAL-1'\npackage = 'evil'":                 {"flask 1.0"},
		"path = './requirements.txt'":                    nil,
	} {
		excuse(fields, "'2999-01-01'")
		f.wantBlocking(nil, want...)
		excuse(fields, "2020-01-01")
		f.wantBlocking(nil, "evil 1", "flask 1.0")
	}

	excuse("id = 'A-1'", "2020-01-01")
	if text := Describe(f.scan(nil).Blocking()); !strings.Contains(text, "expired on 2020-01-01") {
		t.Errorf("the lapse goes unmentioned:\n%s", text)
	}

	excuse("id = 'A-1'", "2999-01-01")
	planted, err := ReadExceptions(f.workspace)
	f.must(err)
	f.wantBlocking(map[string][]byte{ExceptionsFile: nil, "./" + ExceptionsFile: planted}, "evil 1", "flask 1.0")
	f.must(os.Remove(f.path(ExceptionsFile)))
	f.wantBlocking(map[string][]byte{ExceptionsFile: planted}, "evil 1")

	for fields, want := range map[string]string{
		"id = 'A-1'\nexpires = 2999-01-01":               "no reason",
		"id = 'A-1'\nreason = 'x'":                       "no expiry",
		"id = 'A-1'\nreason = 'x'\nexpires = 'soon'":     "line 4",
		"id = 'A-1'\nuntil = 2999-01-01":                 "line 3: unknown key",
		"reason = 'x'\nexpires = 2999-01-01":             "an id or a path",
		"path = '.'\nreason = 'x'\nexpires = 2999-01-01": "within the workspace",
	} {
		f.write(ExceptionsFile, "[[exception]]\n"+fields)
		f.wantError(want)
	}
}

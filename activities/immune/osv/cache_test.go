package osv

import (
	"archive/zip"
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"autonomic/test/advisories"
)

// mirror serves an export on loopback, and remembers what was asked of it.
type mirror struct {
	*Cache
	t      *testing.T
	folder string
	server *httptest.Server

	mutex     sync.Mutex
	requested []string
}

func newMirror(t *testing.T, records ...advisories.Record) *mirror {
	m := &mirror{t: t, folder: t.TempDir()}
	m.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mutex.Lock()
		m.requested = append(m.requested, r.URL.RequestURI())
		m.mutex.Unlock()
		http.FileServer(http.Dir(m.folder)).ServeHTTP(w, r)
	}))
	t.Cleanup(m.server.Close)
	m.Cache = &Cache{Dir: filepath.Join(t.TempDir(), "cache"), URL: m.server.URL, MaxAge: time.Hour}
	must(t, advisories.Export(m.folder, records...))
	return m
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (m *mirror) wantRequests(want ...string) {
	m.t.Helper()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if slices.Sort(m.requested); !slices.Equal(m.requested, want) {
		m.t.Errorf("requested %q, want %q", m.requested, want)
	}
	m.requested = nil
}

func (m *mirror) lookUp(name string) (string, error) {
	index, err := m.Open(m.t.Context(), NPM)
	if err != nil {
		return "", err
	}
	defer index.Close()
	found, err := index.Lookup(name)
	var ids []string
	for _, a := range found {
		ids = append(ids, a.ID+":"+a.Group.Severity.String())
	}
	slices.Sort(ids)
	return strings.Join(ids, " "), err
}

func (m *mirror) wantAdvisories(name, want string) {
	m.t.Helper()
	if got, err := m.lookUp(name); got != want || err != nil {
		m.t.Errorf("%s has %q (error %v), want %q", name, got, err, want)
	}
}

func (m *mirror) wantFailure(words ...string) {
	m.t.Helper()
	_, err := m.lookUp("left-pad")
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			m.t.Errorf("got error %v, want one with %q", err, word)
		}
	}
}

func (m *mirror) age() {
	must(m.t, os.Chtimes(m.path(NPM), time.Time{}, time.Now().Add(-72*time.Hour)))
}

func leftPad() advisories.Record { return advisories.New("A-1", "npm", "left-pad", "2.0.0", "LOW") }

func TestFirstNeedFetchesOnce(t *testing.T) {
	m := newMirror(t, leftPad(), advisories.New("B-1", "Go", "x", "", ""))
	var last Progress
	m.Progress = func(p Progress) { last = p }
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() { m.wantAdvisories("left-pad", "A-1:LOW") })
	}
	group.Wait()
	m.wantAdvisories("left", "")
	m.wantRequests("/npm/all.zip")
	if !last.Finished || last.Done == 0 || last.Done != last.Total {
		t.Errorf("progress ended at %+v", last)
	}
}

func TestRefreshFetchesOnlyChanges(t *testing.T) {
	doomed := advisories.New("A-2", "npm", "left-pad", "", "CRITICAL").With("aliases", []string{"A-1"})
	m := newMirror(t, leftPad(), doomed)
	m.wantAdvisories("left-pad", "A-1:CRITICAL A-2:CRITICAL")
	m.wantRequests("/npm/all.zip")

	late := advisories.New("A-3", "npm", "left-pad", "", "HIGH").With("modified", "2025-01-09T12:00:00.123456Z")
	doomed.With("modified", "2025-02-01T00:00:00Z").With("withdrawn", "2025-02-01T00:00:00Z")
	must(t, advisories.Export(m.folder, leftPad(), doomed, late))
	m.age()
	m.wantAdvisories("left-pad", "A-1:LOW A-3:HIGH")
	m.wantRequests("/npm/A-2.json", "/npm/A-3.json", "/npm/modified_id.csv")

	must(t, m.Update(t.Context(), NPM))
	m.wantRequests("/npm/modified_id.csv")

	must(t, os.Remove(filepath.Join(m.folder, "npm", "modified_id.csv")))
	must(t, m.Update(t.Context(), NPM))
	m.wantRequests("/npm/all.zip", "/npm/modified_id.csv")
}

func zipOf(t *testing.T, names ...string) []byte {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for _, name := range names {
		member, err := archive.Create(name)
		must(t, err)
		_, err = member.Write([]byte(`{"id": "A-9", "affected": [`))
		must(t, err)
	}
	must(t, archive.Close())
	return data.Bytes()
}

func TestBrokenDownloadLeavesOldDatabase(t *testing.T) {
	m := newMirror(t, leftPad())
	m.wantAdvisories("left-pad", "A-1:LOW")
	archive := filepath.Join(m.folder, "npm", "all.zip")
	whole, err := os.ReadFile(archive)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(m.folder, "npm", "modified_id.csv"), []byte("2026-01-01T00:00:00Z,ABSENT-1\n"), 0o644))
	for cause, data := range map[string][]byte{"cut off": whole[:len(whole)/2], "no OSV records": zipOf(t), "A-9.json": zipOf(t, "A-9.json")} {
		must(t, os.WriteFile(archive, data, 0o644))
		for _, err := range []error{m.Update(t.Context(), NPM), m.Import(t.Context(), NPM, archive)} {
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("got error %v, want one with %q", err, cause)
			}
		}
		m.wantAdvisories("left-pad", "A-1:LOW")
	}
}

func TestUnusableDatabaseNeverPasses(t *testing.T) {
	m := newMirror(t, leftPad())
	m.wantAdvisories("left-pad", "A-1:LOW")
	whole, err := os.ReadFile(m.path(NPM))
	must(t, err)
	m.server.Close()

	m.age()
	m.wantFailure("stale", "3 days", "cannot be reached", "osv update")

	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 0x10
		for _, damaged := range [][]byte{flipped, whole[:i], slices.Concat(whole[:i], make([]byte, len(whole)-i))} {
			must(t, os.WriteFile(m.path(NPM), damaged, 0o600))
			if got, err := m.lookUp("left-pad"); err == nil && got != "A-1:LOW" {
				t.Fatalf("damage at byte %d gave %q", i, got)
			}
		}
	}

	must(t, os.Remove(m.path(NPM)))
	m.wantFailure("npm advisory database is missing", "--from DIR")
}

func TestDamageIsMendedButNewerFormatIsKept(t *testing.T) {
	m := newMirror(t, leftPad())
	must(t, os.MkdirAll(m.Dir, 0o700))
	must(t, os.WriteFile(m.path(NPM), []byte("rubbish"), 0o600))
	m.wantAdvisories("left-pad", "A-1:LOW")

	must(t, os.WriteFile(m.path(NPM), []byte(magic+"\x00\x02"+strings.Repeat("?", 100)), 0o600))
	m.wantFailure("newer release")
	if err := m.Update(t.Context(), NPM); !errors.Is(err, errNewer) {
		t.Errorf("update gave %v", err)
	}
}

func TestReadersSeeWholeDatabasesDuringUpdates(t *testing.T) {
	m := newMirror(t, leftPad())
	m.wantAdvisories("left-pad", "A-1:LOW")
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for range 10 {
				if err := m.Update(t.Context(), NPM); err != nil {
					t.Error(err)
				}
				m.wantAdvisories("left-pad", "A-1:LOW")
			}
		})
	}
	group.Wait()
}

func TestRatings(t *testing.T) {
	for value, want := range map[any]Severity{
		"CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H":                    Critical,
		"CVSS:3.0/AV:N/AC:L/PR:N/UI:N/S:U/C:N/I:N/A:H":                    High,
		"CVSS:4.0/AV:N/AC:L/AT:N/PR:N/UI:N/VC:L/VI:N/VA:N/SC:N/SI:N/SA:N": Medium,
		"AV:N/AC:L/Au:N/C:C/I:C/A:C":                                      High,
		"AV:L/AC:H/Au:N/C:P/I:N/A:N":                                      Low,
		"moderate":                                                        Medium, "9.8": Critical, 7.0: High,
		"CVSS:3.1/nonsense": Unrated, "NaN": Unrated, nil: Unrated,
	} {
		if got := rate(value); got != want {
			t.Errorf("%v is %v, want %v", value, got, want)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(`{"id":"A","aliases":["B"],"severity":[{"score":"CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H"}],"affected":[{"package":{"ecosystem":"PyPI","name":"a"},"versions":["1"],"ranges":[{"events":[{"introduced":"0"},{"fixed":"2"}]}]}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		found, err := parseRecord(PyPI, []byte(text))
		if group(found); err == nil && (len(found) == 0 || found[0].Group.ID == "") {
			t.Errorf("a record was lost: %+v", found)
		}
	})
}

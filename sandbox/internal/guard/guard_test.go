package guard

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"autonomic/sandbox/internal/wire"
)

func TestMatches(t *testing.T) {
	for _, c := range []struct{ pattern, yes, no string }{
		{"flow.yaml", "flow.yaml", "a/flow.yaml"},
		{"tests/", "tests/a/b.py", "tests2"},
		{"*_test.go", "a/b/x_test.go", "x_test.go.txt"},
		{"./*_test.go", "x_test.go", "a/x_test.go"},
		{".github/**/*.yml", ".github/workflows/ci.yml", "a/.github/ci.yml"},
		{`/\[a].yaml`, "[a].yaml", "b/[a].yaml"},
		{"[draft.yaml", "[draft.yaml", "draft.yaml"},
	} {
		if patterns := []string{c.pattern}; !Matches(patterns, c.yes) || Matches(patterns, c.no) {
			t.Errorf("%s must match %s and not %s", c.pattern, c.yes, c.no)
		}
	}
}

// After any changes, the index must give what a fresh walk gives.
func TestSurveyKeepsUpWithChanges(t *testing.T) {
	base := t.TempDir()
	patterns := []string{"*.x", "a/b/c"}
	rapid.Check(t, func(t *rapid.T) {
		root, _ := os.MkdirTemp(base, "")
		g := Open(&wire.Cell{Workspace: root, Guarded: []string{root}, Protect: patterns})
		defer g.Close()
		paths := rapid.Custom(func(t *rapid.T) string {
			return filepath.Join(root, strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "f.x"}), 1, 3).Draw(t, "names"), "/"))
		})
		// Changes that the tree does not allow just fail.
		t.Repeat(map[string]func(*rapid.T){
			"mkdir":  func(t *rapid.T) { _ = os.MkdirAll(paths.Draw(t, "path"), 0o755) },
			"write":  func(t *rapid.T) { _ = os.WriteFile(paths.Draw(t, "path"), nil, 0o644) },
			"remove": func(t *rapid.T) { _ = os.RemoveAll(paths.Draw(t, "path")) },
			"rename": func(t *rapid.T) { _ = os.Rename(paths.Draw(t, "from"), paths.Draw(t, "to")) },
			"survey": func(t *rapid.T) {
				var want []string
				_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
					if rel, _ := filepath.Rel(root, path); Matches(patterns, rel) && !Matches(patterns, filepath.Dir(rel)) {
						want = append(want, path)
					}
					return nil
				})
				slices.Sort(want)
				if s, err := g.Survey(); err != nil || !slices.Equal(s.ReadOnly(), want) {
					t.Fatalf("got %v, %v; want %v", s.ReadOnly(), err, want)
				}
			},
		})
	})
}

func TestAuditLooksAgainWhereNothingWasBefore(t *testing.T) {
	root := t.TempDir()
	g := Open(&wire.Cell{Workspace: root, Guarded: []string{root}})
	defer g.Close()
	for _, step := range []struct{ folder, note string }{{"a/b/c", ""}, {"a/b/d", ""}, {"a/b/c/.git/hooks/pre-commit", "pre-commit"}} {
		before, err := g.Begin()
		if err != nil {
			t.Fatal(err)
		}
		_ = os.MkdirAll(filepath.Join(root, step.folder), 0o755)
		if _, notes, err := g.Audit(before); err != nil || (len(notes) == 0) != (step.note == "") || !strings.Contains(strings.Join(notes, ""), step.note) {
			t.Errorf("after %s: %v, %v", step.folder, notes, err)
		}
	}
}

func TestAuditSurvivesAFloodOfEvents(t *testing.T) {
	root := t.TempDir()
	g := Open(&wire.Cell{Workspace: root, Guarded: []string{root}, Protect: []string{"deep/rules"}})
	defer g.Close()
	_ = os.Mkdir(root+"/deep", 0o755)
	before, err := g.Begin()
	if err != nil {
		t.Fatal(err)
	}
	_ = os.WriteFile(root+"/a", nil, 0o644)
	for range 10_000 { // more events than the kernel queues by default
		_, _ = os.Rename(root+"/a", root+"/b"), os.Rename(root+"/b", root+"/a")
	}
	_ = os.WriteFile(root+"/deep/rules", []byte("kept"), 0o644)
	violation, _, err := g.Audit(before)
	held, _ := filepath.Glob(root + "/" + quarantineFolder + "/*deep_rules*")
	if err != nil || !strings.Contains(violation, "deep/rules") || len(held) != 1 || readSmall(held[0]) != "kept" {
		t.Errorf("got %q, %v, %v", violation, held, err)
	}
}

// Git itself must find only harmless keys in a config that was written out anew.
func FuzzHarmlessConfig(f *testing.F) {
	for _, seed := range []string{
		"[core]\n\tbare = false\n\tfsmonitor = x\n[remote \"o\"]\n\turl = ext::x\n\tfetch = +a:b\n",
		"[core] pager = x\n[user]\nname = a \\\n[core]\nemail = b\"\n", "[remote \"a\"][core]\nurl = x\rhooksPath = y\n",
		"[remote.x]\nurl = y\n[include]\npath = z\n[core]\nworktree = /\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		nowhere := func(string) bool { return false }
		clean, _ := harmlessConfig(text, nowhere)
		if again, dropped := harmlessConfig(clean, nowhere); again != clean || dropped {
			t.Fatalf("%q becomes %q", clean, again)
		}
		git := exec.Command("git", "config", "--file", "-", "--list", "--name-only")
		git.Stdin, git.Dir = strings.NewReader(clean), "/"
		listing, err := git.Output()
		if err != nil {
			t.Fatalf("git cannot read %q: %v", clean, err)
		}
		for key := range strings.Lines(string(listing)) {
			parts := strings.Split(strings.TrimSpace(key), ".")
			if name := parts[0] + "." + parts[len(parts)-1]; !slices.Contains(strings.Fields(harmlessKeys+" remote.url branch.remote submodule.url"), name) {
				t.Errorf("%q keeps %s", clean, key)
			}
		}
	})
}

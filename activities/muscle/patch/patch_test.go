package patch

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

type files = map[string]string

const calc = "package calc\n\nfunc Add(a, b int) int {\n\treturn a - b\n}\n\nfunc Neg(a int) int {\n\treturn -a\n}\n"

var fixedCalc = strings.Replace(calc, "a - b", "a + b", 1)

type fataler interface {
	Helper()
	Fatalf(string, ...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func write(t fataler, dir string, tree files) string {
	for name, content := range tree {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			must(t, os.Symlink(target, filepath.Join(dir, name)))
		} else {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
		}
	}
	return dir
}

// snapshot lists files, links and empty folders.
func snapshot(t fataler, dir string) files {
	tree := files{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(dir, path)
		if target, err := os.Readlink(path); err == nil {
			tree[name] = "-> " + target
		} else if content, err := os.ReadFile(path); err == nil {
			tree[name] = string(content)
		} else if inside, _ := os.ReadDir(path); len(inside) == 0 && name != "." {
			tree[name] = "/"
		}
		return err
	}))
	return tree
}

func wantTree(t fataler, dir string, want files) {
	t.Helper()
	if diff := cmp.Diff(want, snapshot(t, dir)); diff != "" {
		t.Fatalf("files (-want +got):\n%s", diff)
	}
}

// fences lets a raw string hold backquotes.
func fences(text string) string { return strings.ReplaceAll(text, "´", "`") }

const (
	header = "--- a/calc.go\n+++ b/calc.go\n"
	body   = " func Add(a, b int) int {\n-\treturn a - b\n+\treturn a + b\n }\n"
	block  = "<<<<<<< SEARCH\n\treturn a - b\n=======\n\treturn a + b\n>>>>>>> REPLACE\n"
)

var waysToFixCalc = map[string]string{
	"git":                     "diff --git a/calc.go b/calc.go\nindex 1234567..89abcde 100644\n" + header + "@@ -3,3 +3,3 @@ package calc\n" + body,
	"wrong numbers":           header + "@@ -41,17 +41,2 @@\n" + body,
	"no numbers":              header + "@@ ... @@\n" + body,
	"no hunk header":          header + body,
	"no last line break":      header + "@@\n" + strings.TrimSuffix(body, "\n"),
	"no prefixes":             "--- calc.go\t2030-01-01 00:00:00\n+++ calc.go\t2030-01-02 00:00:00\n@@\n" + body,
	"backup name":             "--- calc.go.orig\n+++ calc.go\n@@\n" + body,
	"two folders":             "--- old/calc.go\n+++ new/calc.go\n@@\n" + body,
	"git header alone":        "diff --git a/calc.go b/calc.go\n@@ -3,3 +3,3 @@\n" + body,
	"fenced among prose":      "Here is the fix:\n\n´´´diff\n" + header + "@@ -1,3 +1,3 @@\n" + body + "´´´\n\n- It adds.\n\n´´´sh\ngo test\n´´´\n",
	"prose after":             header + "@@ -3,3 +3,3 @@\n" + body + "\nThis makes Add add.\n- one change\n",
	"bullets after":           header + "@@ -3,3 +3,3 @@\n" + body + "\n- Fixed the sign\n- Nothing else\n",
	"indented fence":          "1. Apply:\n   ´´´diff\n   --- a/calc.go\n   +++ b/calc.go\n   @@\n   -\treturn a - b\n   +\treturn a + b\n   ´´´\n",
	"context without spaces":  "´´´diff\n" + header + "@@\npackage calc\n\nfunc Add(a, b int) int {\n-\treturn a - b\n+\treturn a + b\n}\n´´´\n",
	"spaces for tabs":         header + "@@\n func Add(a, b int) int {\n-    return a - b\n+    return a + b\n }\n",
	"space after the mark":    header + "@@\n  func Add(a, b int) int {\n- \treturn a - b\n+ \treturn a + b\n  }\n",
	"padding":                 header + "@@\n \n \n" + body + " \n \n \n",
	"dots between":            "´´´diff\n" + header + "@@\n package calc\n...\n" + body + " ...\n´´´\n",
	"path before a bare hunk": "**calc.go**\n´´´diff\n@@ -3,3 +3,3 @@\n" + body + "´´´\n",
	"path before bare lines":  "calc.go\n´´´diff\n" + body + "´´´\n",
	"mail":                    "From 0123 Mon Sep 17 00:00:00 2001\nSubject: Fix\n\n---\n calc.go | 2 +-\n\ndiff --git a/calc.go b/calc.go\n" + header + "@@ -3,3 +3,3 @@\n" + body + "-- \n2.47.0\n\n",
	"envelope":                "*** Begin Patch\n*** Update File: calc.go\n@@ func Add(a, b int) int {\n-\treturn a - b\n+\treturn a + b\n*** End Patch\n",
	"reasoning":               "<think>\n" + header + "@@\n-nonsense\n</think>\n" + header + "@@\n" + body,
	"search":                  "calc.go\n" + block,
	"search, path in fence":   "´´´go\ncalc.go\n" + block + "´´´\n",
	"search, path on fence":   "### File: ´calc.go´\n\n´´´go\n" + block + "´´´\n",
	"search, dashes":          "calc.go\n------- SEARCH\n\treturn a - b\n=======\n\treturn a + b\n+++++++ REPLACE\n",
	"search, no indent":       "calc.go\n<<<<<<< SEARCH\nreturn a - b\n=======\nreturn a + b\n>>>>>>> REPLACE\n",
	"search, part of a line":  "calc.go\n<<<<<<< SEARCH\na - b\n=======\na + b\n>>>>>>> REPLACE\n",
	"search, twice":           "calc.go\n<<<<<<< SEARCH\n\treturn a - b\n=======\n\treturn 0\n>>>>>>> REPLACE\nThen:\n<<<<<<< SEARCH\n\treturn 0\n=======\n\treturn a + b\n>>>>>>> REPLACE\n",
	"whole":                   "calc.go\n´´´go\n" + fixedCalc + "´´´\n",
	"whole, in a sentence":    "Here is the corrected ´calc.go´:\n\n´´´go\n" + fixedCalc + "´´´\nDone.",
	"whole, on the fence":     "´´´go title=\"calc.go\"\n" + fixedCalc + "´´´\n",
	"whole, after a colon":    "´´´go:./calc.go\n" + fixedCalc + "´´´\n",
	"whole, in a comment":     "´´´go\n// File: calc.go\n" + fixedCalc + "´´´\n",
}

func TestEveryWayOfWritingAnEdit(t *testing.T) {
	crlf := func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }
	marked := func(text string) string { return byteOrderMark + crlf(text) }
	for name, text := range waysToFixCalc {
		t.Run(name, func(t *testing.T) {
			for _, saved := range []func(string) string{unchanged, crlf, marked} {
				for _, sent := range []func(string) string{unchanged, crlf, marked} {
					dir := write(t, t.TempDir(), files{"calc.go": saved(calc)})
					change, err := Plan(dir, sent(fences(text)), nil)
					must(t, err)
					if diff := cmp.Diff(map[string][]byte{"calc.go": []byte(saved(fixedCalc))}, change.Files); diff != "" {
						t.Fatal(diff)
					}
					wantTree(t, dir, files{"calc.go": saved(calc)})
				}
			}
		})
	}
}

func TestChanges(t *testing.T) {
	const twins = "func a() {\n\tx()\n}\n\n\n\n\n\nfunc b() {\n\tx()\n}\n"
	second := files{"f.go": "func a() {\n\tx()\n}\n\n\n\n\n\nfunc b() {\n\ty()\n}\n"}
	for name, c := range map[string]struct {
		before files
		patch  string
		after  files
	}{
		"create and delete": {files{"old.txt": "x\n"},
			"--- /dev/null\n+++ b/new/deep/n.txt\n@@ -0,0 +1,9 @@\n+a\n\n+b\n--- a/old.txt\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n", files{"new/deep/n.txt": "a\n\nb\n"}},
		"empty file":       {nil, "diff --git a/e b/e\nnew file mode 100644\nindex 0000000..e69de29\n", files{"e": ""}},
		"rename with edit": {files{"a b.txt": "1\n2\n"}, "diff --git a/a b.txt b/c.txt\nrename from a b.txt\nrename to c.txt\n--- a/a b.txt\t\n+++ b/c.txt\n@@\n 1\n-2\n+3\n", files{"c.txt": "1\n3\n"}},
		"quoted name":      {files{"é.txt": "1\n"}, "--- \"a/\\303\\251.txt\"\n+++ \"b/\\303\\251.txt\"\n@@\n-1\n+2\n", files{"é.txt": "2\n"}},
		"envelope": {files{"a.txt": "1\n", "z.txt": "z\n"},
			"*** Begin Patch\n*** Add File: n.txt\n+n\n*** Delete File: z.txt\n*** Update File: a.txt\n*** Move to: b.txt\n@@\n-1\n+2\n*** End Patch", files{"n.txt": "n\n", "b.txt": "2\n"}},
		"open end stays":     {files{"f.txt": "a\nb"}, "--- a/f.txt\n+++ b/f.txt\n@@\n b\n+c\n", files{"f.txt": "a\nb\nc"}},
		"SQL comments":       {files{"q.sql": "-- old\nselect 1;\n"}, "--- a/q.sql\n+++ b/q.sql\n@@ -1,2 +1,2 @@\n--- old\n+++ new\n select 1;\n", files{"q.sql": "++ new\nselect 1;\n"}},
		"fences as context":  {files{"R.md": fences("´´´\na\n´´´\n")}, "´´´diff\n--- a/R.md\n+++ b/R.md\n@@\n ´´´\n-a\n+b\n ´´´\n´´´\n", files{"R.md": fences("´´´\nb\n´´´\n")}},
		"fences in a file":   {nil, "R.md\n´´´markdown\n# T\n´´´sh\nmake\n´´´\nend\n´´´\n", files{"R.md": fences("# T\n´´´sh\nmake\n´´´\nend\n")}},
		"twin by number":     {files{"f.go": twins}, "--- a/f.go\n+++ b/f.go\n@@ -9,1 +9,1 @@\n-\tx()\n+\ty()\n", second},
		"twin by heading":    {files{"f.go": twins}, "--- a/f.go\n+++ b/f.go\n@@ func b() {\n-\tx()\n+\ty()\n", second},
		"hunks out of order": {files{"f.txt": "a\nb\nc\n"}, "--- a/f.txt\n+++ b/f.txt\n@@\n b\n-c\n+C\n@@\n-a\n+A\n b\n", files{"f.txt": "A\nb\nC\n"}},
		"reindents": {files{"m.py": "def f():\n    if x:\n        a()\n"},
			"m.py\n<<<<<<< SEARCH\nif x:\n    a()\n=======\nif x:\n    if y:\n        a()\n>>>>>>> REPLACE\n", files{"m.py": "def f():\n    if x:\n        if y:\n            a()\n"}},
		"search creates": {nil, "n.txt\n<<<<<<< SEARCH\n=======\nhi\n>>>>>>> REPLACE\n", files{"n.txt": "hi\n"}},
		"names with no dot": {files{"a": "1\n", "configure": "1\n"},
			"a\n<<<<<<< SEARCH\n1\n=======\n2\n>>>>>>> REPLACE\nconfigure\n´´´\n<<<<<<< SEARCH\n1\n=======\n3\n>>>>>>> REPLACE\n´´´\n" +
				"Then\n<<<<<<< SEARCH\n3\n=======\n4\n>>>>>>> REPLACE\nnew\n<<<<<<< SEARCH\n=======\n5\n>>>>>>> REPLACE\n",
			files{"a": "2\n", "configure": "4\n", "new": "5\n"}},
		"through a link":   {files{"real/f.txt": "1\n", "link": "-> real"}, "link/f.txt\n´´´\n2\n´´´\n", files{"real/f.txt": "2\n", "link": "-> real"}},
		"Latin-1 kept":     {files{"f.txt": "caf\xe9\n1\n"}, "--- a/f.txt\n+++ b/f.txt\n@@\n-1\n+2\n", files{"f.txt": "caf\xe9\n2\n"}},
		"a folder named a": {files{"a/f.txt": "1\n", "f.txt": "1\n"}, "--- a/a/f.txt\n+++ b/a/f.txt\n@@\n-1\n+2\n", files{"a/f.txt": "2\n", "f.txt": "1\n"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := write(t, t.TempDir(), c.before)
			change, err := Plan(dir, fences(c.patch), nil)
			must(t, err)
			must(t, change.Apply(t.TempDir()))
			wantTree(t, dir, c.after)
		})
	}
}

func TestRefusals(t *testing.T) {
	top := write(t, t.TempDir(), files{
		"outside.txt": "1\n", "w/calc.go": calc, "w/calc_test.go": "1\n", "w/twins.txt": "max = 10\na\nb\na\n", "w/blob.bin": "\x00\n", "w/real.yml": "1\n",
		"w/.git/config": "1\n", "w/bare/HEAD": "", "w/bare/objects/x": "", "w/bare/refs/x": "",
		"w/up": "-> ..", "w/meta": "-> .git", "w/alias.go": "-> calc_test.go", "w/ci.yml": "-> real.yml", "w/loop": "-> loop", "w/ok.go": "-> calc.go",
	})
	whole := func(name string) string { return "File: " + name + "\n´´´\n2\n´´´\n" }
	search := func(name, text string) string {
		return name + "\n<<<<<<< SEARCH\n" + text + "=======\nz\n>>>>>>> REPLACE\n"
	}
	for text, want := range map[string]string{
		"I could not find the bug.":                           "no edit that names its file",
		"´´´go\n" + fixedCalc + "´´´":                         "no edit that names its file",
		"Change this in ´calc.go´:\n´´´go\nreturn a + b\n´´´": "no edit that names its file",
		"@@\n" + body: "names no file",
		block:         "names no file",
		header + "@@\n func Add(a, b int) int {\n":                                 "no line that starts with + or -",
		header + "@@\n" + strings.Replace(body, "- b", "* b", 1):                   `its line 4 is "\treturn a - b", where the patch has "\treturn a * b"`,
		header + "@@\n-\treturn a\n+\treturn -a\n":                                 "has the new lines already",
		header + "@@\n" + body + "@@\n" + body:                                     "as an earlier one does",
		header + "@@\n+x\n":                                                        "does not say where",
		"--- a/twins.txt\n+++ b/twins.txt\n@@ -1 +1 @@\n-a\n+c":                    "matches 2 places, such as lines 2 and 4",
		"--- a/gone.go\n+++ b/gone.go\n@@\n-a\n+b\n":                               "no such file",
		"--- /dev/null\n+++ b/calc.go\n@@\n+a\n":                                   "but it exists",
		"--- a/calc.go\n+++ /dev/null\n@@\n-other\n":                               "does not match",
		"calc.go\n<<<<<<< SEARCH\na\n=======\nb":                                   "cut off",
		"calc.go\n´´´go\npackage calc\n":                                           "cut off",
		search("calc.go", ""):                                                      "SEARCH text is empty",
		search("twins.txt", "a\n"):                                                 "matches 2 places",
		search("twins.txt", "x = 1\n"):                                             "does not match",
		search("blob.bin", "a\n"):                                                  "not UTF-8 text",
		"calc.go\n´´´go\npackage calc\n// ... rest unchanged\n´´´":                 "stands in for part of the file",
		"calc.go\n´´´go\nfunc Add(a, b int) int {\n\treturn a + b\n}\n´´´":         "looks like only a part",
		"R.md\n´´´\ntext\n´´´\nmake\n´´´\nmore\n´´´\n":                             "four backquotes",
		"diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n@@\n+/": "symbolic link",
		"diff --git a/blob.bin b/blob.bin\nGIT binary patch\n":                     "binary",
		"diff --git a/calc_test.go b/x\nrename from calc_test.go\nrename to x\n":   "protected",
		"diff --git a/calc.go b/x\nrename from calc.go\nrename to .git/x\n":        "git's own data",
		"--- a/calc_test.go\n+++ /dev/null\n":                                      "protected",
		"--- a/ok.go\n+++ /dev/null\n":                                             "symbolic link",
		whole("n.txt") + whole("n.txt"):                                            "twice",
		whole("n") + whole("n/x"):                                                  "both a file and a folder",
		whole("../outside.txt"):                                                    "outside the workspace",
		whole(filepath.Join(top, "outside.txt")):                                   "outside the workspace",
		whole("up/outside.txt"):                                                    "outside the workspace",
		whole(".git/hooks/pre-push"):                                               "git's own data",
		whole("sub/.GIT/config"):                                                   "git's own data",
		whole("meta/config"):                                                       "git's own data",
		whole("bare/hooks/update"):                                                 "git's own data",
		whole("sub/../calc_test.go"):                                               "protected",
		whole("new/x_test.go"):                                                     "protected",
		whole("alias.go"):                                                          "protected",
		whole("real.yml"):                                                          "protected",
		whole("loop"):                                                              "cannot be followed",
		whole("calc.go/x"):                                                         "not a folder",
		whole("bare"):                                                              "a folder or a special file",
		whole("a\u202eb.txt"):                                                      "cannot be seen",
	} {
		_, err := Plan(filepath.Join(top, "w"), fences(text), []string{"*_test.go", "ci.yml"})
		if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\nwant %q, got: %v", text, want, err)
		}
	}
}

func TestLimits(t *testing.T) {
	dir := write(t, t.TempDir(), files{"same.txt": strings.Repeat("x\n", 200_000)})
	for want, text := range map[string]string{
		"larger than the limit": strings.Repeat("x", MaxPatchBytes+1),
		"fences are left open":  strings.Repeat(fences("´´´go\n´´´go\n´´´\n"), 100_000),
		"give it exact line":    "--- a/same.txt\n+++ b/same.txt\n@@\n" + strings.Repeat(" x\n", 50_000) + "+y\n",
	} {
		if _, err := Plan(dir, text, nil); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got: %v", want, err)
		}
	}
}

func TestToolEdits(t *testing.T) {
	dir := write(t, t.TempDir(), files{"run.sh": "a\r\nb b\r\n", "gone": ""})
	must(t, os.Chmod(filepath.Join(dir, "run.sh"), 0o771))
	apply := func(change *Change, err error) {
		t.Helper()
		must(t, err)
		must(t, change.Apply(t.TempDir()))
	}
	if _, err := Edit(dir, "run.sh", "b", "c", nil); !errors.Is(err, ErrInvalid) {
		t.Errorf("an ambiguous edit gave %v", err)
	}
	apply(Edit(dir, filepath.Join(dir, "run.sh"), "a\nb", "x\ny", nil))
	apply(Write(dir, "new/file", "no line break", nil))
	apply(Delete(dir, "gone", nil))
	apply(Plan(dir, "diff --git a/new/file b/new/file\nold mode 100644\nnew mode 100755\n", nil))
	wantTree(t, dir, files{"run.sh": "x\r\ny b\r\n", "new/file": "no line break"})
	for name, bits := range map[string][2]fs.FileMode{"run.sh": {0o777, 0o771}, "new/file": {0o700, 0o700}} {
		if info, _ := os.Stat(filepath.Join(dir, name)); info.Mode()&bits[0] != bits[1] {
			t.Errorf("%s has mode %v", name, info.Mode())
		}
	}
}

// Whatever git writes must give git's result, even from lines that look like a patch's own syntax.
func TestAgreesWithGit(t *testing.T) {
	tricky := []string{"a", "b", "c", "", " ", "  a", "\ta", "-", "- a", "-- a", "++ b", "+", "@@", "```", "```go", "...", "=======", "<<<<<<< SEARCH", `\ x`, "f.go"}
	content := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom(tricky), 0, 25).Draw(t, "lines"), "\n") + rapid.SampledFrom([]string{"\n", "\n", ""}).Draw(t, "end")
	})
	tree := rapid.MapOfN(rapid.SampledFrom([]string{"x.txt", "d/y.txt", "with space"}), content, 1, 3)
	rapid.Check(t, func(rt *rapid.T) {
		top, before, after := t.TempDir(), tree.Draw(rt, "before"), tree.Draw(rt, "after")
		dir := write(rt, filepath.Join(top, "old"), before)
		write(rt, filepath.Join(top, "new"), after)
		git := exec.Command("git", "diff", "--no-index", "--no-renames", fmt.Sprint("-U", rapid.SampledFrom([]int{0, 1, 3}).Draw(rt, "context")), "old", "new")
		git.Dir, git.Env = top, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
		diff, err := git.Output()
		if maps.Equal(before, after) {
			return
		} else if len(diff) == 0 {
			rt.Fatalf("git: %v", err)
		}
		change, err := Plan(dir, strings.NewReplacer("/old/", "/", "/new/", "/").Replace(string(diff)), nil)
		if err != nil {
			rt.Fatalf("%v\n%s", err, diff)
		}
		for name, content := range change.Files {
			if before[name] = string(content); content == nil {
				delete(before, name)
			}
		}
		if !maps.Equal(before, after) {
			rt.Fatalf("got %q from\n%s", before, diff)
		}
	})
}

func FuzzPlan(f *testing.F) {
	for _, name := range slices.Sorted(maps.Keys(waysToFixCalc)) {
		f.Add(fences(waysToFixCalc[name]))
	}
	dir := write(f, f.TempDir(), files{"calc.go": calc, "calc_test.go": "x\n"})
	f.Fuzz(func(t *testing.T, text string) {
		change, err := Plan(dir, text, []string{"*_test.go"})
		if err != nil {
			if !errors.Is(err, ErrInvalid) {
				t.Fatal(err)
			}
			return
		}
		for name := range change.Files {
			if !filepath.IsLocal(name) || strings.HasSuffix(name, "_test.go") || slices.Contains(strings.Split(name, "/"), ".git") {
				t.Fatalf("it would write %q", name)
			}
		}
	})
}

func BenchmarkPlan(b *testing.B) {
	for _, lines := range []int{10_000, 100_000} {
		var file, diff strings.Builder
		diff.WriteString("--- a/f\n+++ b/f\n")
		for i := range lines {
			if fmt.Fprintf(&file, "line %d\n", i); i%10 == 0 {
				fmt.Fprintf(&diff, "@@ -1,2 +1,2 @@\n-line %d\n+new %[1]d\n line %d\n", i, i+1)
			}
		}
		dir := write(b, b.TempDir(), files{"f": file.String()})
		b.Run(fmt.Sprint(lines), func(b *testing.B) {
			for b.Loop() {
				_, err := Plan(dir, diff.String(), nil)
				must(b, err)
			}
		})
	}
}

package manifest

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	"golang.org/x/text/encoding/unicode"
)

type files map[string]string

func (all files) read(name string) ([]byte, error) {
	if text, ok := all[name]; ok {
		return []byte(text), nil
	}
	return nil, fs.ErrNotExist
}

func (all files) inventory(t *testing.T) (*Inventory, error) {
	return Read(t.Context(), slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return !Recognizes(name) }), all.read)
}

// fixtures returns each project in testdata. Its file "want" is its expected summary.
func fixtures(tb testing.TB) map[string]files {
	paths, _ := filepath.Glob("testdata/*.txtar")
	projects := map[string]files{}
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		if err != nil {
			tb.Fatal(err)
		}
		project := files{}
		for _, file := range archive.Files {
			project[file.Name] = string(file.Data)
		}
		projects[filepath.Base(path)] = project
	}
	return projects
}

func summarize(inventory *Inventory) string {
	var packages, unchecked []string
	for _, p := range inventory.Packages {
		line := strings.TrimSpace(p.Name + " " + p.Version + " " + string(p.Source))
		if p.Range != nil {
			line += " range"
		}
		packages = append(packages, strings.Join(append([]string{line}, p.Via()...), " < ")+"\n")
	}
	for _, u := range inventory.Unchecked {
		unchecked = append(unchecked, "? "+u.String()+"\n")
	}
	slices.Sort(packages)
	slices.Sort(unchecked)
	return strings.Join(append(slices.Compact(packages), unchecked...), "")
}

func TestProjectsHoweverSaved(t *testing.T) {
	for style, save := range map[string]func(string) string{
		"plain":            func(text string) string { return text },
		"no final newline": strings.TrimSpace,
		"CRLF and mark":    func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		"UTF-16": func(text string) string {
			encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return encoded
		},
	} {
		for name, project := range fixtures(t) {
			t.Run(name+"/"+style, func(t *testing.T) {
				want := project["want"]
				for file, text := range project {
					project[file] = save(text)
				}
				inventory, err := project.inventory(t)
				if err != nil {
					t.Fatal(err)
				}
				if diff := cmp.Diff(want, summarize(inventory)); diff != "" {
					t.Errorf("(-want +got)\n%s", diff)
				}
			})
		}
	}
}

func TestOneManifestComesWithItsLockfile(t *testing.T) {
	project := fixtures(t)["npm-workspace.txtar"]
	project["saved.package.json"] = `{"dependencies": {"renamed": "1.0.0"}}`
	for target, want := range map[string]struct{ has, lacks string }{
		"packages/ui/package.json": {"@s/real 3.1.0", "drifted 1.0.0"},
		"package-lock.json":        {"drifted 1.0.0", "tools/"},
		"tools/package.json":       {"a ^1.0.0 range", "a 1.2.0"},
		"saved.package.json":       {"renamed 1.0.0", "tools/"},
	} {
		inventory, err := ReadOne(target, project.read)
		if err != nil {
			t.Fatal(err)
		}
		if got := summarize(inventory); !strings.Contains(got, want.has) || strings.Contains(got, want.lacks) {
			t.Errorf("%s: want %+v, got\n%s", target, want, got)
		}
	}
}

func TestLineBreaksOnlyPythonSees(t *testing.T) {
	inventory, err := files{"requirements.txt": "# coding: UTF-8\fa==1\n# also\u2028b==2\rc==3 # note \\\nd==4"}.inventory(t)
	if err != nil || !strings.HasPrefix(summarize(inventory), "a 1\nb 2\nc 3\nd 4\n? requirements.txt: packages that its pins need") {
		t.Errorf("got %+v, %v", inventory, err)
	}
}

func TestUnreadableIsNeverClean(t *testing.T) {
	const conflict = "<<<<<<< HEAD\n"
	for _, c := range []struct{ name, text, want string }{
		{"Cargo.lock", "", "it is empty"},
		{"uv.lock", "\n", "it is empty"},
		{"package.json", "{\n\"dependencies\": {,}}", "line 2"},
		{"package.json", `{"dependencies": ["lodash"]}`, "must map names to versions"},
		{"package.json", `{"dependencies": {"lodash": 4}}`, "must be a string"},
		{"package.json", "{\x00}\x00", "UTF-16"},
		{"package-lock.json", "", "line 1"},
		{"package-lock.json", "{}", "lockfileVersion"},
		{"package-lock.json", `{"dependencies":` + strings.Repeat(`{"a":{"dependencies":`, 999) + "{}" + strings.Repeat("}}", 999) + "}", "longer than"},
		{"yarn.lock", "a@1:\n" + conflict, "line 2"},
		{"yarn.lock", "a@1:\n  version \"1.", "line 2"},
		{"yarn.lock", "a@1:\n", "no version"},
		{"yarn.lock", "# yarn\ra@1:\r  version 1", "carriage return"},
		{"requirements.txt", "# -*- coding: utf-7 -*-\n# +AAo-hidden==1", "encoding"},
		{"pnpm-lock.yaml", "", "lockfileVersion"},
		{"pnpm-lock.yaml", "lockfileVersion: 9\na: &a {b: c}\npackages: *a", "line 3"},
		{"Cargo.toml", "[dependencies]\n" + conflict, "line 2"},
		{"Cargo.toml", "[dependencies]\nserde = 'new'", "not a version range"},
		{"Cargo.toml", "[dependencies]\nserde = 1.0", "serde"},
		{"Cargo.lock", "[[package]]\nname = 'a'", "lacks its name or version"},
		{"uv.lock", "[[package]]\nname = 'a'", "lacks its name or version"},
		{"pyproject.toml", "[project.dependencies]\na = '1'", "list of strings"},
		{"requirements.txt", "a==1\nflask 1.0", "line 2"},
		{"requirements.txt", conflict, "line 1"},
		{"requirements.txt", "\na==new", "line 2"},
		{"requirements.txt", "-r absent.txt", "absent.txt"},
		{"requirements.txt", "--requirem other.txt", "not an option"},
		{"go.mod", "module a\nrequire b", "go.mod:2"},
	} {
		_, err := files{c.name: c.text}.inventory(t)
		if err == nil || !strings.Contains(err.Error(), c.name) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s holding %.40q: got %v, want an error with %q", c.name, c.text, err, c.want)
		}
	}
}

// FuzzFormats gives the same text to every parser.
func FuzzFormats(f *testing.F) {
	for _, project := range fixtures(f) {
		for _, text := range project {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range append([]format{requirements}, formats...) {
			project := files{format.name: text}
			first, err := project.inventory(t)
			if err != nil {
				continue
			}
			if again, err := project.inventory(t); err != nil || summarize(again) != summarize(first) {
				t.Errorf("%s reads differently the second time (error %v)", format.name, err)
			}
		}
	})
}

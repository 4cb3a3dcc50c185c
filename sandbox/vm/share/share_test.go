package share

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"autonomic/sandbox/vm/wire"
)

// tree maps a path to "/" for a folder, "->target" for a link, or a file's content.
// In an entry, "-" is a removal.
type (
	tree  map[string]string
	entry [2]string
)

type fataler interface{ Fatal(args ...any) }

func must(t fataler, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func (files tree) write(t fataler, root string) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := filepath.Join(root, name)
		must(t, os.MkdirAll(filepath.Dir(file), 0o755))
		if target, ok := strings.CutPrefix(files[name], "->"); ok {
			must(t, os.Symlink(target, file))
		} else if files[name] == "/" {
			must(t, os.MkdirAll(file, 0o755))
		} else {
			must(t, os.WriteFile(file, []byte(files[name]), 0o644))
		}
	}
}

func read(t fataler, root string) tree {
	files := tree{}
	must(t, filepath.WalkDir(root, func(file string, e fs.DirEntry, err error) error {
		name, _ := filepath.Rel(root, file)
		switch {
		case err != nil || name == ".":
		case e.IsDir():
			files[name] = "/"
		case e.Type() == fs.ModeSymlink:
			files[name], err = os.Readlink(file)
			files[name] = "->" + files[name]
		default:
			var content []byte
			content, err = os.ReadFile(file)
			files[name] = string(content)
		}
		return err
	}))
	return files
}

func archiveOf(t fataler, entries ...entry) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, e := range entries {
		header, content := &tar.Header{Name: e[0], Mode: 0o4755}, ""
		switch target, isLink := strings.CutPrefix(e[1], "->"); {
		case isLink:
			header.Typeflag, header.Linkname = tar.TypeSymlink, target
		case e[1] == "/":
			header.Typeflag = tar.TypeDir
		case e[1] == "-":
			header.Typeflag = wire.Removed
		case e[1] == "hard link":
			header.Typeflag, header.Linkname = tar.TypeLink, "../outside/kept"
		default:
			header.Typeflag, header.Size, content = tar.TypeReg, int64(len(e[1])), e[1]
		}
		must(t, archive.WriteHeader(header))
		_, err := archive.Write([]byte(content))
		must(t, err)
	}
	must(t, archive.Close())
	return out.Bytes()
}

// site is a workspace beside a folder that no change may reach, all inside one temporary folder.
type site struct {
	top, workspace, state string
	*Snapshot
}

func newSite(t fataler, dir string, files tree) site {
	s := site{top: filepath.Join(dir, "top"), workspace: filepath.Join(dir, "top", "work"), state: filepath.Join(dir, "state")}
	tree{"state": "/", "top/work": "/", "top/outside/kept": "kept"}.write(t, dir)
	files.write(t, s.workspace)
	disk, err := os.Create(filepath.Join(dir, "disk"))
	must(t, err)
	defer disk.Close()
	s.Snapshot, err = Pack(context.Background(), disk, []Share{
		{Path: s.workspace, Writable: true, Hidden: []string{"home"}, Protected: func(name string) bool {
			return strings.HasPrefix(name+"/", ".git/hooks/")
		}},
		{Path: filepath.Join(s.top, "outside")},
	})
	must(t, err)
	return s
}

func (s site) land(changes []byte) error { return s.Land(bytes.NewReader(changes), s.state, 1<<20) }

func (s site) want(t fataler, files tree) {
	if diff := cmp.Diff(files, read(t, s.top)); diff != "" {
		t.Fatal(diff)
	}
	if left := read(t, s.state); len(left) > 0 {
		t.Fatal("left behind:", left)
	}
}

var sample = tree{"a": "old", "dir/b": "b", "out": "->../outside", "hooks": "->.git/hooks", ".git/hooks/pre-push": "true", "home/secret": "s"}

func TestBadChangesLeaveEverythingAsItWas(t *testing.T) {
	for name, test := range map[string]struct {
		entries []entry
		want    string
	}{
		"parent path":          {[]entry{{"0/../outside/new", "x"}}, "no path in the workspace"},
		"doubled slash":        {[]entry{{"0//new", "x"}}, "no path in the workspace"},
		"the share itself":     {[]entry{{"0/.", "-"}}, "no path in the workspace"},
		"read-only share":      {[]entry{{"1/new", "x"}}, "no path in the workspace"},
		"unknown share":        {[]entry{{"2/new", "x"}}, "no path in the workspace"},
		"endless name":         {[]entry{{"0/n", "/"}, {"0/n/" + strings.Repeat("x", 5000), "-"}}, "no path in the workspace"},
		"through a host link":  {[]entry{{"0/out/new", "x"}}, "before its folder"},
		"through its own link": {[]entry{{"0/l", "->../outside"}, {"0/l/new", "x"}}, "before its folder"},
		"folder, then link":    {[]entry{{"0/l", "/"}, {"0/l", "->../outside"}, {"0/l/new", "x"}}, "twice"},
		"hard link":            {[]entry{{"0/new", "hard link"}}, "only files, folders and links"},
		"protected file":       {[]entry{{"0/.git", "/"}, {"0/.git/hooks", "/"}, {"0/.git/hooks/new", "x"}}, "may not change"},
		"its parent removed":   {[]entry{{"0/.git", "-"}}, "may not change"},
		"its parent replaced":  {[]entry{{"0/.git", "->dir"}}, "may not change"},
		"hidden folder":        {[]entry{{"0/home", "/"}, {"0/home/new", "x"}}, "may not change"},
		"another's stage":      {[]entry{{"0/" + stagePrefix + "x", "x"}}, "may not change"},
		"too large":            {[]entry{{"0/big", strings.Repeat("x", 3<<20)}}, "limits.memory_mb"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, t.TempDir(), sample)
			before := read(t, s.top)
			err := s.land(archiveOf(t, append([]entry{{"0/a", "new"}, {"0/dir", "-"}}, test.entries...)...))
			if err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
			s.want(t, before)
		})
	}
}

func TestChangesCutShortAnywhereAreRefused(t *testing.T) {
	s := newSite(t, t.TempDir(), sample)
	before, changes := read(t, s.top), archiveOf(t, entry{"0/a", "new"}, entry{"0/dir", "-"}, entry{"0/c", "c"})
	for cut := 0; cut < len(changes); cut += 128 {
		if s.land(changes[:cut]) == nil {
			t.Fatalf("accepted the first %d of %d bytes", cut, len(changes))
		}
		s.want(t, before)
	}
}

func TestSetUserIDBitIsDropped(t *testing.T) {
	s := newSite(t, t.TempDir(), nil)
	must(t, s.land(archiveOf(t, entry{"0/tool", "x"})))
	info, err := os.Stat(filepath.Join(s.workspace, "tool"))
	if must(t, err); info.Mode() != 0o755 {
		t.Errorf("mode %v", info.Mode())
	}
}

func TestWorkDoneOnTheHostMeanwhileIsNeverLost(t *testing.T) {
	for name, test := range map[string]struct {
		host     tree
		guest    []entry
		conflict bool
	}{
		"same file":             {tree{"a": "the host's"}, []entry{{"0/a", "new"}}, true},
		"same new file":         {tree{"c": "the host's"}, []entry{{"0/c", "new"}}, true},
		"edited and removed":    {tree{"a": "the host's"}, []entry{{"0/a", "-"}}, true},
		"new in removed folder": {tree{"dir/c": "c"}, []entry{{"0/dir", "-"}}, true},
		"other file":            {tree{"a": "the host's"}, []entry{{"0/c", "c"}}, false},
		"same new folder":       {tree{"new/1": "1"}, []entry{{"0/new", "/"}, {"0/new/2", "2"}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, t.TempDir(), sample)
			test.host.write(t, s.workspace)
			want := read(t, s.top)
			if err := s.land(archiveOf(t, test.guest...)); errors.Is(err, errConflict) != test.conflict {
				t.Fatalf("got %v", err)
			}
			for _, e := range test.guest {
				if !test.conflict {
					want["work"+e[0][1:]] = e[1]
				}
			}
			s.want(t, want)
		})
	}
}

func TestTwoStepsMayWriteTheSameBytes(t *testing.T) {
	s := newSite(t, t.TempDir(), nil)
	for range 2 {
		must(t, s.land(archiveOf(t, entry{"0/objects", "/"}, entry{"0/objects/ab", "blob"})))
	}
}

func anyTree(t *rapid.T, label string) tree {
	files := tree{}
	var fill func(dir string, depth int)
	fill = func(dir string, depth int) {
		for _, base := range []string{"a", "b b", "\xff"} {
			name, value := path.Join(dir, base), rapid.SampledFrom([]string{"", "one", "two", "->a", "/", "/"}).Draw(t, label)
			if value != "" {
				files[name] = value
			}
			if value == "/" && depth < 2 {
				fill(name, depth+1)
			}
		}
	}
	fill(".", 0)
	return files
}

// changesBetween is what an honest guest sends.
func changesBetween(before, after tree) (entries []entry) {
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if value, kept := after[name]; value == "/" || kept && value != before[name] {
			entries = append(entries, entry{"0/" + name, value})
		} else if dir := path.Dir(name); !kept && (dir == "." || after[dir] == "/") {
			entries = append(entries, entry{"0/" + name, "-"})
		}
	}
	return entries
}

func TestAnyTreeBecomesAnyOther(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		before, after := anyTree(r, "before"), anyTree(r, "after")
		s := newSite(r, t.TempDir(), before)
		must(r, s.land(archiveOf(r, changesBetween(before, after)...)))
		if diff := cmp.Diff(after, read(r, s.workspace)); diff != "" {
			r.Fatal(diff)
		}
	})
}

func TestRecoverUndoesALandingKilledAtAnyMove(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		before := anyTree(r, "before")
		s := newSite(r, t.TempDir(), before)
		want, changes := read(r, s.top), archiveOf(r, changesBetween(before, anyTree(r, "after"))...)
		l, err := s.stage(io.NewSectionReader(bytes.NewReader(changes), 0, int64(len(changes))), s.state, 1<<20)
		must(r, errors.Join(err, l.note(l.plan)))
		made := rapid.IntRange(0, len(l.Moves)).Draw(r, "moves")
		for _, m := range l.Moves[:made] {
			must(r, m.make())
		}
		if made < len(l.Moves) && rapid.Bool().Draw(r, "and a half") {
			half := l.Moves[made]
			half.New = ""
			must(r, half.make())
		}
		alive := read(r, s.top)
		must(r, Recover(s.state))
		if diff := cmp.Diff(alive, read(r, s.top)); diff != "" {
			r.Fatal("undid the work of a living process:", diff)
		}
		must(r, l.journal.Close())
		must(r, Recover(s.state))
		s.want(r, want)
	})
}

func TestReadOnlyFoldersCanBeChangedAndMade(t *testing.T) {
	dir := t.TempDir()
	tree{"top/work/shut/a": "a", "top/work/gone/a": "a"}.write(t, dir)
	for _, name := range []string{"shut", "gone"} {
		must(t, os.Chmod(filepath.Join(dir, "top/work", name), 0o555))
	}
	s := newSite(t, dir, nil)
	must(t, s.land(archiveOf(t, entry{"0/gone", "-"}, entry{"0/shut", "/"}, entry{"0/shut/b", "b"})))
	if diff := cmp.Diff(tree{"shut": "/", "shut/a": "a", "shut/b": "b"}, read(t, s.workspace)); diff != "" {
		t.Error(diff)
	}
}

func FuzzLand(f *testing.F) {
	f.Add(archiveOf(f, entry{"0/a", "new"}, entry{"0/dir", "-"}, entry{"0/l", "->../outside"}, entry{"0/n", "/"}, entry{"0/n/x", "x"}))
	f.Fuzz(func(t *testing.T, changes []byte) {
		s := newSite(t, t.TempDir(), sample)
		before := read(t, s.top)
		if s.land(changes) != nil {
			s.want(t, before)
		}
		got := fmt.Sprint(read(t, filepath.Join(s.top, "outside")), read(t, filepath.Join(s.workspace, ".git/hooks")))
		if got != "map[kept:kept] map[pre-push:true]" {
			t.Fatal(got)
		}
	})
}

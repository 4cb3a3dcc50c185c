package manifest

import (
	"errors"
	"fmt"
	"go/version"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
)

// asWritten accepts a branch or commit in place of a version, as the go command does.
func asWritten(_, version string) (string, error) { return version, nil }

func parseGoMod(f *file, data []byte) error {
	mod, err := modfile.Parse(path.Base(f.path), data, asWritten)
	if err != nil {
		return err
	}
	replacements := map[module.Version]module.Version{}
	for _, r := range mod.Replace {
		replacements[r.Old] = r.New
	}
	listed := map[string]bool{}
	add := func(required module.Version, line int, parent *Package) {
		used, ok := replacements[required]
		if !ok {
			used, ok = replacements[module.Version{Path: required.Path}]
		}
		if !ok {
			used = required
		}
		listed[required.Path], listed[used.Path] = true, true
		f.addModule(required.Path, used, line, parent)
	}
	indirect := &Package{Name: "another", Version: "module"}
	for _, r := range mod.Require {
		if r.Indirect {
			add(r.Mod, r.Syntax.Start.Line, indirect)
		} else {
			add(r.Mod, r.Syntax.Start.Line, nil)
		}
	}
	if mod.Toolchain != nil && version.IsValid(mod.Toolchain.Name) {
		f.addToolchain(mod.Toolchain)
	}
	// Since Go 1.17, go.mod lists every module that a build uses.
	if len(mod.Require) == 0 || mod.Go != nil && version.Compare("go"+mod.Go.Version, "go1.17") >= 0 {
		return nil
	}
	downloaded, err := f.readGoSum()
	if errors.Is(err, fs.ErrNotExist) {
		f.skip("", "older than Go 1.17 and without a go.sum, so "+unknownGraph)
	} else if err != nil {
		return fmt.Errorf("its go.sum: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(downloaded)) {
		if !listed[name] {
			add(module.Version{Path: name, Version: downloaded[name]}, 0, indirect)
		}
	}
	return nil
}

// parseGoWork lists the modules that a workspace swaps in. Its members' go.mod files are read by themselves.
func parseGoWork(f *file, data []byte) error {
	work, err := modfile.ParseWork(path.Base(f.path), data, asWritten)
	if err != nil {
		return err
	}
	for _, r := range work.Replace {
		f.addModule(r.Old.Path, r.New, r.Syntax.Start.Line, nil)
	}
	return nil
}

func (f *file) addModule(required string, used module.Version, line int, parent *Package) {
	if used.Version == "" {
		f.skipSource(required, Path)
		return
	}
	p := f.newPackage(used.Path, used.Version, Registry)
	if semver.IsValid(used.Version) {
		p.Version = used.Version[1:]
	} else {
		p.Range = new(p.Ecosystem.Scheme().Any())
		f.skip(used.Path, fmt.Sprintf("%q is a branch or commit, not a version", used.Version))
	}
	p.Line, p.parent = line, parent
	f.Packages = append(f.Packages, &p)
}

func (f *file) addToolchain(toolchain *modfile.Toolchain) {
	release, _, _ := strings.Cut(strings.TrimPrefix(toolchain.Name, "go"), "-")
	p := f.newPackage("stdlib", strings.Replace(release, "rc", ".0-rc.", 1), Toolchain)
	p.Line = toolchain.Syntax.Start.Line
	f.Packages = append(f.Packages, &p)
}

// readGoSum returns the newest version of each module whose code, not only its go.mod, is summed.
func (f *file) readGoSum() (map[string]string, error) {
	data, err := f.readText(path.Join(path.Dir(f.path), "go.sum"))
	if err != nil {
		return nil, err
	}
	newest := map[string]string{}
	for i, line := range strings.Split(string(data), "\n") {
		switch fields := strings.Fields(line); {
		case len(fields) == 0:
		case len(fields) != 3:
			return nil, atLine(i+1, errors.New("expected a module, a version and a hash"))
		case !strings.HasSuffix(fields[1], "/go.mod") && semver.Compare(fields[1], newest[fields[0]]) > 0:
			newest[fields[0]] = fields[1]
		}
	}
	return newest, nil
}

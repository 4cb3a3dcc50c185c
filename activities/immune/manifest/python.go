package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"autonomic/activities/immune/osv"
	"autonomic/activities/immune/version"
)

func parsePyproject(f *file, data []byte) error {
	root, err := decodeTOML(data)
	if err != nil {
		return err
	}
	project, uv, poetry := root.at("project"), root.at("tool", "uv"), root.at("tool", "poetry")
	f.name = cmp.Or(project.text("name"), poetry.text("name"))
	if slices.Contains(asTexts(project["dynamic"]), "dependencies") && poetry == nil {
		f.skip("", "its dependencies are dynamic: only the build backend knows them")
	}
	lists := []any{project["dependencies"], root.at("build-system")["requires"], uv["dev-dependencies"]}
	for _, groups := range []table{project.at("optional-dependencies"), root.at("dependency-groups"), root.at("tool", "pdm", "dev-dependencies")} {
		for _, list := range groups.sorted() {
			lists = append(lists, list)
		}
	}
	for _, list := range lists {
		if err := f.addRequirements(list, false); err != nil {
			return err
		}
	}
	if err := cmp.Or(f.addRequirements(uv["constraint-dependencies"], true), f.addRequirements(uv["override-dependencies"], true)); err != nil {
		return err
	}
	f.applyUvSources(uv.at("sources"))
	f.addPoetry(poetry.at("dependencies"))
	f.addPoetry(poetry.at("dev-dependencies"))
	for _, group := range poetry.at("group").sorted() {
		f.addPoetry(asTable(group).at("dependencies"))
	}
	return nil
}

func (f *file) addRequirements(list any, conditional bool) error {
	for _, item := range asList(list) {
		if asTable(item)["include-group"] != nil {
			continue
		}
		line, ok := item.(string)
		if !ok {
			return errors.New(`dependencies must be a list of strings, such as ["name>=1.0"]`)
		}
		w, err := parseRequirement(strings.TrimPrefix(line, "-e "))
		if err != nil {
			return err
		}
		// A project may name itself, to gather its own extras.
		if w.conditional = conditional; w.name != f.key(f.name).name {
			f.wants = append(f.wants, w)
		}
	}
	return nil
}

// applyUvSources notes the dependencies that uv takes from elsewhere on every platform.
func (f *file) applyUvSources(sources table) {
	elsewhere := map[string]Source{}
	for name, value := range sources.sorted() {
		detail := asTable(value)
		source := tableSource(detail)
		if detail["workspace"] == true {
			source = Path
		}
		if source != Registry && detail["marker"] == nil {
			elsewhere[f.key(name).name], f.redirected = source, append(f.redirected, f.key(name).name)
		}
	}
	for i, w := range f.wants {
		f.wants[i].source = cmp.Or(w.source, elsewhere[w.name])
	}
}

func (f *file) addPoetry(dependencies table) {
	for name, alternatives := range dependencies.sorted() {
		for _, value := range asList(alternatives) {
			if detail := asTable(value); name != "python" {
				text := cmp.Or(asText(value), detail.text("version"))
				f.wants = append(f.wants, want{name: f.key(name).name, text: text, dialect: version.Poetry, source: tableSource(detail)})
			}
		}
	}
}

// parsePythonLock reads poetry.lock, uv.lock and pdm.lock, which differ in sources and edges.
func parsePythonLock(f *file, data []byte) error {
	root, err := decodeTOMLLock(data)
	if err != nil {
		return err
	}
	for _, item := range append(asList(root["package"]), asList(root["distribution"])...) {
		entry := asTable(item)
		name, locked := f.key(entry.text("name")).name, entry.text("version")
		source := cmp.Or(tableSource(entry), lockedSource(entry.at("source")))
		if name == "" || locked == "" && source == Registry {
			return errors.New("a [[package]] lacks its name or version")
		}
		n := f.addNode(name, locked, source, name, name+" "+locked)
		for need := range entry.at("dependencies").sorted() {
			n.needs = append(n.needs, f.key(need).name)
		}
		edges := asList(entry["dependencies"])
		for _, groups := range []string{"optional-dependencies", "dev-dependencies"} {
			for _, group := range entry.at(groups).sorted() {
				edges = append(edges, asList(group)...)
			}
		}
		for _, edge := range edges {
			w, _ := parseRequirement(cmp.Or(asText(edge), asTable(edge).text("name")))
			n.needs = append(n.needs, strings.TrimSpace(w.name+" "+asTable(edge).text("version")))
		}
	}
	return nil
}

func lockedSource(source table) Source {
	switch source.text("type") {
	case "":
		return tableSource(source)
	case "git":
		return Git
	case "directory", "file":
		return Path
	case "url":
		return URL
	default:
		return Registry // Poetry calls another index "legacy"
	}
}

func parsePipfileLock(f *file, data []byte) error {
	var root table
	if err := decodeJSON(data, &root); err != nil {
		return err
	}
	delete(root, "_meta")
	for _, group := range root.sorted() {
		for name, value := range asTable(group).sorted() {
			detail := asTable(value)
			if err := f.addResolved(want{name: f.key(name).name, text: detail.text("version"), dialect: version.Pip, source: tableSource(detail)}, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// addResolved lists a dependency that no lockfile will settle.
func (f *file) addResolved(w want, line int) error {
	if w.source != Registry {
		f.skipSource(w.name, w.source)
		return nil
	}
	p, err := f.resolve(w)
	if err == nil {
		p.Line, f.Packages = line, append(f.Packages, p)
	}
	return err
}

// parseRequirement reads "name[extras] specifiers ; marker", "name @ address", or a bare address
// or path. Markers are ignored: the gate does not know where the code will run.
func parseRequirement(line string) (want, error) {
	line = strings.TrimSpace(line)
	rest := strings.TrimLeft(line, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-")
	name := line[:len(line)-len(rest)]
	rest, _, _ = strings.Cut(rest, ";")
	if rest = strings.TrimSpace(rest); strings.HasPrefix(rest, "[") {
		_, rest, _ = strings.Cut(rest, "]")
	}
	w := want{name: osv.PyPI.Normalize(name), text: strings.Trim(rest, "() \t"), dialect: version.Pip}
	isArchive := slices.ContainsFunc([]string{".whl", ".zip", ".tar.gz", ".tgz"}, func(end string) bool { return strings.HasSuffix(name, end) })
	switch {
	case strings.HasPrefix(w.text, "@") && w.name != "":
		w.source = addressSource(strings.TrimSpace(w.text[1:]))
	case strings.HasPrefix(name, ".") || isArchive || strings.ContainsAny(w.text, `/\`):
		w.name, w.source = addressName(line), addressSource(line)
	case w.name == "" || w.text != "" && strings.IndexAny(w.text, "<>=!~") != 0:
		return want{}, fmt.Errorf("%.80q is not a requirement, such as name==1.0", line)
	}
	return w, nil
}

func addressSource(address string) Source {
	switch {
	case strings.HasPrefix(address, "git+") || strings.HasPrefix(address, "git:"):
		return Git
	case strings.Contains(address, "://") && !strings.HasPrefix(address, "file:"):
		return URL
	default:
		return Path
	}
}

// addressName names a dependency after its address, leaving out the parts that can hold credentials.
func addressName(address string) string {
	if _, egg, ok := strings.Cut(address, "#egg="); ok {
		egg, _, _ = strings.Cut(egg, "&")
		return egg
	}
	address, _, _ = strings.Cut(address, "?")
	if _, rest, ok := strings.Cut(address, "://"); ok {
		host, location, _ := strings.Cut(rest, "/")
		return host[strings.LastIndex(host, "@")+1:] + "/" + location
	}
	return address
}

package manifest

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

var errNoVersion = errors.New(`it has no "lockfileVersion"`)

func parsePnpmLock(f *file, data []byte) error {
	documents, err := decodeYAML(data)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(documents, func(root table) bool { return root["lockfileVersion"] != nil }) {
		return errNoVersion
	}
	for _, root := range documents {
		if _, err := root.section("packages"); err != nil {
			return err
		}
		f.addPnpmDocument(root)
	}
	return nil
}

func (f *file) addPnpmDocument(root table) {
	lock := pnpmLock{f, strings.HasPrefix(root.text("lockfileVersion"), "5")}
	projects := []table{root} // before version 9, a lone project has no importer
	for _, importer := range root.at("importers").sorted() {
		projects = append(projects, asTable(importer))
	}
	for _, project := range projects {
		n := f.addNode("", "", Path)
		n.unlisted, n.needs = true, lock.needs(project)
	}
	// One version is listed once for each set of peers; version 9 moves those to "snapshots".
	nodes := map[string]*node{}
	for _, section := range []string{"packages", "snapshots"} {
		for id, value := range root.at(section).sorted() {
			entry, key := asTable(value), lock.key(id)
			if nodes[key] == nil {
				nodes[key] = lock.add(key, entry)
			}
			nodes[key].needs = append(nodes[key].needs, lock.needs(entry)...)
		}
	}
}

type pnpmLock struct {
	*file
	// slashes is set for version 5, whose ids are /name/1.0.0_peers rather than name@1.0.0(peers).
	slashes bool
}

// key reduces a package's id to name@version.
func (l pnpmLock) key(id string) string {
	id, _, _ = strings.Cut(strings.TrimPrefix(id, "/"), "(")
	if name, version, ok := cutLast(id, "/"); ok && l.slashes {
		version, _, _ = strings.Cut(version, "_")
		return name + "@" + version
	}
	return id
}

func (l pnpmLock) add(key string, entry table) *node {
	name, spec := splitName(key)
	resolution := entry.at("resolution")
	n := l.addLocked(cmp.Or(entry.text("name"), name), cmp.Or(entry.text("version"), spec), resolution.text("tarball"), key)
	switch {
	case resolution["repo"] != nil:
		n.Source = Git
	case resolution["directory"] != nil:
		n.Source = Path
	}
	return n
}

func (l pnpmLock) needs(entry table) (keys []string) {
	for _, section := range []string{"dependencies", "devDependencies", "optionalDependencies"} {
		for name, value := range entry.at(section).sorted() {
			reference := cmp.Or(asText(value), asTable(value).text("version"))
			if strings.HasPrefix(reference, "link:") {
				l.skipSource(name, Path)
				continue
			}
			joint := "@"
			if l.slashes {
				joint = "/"
			}
			// A reference is a version or, for an alias, a whole id. Only one of the two will exist.
			keys = append(keys, l.key(name+joint+reference), l.key(reference))
		}
	}
	return keys
}

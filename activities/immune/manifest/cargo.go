package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"autonomic/activities/immune/version"
)

func parseCargoManifest(f *file, data []byte) error {
	root, err := decodeTOML(data)
	if err != nil {
		return err
	}
	f.name = root.at("package").text("name")
	scopes := []table{root}
	for _, target := range root.at("target").sorted() {
		scopes = append(scopes, asTable(target))
	}
	for _, scope := range scopes {
		for _, key := range []string{"dependencies", "dev-dependencies", "dev_dependencies", "build-dependencies", "build_dependencies"} {
			section, err := scope.section(key)
			if err != nil {
				return err
			}
			for name, value := range section.sorted() {
				if asText(value) == "" && asTable(value) == nil {
					return fmt.Errorf("the version of %q in [%s] must be a string, such as \"1.0\"", name, key)
				}
				f.wants = append(f.wants, cargoWant(name, value))
			}
		}
	}
	for name, value := range root.at("workspace", "dependencies").sorted() {
		f.share(name, cargoWant(name, value))
	}
	for _, patches := range root.at("patch").sorted() {
		for name, value := range asTable(patches).sorted() {
			w := cargoWant(name, value)
			f.wants, f.redirected = append(f.wants, w), append(f.redirected, f.key(w.name).name)
		}
	}
	return nil
}

func cargoWant(name string, value any) want {
	detail := asTable(value)
	w := want{name: cmp.Or(detail.text("package"), name), text: cmp.Or(asText(value), detail.text("version")), dialect: version.Cargo, source: tableSource(detail)}
	if detail["workspace"] == true {
		w.inherits = name
	}
	return w
}

// tableSource reads the keys by which Cargo, Poetry, uv, PDM and Pipenv leave the registry.
func tableSource(detail table) Source {
	switch {
	case detail["git"] != nil:
		return Git
	case detail["url"] != nil || detail["file"] != nil:
		return URL
	case detail["path"] != nil || detail["directory"] != nil || detail["editable"] != nil || detail["virtual"] != nil:
		return Path
	default:
		return Registry
	}
}

func parseCargoLock(f *file, data []byte) error {
	root, err := decodeTOMLLock(data)
	if err != nil {
		return err
	}
	for _, item := range append(asList(root["root"]), asList(root["package"])...) {
		entry := asTable(item)
		name, locked := entry.text("name"), entry.text("version")
		if name == "" || locked == "" {
			return errors.New("a [[package]] lacks its name or version")
		}
		source := Registry
		if origin := entry.text("source"); origin == "" {
			source = Path
		} else if strings.HasPrefix(origin, "git+") {
			source = Git
		}
		n := f.addNode(name, locked, source, name, name+" "+locked)
		for _, need := range asTexts(entry["dependencies"]) {
			need, _, _ = strings.Cut(need, " (")
			n.needs = append(n.needs, need)
		}
	}
	return nil
}

package manifest

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"strings"

	"autonomic/activities/immune/version"
)

func parsePackageJSON(f *file, data []byte) error {
	var root table
	if err := decodeJSON(data, &root); err != nil {
		return err
	}
	f.name, f.version = root.text("name"), root.text("version")
	if f.members = asTexts(root["workspaces"]); root.at("workspaces") != nil {
		f.members = asTexts(root.at("workspaces")["packages"])
	}
	for _, key := range []string{"dependencies", "devDependencies", "optionalDependencies", "peerDependencies"} {
		section, err := root.section(key)
		if err != nil {
			return err
		}
		for name, value := range section.sorted() {
			spec, ok := value.(string)
			if !ok {
				return fmt.Errorf("the version of %q in %q must be a string", name, key)
			}
			if key != "peerDependencies" || root.at("peerDependenciesMeta", name)["optional"] != true {
				f.wants = append(f.wants, npmWant(name, spec))
			}
		}
	}
	f.addOverrides(root.at("overrides"), true)
	f.addOverrides(root.at("resolutions"), true)
	f.addOverrides(root.at("pnpm", "overrides"), true)
	return nil
}

func parsePnpmWorkspace(f *file, data []byte) error {
	documents, err := decodeYAML(data)
	for _, root := range documents {
		f.members = asTexts(root["packages"])
		addCatalog := func(catalog string, entries table) {
			for name, spec := range entries.sorted() {
				f.share(catalog+":"+name, npmWant(name, asText(spec)))
			}
		}
		addCatalog("default", root.at("catalog"))
		for catalog, entries := range root.at("catalogs").sorted() {
			addCatalog(catalog, asTable(entries))
		}
		f.addOverrides(root.at("overrides"), true)
	}
	return err
}

// addOverrides reads selectors such as "a", "a@1", "a>b", "**/@scope/b" and {"a": {".": …, "b": …}}.
func (f *file) addOverrides(overrides table, everywhere bool) {
	for selector, value := range overrides.sorted() {
		name := overridden(selector)
		f.addOverrides(asTable(value), false)
		spec := cmp.Or(asText(value), asTable(value).text("."))
		// "$a" repeats a direct dependency's range, "-" removes the package, and "//" is a comment.
		if name == "" || name == "." || spec == "" || spec == "-" || spec[0] == '$' {
			continue
		}
		w := npmWant(name, spec)
		w.conditional = w.name == name // an alias brings in a package that the lockfile may not know
		f.wants = append(f.wants, w)
		if everywhere && strings.TrimPrefix(selector, "**/") == name {
			f.redirected = append(f.redirected, name)
		}
	}
}

func overridden(selector string) string {
	if i := strings.LastIndex(selector, ">"); i > 0 && !strings.ContainsAny(selector[i-1:i], "@ |") {
		selector = selector[i+1:]
	}
	name, _ := splitName(lastName(selector))
	return name
}

// lastName returns the package name that ends a path, with its scope.
func lastName(text string) string {
	parent, name := path.Split(text)
	if scope := path.Base(parent); strings.HasPrefix(scope, "@") {
		return scope + "/" + name
	}
	return name
}

// splitName splits "@scope/name@rest" at the second @.
func splitName(text string) (name, rest string) {
	if at := strings.Index(text[min(1, len(text)):], "@"); at >= 0 {
		return text[:at+1], text[at+2:]
	}
	return text, ""
}

// npmWant reads what follows a name in package.json. The lockfiles use the same forms.
func npmWant(name, spec string) want {
	spec = strings.TrimSpace(spec)
	if patched, ok := strings.CutPrefix(spec, "patch:"); ok {
		patched, _, _ = strings.Cut(patched, "#")
		patched, _ = url.PathUnescape(patched)
		name, spec = splitName(patched)
	}
	if alias, ok := strings.CutPrefix(spec, "npm:"); ok {
		spec = alias
		if _, err := version.NPM.ParseRange(alias); err != nil || strings.Contains(alias, "@") {
			name, spec = splitName(alias)
		}
	}
	if catalog, ok := strings.CutPrefix(spec, "catalog:"); ok {
		return want{name: name, inherits: cmp.Or(catalog, "default") + ":" + name}
	}
	if served, pin, ok := registryTarball(spec); ok {
		return want{name: served, text: pin}
	}
	return want{name: name, text: spec, source: npmSource(spec)}
}

func npmSource(spec string) Source {
	scheme, _, hasScheme := strings.Cut(spec, ":")
	switch {
	case !hasScheme && (strings.HasPrefix(spec, ".") || strings.HasPrefix(spec, "/") || strings.HasPrefix(spec, "~/")):
		return Path
	case !hasScheme && !strings.Contains(spec, "/"):
		return Registry
	case scheme == "file" || scheme == "link" || scheme == "workspace" || scheme == "portal":
		return Path
	case !hasScheme || strings.HasPrefix(scheme, "git") || scheme == "bitbucket" || scheme == "ssh" ||
		strings.Contains(spec, ".git#") || strings.HasSuffix(spec, ".git") || strings.Contains(spec, "://codeload."):
		return Git
	default:
		return URL
	}
}

// registryTarball recognises https://host/NAME/-/NAME-VERSION.tgz, the layout of every npm registry.
func registryTarball(address string) (name, version string, ok bool) {
	folder, file, found := strings.Cut(address, "/-/")
	if !found || !strings.HasPrefix(address, "http") {
		return "", "", false
	}
	folder, _ = url.PathUnescape(folder)
	file, _, isTarball := strings.Cut(file, ".tgz")
	file, _ = url.PathUnescape(file)
	name = lastName(folder)
	version, ok = strings.CutPrefix(path.Base(file), path.Base(name)+"-")
	return name, version, ok && isTarball
}

// addLocked adds an npm package that a lockfile fetches from an address. Installers trust the
// address, so if it names another package or version, that one is checked too.
func (f *file) addLocked(name, version, address string, keys ...string) *node {
	source := Registry
	if served, pin, ok := registryTarball(address); !ok {
		// A mirror's address may have any shape, so only git and paths are outside the registry.
		if kind := npmSource(address); kind == Path || kind == Git && strings.Contains(address, ":") {
			source = kind
		}
	} else if plain, _, _ := strings.Cut(version, "+"); served != name || pin != plain && pin != version {
		f.addNode(served, pin, Registry)
	}
	return f.addNode(name, version, source, keys...)
}

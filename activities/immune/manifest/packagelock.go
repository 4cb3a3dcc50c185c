package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
)

const (
	modulesFolder = "node_modules/"
	maxLockedPath = 4096
)

// lockedPackage is an entry of "packages", in lockfile versions 2 and 3.
type lockedPackage struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Resolved is an address, or false.
	Resolved     any   `json:"resolved"`
	Link         bool  `json:"link"`
	Dependencies table `json:"dependencies"`
	Dev          table `json:"devDependencies"`
	Optional     table `json:"optionalDependencies"`
	Peer         table `json:"peerDependencies"`
}

// nestedPackage is an entry of "dependencies", in lockfile version 1.
type nestedPackage struct {
	Version      string                    `json:"version"`
	Resolved     any                       `json:"resolved"`
	Requires     any                       `json:"requires"`
	Dependencies map[string]*nestedPackage `json:"dependencies"`
}

func parsePackageLock(f *file, data []byte) error {
	var lock struct {
		Version  any                      `json:"lockfileVersion"`
		Packages map[string]lockedPackage `json:"packages"`
		Nested   json.RawMessage          `json:"dependencies"`
	}
	if err := decodeJSON(data, &lock); err != nil {
		return err
	}
	if lock.Version == nil && lock.Packages == nil && lock.Nested == nil {
		return errNoVersion
	}
	if len(lock.Packages) == 0 && lock.Nested != nil {
		var nested map[string]*nestedPackage
		lock.Packages = map[string]lockedPackage{}
		if err := cmp.Or(decodeJSON(lock.Nested, &nested), flatten(lock.Packages, "", nested)); err != nil {
			return err
		}
	}
	for _, location := range slices.Sorted(maps.Keys(lock.Packages)) {
		if len(location) > maxLockedPath {
			return errTooDeep
		}
		entry := lock.Packages[location]
		_, name, installed := cutLast(location, modulesFolder)
		var n *node
		if installed && !entry.Link {
			n = f.addLocked(cmp.Or(entry.Name, name), entry.Version, asText(entry.Resolved), location)
		} else {
			n = f.addNode(entry.Name, entry.Version, Path, location)
			n.unlisted = true
		}
		if entry.Link {
			f.skipSource(name, Path)
		}
		for _, needs := range []table{entry.Dependencies, entry.Dev, entry.Optional, entry.Peer} {
			for need := range needs {
				n.needs = append(n.needs, locate(lock.Packages, location, need))
			}
		}
		slices.Sort(n.needs)
	}
	return nil
}

var errTooDeep = errors.New("a package's path is longer than 4096 characters")

// flatten rewrites version 1's tree as the later versions' table of locations.
func flatten(into map[string]lockedPackage, parent string, nested map[string]*nestedPackage) error {
	if len(parent) > maxLockedPath {
		return errTooDeep
	}
	for name, entry := range nested {
		if entry == nil {
			continue
		}
		location, w := parent+modulesFolder+name, npmWant(name, entry.Version)
		flat := lockedPackage{Name: w.name, Version: w.text, Resolved: entry.Resolved, Dependencies: asTable(entry.Requires)}
		if w.source != Registry {
			flat.Resolved = entry.Version
		}
		into[location] = flat
		if err := flatten(into, location+"/", entry.Dependencies); err != nil {
			return err
		}
	}
	return nil
}

// locate finds a dependency as Node does: in the nearest node_modules, going up.
func locate(packages map[string]lockedPackage, from, name string) string {
	for from != "" {
		if _, ok := packages[from+"/"+modulesFolder+name]; ok {
			return from + "/" + modulesFolder + name
		}
		from, _, _ = cutLast(from, "/"+modulesFolder)
	}
	return modulesFolder + name
}

// cutLast cuts around the last separator. Without one, both parts are empty.
func cutLast(text, separator string) (before, after string, found bool) {
	if i := strings.LastIndex(text, separator); i >= 0 {
		return text[:i], text[i+len(separator):], true
	}
	return "", "", false
}

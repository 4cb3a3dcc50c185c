package config

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Sandbox is the [sandbox] table: what confined steps get on this machine, whatever their workflow.
type Sandbox struct {
	// Read lists paths that every step may read, such as a toolchain that is not found by itself.
	Read []string `toml:"read"`
	// Presets adds hosts to the network presets.
	Presets Presets `toml:"presets"`
}

// Presets is the [sandbox.presets] table. Each entry is host:port or *.domain:port.
type Presets struct {
	Crates []string `toml:"crates"`
	GitHub []string `toml:"github"`
	Go     []string `toml:"go"`
	Maven  []string `toml:"maven"`
	NPM    []string `toml:"npm"`
	PyPI   []string `toml:"pypi"`
}

// ByName returns the hosts under each preset's name.
func (p Presets) ByName() map[string][]string {
	return map[string][]string{"crates": p.Crates, "github": p.GitHub, "go": p.Go, "maven": p.Maven, "npm": p.NPM, "pypi": p.PyPI}
}

func (t *Sandbox) defaults(*Config) {}

func (t *Sandbox) check(c *Config) error {
	for i, path := range t.Read {
		if path == "" {
			return bad("sandbox.read", "an entry is empty; name a file or folder")
		}
		t.Read[i] = c.Expand(path)
	}
	presets := t.Presets.ByName()
	for _, name := range slices.Sorted(maps.Keys(presets)) {
		for _, entry := range presets[name] {
			if host, port, err := net.SplitHostPort(entry); err != nil || host == "" || port == "" || strings.Contains(entry, "/") {
				return bad("sandbox.presets."+name, "%q is not host:port; write it as mirror.example:443", entry)
			}
		}
	}
	return nil
}

// ProjectCache is the folder for the build caches of the project that has this key.
func (c *Config) ProjectCache(project string) string {
	digest := sha256.Sum256([]byte(project))
	return c.Path("cache", fmt.Sprintf("%.40s-%x", strings.Trim(filepath.Base(project), "."+string(os.PathSeparator)), digest[:12]))
}

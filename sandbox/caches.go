package sandbox

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"
)

// cachedInHome maps places where tools insist on caching, in a step's home, to folders of the project's cache.
var cachedInHome = [][2]string{
	{".cargo/registry", "cargo-registry"}, {".cargo/git", "cargo-git"},
	{".m2/repository", "maven"}, {".m2/wrapper", "maven-wrapper"},
	{".gradle/caches", "gradle"}, {".gradle/wrapper", "gradle-wrapper"},
}

// makeCache creates a project's cache. Steps write there, so links in it are not followed.
func makeCache(path string) (string, error) {
	real, err := makeFolder(path)
	if err != nil {
		return "", err
	}
	for _, pair := range cachedInHome {
		if err := os.Mkdir(filepath.Join(real, pair[1]), 0o700); err != nil && !os.IsExist(err) {
			return "", err
		}
	}
	return real, nil
}

// lendDownloads lets a step use the packages that the user has already
// downloaded, so that a project which builds offline does so in the sandbox too.
// The user's caches are read-only sources, from which tools fill the project's.
func (c *caller) lendDownloads(env environment, p Policy) {
	shown := c.toolchainPaths()
	// With a network, the user's copy would only make Go see stale lists of versions.
	if downloads := c.goDownloads(); len(p.Network) == 0 && slices.Contains(shown, downloads) {
		env.set("GOPROXY=file://"+downloads+","+cmp.Or(c.goSetting("GOPROXY"), "direct"), "GONOPROXY=none")
	}
	if slices.Contains(shown, c.mavenRepository()) {
		env["MAVEN_OPTS"] = "-Daether.offline.protocols=file"
	}
}

func (c *caller) goDownloads() string {
	gopath, _, _ := strings.Cut(cmp.Or(c.goSetting("GOPATH"), filepath.Join(c.home, "go")), ":")
	return filepath.Join(cmp.Or(c.goSetting("GOMODCACHE"), filepath.Join(gopath, "pkg/mod")), "cache/download")
}

func (c *caller) mavenRepository() string {
	return filepath.Join(c.home, ".m2/repository")
}

// pythonBase is where pip installs without a virtual environment. The steps that follow
// expect the packages there, while another checkout may want other versions.
func pythonBase(p Policy) string {
	if p.Cache == "" || p.Level != Seccomp {
		return HomeDir + "/.local"
	}
	return fmt.Sprintf("%s/python/%.8x", CacheDir, sha256.Sum256([]byte(p.Workspace)))
}

// lendPythonPackages lets Python find those that the user has installed for themselves.
func (c *caller) lendPythonPackages(p Policy) (seeds []Seed) {
	base := filepath.Join(c.home, ".local")
	sites, _ := filepath.Glob(base + "/lib/python*/site-packages") // the pattern is well formed
	for _, site := range sites {
		seeds = append(seeds, Seed{Path: filepath.Join(pythonBase(p), site[len(base):], "user.pth"), Content: site + "\n"})
	}
	return seeds
}

// maxLockfile bounds what is read of a Cargo.lock.
const maxLockfile = 8 << 20

// lendCrates copies the crates that the workspace's lockfile names from the
// user's cache to the project's, as Cargo can only use one. Steps write both
// the lockfile and the project's cache, so no link leads out of either. Cargo
// fetches, or asks for, whatever could not be copied.
func (c *caller) lendCrates(p Policy) {
	if p.Cache == "" || p.Level != Seccomp || !slices.Contains(allowedGroups(p), groupSockets) {
		return
	}
	lockfile, err := os.OpenFile(filepath.Join(p.Workspace, "Cargo.lock"), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer closeQuietly(lockfile)
	var lock struct {
		Package []struct{ Name, Version string }
	}
	if info, err := lockfile.Stat(); err != nil || !info.Mode().IsRegular() || toml.NewDecoder(io.LimitReader(lockfile, maxLockfile)).Decode(&lock) != nil {
		return
	}
	from, err := os.OpenRoot(filepath.Join(c.path("CARGO_HOME", ".cargo"), "registry"))
	if err != nil {
		return
	}
	defer closeQuietly(from)
	to, err := os.OpenRoot(p.Cache)
	if err != nil {
		return
	}
	defer closeQuietly(to)
	registries, _ := fs.ReadDir(from.FS(), "index")
	for _, registry := range registries {
		index := "index/" + registry.Name()
		for _, crate := range lock.Package {
			if lend(from, to, "cache/"+registry.Name()+"/"+crate.Name+"-"+crate.Version+".crate") {
				lend(from, to, index+"/.cache/"+indexPath(strings.ToLower(crate.Name)))
				lend(from, to, index+"/config.json")
			}
		}
	}
}

// lend copies a file that the project's registry lacks, and reports whether it did.
func lend(from, to *os.Root, name string) bool {
	target := "cargo-registry/" + name
	if _, err := to.Lstat(target); err == nil || !fs.ValidPath(name) {
		return false
	}
	content, err := from.ReadFile(name)
	if err != nil || to.MkdirAll(filepath.Dir(target), 0o755) != nil {
		return false
	}
	// Another run's Cargo must not see half a file.
	partial := target + "." + rand.Text()
	return to.WriteFile(partial, content, 0o644) == nil && to.Rename(partial, target) == nil
}

// indexPath is where a registry's index keeps a crate.
func indexPath(name string) string {
	switch len(name) {
	case 0, 1, 2:
		return fmt.Sprintf("%d/%s", len(name), name)
	case 3:
		return "3/" + name[:1] + "/" + name
	}
	return name[:2] + "/" + name[2:4] + "/" + name
}

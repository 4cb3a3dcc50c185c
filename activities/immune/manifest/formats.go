package manifest

import (
	"path"
	"strings"

	"autonomic/activities/immune/osv"
)

// format is one kind of file.
type format struct {
	// name is the file's usual name, or a pattern for it.
	name      string
	ecosystem osv.Ecosystem
	role      role
	parse     func(*file, []byte) error
}

type role int

const (
	standalone role = iota // is read without a lockfile
	declares               // states ranges, which a lockfile may settle
	locks
	foreign // is recognised only to be listed as unchecked
)

var formats = []format{
	{"Cargo.toml", osv.Crates, declares, parseCargoManifest},
	{"Cargo.lock", osv.Crates, locks, parseCargoLock},
	{"package.json", osv.NPM, declares, parsePackageJSON},
	{"pnpm-workspace.yaml", osv.NPM, declares, parsePnpmWorkspace},
	{"package-lock.json", osv.NPM, locks, parsePackageLock},
	{"npm-shrinkwrap.json", osv.NPM, locks, parsePackageLock},
	{"yarn.lock", osv.NPM, locks, parseYarnLock},
	{"pnpm-lock.yaml", osv.NPM, locks, parsePnpmLock},
	{"pyproject.toml", osv.PyPI, declares, parsePyproject},
	{"poetry.lock", osv.PyPI, locks, parsePythonLock},
	{"uv.lock", osv.PyPI, locks, parsePythonLock},
	{"pdm.lock", osv.PyPI, locks, parsePythonLock},
	{"Pipfile.lock", osv.PyPI, standalone, parsePipfileLock},
	{"go.mod", osv.Go, standalone, parseGoMod},
	{"go.work", osv.Go, standalone, parseGoWork},
}

// requirements and foreignFormat are recognised by more than one name.
var (
	requirements  = format{"requirements.txt", osv.PyPI, standalone, parseRequirements}
	foreignFormat = format{role: foreign}
)

// Recognizes reports whether a file states dependencies, in a format that is read or only listed.
func Recognizes(file string) bool { return formatOf(file) != nil }

func formatOf(file string) *format {
	name := strings.ToLower(path.Base(file))
	for i := range formats {
		if len(name) == len(formats[i].name) && strings.EqualFold(name, formats[i].name) {
			return &formats[i]
		}
	}
	if stem, ok := strings.CutSuffix(name, ".txt"); ok {
		if strings.HasPrefix(stem, "requirements") || strings.HasSuffix(stem, "requirements") ||
			strings.EqualFold(path.Base(path.Dir(file)), "requirements") && stem != "readme" && stem != "license" {
			return &requirements
		}
	}
	switch name {
	case "setup.py", "setup.cfg", "pipfile", "pylock.toml", "environment.yml", "environment.yaml", "pixi.toml",
		"bun.lock", "bun.lockb", "deno.json", "deno.lock", "bower.json",
		"pom.xml", "build.gradle", "build.gradle.kts", "gradle.lockfile", "build.sbt", "deps.edn",
		"gemfile", "gemfile.lock", "composer.json", "composer.lock", "packages.lock.json", "packages.config",
		"pubspec.yaml", "pubspec.lock", "mix.exs", "mix.lock", "package.swift", "package.resolved", "podfile.lock",
		"conanfile.txt", "conanfile.py", "conan.lock", "vcpkg.json", "renv.lock", "stack.yaml", ".gitmodules":
		return &foreignFormat
	}
	switch path.Ext(name) {
	case ".csproj", ".fsproj", ".gemspec", ".cabal":
		return &foreignFormat
	}
	return nil
}

// guessFormat is for a file that the user named, such as old.Cargo.lock or deps.txt.
func guessFormat(file string) *format {
	if known := formatOf(file); known != nil {
		return known
	}
	name := strings.ToLower(path.Base(file))
	for i := range formats {
		if strings.Contains(name, strings.ToLower(formats[i].name)) {
			return &formats[i]
		}
	}
	if extension := path.Ext(name); extension == ".txt" || extension == ".in" {
		return &requirements
	}
	return nil
}

func formatNames() string {
	names := requirements.name
	for _, f := range formats {
		names += ", " + f.name
	}
	return names
}

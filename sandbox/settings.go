package sandbox

import (
	"cmp"
	"context"
	"encoding/xml"
	"fmt"
	"html"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"autonomic/sandbox/internal/guard"
)

// Git's global settings lie outside the step's home, so that no step inherits another's.
const (
	stepGitConfig = "/tmp/.gitconfig"
	stepGitIgnore = "/tmp/.gitignore"
)

// seeds returns the files and links that a step of the policy starts with.
func (c *caller) seeds(p Policy, aliases map[string]string) []Seed {
	git := c.gitSettings()
	if slices.ContainsFunc(c.gitConfigFiles(), func(file string) bool { return strings.Contains(strings.ToLower(readSetting(file)), "[includeif") }) {
		git = c.readGitSettings(p.Workspace)
	}
	seeds := slices.Clone(git)
	// "~/x" in a script finds what the node's "~/x" shows.
	for _, spelled := range slices.Sorted(maps.Keys(aliases)) {
		if rest, ok := strings.CutPrefix(spelled, c.home+"/"); ok && aliases[spelled] != p.Workspace && !guard.Within(spelled, p.Workspace) {
			seeds = append(seeds, Seed{Path: filepath.Join(HomeDir, rest), Link: aliases[spelled]})
		}
	}
	linked := len(seeds)
	own := slices.Concat(c.settingSeeds(), c.lendPythonPackages(p))
	if p.Cache != "" {
		for _, pair := range cachedInHome {
			own = append(own, Seed{Path: filepath.Join(HomeDir, pair[0]), Link: filepath.Join(CacheDir, pair[1])})
		}
		// Steps that share a registry folder must share its lock.
		own = append(own, Seed{Path: HomeDir + "/.cargo/.package-cache", Link: CacheDir + "/cargo.lock"})
	}
	for _, seed := range own {
		// Nothing is written through those links into the user's own folders.
		if !slices.ContainsFunc(seeds[:linked], func(link Seed) bool { return guard.Within(seed.Path, link.Path) }) {
			seeds = append(seeds, seed)
		}
	}
	return seeds
}

// copySettings returns the user's mirror settings, without their credentials.
func (c *caller) copySettings() []Seed {
	pip := keepLines(c.pipConfigFile(), func(key string) bool {
		return slices.Contains([]string{"index-url", "extra-index-url", "trusted-host", "timeout"}, strings.ReplaceAll(key, "_", "-"))
	})
	if pip != "" {
		pip = "[global]\n" + pip
	}
	var seeds []Seed
	for _, file := range [][2]string{
		{".config/go/env", keepLines(c.goEnvFile(), func(key string) bool { return slices.Contains(strings.Fields(stepVariables+" GOTOOLCHAIN"), key) })},
		{".npmrc", keepLines(c.npmrcFile(), func(key string) bool {
			return strings.HasSuffix(key, ":registry") || slices.Contains(strings.Fields(npmSettings), key)
		})},
		{".config/pip/pip.conf", pip},
		{".cargo/config.toml", c.cargoSources().toml()},
		{".m2/settings.xml", c.mavenSettings()},
	} {
		if file[1] != "" {
			seeds = append(seeds, Seed{Path: filepath.Join(HomeDir, file[0]), Content: withoutCredentials(file[1])})
		}
	}
	return seeds
}

const npmSettings = "registry audit fund update-notifier ignore-scripts save-exact omit-lockfile-registry-resolved nodedir"

// keepLines returns the "key = value" settings of a file whose key is wanted,
// each once, with its continuation lines.
func keepLines(file string, wanted func(key string) bool) string {
	kept := map[string]string{}
	var key string
	for line := range strings.Lines(strings.TrimPrefix(readSetting(file), "\ufeff")) {
		line = strings.TrimRight(line, "\r\n")
		if name, _, ok := strings.Cut(line, "="); ok {
			key, line = strings.TrimSpace(name), strings.TrimSpace(line)
			delete(kept, key)
		} else if !strings.HasPrefix(line, " ") && !strings.HasPrefix(line, "\t") {
			key = ""
		}
		if wanted(key) {
			kept[key] += line + "\n"
		}
	}
	return strings.Join(slices.Sorted(maps.Values(kept)), "")
}

func (c *caller) goEnvFile() string {
	return cmp.Or(c.env["GOENV"], c.configPath("go/env"))
}

// goSetting returns what `go env` would say of a variable that is set anywhere.
func (c *caller) goSetting(name string) string {
	return cmp.Or(c.env[name], c.goSettings()[name])
}

// readGoSettings reads the toolchain's defaults, and then the user's own file.
func (c *caller) readGoSettings() environment {
	program, _ := filepath.EvalSymlinks(c.findProgram("go")) // without Go, no setting matters
	defaults := filepath.Join("/", cmp.Or(c.env["GOROOT"], program+"/../.."), "go.env")
	return parseEnv(strings.Split(readSetting(defaults)+"\n"+readSetting(c.goEnvFile()), "\n"))
}

func (c *caller) npmrcFile() string {
	return c.path("NPM_CONFIG_USERCONFIG", ".npmrc")
}

// pipConfigFile returns the one file of the user's that pip would go by.
func (c *caller) pipConfigFile() string {
	for _, file := range []string{c.env["PIP_CONFIG_FILE"], c.configPath("pip/pip.conf"), filepath.Join(c.home, ".pip/pip.conf")} {
		if exists(file) {
			return file
		}
	}
	return ""
}

func (c *caller) cargoConfigFile() string {
	return filepath.Join(c.path("CARGO_HOME", ".cargo"), "config.toml")
}

// cargoSources is the part of Cargo's config that says where crates come from.
type cargoSources struct {
	Source map[string]struct {
		Registry    string `toml:"registry,omitempty"`
		ReplaceWith string `toml:"replace-with,omitempty"`
	} `toml:"source,omitempty"`
	Registries map[string]struct {
		Index string `toml:"index,omitempty"`
	} `toml:"registries,omitempty"`
}

func (c *caller) cargoSources() cargoSources {
	var sources cargoSources
	_ = toml.Unmarshal([]byte(readSetting(c.cargoConfigFile())), &sources) // cargo reports a broken file to its owner
	return sources
}

func (s cargoSources) toml() string {
	text, _ := toml.Marshal(s) // strings always encode
	return string(text)
}

func (c *caller) mavenSettingsFile() string {
	return filepath.Join(c.home, ".m2/settings.xml")
}

// mavenMirrors is the part of Maven's settings that says where artifacts come from.
type mavenMirrors struct {
	Mirrors []struct {
		ID       string `xml:"id"`
		MirrorOf string `xml:"mirrorOf"`
		URL      string `xml:"url"`
	} `xml:"mirrors>mirror"`
}

func (c *caller) mavenMirrors() mavenMirrors {
	var mirrors mavenMirrors
	_ = xml.Unmarshal([]byte(readSetting(c.mavenSettingsFile())), &mirrors) // Maven reports a broken file to its owner
	return mirrors
}

// mavenSettings has the user's mirrors and, as a repository that no mirror stands in for, the user's downloads.
func (c *caller) mavenSettings() string {
	var mirrors, profiles string
	for _, m := range c.mavenMirrors().Mirrors {
		mirrors += fmt.Sprintf("<mirror><id>%s</id><mirrorOf>%s,!user-downloads</mirrorOf><url>%s</url></mirror>",
			html.EscapeString(m.ID), html.EscapeString(m.MirrorOf), html.EscapeString(m.URL))
	}
	if exists(c.mavenRepository()) {
		profiles = fmt.Sprintf("<profile><id>sandbox</id><activation><activeByDefault>true</activeByDefault></activation>"+
			"<repositories><repository>%s</repository></repositories><pluginRepositories><pluginRepository>%[1]s</pluginRepository></pluginRepositories></profile>",
			"<id>user-downloads</id><url>file://"+html.EscapeString(c.mavenRepository())+"</url><releases><checksumPolicy>ignore</checksumPolicy></releases>")
	}
	if mirrors+profiles == "" {
		return ""
	}
	return "<settings><mirrors>" + mirrors + "</mirrors><profiles>" + profiles + "</profiles></settings>\n"
}

func (c *caller) gitConfigFiles() []string {
	return []string{c.path("GIT_CONFIG_GLOBAL", ".gitconfig"), c.configPath("git/config")}
}

func (c *caller) gitIgnoreFile() string {
	return c.configPath("git/ignore")
}

// gitKeys matches the global settings that steps get.
const gitKeys = `^(user\.(name|email)|init\.defaultbranch|pull\.rebase|core\.(autocrlf|excludesfile))$`

// readGitSettings returns a git config with the identity that the user has in
// dir, and the user's own ignore file, so that `git add -A` skips what it skips for them.
func (c *caller) readGitSettings(dir string) []Seed {
	var listing string
	if slices.ContainsFunc(c.gitConfigFiles(), exists) {
		listing, _ = c.ask(context.Background(), dir, []string{"git"},
			"config", "--global", "--includes", "--null", "--get-regexp", gitKeys) // fails when none is set
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	ignoreFile := c.gitIgnoreFile()
	var config strings.Builder
	for entry := range strings.SplitSeq(listing, "\x00") {
		if key, value, ok := strings.Cut(entry, "\n"); key == "core.excludesfile" {
			ignoreFile = expandHome(value, c.home)
		} else if ok {
			section, name, _ := strings.Cut(key, ".")
			fmt.Fprintf(&config, "[%s]\n\t%s = \"%s\"\n", section, name, quote.Replace(value))
		}
	}
	var seeds []Seed
	if ignored := readSetting(ignoreFile); ignored != "" {
		config.WriteString("[core]\n\texcludesfile = " + stepGitIgnore + "\n")
		seeds = append(seeds, Seed{Path: stepGitIgnore, Content: ignored + "\n"})
	}
	return append(seeds, Seed{Path: stepGitConfig, Content: config.String()})
}

func expandHome(path, home string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return home + path[1:]
	}
	return path
}

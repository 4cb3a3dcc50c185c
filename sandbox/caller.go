package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"autonomic/sandbox/internal/guard"
)

const (
	// callerLife bounds how long a newly installed toolchain can go unnoticed.
	callerLife = 5 * time.Minute
	// askTimeout bounds the wait for a toolchain to say what its settings are.
	askTimeout = time.Minute
)

// caller is the user who started a run, with their toolchains and settings.
// Each thing is found out on first use, and kept until a settings file changes.
type caller struct {
	env  environment
	home string
	// stamp is the state of the settings files when the caller was made.
	stamp string
	made  time.Time

	toolchainPaths func() []string
	settingSeeds   func() []Seed
	gitSettings    func() []Seed
	goSettings     func() environment

	mu      sync.Mutex
	presets map[string]func() ([]grant, error)
}

// callers caches callers by their environment.
type callers struct {
	mu    sync.Mutex
	known map[string]*caller
}

// get returns the caller without the folders of its PATH that steps can write.
// The sandbox neither runs programs from those nor follows links in them.
func (cs *callers) get(env environment, writable []string) *caller {
	env = maps.Clone(env)
	unsafe := func(path string) bool {
		real, _ := realPath(path) // empty where there is nothing
		return !filepath.IsAbs(path) || guard.WithinAny(filepath.Clean(path), writable) || guard.WithinAny(real, writable)
	}
	env["PATH"] = strings.Join(slices.DeleteFunc(filepath.SplitList(env["PATH"]), unsafe), ":")
	for name := range strings.FieldsSeq(toolchainVariables + " " + certificateVariables) {
		if env[name] != "" && unsafe(env[name]) {
			delete(env, name)
		}
	}
	key := strings.Join(env.list(), "\x00")
	c := newCaller(env)
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for other, known := range cs.known {
		if time.Since(known.made) > callerLife {
			delete(cs.known, other)
		}
	}
	if known := cs.known[key]; known != nil && known.stamp == c.stamp {
		return known
	}
	if cs.known == nil {
		cs.known = map[string]*caller{}
	}
	cs.known[key] = c
	return c
}

func newCaller(env environment) *caller {
	c := &caller{env: env, home: filepath.Clean(env["HOME"]), made: time.Now(), presets: map[string]func() ([]grant, error){}}
	c.toolchainPaths = sync.OnceValue(c.findToolchains)
	c.settingSeeds = sync.OnceValue(c.copySettings)
	c.goSettings = sync.OnceValue(c.readGoSettings)
	c.gitSettings = sync.OnceValue(func() []Seed { return c.readGitSettings("/") })
	watched := append(c.gitConfigFiles(), c.goEnvFile(), c.npmrcFile(), c.cargoConfigFile(), c.mavenSettingsFile(), c.pipConfigFile(), c.gitIgnoreFile(),
		c.mavenRepository(), c.goDownloads())
	for _, path := range append(watched, filepath.SplitList(env["PATH"])...) {
		if info, err := os.Stat(path); err == nil {
			c.stamp += fmt.Sprint(info.ModTime().UnixNano(), info.Size())
		}
		c.stamp += ","
	}
	return c
}

// path returns the value of a variable, or else a path under the user's home.
func (c *caller) path(variable, underHome string) string {
	return cmp.Or(c.env[variable], filepath.Join(c.home, underHome))
}

func (c *caller) configPath(name string) string {
	return filepath.Join(c.path("XDG_CONFIG_HOME", ".config"), name)
}

// ask runs the first of the user's programs that is installed, and returns what it printed.
func (c *caller) ask(ctx context.Context, dir string, programs []string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	for _, name := range programs {
		if program := c.findProgram(name); program != "" {
			cmd := exec.CommandContext(ctx, program, args...)
			cmd.Dir, cmd.Env, cmd.WaitDelay = dir, c.env.list(), time.Second
			output, err := cmd.Output()
			return string(output), err
		}
	}
	return "", fmt.Errorf("%s is not installed", programs[0])
}

// findProgram searches the user's PATH, and returns nothing if the program is not there.
func (c *caller) findProgram(name string) string {
	for _, folder := range filepath.SplitList(c.env["PATH"]) {
		if program := filepath.Join(folder, name); isProgram(program) {
			return program
		}
	}
	return ""
}

// Package config reads and checks the settings and secrets under $AUTONOMIC_HOME.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Config is config.toml with its defaults filled in and its paths made absolute.
type Config struct {
	// Home is the folder that holds all state.
	Home string `toml:"-"`

	Engine    Engine    `toml:"engine"`
	Immune    Immune    `toml:"immune"`
	Muscle    Muscle    `toml:"muscle"`
	Sandbox   Sandbox   `toml:"sandbox"`
	Mouth     Mouth     `toml:"mouth"`
	GitHub    GitHub    `toml:"github"`
	SMTP      SMTP      `toml:"smtp"`
	Validator Validator `toml:"validator"`
	Temporal  Temporal  `toml:"temporal"`
	NATS      NATS      `toml:"nats"`
	LLM       LLM       `toml:"llm"`
	Brain     Brain     `toml:"brain"`
	MCP       MCP       `toml:"mcp"`
}

// table is one table of the file. defaults runs before the file is read, check after.
type table interface {
	defaults(c *Config)
	check(c *Config) error
}

// Home is $AUTONOMIC_HOME, by default ~/.autonomic.
func Home() (string, error) {
	if home := os.Getenv("AUTONOMIC_HOME"); home != "" {
		return home, nil
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no folder for state: %w; set AUTONOMIC_HOME", err)
	}
	return filepath.Join(user, ".autonomic"), nil
}

// Load reads the settings of Home. It creates nothing.
func Load() (*Config, error) {
	home, err := Home()
	if err != nil {
		return nil, err
	}
	return LoadHome(home)
}

// LoadHome reads the settings of the given home. The file is optional.
func LoadHome(home string) (*Config, error) {
	home, err := filepath.Abs(home)
	if err != nil {
		return nil, err
	}
	c := &Config{Home: home}
	tables := []table{
		&c.Engine, &c.Immune, &c.Muscle, &c.Sandbox, &c.Mouth, &c.GitHub, &c.SMTP,
		&c.Validator, &c.Temporal, &c.NATS, &c.LLM, &c.Brain, &c.MCP,
	}
	for _, t := range tables {
		t.defaults(c)
	}
	text, err := readText(c.File())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := decode(text, c); err != nil {
		return nil, err
	}
	for _, t := range tables {
		if err := t.check(c); err != nil {
			return nil, locate(c.File(), text, err)
		}
	}
	return c, locate(c.File(), text, c.checkTwins())
}

// File is the path of config.toml.
func (c *Config) File() string { return c.Path("config.toml") }

// Path is a path under the home.
func (c *Config) Path(parts ...string) string {
	return filepath.Join(append([]string{c.Home}, parts...)...)
}

// MakeHome creates the home, and closes it to other users.
func (c *Config) MakeHome() error {
	if err := os.MkdirAll(c.Home, 0o700); err != nil {
		return fmt.Errorf("cannot create AUTONOMIC_HOME: %w", err)
	}
	return os.Chmod(c.Home, 0o700)
}

// Expand makes a path from the file absolute. ~/.autonomic stands for the home, wherever
// that is, so that the documented defaults can be copied; a relative path starts there too.
func (c *Config) Expand(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	if rest, ok := strings.CutPrefix(path+"/", "~/.autonomic/"); ok {
		return c.Path(rest)
	}
	if rest, ok := strings.CutPrefix(path+"/", "~/"); ok {
		if user, err := os.UserHomeDir(); err == nil {
			return filepath.Join(user, rest)
		}
	}
	return c.Path(path)
}

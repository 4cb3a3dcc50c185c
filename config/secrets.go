package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// ErrNoSecret is wrapped by Secret's error when the secret is not set.
var ErrNoSecret = errors.New("is not set")

// Secret reads the file secrets/NAME under the home, less its final line ending,
// or else this process's environment variable of that name.
func (c *Config) Secret(name string) (string, error) {
	if name != filepath.Base(name) || !filepath.IsLocal(name) {
		return "", fmt.Errorf("%q is not a secret's name; use letters, digits and _", name)
	}
	path := c.Path("secrets", name)
	text, err := readText(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("secret %s: %w", name, err)
	}
	value := strings.TrimRight(string(text), "\r\n")
	if strings.Contains(value, "\n") {
		value = string(text) // ssh refuses a key without its last line ending
	}
	if err != nil {
		value = os.Getenv(name)
	}
	if value == "" {
		return "", fmt.Errorf("secret %s %w; write it to %s", name, ErrNoSecret, path)
	}
	return value, nil
}

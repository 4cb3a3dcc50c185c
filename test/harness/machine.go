package harness

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// Repository makes the workspace a git repository on the branch main, with these files committed.
func (u *User) Repository(files map[string]string) {
	u.T.Helper()
	for name, content := range files {
		u.Write(name, content)
	}
	u.Shell(`git init -q -b main; git config user.name Test; git config user.email test@example.com
		git add -A; git commit -q --allow-empty -m start`)
}

// Mark is a word that only this user's steps have in their command lines.
func (u *User) Mark() string { return fmt.Sprintf("mark%.8x", sha256.Sum256([]byte(u.Home))) }

// Marked counts the live processes that have Mark in their command lines.
func (u *User) Marked() (count int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(u.Mark())) {
			count++
		}
	}
	return count
}

// Temporal runs Temporal's own command line against this user's engine.
func (u *User) Temporal(args ...string) Result {
	u.T.Helper()
	return u.Finish(u.Program("temporal", append(args, "--address", u.Up().Temporal)...))
}

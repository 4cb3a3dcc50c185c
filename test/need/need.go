// Package need states what a test requires of the machine.
package need

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Missing skips the test for lack of something, or fails it in CI, which must provide everything.
func Missing(tb testing.TB, format string, args ...any) {
	tb.Helper()
	if os.Getenv("CI") == "true" {
		tb.Fatalf(format, args...)
	}
	tb.Skipf(format, args...)
}

// Program returns the path of a program on the PATH.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(tb, "%s is not on the PATH; .ci/run shows how to install it", name)
	}
	return path
}

// Root is the top of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "..", "..", "..")
}

// DataDir is where the real data sets lie, if they are there: ../shared/data beside the checkout.
func DataDir(parts ...string) string {
	return filepath.Join(append([]string{Root(), "..", "shared", "data"}, parts...)...)
}

// Data returns DataDir's path, and skips the test where it is absent.
func Data(tb testing.TB, parts ...string) string {
	tb.Helper()
	path := DataDir(parts...)
	if _, err := os.Stat(path); err != nil {
		tb.Skipf("the real data beside the checkout is absent: %v", err)
	}
	return path
}

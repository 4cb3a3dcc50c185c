package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"autonomic/test/need"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// join also connects, and returns the server's process id.
func join(t *testing.T, dir string) (*Cluster, int) {
	t.Helper()
	if _, err := Find(os.Getenv("PATH")); err != nil {
		need.Missing(t, "%v", err)
	}
	c, err := Join(dir)
	must(t, err)
	return c, dial(t, c)
}

func dial(t *testing.T, c *Cluster) int {
	t.Helper()
	conn, err := c.Dial(t.Context())
	must(t, err)
	must(t, conn.Close())
	pid, _ := c.postmaster()
	return pid
}

func running(t *testing.T, c *Cluster) bool {
	t.Helper()
	server, err := c.openLock("server.lock")
	must(t, err)
	defer server.Close()
	return lock(server, syscall.LOCK_EX|syscall.LOCK_NB) != nil
}

func awaitEnd(t *testing.T, c *Cluster) {
	t.Helper()
	for deadline := time.Now().Add(patience); running(t, c); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the server is still running")
		}
	}
}

func TestTheServerLivesAsLongAsItsUsers(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("a long, odd 'name' ", 8))
	first, pid := join(t, dir)
	second, again := join(t, dir)
	must(t, first.Leave())
	if again != pid || dial(t, second) != pid {
		t.Fatal("the second user did not keep the first one's server")
	}

	must(t, syscall.Kill(pid, syscall.SIGKILL))
	awaitEnd(t, second)
	if dial(t, second) == pid {
		t.Fatal("a killed server was not replaced")
	}
	must(t, second.Leave())
	if running(t, second) {
		t.Fatal("the server outlived its last user")
	}
}

func TestTheServerEndsAfterItsLastUserIsKilled(t *testing.T) {
	need.Program(t, "flock")
	c, _ := join(t, t.TempDir())
	must(t, c.users.Close()) // all that the kernel does for a killed process
	awaitEnd(t, c)

	// After a reboot, the id in a leftover file may be a living process's.
	must(t, os.WriteFile(c.path("data", "postmaster.pid"), []byte("1\n\n\n\n\n\n\nready\n"), 0o600))
	c, _ = join(t, c.dir)
	must(t, c.Leave())
}

func TestAServerThatCannotStartSaysWhy(t *testing.T) {
	c, _ := join(t, t.TempDir())
	must(t, c.Leave())
	must(t, os.WriteFile(c.path("data", "PG_VERSION"), []byte("11\n"), 0o600))
	c, err := Join(c.dir)
	must(t, err)
	if _, err := c.Dial(t.Context()); err == nil || !strings.Contains(err.Error(), "PostgreSQL version 11") {
		t.Errorf("got %v", err)
	}
	must(t, c.Leave())
}

func TestFindNeedsPgvector(t *testing.T) {
	plain, full := t.TempDir(), t.TempDir()
	for _, file := range []string{plain + "/bin/postgres", full + "/bin/postgres", full + "/lib/postgresql/vector.so"} {
		must(t, os.MkdirAll(filepath.Dir(file), 0o700))
		must(t, os.WriteFile(file, nil, 0o700))
	}
	for path, want := range map[string]string{"": "no `postgres` on the PATH", plain + "/bin": "has no pgvector"} {
		if _, err := Find(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), Install) {
			t.Errorf("Find(%q) = %v", path, err)
		}
	}
	if bin, err := Find(plain + "/bin:" + full + "/bin"); bin != full+"/bin" {
		t.Errorf("found %q, %v", bin, err)
	}
}

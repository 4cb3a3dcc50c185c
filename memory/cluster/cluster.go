// Package cluster runs a private Postgres for as long as any process uses it.
//
// The server listens only on a Unix socket in its data folder, which other users cannot enter.
// Two file locks, which the kernel releases however their holder dies, do all the bookkeeping:
// each user shares users.lock, and the server's processes hold server.lock.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// User is the cluster's superuser.
const User = "autonomic"

const (
	socket = ".s.PGSQL.5432"
	// maxSocketPath is what a sockaddr_un holds on every system.
	maxSocketPath = 103
	// patience covers recovery from a crash on a slow disk.
	patience = 3 * time.Minute
)

// Cluster is one process's claim on the server.
type Cluster struct {
	dir, bin string
	users    *os.File
}

// Join claims the cluster in dir. The first Dial creates and starts it.
func Join(dir string) (*Cluster, error) {
	bin, err := Find(os.Getenv("PATH"))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir, bin: bin}
	if c.users, err = c.openLock("users.lock"); err != nil {
		return nil, err
	}
	if err := lock(c.users, syscall.LOCK_SH); err != nil {
		return nil, errors.Join(err, c.users.Close())
	}
	return c, nil
}

// Dial connects to the server, starting it whenever it is down.
func (c *Cluster) Dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var ended <-chan error
	for {
		if _, status := c.postmaster(); status == "ready" {
			if conn, err := c.connect(ctx); err == nil {
				return conn, nil
			}
		}
		if ended == nil {
			var err error
			if ended, err = c.start(ctx); err != nil {
				return nil, err
			}
		}
		select {
		case err := <-ended:
			return nil, c.failure("Postgres did not start", err)
		case <-ctx.Done():
			return nil, c.failure("Postgres did not become ready", ctx.Err())
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Leave gives up the claim. The last user to leave stops the server and waits for its end.
func (c *Cluster) Leave() error {
	defer c.users.Close()
	last := func() bool { return lock(c.users, syscall.LOCK_EX|syscall.LOCK_NB) == nil }
	// A refusal may come from the watcher, so wait until it has finished, and ask again.
	if !last() && (lock(c.users, syscall.LOCK_SH) != nil || !last()) {
		return nil
	}
	server, err := c.openLock("server.lock")
	if err != nil {
		return err
	}
	defer server.Close()
	told := false
	for deadline := time.Now().Add(patience); lock(server, syscall.LOCK_EX|syscall.LOCK_NB) != nil; time.Sleep(time.Millisecond) {
		if pid, _ := c.postmaster(); pid > 0 && !told {
			told = syscall.Kill(pid, syscall.SIGINT) == nil
		}
		if time.Now().After(deadline) {
			return c.failure("Postgres did not stop", os.ErrDeadlineExceeded)
		}
	}
	return nil
}

func (c *Cluster) connect(ctx context.Context) (net.Conn, error) {
	path := c.path("data", socket)
	if len(path) > maxSocketPath {
		data, err := os.Open(c.path("data"))
		if err != nil {
			return nil, err
		}
		defer data.Close()
		path = fmt.Sprintf("/proc/self/fd/%d/%s", data.Fd(), socket)
	}
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// postmaster reads the first and the eighth line of the server's own status file.
func (c *Cluster) postmaster() (pid int, status string) {
	content, _ := os.ReadFile(c.path("data", "postmaster.pid"))
	lines := strings.Split(string(content), "\n")
	pid, _ = strconv.Atoi(lines[0])
	if len(lines) >= 8 {
		status = strings.TrimSpace(lines[7])
	}
	return pid, status
}

// failure quotes the end of the server's log.
func (c *Cluster) failure(what string, cause error) error {
	log, err := os.ReadFile(c.path("postgres.log"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(cause, err)
	}
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return fmt.Errorf("%s (%w); %s ends:\n%s", what, cause, c.path("postgres.log"), strings.Join(lines[max(0, len(lines)-4):], "\n"))
}

func (c *Cluster) path(parts ...string) string {
	return filepath.Join(append([]string{c.dir}, parts...)...)
}

func (c *Cluster) openLock(name string) (*os.File, error) {
	return os.OpenFile(c.path(name), os.O_RDWR|os.O_CREATE, 0o600)
}

func lock(file *os.File, how int) error {
	for {
		if err := syscall.Flock(int(file.Fd()), how); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// supervised becomes the server, and leaves a watcher that stops it once users.lock is free, which
// covers a last user that was killed. The watcher shares the server's session, so the process id
// cannot be reused under it, and forks twice, as Postgres takes an unknown child's end for a crash.
const supervised = `( (flock 4 && kill -INT $$ && flock -w 5 5) 3>&- 5<server.lock >/dev/null 2>&1 & ); exec "$@" 4>&-`

// start launches the server unless another process runs or is starting one, in which case
// it returns no channel. The channel reports the server's end.
func (c *Cluster) start(ctx context.Context) (<-chan error, error) {
	server, err := c.openLock("server.lock")
	if err != nil {
		return nil, err
	}
	defer server.Close()
	if err := lock(server, syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(c.path("postgres.log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if err := c.create(ctx, log, server); err != nil {
		return nil, err
	}
	// No server holds the lock, so these are stale, even if another process now has their id.
	for _, stale := range []string{"postmaster.pid", socket + ".lock"} {
		if err := os.RemoveAll(c.path("data", stale)); err != nil {
			return nil, err
		}
	}
	watched, err := c.openLock("users.lock")
	if err != nil {
		return nil, err
	}
	defer watched.Close()
	cmd := c.command(log, "/bin/sh", "-c", supervised, "autonomic-memory", filepath.Join(c.bin, "postgres"), "-D", c.path("data"),
		"--listen_addresses=", "--unix_socket_directories=.", "--unix_socket_permissions=0700", "--port=5432",
		"--shared_buffers=384MB", "--max_wal_size=1GB", "--wal_level=minimal", "--max_wal_senders=0", "--max_logical_replication_workers=0",
		"--log_checkpoints=off", "--log_min_error_statement=panic")
	cmd.ExtraFiles = []*os.File{server, watched}
	if err := cmd.Start(); err != nil {
		return nil, cannotRun(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- errors.Join(cmd.Wait(), errors.New("it ended")) }()
	return ended, nil
}

// create makes the data folder under another name first, so that a crash leaves no half of one.
func (c *Cluster) create(ctx context.Context, log, server *os.File) error {
	if _, err := os.Stat(c.path("data")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	fresh := c.path("data.new")
	if err := errors.Join(ctx.Err(), os.RemoveAll(fresh)); err != nil {
		return err
	}
	cmd := c.command(log, filepath.Join(c.bin, "initdb"), "--pgdata", fresh, "--username", User,
		"--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--locale=C", "--no-instructions")
	cmd.ExtraFiles = []*os.File{server}
	if err := cmd.Start(); err != nil {
		return cannotRun(err)
	}
	if err := cmd.Wait(); err != nil {
		return c.failure("initdb failed", err)
	}
	if err := os.Rename(fresh, c.path("data")); err != nil {
		return err
	}
	dir, err := os.Open(c.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// command keeps the engine's environment, which may hold secrets, and the terminal's signals from the server.
func (c *Cluster) command(log *os.File, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.dir, log, log
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH"), "LC_ALL=C", "TZ=UTC"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if os.Geteuid() == 0 {
		unprivileged(cmd.SysProcAttr)
	}
	return cmd
}

func cannotRun(err error) error {
	if os.Geteuid() == 0 {
		return fmt.Errorf("cannot start Postgres: %w; as root it needs a user namespace, so allow those, "+
			"run as another user, or set database_url under [brain]", err)
	}
	return fmt.Errorf("cannot start Postgres: %w; %s", err, Install)
}

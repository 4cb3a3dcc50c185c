package interior

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

// Plant makes the seeds. A step may have put anything in their place, and then
// keeps it. Call it with the step's own rights, as it follows the step's links.
func Plant(seeds []wire.Seed) {
	for _, seed := range seeds {
		_ = os.MkdirAll(filepath.Dir(seed.Path), 0o700)
		if seed.Link != "" {
			_ = unix.Symlink(seed.Link, seed.Path)
		} else {
			_ = WriteNew(unix.AT_FDCWD, seed.Path, seed.Content)
		}
	}
}

// WriteNew creates a file, and fails if anything has its name, even a link.
func WriteNew(dir int, name, content string) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	_, err = unix.Write(fd, []byte(content))
	return errors.Join(err, unix.Close(fd))
}

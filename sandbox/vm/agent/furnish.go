package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/interior"
	"autonomic/sandbox/vm/wire"
)

// furnish gives the guest the task's clock, files and shares.
func (a *agent) furnish(task *wire.Task) error {
	now := unix.NsecToTimeval(task.Now.UnixNano())
	if err := cmp.Or(unix.Settimeofday(&now), mount(a.workDisk, private+"/shares", "ext4", unix.MS_RDONLY, "")); err != nil {
		return err
	}
	for i, share := range task.Shares {
		if err := mountShare(strconv.Itoa(i), share); err != nil {
			return fmt.Errorf("cannot bring in %s: %w", share.Path, err)
		}
	}
	for _, folder := range task.Folders {
		if err := makeReachable(folder); err != nil {
			return err
		}
	}
	for path, text := range task.Files {
		if err := replace(path, text); err != nil {
			return err
		}
	}
	// The seeds belong to the step's user, and these two calls change one thread only.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmp.Or(unix.Setfsgid(wire.User), unix.Setfsuid(wire.User)); err != nil {
		return err
	}
	interior.Plant(task.Seeds)
	return cmp.Or(unix.Setfsuid(0), unix.Setfsgid(0))
}

func mountShare(name string, share wire.Share) error {
	lower := lowerOf(name)
	info, err := os.Stat(lower)
	if err = cmp.Or(err, makeReachable(filepath.Dir(share.Path))); err != nil {
		return err
	}
	switch {
	case !info.IsDir():
		if there, err := os.Lstat(share.Path); err != nil || !there.Mode().IsRegular() {
			_ = replace(share.Path, "") // the mount reports a failure
		}
		return bindReadOnly(lower, share.Path)
	case !share.Writable:
		return cmp.Or(os.MkdirAll(share.Path, 0o755), bindReadOnly(lower, share.Path))
	}
	if err := overlay(lower, name, share.Path); err != nil {
		return err
	}
	// This makes a write fail where it happens. The host checks again what comes back.
	for _, inside := range share.ReadOnly {
		path := filepath.Join(share.Path, inside)
		if err := bindReadOnly(path, path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", inside, err)
		}
	}
	return nil
}

func lowerOf(name string) string { return private + "/shares/" + name }

func bindReadOnly(source, target string) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

// makeReachable creates a folder for the step, and opens the way to it: an image's /root is closed.
func makeReachable(folder string) error {
	if folder == "/" {
		return nil
	}
	if err := makeReachable(filepath.Dir(folder)); err != nil {
		return err
	}
	info, err := os.Stat(folder)
	if err != nil {
		return cmp.Or(os.Mkdir(folder, 0o755), os.Chown(folder, wire.User, wire.User))
	}
	if info.Mode()&0o001 == 0 && info.Sys().(*syscall.Stat_t).Uid != wire.User {
		return os.Chown(folder, wire.User, wire.User)
	}
	return nil
}

package main

import (
	"archive/tar"
	"bufio"
	"cmp"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/vm/wire"
)

// sendChanges describes how each writable share now differs from what the host sent. It reads
// only the overlay's upper layer, so its cost follows the changes, not the workspace.
func sendChanges(stream io.WriteCloser, shares []wire.Share) error {
	buffered := bufio.NewWriterSize(stream, 128<<10)
	archive := tar.NewWriter(buffered)
	for i, share := range shares {
		if share.Writable {
			d := difference{archive, strconv.Itoa(i), share.Path}
			if err := d.sendFolder(".", false); err != nil {
				return err
			}
		}
	}
	return cmp.Or(archive.Close(), buffered.Flush(), stream.Close())
}

type difference struct {
	archive      *tar.Writer
	name, merged string
}

// sendFolder sends the changes within dir. A whole folder was moved here or made anew, so the
// upper layer does not tell what is in it.
func (d difference) sendFolder(dir string, whole bool) error {
	listed := path.Join(upperOf(d.name), dir)
	if whole = whole || hasAttribute(listed, "opaque") || hasAttribute(listed, "redirect"); whole {
		listed = path.Join(d.merged, dir)
	}
	entries, err := os.ReadDir(listed)
	if err != nil {
		return err
	}
	if whole {
		if entries, err = d.withFormer(dir, entries); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		if err := d.send(path.Join(dir, entry.Name()), whole); err != nil {
			return err
		}
	}
	return nil
}

// withFormer adds the entries that the host sent in dir and that are no longer there.
func (d difference) withFormer(dir string, entries []fs.DirEntry) ([]fs.DirEntry, error) {
	// Only a real folder counts: the host's link of that name has no entries of its own.
	root, err := os.Open(lowerOf(d.name))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	fd, err := unix.Openat2(int(root.Fd()), dir, &unix.OpenHow{Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return entries, nil //nolint:nilerr // there was no folder here
	}
	folder := os.NewFile(uintptr(fd), dir)
	defer folder.Close()
	former, err := folder.ReadDir(-1)
	present := map[string]bool{}
	for _, entry := range entries {
		present[entry.Name()] = true
	}
	for _, entry := range former {
		if !present[entry.Name()] {
			entries = append(entries, entry)
		}
	}
	return entries, err
}

func (d difference) send(name string, whole bool) error {
	file := path.Join(d.merged, name)
	header := &tar.Header{Typeflag: wire.Removed, Name: d.name + "/" + name, Format: tar.FormatPAX}
	info, err := os.Lstat(file)
	if os.IsNotExist(err) {
		return d.archive.WriteHeader(header)
	} else if err != nil {
		return err
	}
	header.Mode, header.ModTime = int64(info.Sys().(*syscall.Stat_t).Mode&0o777), info.ModTime()
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		if err := d.archive.WriteHeader(header); err != nil {
			return err
		}
		return d.sendFolder(name, whole)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(file); err != nil {
			return err
		}
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return d.sendFile(header, file)
	}
	// A socket or a pipe stays behind, and only what it replaced goes.
	return d.archive.WriteHeader(header)
}

func (d difference) sendFile(header *tar.Header, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := d.archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(d.archive, file)
	return err
}

func hasAttribute(path, name string) bool {
	_, err := unix.Lgetxattr(path, "trusted.overlay."+name, nil)
	return err == nil
}

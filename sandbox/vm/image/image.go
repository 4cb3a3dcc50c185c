// Package image makes the files that a microVM boots from: a kernel with its modules, a root
// image, and the initial RAM disk. It mounts nothing, so it needs no root.
package image

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"autonomic/sandbox/vm/disk"
	"autonomic/sandbox/vm/wire"
)

// Recipe says what to build and where to put it.
type Recipe struct {
	// Kernel and Rootfs are the files to write. An empty one is not built.
	Kernel, Rootfs string
	// Container is a container image's tarball. Empty builds the root from Debian's packages.
	Container string
	// Packages are installed besides git, ssh, curl and CA certificates.
	Packages []string
	// Suite is the Debian release. Empty selects the host's, or bookworm on another distribution.
	Suite string
	// Mirrors are addresses or apt source lines. Empty selects those of the host's apt.
	Mirrors []string
	// Progress receives one line for each stage.
	Progress func(line string)
}

// Build follows the recipe. Files already there are replaced only once all the new ones are whole.
func Build(ctx context.Context, r Recipe) error {
	if err := r.check(); err != nil {
		return err
	}
	var drafts drafts
	defer drafts.discard()
	if r.Rootfs != "" {
		if err := r.buildRoot(ctx, &drafts); err != nil {
			return fmt.Errorf("cannot build the root image: %w", err)
		}
	}
	if r.Kernel != "" {
		if err := r.buildKernel(ctx, &drafts); err != nil {
			return fmt.Errorf("cannot build the kernel: %w", err)
		}
	}
	return drafts.publish()
}

// ModulesOf names the archive of modules that lies beside a kernel that needs any.
func ModulesOf(kernel string) string { return kernel + ".modules" }

func (r Recipe) check() error {
	if r.Container != "" && len(r.Packages) > 0 {
		return errors.New("packages cannot be added to a container image; install them in its Dockerfile")
	}
	for _, name := range append([]string{cmp.Or(r.Suite, fallbackSuite)}, r.Packages...) {
		if !isDebianName(name) {
			return fmt.Errorf("%q cannot name a Debian package or release: use lower-case letters, digits and + - .", name)
		}
	}
	return nil
}

// visitor receives the entries of a file tree, each once.
type visitor func(header *tar.Header, content io.Reader) error

func (r Recipe) buildRoot(ctx context.Context, drafts *drafts) error {
	file, err := drafts.create(r.Rootfs)
	if err != nil {
		return err
	}
	hasBash := false
	err = disk.Write(file, func(archive *tar.Writer) error {
		add := func(header *tar.Header, content io.Reader) error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if !belongsInRoot(header) {
				return nil
			}
			hasBash = hasBash || path.Base(header.Name) == "bash" && header.Typeflag != tar.TypeDir
			// The step's user owns it all, so it may install things; none of that outlives the VM.
			if err := archive.WriteHeader(&tar.Header{
				Typeflag: header.Typeflag, Name: header.Name, Linkname: header.Linkname, Size: header.Size,
				Mode: header.Mode & 0o1777, ModTime: header.ModTime, Uid: wire.User, Gid: wire.User,
			}); err != nil {
				return err
			}
			_, err := io.Copy(archive, content)
			return err
		}
		if r.Container != "" {
			r.Progress("Unpacking " + r.Container)
			return readContainer(r.Container, add)
		}
		packages := append([]string{"git", "openssh-client", "curl", "ca-certificates"}, r.Packages...)
		r.Progress("Installing " + strings.Join(packages, ", "))
		return r.bootstrap(ctx, "essential", packages, add)
	})
	if err == nil && !hasBash {
		return errors.New("it holds no bash, which steps run in; add bash to the container image")
	}
	return err
}

// belongsInRoot leaves out devices, and the host's apt settings, whose addresses may hold passwords.
func belongsInRoot(header *tar.Header) bool {
	name := clean(header.Name)
	return slices.Contains([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}, header.Typeflag) &&
		!strings.HasPrefix(name, "/dev/") && !strings.HasPrefix(name, "/etc/apt/sources.list") &&
		name != "/etc/apt/apt.conf.d/99mmdebstrap"
}

func clean(name string) string { return path.Clean("/" + name) }

func walkArchive(r io.Reader, visit visitor) error {
	archive := tar.NewReader(r)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(header, archive)
		}
		if err != nil {
			return err
		}
	}
}

// drafts are files being written beside the ones that they will replace.
type drafts []draft

type draft struct {
	file   *os.File
	target string
}

func (d *drafts) create(target string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(filepath.Split(target + ".draft"))
	if err == nil {
		*d = append(*d, draft{file, target})
	}
	return file, err
}

func (d *drafts) write(target string, content []byte) error {
	file, err := d.create(target)
	if err == nil {
		_, err = file.Write(content)
	}
	return err
}

func (d *drafts) publish() error {
	for _, draft := range *d {
		if err := draft.file.Sync(); err != nil {
			return err
		}
	}
	for _, draft := range *d {
		if err := os.Rename(draft.file.Name(), draft.target); err != nil {
			return err
		}
	}
	return nil
}

func (d *drafts) discard() {
	for _, draft := range *d {
		_ = draft.file.Close()
		_ = os.Remove(draft.file.Name())
	}
}

package image

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path"
	"runtime"
	"strings"

	"github.com/pierrec/lz4/v4"

	"autonomic/sandbox/vm/wire"
)

// drivers are the modules that the guest needs. One that the package lacks is built in.
var drivers = []string{"virtio_mmio", "virtio_blk", "overlay", "virtio_console", "vmw_vsock_virtio_transport"}

func (r Recipe) buildKernel(ctx context.Context, drafts *drafts) error {
	name := "linux-image-cloud-" + runtime.GOARCH
	r.Progress("Fetching " + name)
	var kernel []byte
	found := map[string][]byte{}
	err := r.bootstrap(ctx, "extract", []string{name}, func(header *tar.Header, content io.Reader) (err error) {
		module, _, isModule := strings.Cut(path.Base(header.Name), ".ko")
		switch {
		case header.Typeflag != tar.TypeReg:
		case strings.HasPrefix(path.Base(header.Name), "vmlinuz"):
			kernel, err = io.ReadAll(content)
		case isModule:
			found[module], err = io.ReadAll(content)
		}
		return err
	})
	if err != nil {
		return err
	}
	if kernel == nil {
		return fmt.Errorf("%s holds no kernel", name)
	}
	r.Progress("Unpacking the kernel")
	if kernel, err = unpackKernel(ctx, kernel); err != nil {
		return err
	}
	modules, err := archiveModules(ctx, found)
	if err != nil {
		return err
	}
	return errors.Join(drafts.write(r.Kernel, kernel), drafts.write(ModulesOf(r.Kernel), modules))
}

// archiveModules numbers the drivers so that each follows the modules that it depends on.
func archiveModules(ctx context.Context, found map[string][]byte) ([]byte, error) {
	archive, count := appendFile(nil, wire.ModuleDir, modeDir, nil), 0
	var add func(names []string) error
	add = func(names []string) error {
		for _, name := range names {
			packed, ok := found[name]
			if !ok {
				continue
			}
			delete(found, name)
			module, err := expand(ctx, packed)
			if err != nil {
				return fmt.Errorf("module %s: %w", name, err)
			}
			_, depends, _ := bytes.Cut(module, []byte("\x00depends="))
			depends, _, _ = bytes.Cut(depends, []byte{0})
			if err := add(strings.Split(string(depends), ",")); err != nil {
				return err
			}
			count++
			archive = appendFile(archive, fmt.Sprintf("%s/%02d-%s", wire.ModuleDir, count, name), modeProgram, module)
		}
		return nil
	}
	err := add(drivers)
	return appendEnd(archive), err
}

// unpackKernel takes the ELF file out of an x86 bzImage, which Firecracker cannot boot.
// The offsets are those of the kernel's x86 boot protocol. Arm kernels have no such wrapper.
func unpackKernel(ctx context.Context, image []byte) ([]byte, error) {
	const setupSectors, magic, payloadOffset, payloadLength, sizeSuffix = 0x1f1, 0x202, 0x248, 0x24c, 4
	if len(image) < payloadLength+4 || string(image[magic:magic+4]) != "HdrS" {
		return expand(ctx, image)
	}
	start := (int(image[setupSectors])+1)*512 + int(binary.LittleEndian.Uint32(image[payloadOffset:]))
	end := start + int(binary.LittleEndian.Uint32(image[payloadLength:])) - sizeSuffix
	if end <= start || end > len(image) {
		return nil, errors.New("the kernel is cut short")
	}
	kernel, err := expand(ctx, image[start:end])
	if err == nil && !bytes.HasPrefix(kernel, []byte("\x7fELF")) {
		return nil, errors.New("the kernel is compressed with none of lz4, xz and zstd")
	}
	return kernel, err
}

// expand undoes the compression that Debian's releases have used for kernels and modules.
func expand(ctx context.Context, packed []byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(packed, []byte("\x02\x21\x4c\x18")):
		return io.ReadAll(lz4.NewReader(bytes.NewReader(packed)))
	case bytes.HasPrefix(packed, []byte("\xfd7zXZ")):
		// Go's xz readers lack the x86 filter that kernels use.
		cmd := exec.CommandContext(ctx, "xz", "--decompress")
		cmd.Stdin = bytes.NewReader(packed)
		return cmd.Output()
	}
	reader, err := decompress(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return io.ReadAll(reader)
}

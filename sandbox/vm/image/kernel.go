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
	"slices"
	"strings"

	"github.com/pierrec/lz4/v4"

	"autonomic/sandbox/vm/wire"
)

// modules are what the guest needs of a distribution's kernel, each after those it depends on.
// One that the package lacks is built in.
var modules = []string{
	"virtio", "virtio_ring", "virtio_mmio", "virtio_blk", "overlay",
	"virtio_console", "vsock", "vmw_vsock_virtio_transport_common", "vmw_vsock_virtio_transport",
}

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
		case isModule && slices.Contains(modules, module):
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
	archive := appendFile(nil, wire.ModuleDir, modeDir, nil)
	for i, module := range modules {
		if content, ok := found[module]; ok {
			if content, err = expand(ctx, content); err != nil {
				return fmt.Errorf("module %s: %w", module, err)
			}
			archive = appendFile(archive, fmt.Sprintf("%s/%02d-%s", wire.ModuleDir, i, module), modeProgram, content)
		}
	}
	return errors.Join(drafts.write(r.Kernel, kernel), drafts.write(ModulesOf(r.Kernel), appendEnd(archive)))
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

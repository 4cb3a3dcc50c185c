package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

const (
	modeDir     = syscall.S_IFDIR | 0o755
	modeProgram = syscall.S_IFREG | 0o755
)

// Initrd makes the RAM disk that starts the agent on this kernel. It is made at each boot, so the
// agent always matches the engine, and a root image needs nothing of ours in it.
func Initrd(kernel string, agent []byte) ([]byte, error) {
	// The kernel reads one archive after another.
	archive, err := os.ReadFile(ModulesOf(kernel))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return appendEnd(appendFile(archive, "/init", modeProgram, agent)), nil
}

// appendFile adds an entry in cpio's "newc" format.
func appendFile(archive []byte, name string, mode int, content []byte) []byte {
	archive = append(archive, "070701"...)
	// Inode, mode, owner, group, links, time, size, four device numbers, the name's size, checksum.
	for _, field := range []int{0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
		archive = fmt.Appendf(archive, "%08X", field)
	}
	return align(append(align(append(archive, name+"\x00"...)), content...))
}

func appendEnd(archive []byte) []byte { return appendFile(archive, "TRAILER!!!", 0, nil) }

func align(archive []byte) []byte { return append(archive, make([]byte, -len(archive)&3)...) }

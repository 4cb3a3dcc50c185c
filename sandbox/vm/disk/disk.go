// Package disk writes read-only ext4 images in one pass, with no mount and no outside program.
package disk

import (
	"archive/tar"
	"bufio"
	"io"
	"os"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"autonomic/sandbox/vm/wire"
)

// Write fills the file with an image of the entries that fill writes.
func Write(file *os.File, fill func(*tar.Writer) error) error {
	reader, writer := io.Pipe()
	converted := make(chan error, 1)
	go func() {
		err := tar2ext4.ConvertTarToExt4(bufio.NewReaderSize(reader, 256<<10), file, tar2ext4.MaximumDiskSize(wire.DiskSize))
		reader.CloseWithError(err)
		converted <- err
	}()
	buffered := bufio.NewWriterSize(writer, 256<<10)
	archive := tar.NewWriter(buffered)
	err := fill(archive)
	if err == nil {
		// No end marker: the converter would stop there, and leave the rest of a write unread.
		err = archive.Flush()
	}
	if err == nil {
		err = buffered.Flush()
	}
	writer.CloseWithError(err)
	if failed := <-converted; err == nil {
		return failed
	}
	return err
}

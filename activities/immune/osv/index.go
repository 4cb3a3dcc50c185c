package osv

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"time"
)

// An index is a hash table on disk, so that a look-up costs two reads whatever the database's size:
//
//	preamble   magic, format, and the slot of the header
//	buckets    lines of "name<TAB>advisory as JSON"
//	directory  one slot for each bucket
//	header     Info as JSON, ending the file
//
// Every slot carries a checksum of what it points to: damage is an error, never an empty answer.
const (
	magic        = "autonomic-osv\n"
	format       = 1
	slotSize     = 16
	preambleSize = len(magic) + 2 + slotSize
	headerSlot   = 0 // buckets are numbered from 1
)

var (
	errDamaged = errors.New("is damaged")
	errNewer   = errors.New("was written by a newer release")
)

// Info describes one ecosystem's database.
type Info struct {
	Ecosystem Ecosystem `json:"ecosystem"`
	Records   int       `json:"records"`
	// Updated is when the database was last brought up to date, and Rebuilt when it was last read in full.
	Updated time.Time `json:"updated,omitzero"`
	Rebuilt time.Time `json:"rebuilt,omitzero"`
	// Source is the address or folder that it came from.
	Source string `json:"source,omitempty"`
}

type header struct {
	Info
	Buckets   uint32 `json:"buckets"`
	Directory int64  `json:"directory"`
}

// Index is an open database of one ecosystem. It stays the same while the cache is updated.
type Index struct {
	header
	file *os.File
	size int64
}

func openIndex(path string) (*Index, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	index := &Index{file: file}
	if err := index.readHeader(); err != nil {
		index.Close()
		return nil, err
	}
	return index, nil
}

func (x *Index) readHeader() error {
	stat, err := x.file.Stat()
	if err != nil {
		return err
	}
	x.size = stat.Size()
	var preamble [preambleSize]byte
	if _, err := x.file.ReadAt(preamble[:], 0); err != nil || string(preamble[:len(magic)]) != magic {
		return errDamaged
	}
	if binary.BigEndian.Uint16(preamble[len(magic):]) > format {
		return errNewer
	}
	data, err := x.follow(int64(preambleSize-slotSize), headerSlot)
	if err != nil || json.Unmarshal(data, &x.header) != nil || x.Buckets == 0 {
		return errDamaged
	}
	// Copying a file renews its time but not its contents, so the earlier of the two counts.
	if stat.ModTime().Before(x.Updated) {
		x.Updated = stat.ModTime().UTC()
	}
	return nil
}

// follow reads the slot at a position and returns what it points to.
func (x *Index) follow(position int64, number uint32) ([]byte, error) {
	var slot [slotSize]byte
	if _, err := x.file.ReadAt(slot[:], position); err != nil {
		return nil, errDamaged
	}
	offset, length := int64(binary.BigEndian.Uint64(slot[:])), int64(binary.BigEndian.Uint32(slot[8:]))
	if offset < 0 || offset > x.size-length {
		return nil, errDamaged
	}
	data := make([]byte, length)
	if _, err := x.file.ReadAt(data, offset); err != nil || !bytes.Equal(slot[:], slotFor(data, offset, number)) {
		return nil, errDamaged
	}
	return data, nil
}

// slotFor seeds the checksum with the slot's number, so that a zeroed or misplaced slot fails too.
func slotFor(data []byte, offset int64, number uint32) []byte {
	slot := binary.BigEndian.AppendUint64(make([]byte, 0, slotSize), uint64(offset))
	slot = binary.BigEndian.AppendUint32(slot, uint32(len(data)))
	return binary.BigEndian.AppendUint32(slot, crc32.Update(number+1, crc32.IEEETable, data))
}

func (h header) bucketOf(name string) uint32 { return crc32.ChecksumIEEE([]byte(name))%h.Buckets + 1 }

// Lookup returns the advisories about a package.
func (x *Index) Lookup(name string) ([]Advisory, error) {
	if name = x.Ecosystem.Normalize(name); name == "" {
		return nil, nil
	}
	advisories, err := x.appendBucket(nil, x.bucketOf(name), linePrefix(name))
	if err != nil {
		return nil, fmt.Errorf("the %s advisory database %w; run `autonomic osv update`", x.Ecosystem, err)
	}
	return advisories, nil
}

func linePrefix(name string) []byte { return fmt.Appendf(nil, "%q\t", name) }

// all reads the whole database, and so verifies it.
func (x *Index) all() (advisories []Advisory, err error) {
	for number := uint32(1); number <= x.Buckets && err == nil; number++ {
		advisories, err = x.appendBucket(advisories, number, nil)
	}
	return advisories, err
}

func (x *Index) appendBucket(advisories []Advisory, number uint32, prefix []byte) ([]Advisory, error) {
	bucket, err := x.follow(x.Directory+int64(number-1)*slotSize, number)
	if err != nil {
		return nil, err
	}
	for line := range bytes.Lines(bucket) {
		if !bytes.HasPrefix(line, prefix) {
			continue
		}
		var a Advisory
		if _, data, _ := bytes.Cut(line, []byte("\t")); json.Unmarshal(data, &a) != nil {
			return nil, errDamaged
		}
		advisories = append(advisories, a)
	}
	return advisories, nil
}

// Close releases the file.
func (x *Index) Close() { _ = x.file.Close() }

// writeIndex replaces the index at path in one step. The caller holds the ecosystem's lock.
func writeIndex(path string, info Info, advisories []Advisory) error {
	group(advisories)
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if err := errors.Join(encodeIndex(file, info, advisories), file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("cannot write in %s: %w", filepath.Dir(path), err)
	}
	return os.Rename(file.Name(), path)
}

func encodeIndex(file *os.File, info Info, advisories []Advisory) error {
	h := header{Info: info, Buckets: uint32(len(advisories) + 1), Directory: int64(preambleSize)}
	buckets, ids := make([][]*Advisory, h.Buckets), map[string]bool{}
	for i := range advisories {
		a := &advisories[i]
		number := h.bucketOf(a.Package)
		buckets[number-1], ids[a.ID] = append(buckets[number-1], a), true
	}
	h.Records = len(ids)

	out := bufio.NewWriter(io.NewOffsetWriter(file, h.Directory)) // Flush reports any write's error
	var directory []byte
	var lines bytes.Buffer
	for i, bucket := range buckets {
		lines.Reset()
		for _, a := range bucket {
			lines.Write(linePrefix(a.Package))
			if err := json.NewEncoder(&lines).Encode(a); err != nil {
				return err
			}
		}
		directory = append(directory, slotFor(lines.Bytes(), h.Directory, uint32(i+1))...)
		h.Directory += int64(lines.Len())
		_, _ = out.Write(lines.Bytes())
	}
	encoded, err := json.Marshal(h)
	if err != nil {
		return err
	}
	_, _ = out.Write(append(directory, encoded...))
	preamble := binary.BigEndian.AppendUint16([]byte(magic), format)
	_, err = file.WriteAt(append(preamble, slotFor(encoded, h.Directory+int64(len(directory)), headerSlot)...), 0)
	return errors.Join(err, out.Flush())
}

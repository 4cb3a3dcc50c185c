package record

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// Values up to these sizes stay in the journal, which saves a file and two syncs.
	inlineOutput = 2 << 10
	inlineValue  = 32 << 10
	// liveAfter is how long output may wait in memory, where `logs` cannot see it.
	liveAfter = 100 * time.Millisecond

	outputDir = "out"
	valueDir  = "values"
)

// Value is bytes of any size: in the journal when small, else in a file of the run's folder.
type Value struct {
	Inline []byte `json:"inline,omitempty"`
	File   string `json:"file,omitempty"`
	Size   int64  `json:"size"`
}

// IsZero lets an empty value be left out of an entry.
func (v Value) IsZero() bool { return v.Size == 0 }

// Blob is a value that can be read.
type Blob struct {
	dir   string
	value Value
}

// Blob opens a value of this run.
func (v *View) Blob(value Value) Blob { return Blob{v.Dir, value} }

// Size is the length in bytes.
func (b Blob) Size() int64 { return b.value.Size }

// Open reads from the start.
func (b Blob) Open() (io.ReadCloser, error) { return b.OpenAt(0) }

// OpenAt reads from an offset.
func (b Blob) OpenAt(offset int64) (io.ReadCloser, error) {
	if b.value.File == "" {
		return io.NopCloser(bytes.NewReader(b.value.Inline[min(offset, int64(len(b.value.Inline))):])), nil
	}
	file, err := os.Open(filepath.Join(b.dir, b.value.File))
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Tail returns the last bytes, at most limit of them.
func (b Blob) Tail(limit int64) (string, error) {
	reader, err := b.OpenAt(max(0, b.Size()-limit))
	if err != nil {
		return "", err
	}
	defer reader.Close()
	tail, err := io.ReadAll(io.LimitReader(reader, limit))
	return string(tail), err
}

// Encode stores a value as JSON.
func (j *Journal) Encode(value any) (Value, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return Value{}, err
	}
	if len(data) <= inlineValue {
		return Value{Inline: data, Size: int64(len(data))}, nil
	}
	name := filepath.Join(valueDir, fmt.Sprintf("%x", sha256.Sum256(data)))
	if err = j.makeDir(valueDir); err == nil {
		err = WriteFile(filepath.Join(j.Dir(), name), data)
	}
	if err != nil {
		return Value{}, &WriteError{err}
	}
	return Value{File: name, Size: int64(len(data))}, nil
}

func (j *Journal) makeDir(name string) error {
	if err := os.Mkdir(filepath.Join(j.Dir(), name), 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncDir(j.Dir())
}

// Stream is stdout or stderr.
type Stream string

// The two streams.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// Live is the output so far of the attempt that began at entry startSeq. Its file may not exist yet.
func Live(startSeq int, stream Stream) Value {
	return Value{File: filepath.Join(outputDir, fmt.Sprintf("%d.%s", startSeq, stream))}
}

// Output takes one stream of one attempt.
type Output struct {
	journal *Journal

	mu    sync.Mutex
	value Value
	name  string
	file  *os.File
	timer *time.Timer
	err   error
	done  bool
}

// Output starts a stream of the attempt that began at entry startSeq.
func (j *Journal) Output(startSeq int, stream Stream) *Output {
	return &Output{journal: j, name: Live(startSeq, stream).File}
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.file == nil && len(o.value.Inline)+len(p) > inlineOutput {
		o.spill()
	}
	switch {
	case o.err != nil:
		return 0, o.err
	case o.file != nil:
		var n int
		n, o.err = o.file.Write(p)
		o.value.Size += int64(n)
		return n, o.err
	case o.timer == nil:
		o.timer = time.AfterFunc(liveAfter, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.spill()
		})
	}
	o.value.Inline = append(o.value.Inline, p...)
	o.value.Size += int64(len(p))
	return len(p), nil
}

func (o *Output) spill() {
	if o.file != nil || o.err != nil || o.done {
		return
	}
	if o.err = o.journal.makeDir(outputDir); o.err != nil {
		return
	}
	o.file, o.err = os.OpenFile(filepath.Join(o.journal.Dir(), o.name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if o.err == nil {
		_, o.err = o.file.Write(o.value.Inline)
		o.value.Inline, o.value.File = nil, o.name
	}
}

// Finish syncs what was written and returns it.
func (o *Output) Finish() (Value, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.done = true
	if o.timer != nil {
		o.timer.Stop()
	}
	if o.file != nil {
		o.err = errors.Join(o.err, o.file.Sync(), o.file.Close(), syncDir(filepath.Dir(o.file.Name())))
	}
	return o.value, o.err
}

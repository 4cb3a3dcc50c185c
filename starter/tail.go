package starter

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"

	"autonomic/activities/record"
)

// outputTail passes on the output of a run's steps, each byte once, as the journal is read.
type outputTail struct {
	// open returns where a step's stream goes, or nil to leave it out.
	open func(key string, stream record.Stream) io.WriteCloser
	// limit, if not zero, is the most to pass on of one stream.
	limit   int64
	streams []*stream
}

type stream struct {
	key    string
	name   record.Stream
	live   record.Value
	dest   io.WriteCloser
	offset int64
}

func (t *outputTail) entry(view *record.View, e *record.Entry) (err error) {
	switch e.Kind {
	case record.NodeStarted:
		err = t.finish(view, e.Key, nil) // an attempt that a crash cut short
		for _, name := range []record.Stream{record.Stdout, record.Stderr} {
			if e.Start.Action == "" {
				break
			} else if dest := t.open(e.Key, name); dest != nil {
				t.streams = append(t.streams, &stream{key: e.Key, name: name, live: record.Live(e.Seq, name), dest: dest})
			}
		}
	case record.ActionEnded, record.AttemptFailed, record.NodeEnded:
		err = t.finish(view, e.Key, e.Result)
	}
	return err
}

func (t *outputTail) finish(view *record.View, key string, result *record.Result) (err error) {
	open := t.streams[:0]
	for _, s := range t.streams {
		if s.key != key {
			open = append(open, s)
			continue
		}
		value := s.live
		if result != nil {
			if stored := map[record.Stream]record.Value{record.Stdout: result.Stdout, record.Stderr: result.Stderr}[s.name]; stored.Size > 0 {
				value = stored
			}
		}
		err = errors.Join(err, t.copy(view, s, value))
		if t.limit > 0 && value.Size > t.limit {
			end, _ := view.Blob(value).Tail(min(failureTail, value.Size-t.limit))
			_, _ = fmt.Fprintf(s.dest, "\n[%d bytes in all; `autonomic logs %s %s` has them. They end:]\n%s", value.Size, view.ID, record.NodeID(key), end)
		}
		err = errors.Join(err, s.dest.Close())
	}
	t.streams = open
	return err
}

// poll passes on what the running steps have written since.
func (t *outputTail) poll(view *record.View) (err error) {
	for _, s := range t.streams {
		err = errors.Join(err, t.copy(view, s, s.live))
	}
	return err
}

func (t *outputTail) copy(view *record.View, s *stream, value record.Value) error {
	reader, err := view.Blob(value).OpenAt(s.offset)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // nothing is written yet, or retention has removed it
	} else if err != nil {
		return err
	}
	defer reader.Close()
	room := int64(math.MaxInt64)
	if t.limit > 0 {
		room = t.limit - s.offset
	}
	n, err := io.Copy(s.dest, io.LimitReader(reader, room))
	s.offset += n
	return err
}

// longestLine bounds the memory that output without line ends can take.
const longestLine = 16 << 10

// lineWriter hands on whole lines.
type lineWriter struct {
	emit    func(line string)
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		if w.partial = append(w.partial, line...); line[len(line)-1] == '\n' || len(w.partial) > longestLine {
			_ = w.Close()
		}
	}
	return len(p), nil
}

func (w *lineWriter) Close() error {
	if len(w.partial) > 0 {
		w.emit(string(bytes.TrimRight(w.partial, "\r\n")))
		w.partial = w.partial[:0]
	}
	return nil
}

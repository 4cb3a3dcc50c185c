package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// Journal is one run's journal, open for writing. It is safe for concurrent use.
type Journal struct {
	store      *Store
	file, head *os.File

	mu       sync.Mutex
	view     *View
	unsynced []*Entry
	changed  chan struct{}

	// syncing lets one fdatasync serve every step that is waiting for it.
	syncing sync.Mutex
	delayed *time.Timer
}

const syncDelay = 20 * time.Millisecond

// Create starts a run's record. The snapshot is stored as the header's.
func (s *Store) Create(header Header, snapshot any) (*Journal, error) {
	view := newView(s.RunDir(header.ID))
	if err := os.MkdirAll(view.Dir, 0o700); err != nil {
		return nil, err
	}
	j, err := s.openJournal(view)
	if err != nil {
		return nil, err
	}
	if header.Snapshot, err = j.Encode(snapshot); err == nil {
		err = errors.Join(syncDir(view.Dir), syncDir(filepath.Dir(view.Dir)))
	}
	if err == nil {
		err = j.Append(Entry{Kind: RunStarted, Header: &header})
	}
	if err != nil {
		return nil, errors.Join(err, j.Close(), os.RemoveAll(view.Dir))
	}
	return j, nil
}

// Journal opens an existing run for writing. No two may be open on one run.
func (s *Store) Journal(id string) (*Journal, error) {
	view, err := s.Read(id, nil)
	if err != nil {
		return nil, err
	}
	for _, request := range view.Requests {
		if err := s.index(request); err != nil { // a crash may have come between the two writes
			return nil, err
		}
	}
	return s.openJournal(view)
}

func (s *Store) openJournal(view *View) (*Journal, error) {
	file, err := os.OpenFile(filepath.Join(view.Dir, journalFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	head, err := os.OpenFile(filepath.Join(view.Dir, headFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	j := &Journal{store: s, file: file, head: head, view: view, changed: make(chan struct{})}
	j.delayed = time.AfterFunc(syncDelay, func() { _ = j.sync() }) // the next write meets the same fault
	if info, err := file.Stat(); err != nil || info.Size() > view.offset {
		if err := file.Truncate(view.offset); err != nil {
			return nil, errors.Join(err, j.Close())
		}
	}
	return j, nil
}

// Close releases the journal's files.
func (j *Journal) Close() error {
	j.delayed.Stop()
	return errors.Join(j.sync(), j.file.Close(), j.head.Close())
}

// Header and Dir never change, so they need no lock.
func (j *Journal) Header() *Header { return &j.view.Header }

// Dir is the run's folder.
func (j *Journal) Dir() string { return j.view.Dir }

// Blob opens a value of this run.
func (j *Journal) Blob(value Value) Blob { return j.view.Blob(value) }

// Decode reads a JSON value of this run.
func (j *Journal) Decode(value Value, into any) error { return j.view.Decode(value, into) }

// Look reads the run's state. The view must not be kept.
func (j *Journal) Look(look func(*View)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	look(j.view)
}

// Node returns the state of one execution of a node.
func (j *Journal) Node(key string) (node Node) {
	j.Look(func(v *View) { node = v.Steps[key] })
	return node
}

// Request returns one of the run's requests, or nil.
func (j *Journal) Request(id string) (request *Request) {
	j.Look(func(v *View) { request = v.Requests[id] })
	return request
}

// Changed returns a channel that is closed once further entries are synced.
func (j *Journal) Changed() <-chan struct{} {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.changed
}

// Append writes entries and returns once they are synced.
func (j *Journal) Append(entries ...Entry) error {
	return j.Update(func(*View) []Entry { return entries })
}

// AppendSoon writes an entry, which outlives this process from then on. It is synced with the next
// one, or after syncDelay.
func (j *Journal) AppendSoon(entry Entry) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.write([]Entry{entry}); err != nil {
		return &WriteError{err}
	}
	j.delayed.Reset(syncDelay)
	return nil
}

// Update appends the entries that decide returns, with no other write in between.
func (j *Journal) Update(decide func(*View) []Entry) error {
	j.mu.Lock()
	err := j.write(decide(j.view))
	j.mu.Unlock()
	if err == nil {
		err = j.sync()
	}
	if err != nil {
		return &WriteError{err}
	}
	return nil
}

// WriteError is a failure to store something, such as a full disk. The work waits and tries again.
type WriteError struct{ Err error }

func (e *WriteError) Error() string { return "cannot write the run's record: " + e.Err.Error() }
func (e *WriteError) Unwrap() error { return e.Err }

func (j *Journal) write(entries []Entry) error {
	if len(entries) == 0 {
		return nil
	}
	var lines []byte
	mac, now := j.view.mac, time.Now().UTC()
	written := make([]*Entry, len(entries))
	for i, entry := range entries {
		entry.Seq, entry.Time = j.view.Seq+1+i, now
		body, err := json.Marshal(&entry)
		if err != nil {
			return err
		}
		mac = sign(j.store.key, mac, body)
		lines = fmt.Appendf(lines, "%s %s\n", mac, body)
		written[i] = &entry
	}
	if _, err := j.file.WriteAt(lines, j.view.offset); err != nil {
		return errors.Join(err, j.file.Truncate(j.view.offset))
	}
	j.view.mac, j.view.offset = mac, j.view.offset+int64(len(lines))
	for _, entry := range written {
		j.view.apply(entry)
	}
	j.unsynced = append(j.unsynced, written...)
	return nil
}

func (j *Journal) sync() error {
	j.syncing.Lock()
	defer j.syncing.Unlock()
	j.mu.Lock()
	batch, head := j.unsynced, headLine(j.store.key, j.view.Seq, j.view.mac)
	j.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}
	if err := syscall.Fdatasync(int(j.file.Fd())); err != nil {
		return err
	}
	if _, err := j.head.WriteAt(head, 0); err != nil {
		return err
	}
	for _, entry := range batch {
		if id := entry.requestID(); id != "" {
			if err := j.store.index(j.Request(id)); err != nil {
				return err
			}
		}
	}
	j.mu.Lock()
	j.unsynced = j.unsynced[len(batch):]
	close(j.changed)
	j.changed = make(chan struct{})
	j.mu.Unlock()
	for _, entry := range batch {
		j.store.notify(j.Header(), entry)
	}
	return nil
}

func (e *Entry) requestID() string {
	switch e.Kind {
	case Requested:
		return e.Request.ID
	case Voted:
		return e.Decision.Request
	case RequestClosed:
		return e.Closing.Request
	}
	return ""
}

// index keeps a file for each request, so that listing the open ones reads no journal.
func (s *Store) index(request *Request) error {
	open, closed := s.path("requests", "open", request.ID), s.path("requests", "closed", request.ID)
	if request.Closed != nil {
		if err := os.Rename(open, closed); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if _, err := os.Stat(open); err == nil && len(request.Votes) == 0 {
		return nil
	}
	data, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return WriteFile(open, data)
}

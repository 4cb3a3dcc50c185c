package record

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	journalFile = "journal"
	headFile    = "head"
)

// ErrNoRun is wrapped by the error for an id that names no run.
var ErrNoRun = errors.New("no such run")

// Home is an $AUTONOMIC_HOME. Its methods only read, and need no engine.
type Home string

func (h Home) path(parts ...string) string {
	return filepath.Join(append([]string{string(h)}, parts...)...)
}

// RunDir is the folder of a run.
func (h Home) RunDir(id string) string { return h.path("runs", FileName(id)) }

// FileName makes one file name of any workflow id.
func FileName(id string) string {
	name := url.QueryEscape(id)
	if len(name) > 200 || name == "" || name[0] == '.' {
		return fmt.Sprintf("%%%x", sha256.Sum256([]byte(id)))
	}
	return name
}

// Read returns a run as it stands, calling each, if given, with every entry.
func (h Home) Read(id string, each func(*View, *Entry)) (*View, error) {
	if err := h.checkFormat(); err != nil {
		return nil, err
	}
	view := newView(h.RunDir(id))
	err := view.Refresh(each)
	if errors.Is(err, fs.ErrNotExist) || err == nil && view.Seq == 0 {
		return nil, fmt.Errorf("%w %q; `autonomic status` lists them", ErrNoRun, id)
	}
	return view, err
}

// Refresh takes in the entries written since the view was read.
func (v *View) Refresh(each func(*View, *Entry)) error {
	return scanLines(v.Dir, v.offset, func(mac, body []byte, next int64) error {
		var entry Entry
		if err := json.Unmarshal(body, &entry); err != nil || entry.Seq != v.Seq+1 || !v.fits(&entry) {
			return fmt.Errorf("%s:%d: the journal is damaged; restore the run's folder from a backup",
				filepath.Join(v.Dir, journalFile), v.Seq+1)
		}
		v.apply(&entry)
		v.offset, v.mac = next, string(mac)
		if each != nil {
			each(v, &entry)
		}
		return nil
	})
}

// fits reports whether an entry has what its kind calls for.
func (v *View) fits(e *Entry) bool {
	switch e.Kind {
	case RunStarted:
		return e.Header != nil
	case NodeStarted:
		return e.Start != nil
	case RunEnded, ActionEnded, AttemptFailed, NodeEnded:
		return e.Result != nil
	case Requested:
		return e.Request != nil
	case Voted:
		return e.Decision != nil && v.Requests[e.Decision.Request] != nil
	case RequestClosed:
		return e.Closing != nil && v.Requests[e.Closing.Request] != nil
	case DecisionRefused:
		return e.Decision != nil
	case CodeRejected:
		return e.Rejection != nil
	case Scanned:
		return e.Scan != nil
	}
	return true
}

// scanLines visits each whole line, which is a MAC, a space and a JSON entry. An unfinished last
// line is a write under way, or one that a crash cut short and that nothing has relied on.
func scanLines(dir string, offset int64, visit func(mac, body []byte, next int64) error) error {
	file, err := os.Open(filepath.Join(dir, journalFile))
	if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewReaderSize(io.NewSectionReader(file, offset, 1<<62), 16<<10)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		offset += int64(len(line))
		mac, body, _ := bytes.Cut(line[:len(line)-1], []byte(" "))
		if err := visit(mac, body, offset); err != nil {
			return err
		}
	}
}

// Runs visits the runs, most recently active first, until visit returns false.
// A run that cannot be read is reported at the end, and hides no other.
func (h Home) Runs(visit func(*View) bool) error {
	if err := h.checkFormat(); err != nil {
		return err
	}
	folders, err := os.ReadDir(h.path("runs"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	active := map[string]int64{}
	for _, folder := range folders {
		if info, err := os.Stat(h.path("runs", folder.Name(), journalFile)); err == nil {
			active[folder.Name()] = info.ModTime().UnixNano()
		}
	}
	slices.SortFunc(folders, func(a, b fs.DirEntry) int { return cmp.Compare(active[b.Name()], active[a.Name()]) })
	var damage []error
	for _, folder := range folders {
		view := newView(h.path("runs", folder.Name()))
		if err := view.Refresh(nil); err != nil && !errors.Is(err, fs.ErrNotExist) {
			damage = append(damage, err)
		} else if view.Seq > 0 {
			if folder.Name() != FileName(view.ID) {
				view.ID, _ = url.QueryUnescape(folder.Name()) // set aside when its id was used again
			}
			if !visit(view) {
				break
			}
		}
	}
	return errors.Join(damage...)
}

// Pending lists every open request, oldest first.
func (h Home) Pending() ([]*Request, error) {
	if err := h.checkFormat(); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(h.path("requests", "open"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	requests := make([]*Request, 0, len(files))
	for _, file := range files {
		if strings.HasSuffix(file.Name(), unfinished) {
			continue
		}
		request, err := readRequest(h.path("requests", "open", file.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue // decided meanwhile
		} else if err != nil {
			return nil, err
		}
		requests = append(requests, request)
	}
	slices.SortFunc(requests, byAge)
	return requests, nil
}

// RunOf returns the id of the run that made a request, open or closed.
func (h Home) RunOf(requestID string) (string, error) {
	for _, folder := range []string{"open", "closed"} {
		request, err := readRequest(h.path("requests", folder, FileName(requestID)))
		if err == nil {
			return request.Run, nil
		} else if !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	return "", fmt.Errorf("%w %q; `autonomic approvals` lists them", ErrNoRequest, requestID)
}

func readRequest(path string) (*Request, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var request Request
	if err := json.Unmarshal(data, &request); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &request, nil
}

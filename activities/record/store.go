package record

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

// Format is the version of all that this package stores.
const Format = 1

const unfinished = ".new"

// Store writes the journals of a home. Only the engine, which holds the home's lock, has one.
type Store struct {
	Home
	key []byte

	mu          sync.RWMutex
	subscribers []func(*Header, *Entry)
}

// Open prepares a home for writing.
func Open(home Home) (*Store, error) {
	if err := home.checkFormat(); err != nil {
		return nil, err
	}
	for _, dir := range []string{"runs", "requests/open", "requests/closed"} {
		if err := os.MkdirAll(home.path(dir), 0o700); err != nil {
			return nil, err
		}
	}
	for name, content := range map[string]string{"format": strconv.Itoa(Format), "journal.key": rand.Text()} {
		if _, err := os.Stat(home.path(name)); errors.Is(err, fs.ErrNotExist) {
			if err := WriteFile(home.path(name), []byte(content+"\n")); err != nil {
				return nil, err
			}
		}
	}
	key, err := os.ReadFile(home.path("journal.key"))
	return &Store{Home: home, key: key}, err
}

func (h Home) checkFormat() error {
	stamp, err := os.ReadFile(h.path("format"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if found := strings.TrimSpace(string(stamp)); found != strconv.Itoa(Format) {
		return fmt.Errorf("%s holds format %q and this build reads format %d; install a newer Autonomic", h, found, Format)
	}
	return nil
}

// Subscribe has every entry passed to notify once it is synced. Entries of one run come in order,
// from the goroutine that wrote one of them, so notify must not block or append.
func (s *Store) Subscribe(notify func(*Header, *Entry)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers = append(s.subscribers, notify)
}

func (s *Store) notify(header *Header, entry *Entry) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, notify := range s.subscribers {
		notify(header, entry)
	}
}

// Sign authenticates data as this home's.
func (s *Store) Sign(purpose string, data []byte) string { return sign(s.key, purpose, data) }

func sign(key []byte, purpose string, data []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(purpose + "\n"))
	mac.Write(data)
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// SetAside frees an ended run's id for a new run, keeping the old one as ID~1, ID~2 and so on.
func (s *Store) SetAside(id string) error {
	for n := 1; ; n++ {
		err := os.Rename(s.RunDir(id), s.RunDir(id+"~"+strconv.Itoa(n)))
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
}

// WriteFile replaces a private file, durably and all at once.
func WriteFile(path string, data []byte) error {
	file, err := os.OpenFile(path+unfinished, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

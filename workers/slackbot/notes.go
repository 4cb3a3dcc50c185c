package slackbot

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"autonomic/activities/mouth/channels"
	"autonomic/activities/record"
)

const (
	noteFormat = 1
	// keepSettled is how long a late answer is still told that it is late.
	keepSettled = 30 * 24 * time.Hour
)

// note ties one message to its request. Asking again makes a new note.
type note struct {
	stored
	// stale is set while the thread may hold answers that the socket missed.
	stale bool
	// turn is closed when the last answer to arrive has been dealt with.
	turn   chan struct{}
	expiry *time.Timer
	saving sync.Mutex
}

// stored is the part of a note that outlives the engine. Run, Request and Round never change.
type stored struct {
	Format  int    `json:"format"`
	Run     string `json:"run"`
	Request string `json:"request"`
	Round   int    `json:"round"`
	// Began is saved before the first attempt to post.
	Began   time.Time         `json:"began,omitzero"`
	Message channels.SlackRef `json:"message,omitzero"`
	// Answers count from Ready, when all of the request could be read, until Expires.
	Ready   time.Time `json:"ready,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	// Status is the message's last line as Slack has it.
	Status string `json:"status,omitempty"`
	// Heard holds the timestamps of the answers that have been dealt with.
	Heard []string `json:"heard,omitempty"`
	// Drained is set once the thread has been read after its expiry.
	Drained bool `json:"drained,omitempty"`
	// Settled is set once the message will not change again.
	Settled bool `json:"settled,omitempty"`
}

func (s stored) name() string { return record.FileName(s.Request) + "." + strconv.Itoa(s.Round) }

func (s stored) call(purpose string) channels.Call {
	return channels.Call{Key: fmt.Sprint(s.name(), " ", purpose, " ", s.Began.UnixNano()), Since: s.Began}
}

func (b *Bot) noteDir() string { return filepath.Join(string(b.Home), "slack") }

func (b *Bot) notePath(n *note) string { return filepath.Join(b.noteDir(), n.name()+".json") }

func (b *Bot) loadNotes() error {
	if err := os.MkdirAll(b.noteDir(), 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(b.noteDir())
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		n, path := &note{}, filepath.Join(b.noteDir(), entry.Name())
		data, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(data, &n.stored)
		}
		if err != nil {
			return fmt.Errorf("%s: %w; delete it, and its request is posted again", path, err)
		}
		if n.Format > noteFormat {
			return fmt.Errorf("%s was written by a newer release; upgrade", path)
		}
		if other := b.latest[n.Request]; other == nil || other.Round < n.Round {
			b.latest[n.Request] = n
		}
		if n.Message.TS != "" {
			b.byThread[n.Message] = n
		}
		b.schedule(n)
	}
	return nil
}

// look returns a copy of a note.
func (b *Bot) look(n *note) stored {
	b.mu.Lock()
	defer b.mu.Unlock()
	return n.stored
}

// change edits a note under the lock, and saves it outside.
func (b *Bot) change(n *note, edit func()) error {
	n.saving.Lock()
	defer n.saving.Unlock()
	b.mu.Lock()
	edit()
	n.Format = noteFormat
	data, err := json.Marshal(n.stored)
	path := b.notePath(n)
	b.mu.Unlock()
	if err != nil {
		return err
	}
	return record.WriteFile(path, data)
}

// forget drops a note. It needs the lock.
func (b *Bot) forget(n *note) {
	n.Settled = true
	delete(b.byThread, n.Message)
	if b.latest[n.Request] == n {
		delete(b.latest, n.Request)
	}
	_ = os.Remove(b.notePath(n)) // One that stays is dropped again at the next start.
}

// timeOf reads a Slack timestamp, which is seconds since 1970. A malformed one gives the zero time.
func timeOf(ts string) time.Time {
	elapsed, err := time.ParseDuration(ts + "s")
	if err != nil {
		return time.Time{}
	}
	return time.Unix(0, 0).Add(elapsed)
}

package memory

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"autonomic/memory/words"
)

const (
	// MaxTextBytes limits a fact and a task.
	MaxTextBytes = 64 << 10
	maxNameBytes = 1024
)

// ErrInvalid marks a fact or a request that can never succeed, so that nobody retries it.
var ErrInvalid = errors.New("invalid")

type invalidError struct{ error }

func (invalidError) Is(target error) bool { return target == ErrInvalid }

func invalid(format string, args ...any) error { return invalidError{fmt.Errorf(format, args...)} }

// Fact is one thing to remember.
type Fact struct {
	// ID is unique within its scope. Empty lets the store choose.
	ID   string
	Text string
	// Scope is Project when empty.
	Scope Scope
	// Confidence runs from 0 to 1. Nil means 1.
	Confidence *float64
	// ValidFrom and InvalidAt bound the time in which it is routed. Zero sets no bound.
	ValidFrom, InvalidAt time.Time
	// Source says where it came from. Only an export shows it.
	Source string
}

// SetConfidence reads Confidence from a text. An empty one leaves the default.
func (f *Fact) SetConfidence(text string) error {
	if text = strings.TrimSpace(text); text == "" {
		return nil
	}
	confidence, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return invalid("confidence %q is not a number; use 0 to 1, as in 0.8", text)
	}
	f.Confidence = &confidence
	return nil
}

// record is a checked fact as it is stored, exported and archived.
type record struct {
	ID   string `json:"id"`
	Text string `json:"text"`
	Place
	Confidence float64    `json:"confidence"`
	ValidFrom  *time.Time `json:"valid_from,omitempty"`
	InvalidAt  *time.Time `json:"invalid_at,omitempty"`
	Source     string     `json:"source"`
	StoredAt   time.Time  `json:"stored_at"`
}

func (f Fact) record(keys Keys) (record, error) {
	scope := Scope(strings.ToLower(cmp.Or(strings.TrimSpace(string(f.Scope)), string(Project))))
	r := record{
		ID: f.ID, Text: strings.TrimSpace(f.Text), Place: keys.Place(scope), Confidence: *cmp.Or(f.Confidence, new(1.0)),
		ValidFrom: optional(f.ValidFrom), InvalidAt: optional(f.InvalidAt), Source: f.Source, StoredAt: time.Now(),
	}
	switch {
	case len(r.Text) > MaxTextBytes:
		return r, invalid("the text has %d bytes and the limit is %d; split it into several facts", len(r.Text), MaxTextBytes)
	case !utf8.ValidString(r.Text) || strings.ContainsRune(r.Text, 0):
		return r, invalid("the text holds binary data; a fact is UTF-8 without NUL")
	case words.Flat(r.Text) == "":
		return r, invalid("the text is empty; say what to remember")
	case !(r.Confidence >= 0 && r.Confidence <= 1):
		return r, invalid("confidence %v is out of range; use 0 to 1", r.Confidence)
	case r.ValidFrom != nil && r.InvalidAt != nil && !r.InvalidAt.After(*r.ValidFrom):
		return r, invalid("invalid_at is not after valid_from, so the fact would never hold; correct one of them")
	}
	return r, cmp.Or(r.Check(), checkName("id", r.ID), checkName("source", r.Source))
}

func checkName(what, name string) error {
	if len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return invalid("the %s must be one line of UTF-8, at most %d bytes long", what, maxNameBytes)
	}
	return nil
}

// digest is the same for two texts that differ only in spacing or Unicode form. Case counts, as it does in code.
func (r record) digest() string {
	sum := sha256.Sum256([]byte(norm.NFC.String(words.Flat(r.Text))))
	return string(sum[:16])
}

func optional(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}

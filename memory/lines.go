package memory

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// format is the version stamped on each exported or archived line.
	format       = 1
	maxLineBytes = 1 << 20
)

// line is one line of a file to import.
type line struct {
	Format     int    `json:"format"`
	ID         label  `json:"id"`
	Text       string `json:"text"`
	Scope      Scope  `json:"scope"`
	ScopeKey   label  `json:"scope_key"`
	Confidence label  `json:"confidence"`
	ValidFrom  string `json:"valid_from"`
	InvalidAt  string `json:"invalid_at"`
	Source     string `json:"source"`
	StoredAt   string `json:"stored_at"`
}

// label is a text that may be written as a number.
type label string

func (l *label) UnmarshalJSON(data []byte) error {
	if data[0] == '-' || data[0] >= '0' && data[0] <= '9' {
		*l = label(data)
		return nil
	}
	return json.Unmarshal(data, (*string)(l))
}

// readLines checks a whole file, so that a bad line stops it before anything is stored.
func readLines(name string, input io.Reader, keys Keys) ([]record, error) {
	scanner := bufio.NewScanner(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(nil, maxLineBytes)
	var records []record
	number, now := 1, time.Now()
	for ; scanner.Scan(); number++ {
		text := bytes.Trim(scanner.Bytes(), " \t\r\ufeff")
		if len(text) == 0 {
			continue
		}
		r, err := parseLine(text, keys, now)
		if err != nil {
			return nil, invalid("%s:%d: %w", name, number, err)
		}
		records = append(records, r)
	}
	if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
		return nil, invalid("%s:%d: the line is longer than 1 MiB; write one fact to a line", name, number)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return records, nil
}

func parseLine(text []byte, keys Keys, now time.Time) (record, error) {
	l, err := decodeLine(text)
	if err != nil {
		return record{}, err
	}
	fact := Fact{ID: string(l.ID), Text: l.Text, Scope: l.Scope, Source: cmp.Or(l.Source, "import")}
	if err := fact.SetConfidence(string(l.Confidence)); err != nil {
		return record{}, err
	}
	storedAt, err := parseTime("stored_at", l.StoredAt, now)
	if err := cmp.Or(err, fact.SetTimes(l.ValidFrom, l.InvalidAt, now)); err != nil {
		return record{}, err
	}
	if l.ScopeKey != "" {
		keys = Keys{Project: string(l.ScopeKey), Session: string(l.ScopeKey)}
	}
	r, err := fact.record(keys)
	r.StoredAt = cmp.Or(storedAt, now)
	return r, err
}

func decodeLine(text []byte) (l line, err error) {
	if !utf8.Valid(text) || bytes.ContainsRune(text, 0) {
		return l, errors.New("the line is not UTF-8; save the file as UTF-8")
	}
	if text[0] == '[' {
		return l, errors.New("this is a JSON array; write one fact to a line, as `jq -c '.[]'` does")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&l)
	mistyped, _ := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case l.Format > format:
		return l, fmt.Errorf("its format is version %d and this Autonomic knows %d; upgrade Autonomic", l.Format, format)
	case mistyped != nil && mistyped.Field != "":
		return l, fmt.Errorf("%q cannot be a JSON %s; confidence is a number, and the other fields are strings", mistyped.Field, mistyped.Value)
	case err != nil && strings.HasPrefix(err.Error(), "json: unknown field"):
		return l, fmt.Errorf("%s; use id, text, scope, scope_key, confidence, valid_from, invalid_at and source", strings.TrimPrefix(err.Error(), "json: "))
	case err != nil || decoder.InputOffset() < int64(len(text)):
		return l, fmt.Errorf(`not one JSON object (%w); write one fact to a line, as {"text": "...", "scope_key": "..."}`,
			cmp.Or(err, errors.New("more follows it")))
	}
	return l, nil
}

func writeLines(output io.Writer, rows []row) error {
	buffer := bufio.NewWriter(output)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	for _, r := range rows {
		for _, t := range []*time.Time{r.ValidFrom, r.InvalidAt, &r.StoredAt} {
			if t != nil {
				*t = t.UTC()
			}
		}
		if err := encoder.Encode(struct {
			record
			Format int `json:"format"`
		}{r.record, format}); err != nil {
			return err
		}
	}
	return buffer.Flush()
}

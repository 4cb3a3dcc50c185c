package record

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// headLine notes the journal's last entry in a file of its own, so that a cut-off end shows.
func headLine(key []byte, seq int, mac string) []byte {
	return fmt.Appendf(nil, "%012d %s\n", seq, sign(key, "head", []byte(mac)))
}

// TamperError says where a journal differs from what the engine wrote.
type TamperError struct {
	Entry   int
	Problem string
}

func (e *TamperError) Error() string { return fmt.Sprintf("entry %d %s", e.Entry, e.Problem) }

// Verify checks a run's chain of MACs. It returns the number of entries and the last MAC,
// which vouches for them all.
func (h Home) Verify(id string) (entries int, last string, err error) {
	key, err := os.ReadFile(h.path("journal.key"))
	if err != nil {
		return 0, "", err
	}
	dir := h.RunDir(id)
	head, _ := os.ReadFile(filepath.Join(dir, headFile)) // first, as a live journal may grow past it
	reached := false
	err = scanLines(dir, 0, func(mac, body []byte, _ int64) error {
		entries++
		if last = sign(key, last, body); last != string(mac) {
			return &TamperError{entries, "was altered, or one before it is missing"}
		}
		reached = reached || bytes.Equal(head, headLine(key, entries, last))
		if entries > 1 {
			return nil
		}
		var first Entry
		if json.Unmarshal(body, &first) != nil || first.Header == nil || !intact(dir, first.Header.Snapshot) {
			return &TamperError{1, "names a snapshot of the workflow that was altered or is missing"}
		}
		return nil
	})
	if err == nil && !reached {
		err = &TamperError{entries + 1, "and any after it are missing, or the file `head` is"}
	}
	return entries, last, err
}

func intact(dir string, value Value) bool {
	if value.File == "" {
		return true
	}
	reader, err := Blob{dir, value}.Open()
	if err != nil {
		return false
	}
	defer reader.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, reader)
	return err == nil && filepath.Base(value.File) == hex.EncodeToString(hash.Sum(nil))
}

package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newJournal(tb testing.TB) (*Store, *Journal) {
	tb.Helper()
	store, err := Open(Home(tb.TempDir()))
	check(tb, err)
	journal, err := store.Create(Header{ID: "run"}, "snapshot")
	check(tb, err)
	tb.Cleanup(func() { _ = journal.Close() })
	return store, journal
}

// sample returns a home whose run has three steps and a decided request, and that run's journal file.
func sample(tb testing.TB) (store *Store, path string, text []byte) {
	tb.Helper()
	store, journal := newJournal(tb)
	for _, key := range []string{"a", "b#1.c", "d[0]"} {
		check(tb, journal.AppendSoon(Entry{Kind: NodeStarted, Key: key, Start: &Start{Action: "true"}}))
		check(tb, journal.Append(Entry{Kind: NodeEnded, Key: key, Result: &Result{State: Succeeded}}))
	}
	check(tb, journal.Append(Entry{Kind: Requested, Key: "ok", Request: &Request{ID: "req", Run: "run", Kind: Approval}}))
	check(tb, journal.Append(Entry{Kind: RequestClosed, Key: "ok", Closing: &Closing{Request: "req", Decision: &Decision{Approve: true}}}))
	path = filepath.Join(journal.Dir(), journalFile)
	text, err := os.ReadFile(path)
	check(tb, err)
	return store, path, text
}

func TestAWriteCutShortLosesOnlyItself(t *testing.T) {
	store, path, text := sample(t)
	for cut := bytes.IndexByte(text, '\n') + 1; cut <= len(text); cut += 23 {
		check(t, os.WriteFile(path, text[:cut], 0o600))
		journal, err := store.Journal("run")
		check(t, err)
		check(t, errors.Join(journal.Append(Entry{Kind: Noted, Text: "after"}), journal.Close()))
		if entries, _, err := store.Verify("run"); err != nil || entries != bytes.Count(text[:cut], []byte("\n"))+1 {
			t.Fatalf("cut at %d: %d entries, %v", cut, entries, err)
		}
	}
}

func TestAnyAlteredOrMissingEntryIsDetected(t *testing.T) {
	store, path, text := sample(t)
	rapid.Check(t, func(r *rapid.T) {
		lines := slices.Collect(bytes.Lines(bytes.Clone(text)))
		i := rapid.IntRange(0, len(lines)-1).Draw(r, "line")
		switch rapid.SampledFrom([]string{"flip", "drop", "cut", "repeat"}).Draw(r, "damage") {
		case "flip":
			lines[i][rapid.IntRange(0, len(lines[i])-1).Draw(r, "byte")] ^= 1
		case "drop":
			lines = slices.Delete(lines, i, i+1)
		case "cut":
			lines = lines[:i]
		case "repeat":
			lines = slices.Insert(lines, i, lines[i])
		}
		check(t, os.WriteFile(path, bytes.Join(lines, nil), 0o600))
		if _, _, err := store.Verify("run"); err == nil {
			r.Fatal("the damage passed")
		}
	})
}

func TestSubscribersGetEachEntryOnceInOrder(t *testing.T) {
	store, journal := newJournal(t)
	var seen []int
	store.Subscribe(func(_ *Header, entry *Entry) { seen = append(seen, entry.Seq) })
	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() {
			note := Entry{Kind: Noted, Key: fmt.Sprint(i)}
			if err := errors.Join(journal.AppendSoon(note), journal.Append(note)); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if len(seen) != 40 || !slices.IsSorted(seen) || seen[39] != 41 {
		t.Errorf("got %v", seen)
	}
}

func TestOutputKeepsEveryByte(t *testing.T) {
	_, journal := newJournal(t)
	attempt := 0
	rapid.Check(t, func(r *rapid.T) {
		attempt++
		output := journal.Output(attempt, Stdout)
		var want []byte
		for _, size := range rapid.SliceOfN(rapid.IntRange(0, inlineOutput), 0, 4).Draw(r, "writes") {
			piece := bytes.Repeat([]byte{byte(size)}, size)
			want = append(want, piece...)
			_, err := output.Write(piece)
			check(t, err)
		}
		value, err := output.Finish()
		check(t, err)
		reader, err := journal.Blob(value).Open()
		check(t, err)
		defer reader.Close()
		if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, want) || value.Size != int64(len(want)) {
			r.Fatalf("got %d bytes of %d, %v", len(got), len(want), err)
		}
	})
}

func TestAnyIDNamesOneFolder(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		id := rapid.OneOf(rapid.StringMatching(`[./%a]{0,4}`), rapid.StringN(0, 300, -1))
		a, b := id.Draw(r, "a"), id.Draw(r, "b")
		name := FileName(a)
		if name != filepath.Base(name) || name[0] == '.' || len(name) > 255 || a != b && name == FileName(b) {
			r.Fatalf("%q is named %q", a, name)
		}
	})
}

func FuzzJournal(f *testing.F) {
	store, path, text := sample(f)
	f.Add(text)
	f.Fuzz(func(t *testing.T, text []byte) {
		check(t, os.WriteFile(path, text, 0o600))
		if view, err := store.Read("run", nil); err == nil {
			if view.Report().State != view.State() {
				t.Error("the report and the view disagree")
			}
		}
	})
}

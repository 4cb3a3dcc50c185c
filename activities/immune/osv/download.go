package osv

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// DefaultURL is OSV's public export.
const DefaultURL = "https://osv-vulnerabilities.storage.googleapis.com"

const (
	// patience is how long a server may stay silent, before its answer or within it.
	patience        = 15 * time.Second
	maxArchiveBytes = 8 << 30
	// maxChanges is where one archive becomes cheaper than a request for each record.
	maxChanges = 1000
	// overlap reaches back past the newest known record: one can be exported well after it was modified.
	overlap = 48 * time.Hour
	// rebuildAfter bounds the life of a withdrawn record, which can leave its ecosystem's list of changes unannounced.
	rebuildAfter = 30 * 24 * time.Hour
)

// ErrUnreachable marks a failure that a different request would meet too.
var ErrUnreachable = errors.New("cannot be reached")

// refresh fetches what changed or, failing that, everything. The caller holds the lock.
func (c *Cache) refresh(ctx context.Context, ecosystem Ecosystem) error {
	base, err := url.Parse(cmp.Or(c.URL, DefaultURL))
	if err != nil {
		return errors.New("immune.osv_url is not an address")
	}
	folder := base.JoinPath(string(ecosystem))
	archive := folder.JoinPath("all.zip")
	if index, err := c.open(ecosystem); err == nil {
		defer index.Close()
		if index.Source == archive.Redacted() && time.Since(index.Rebuilt) < rebuildAfter {
			if err := c.applyChanges(ctx, index, folder); err == nil || errors.Is(err, ErrUnreachable) {
				return err
			}
		}
	}
	return c.download(ctx, ecosystem, archive)
}

func (c *Cache) download(ctx context.Context, ecosystem Ecosystem, archive *url.URL) error {
	body, err := get(ctx, archive)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	file, err := os.CreateTemp(c.Dir, "download")
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// Without a name, the file cannot outlive a killed process.
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	progress := Progress{Ecosystem: ecosystem, Total: body.length}
	report := func() {
		if c.Progress != nil {
			c.Progress(progress)
		}
	}
	defer func() { progress.Finished = true; report() }()
	for err == nil {
		report()
		var copied int64
		copied, err = io.CopyN(file, body, 256<<10)
		if progress.Done += copied; progress.Done > maxArchiveBytes {
			err = fmt.Errorf("it is larger than %d GiB", maxArchiveBytes>>30)
		}
	}
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("the download of %s broke off: %w", archive.Redacted(), err)
	}
	progress.Indexing = true
	report()
	return c.rebuild(ctx, ecosystem, file, archive.Redacted())
}

// applyChanges writes nothing unless every changed record arrived.
func (c *Cache) applyChanges(ctx context.Context, index *Index, folder *url.URL) error {
	advisories, err := index.all()
	if err != nil {
		return err
	}
	ids, err := changedIDs(ctx, folder, advisories)
	if err != nil {
		return err
	}
	fetched, err := gather(ctx, ids, 8, func(id string) ([]Advisory, error) {
		return readRecord(index.Ecosystem, func() (io.ReadCloser, error) {
			return get(ctx, folder.JoinPath(url.PathEscape(id)+".json"))
		})
	})
	if err != nil {
		return err
	}
	replaced := map[string]bool{}
	for _, a := range fetched {
		replaced[a.ID] = true
	}
	advisories = slices.DeleteFunc(advisories, func(a Advisory) bool { return replaced[a.ID] })
	info := index.Info
	info.Updated = time.Now().UTC()
	return writeIndex(c.path(info.Ecosystem), info, append(advisories, fetched...))
}

// changedIDs reads modified_id.csv, newest first, as far back as the database might differ.
func changedIDs(ctx context.Context, folder *url.URL, advisories []Advisory) (ids []string, err error) {
	known, newest := map[string]int64{}, int64(0)
	for _, a := range advisories {
		known[a.ID], newest = a.Modified, max(newest, a.Modified)
	}
	horizon := time.UnixMilli(min(newest, time.Now().UnixMilli())).Add(-overlap)
	body, err := get(ctx, folder.JoinPath("modified_id.csv"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	lines, listed := bufio.NewScanner(body), false
	for lines.Scan() {
		stamp, id, _ := strings.Cut(strings.TrimSpace(lines.Text()), ",")
		modified, err := time.Parse(time.RFC3339, stamp)
		if err != nil {
			return nil, err
		}
		if listed = true; modified.Before(horizon) {
			break
		}
		if have, ok := known[id]; !ok || have < modified.UnixMilli() {
			ids = append(ids, id)
		}
		if len(ids) > maxChanges {
			return nil, errors.New("too many changes")
		}
	}
	if !listed {
		return nil, errors.New("the list of changes is empty")
	}
	return ids, lines.Err()
}

// response is a body that gives up when the server falls silent.
type response struct {
	io.ReadCloser
	length   int64
	watchdog *time.Timer
}

func get(ctx context.Context, address *url.URL) (*response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	// The watchdog is never stopped: it also releases the context once the body is closed.
	watchdog := time.AfterFunc(patience, func() { cancel(fmt.Errorf("no answer for %s", patience)) })
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%s %w (%w)", address.Redacted(), ErrUnreachable, errors.Unwrap(err))
	}
	if reply.StatusCode != http.StatusOK {
		_ = reply.Body.Close()
		if reply.StatusCode == http.StatusNotFound {
			return nil, fmt.Errorf("%s %w (%s)", address.Redacted(), ErrNoRecords, reply.Status)
		}
		return nil, fmt.Errorf("%s answered %s", address.Redacted(), reply.Status)
	}
	return &response{reply.Body, reply.ContentLength, watchdog}, nil
}

func (r *response) Read(buffer []byte) (int, error) {
	r.watchdog.Reset(patience)
	return r.ReadCloser.Read(buffer)
}

package osv

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxRecordBytes = 64 << 20

// ErrNoRecords means that an archive is absent or empty. As a database, an empty one would pass every scan.
var ErrNoRecords = errors.New("holds no OSV records")

// rebuild indexes a whole archive. One unreadable record refuses it all.
func (c *Cache) rebuild(ctx context.Context, ecosystem Ecosystem, file *os.File, source string) error {
	stat, err := file.Stat()
	if err != nil {
		return err
	}
	archive, err := zip.NewReader(file, stat.Size())
	if err != nil {
		return fmt.Errorf("%s is cut off or is not a zip archive", source)
	}
	members := slices.DeleteFunc(archive.File, func(member *zip.File) bool {
		// macOS adds a hidden ._NAME beside each file.
		return !strings.EqualFold(path.Ext(member.Name), ".json") || strings.HasPrefix(path.Base(member.Name), "._")
	})
	if len(members) == 0 {
		return fmt.Errorf("%s %w", source, ErrNoRecords)
	}
	advisories, err := gather(ctx, members, runtime.GOMAXPROCS(0), func(member *zip.File) ([]Advisory, error) {
		advisories, err := readRecord(ecosystem, member.Open)
		if err != nil {
			return nil, fmt.Errorf("%s in %s is not an OSV record: %w", member.Name, source, err)
		}
		return advisories, nil
	})
	if err != nil {
		return err
	}
	now := time.Now().UTC()
	return writeIndex(c.path(ecosystem), Info{Ecosystem: ecosystem, Updated: now, Rebuilt: now, Source: source}, advisories)
}

// gather reads items side by side, keeps their order and stops at the first failure.
func gather[T any](ctx context.Context, items []T, workers int, read func(T) ([]Advisory, error)) ([]Advisory, error) {
	results := make([][]Advisory, len(items))
	tasks, ctx := errgroup.WithContext(ctx)
	for worker := range workers {
		tasks.Go(func() (err error) {
			for i := worker; i < len(items) && err == nil; i += workers {
				if err = ctx.Err(); err == nil {
					results[i], err = read(items[i])
				}
			}
			return err
		})
	}
	err := tasks.Wait()
	return slices.Concat(results...), err
}

func readRecord(ecosystem Ecosystem, open func() (io.ReadCloser, error)) ([]Advisory, error) {
	body, err := open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	data, err := io.ReadAll(io.LimitReader(body, maxRecordBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxRecordBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxRecordBytes>>20)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, err
	}
	return parseRecord(ecosystem, data)
}

package memory

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// pruneBatch bounds an archive file, and the time for which a prune locks a scope.
const pruneBatch = 20_000

// Pruned is what a prune took out.
type Pruned struct {
	Expired  int      `json:"expired"`
	Evicted  int      `json:"evicted"`
	Archives []string `json:"archives"`
}

// ArchiveDir is where pruned facts go.
func (o Options) ArchiveDir() string { return filepath.Join(o.Dir, "archive") }

// Prune takes out expired facts and those of sessions that are over, and then those beyond each
// scope's quota, the least certain and then the oldest first. Facts are on disk in the archive
// before they are deleted, so a crash between the two leaves them in both places.
func (s *Store) Prune(ctx context.Context) (Pruned, error) {
	pruned := Pruned{Archives: []string{}}
	shelves, err := s.catalogue(ctx)
	if err != nil {
		return pruned, err
	}
	for _, scope := range shelves {
		for more := true; more; {
			if err := s.locked(ctx, scope.Place, func(tx pgx.Tx, now shelf) error {
				more, err = s.pruneSome(ctx, tx, now, &pruned)
				return err
			}); err != nil {
				return pruned, fmt.Errorf("cannot prune %s: %w", scope.Place, err)
			}
		}
	}
	return pruned, s.within(ctx, Keys{}, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `DELETE FROM readers WHERE read_at < now() - interval '90 days'`)
		return err
	})
}

// pruneSome takes out one batch, and reports whether it found any.
func (s *Store) pruneSome(ctx context.Context, tx pgx.Tx, scope shelf, pruned *Pruned) (bool, error) {
	choose := func(which string, count int64) ([]row, error) {
		return query[row](ctx, tx, `SELECT `+rowColumns+` WHERE ref = ANY (ARRAY(
			SELECT ref FROM facts WHERE ref >= $1 AND ref < $2 `+which+` LIMIT $3)) ORDER BY ref`,
			scope.at(0), scope.end(), min(count, pruneBatch))
	}
	counter := &pruned.Expired
	over := scope.Scope == Session && s.options.SessionOver != nil && s.options.SessionOver(scope.Key)
	if over && scope.Facts == 0 {
		_, err := tx.Exec(ctx, `DELETE FROM scopes WHERE id = $1`, scope.ID)
		return false, err
	}
	expired := `AND invalid_at <= now()`
	if over {
		expired = ""
	}
	rows, err := choose(expired, pruneBatch)
	if excess := scope.Facts - int64(s.options.MaxFacts); err == nil && len(rows) == 0 && s.options.MaxFacts > 0 && excess > 0 {
		counter = &pruned.Evicted
		rows, err = choose(`ORDER BY confidence, stored_at, ref`, excess)
	}
	if err != nil || len(rows) == 0 {
		return false, err
	}
	path, err := archive(s.options.ArchiveDir(), rows)
	if err != nil {
		return false, fmt.Errorf("its facts stay, as they could not be archived: %w", err)
	}
	*counter += len(rows)
	pruned.Archives = append(pruned.Archives, path)
	return true, remove(ctx, tx, scope, column(rows, func(r row) ref { return r.Ref }))
}

// archive returns only once a whole file is on disk under its final name.
func archive(dir string, rows []row) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	file, err := os.CreateTemp(dir, time.Now().UTC().Format("20060102T150405Z")+"-*.partial")
	if err != nil {
		return "", err
	}
	defer os.Remove(file.Name())
	packed := gzip.NewWriter(file)
	if err := errors.Join(writeLines(packed, rows), packed.Close(), file.Sync(), file.Close()); err != nil {
		return "", err
	}
	path := strings.TrimSuffix(file.Name(), ".partial") + ".jsonl.gz"
	if err := os.Rename(file.Name(), path); err != nil {
		return "", err
	}
	return path, errors.Join(syncDir(dir), syncDir(filepath.Dir(dir)))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

package memory

import (
	"cmp"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Import stores a file of JSON lines as Remember would, or none of it if a line is bad.
// The keys serve for lines without a scope_key; name is for messages.
func (s *Store) Import(ctx context.Context, name string, input io.Reader, keys Keys) (Stored, error) {
	records, err := readLines(name, input, keys)
	if err != nil {
		return Stored{}, fmt.Errorf("nothing was imported: %w", err)
	}
	return s.writeAll(ctx, records, overwrite)
}

// Restore brings back the facts of archive files, as they were. It changes no fact that is stored now.
func (s *Store) Restore(ctx context.Context, paths ...string) (Stored, error) {
	var all []record
	for _, path := range paths {
		records, err := readArchive(path)
		if err != nil {
			return Stored{}, err
		}
		all = append(all, records...)
	}
	return s.writeAll(ctx, all, keepStored)
}

func readArchive(path string) ([]record, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lines, err := gzip.NewReader(file)
	if err != nil {
		return nil, invalid("%s is not an archive (%w); use `memory import` for plain lines", path, err)
	}
	return readLines(path, lines, Keys{})
}

// writeAll takes a transaction for each few thousand facts, so that no run waits long for its scope.
func (s *Store) writeAll(ctx context.Context, records []record, rule precedence) (total Stored, err error) {
	var places []Place
	grouped := map[Place][]record{}
	for _, r := range records {
		if grouped[r.Place] == nil {
			places = append(places, r.Place)
		}
		grouped[r.Place] = append(grouped[r.Place], r)
	}
	for _, place := range places {
		for some := range slices.Chunk(grouped[place], blockSize) {
			stored, err := s.write(ctx, some, rule)
			if err != nil {
				return total, fmt.Errorf("stopped after %d new facts: %w; it is safe to run this again", total.Added, err)
			}
			total.add(stored)
		}
	}
	return total, nil
}

// Export writes the facts of the given places, or else all facts, as lines that Import reads. It is for the owner alone.
func (s *Store) Export(ctx context.Context, output io.Writer, places ...Place) error {
	shelves, err := s.catalogue(ctx, places...)
	if err != nil {
		return err
	}
	for _, scope := range shelves {
		for from := scope.at(0); from < scope.end(); from += blockSize {
			var rows []row
			if err := s.within(ctx, scope.Keys(), func(tx pgx.Tx) error {
				rows, err = query[row](ctx, tx, `SELECT `+rowColumns+` WHERE ref >= $1 AND ref < $2 ORDER BY ref`, from, from+blockSize)
				return err
			}); err != nil {
				return err
			}
			if err := writeLines(output, rows); err != nil {
				return err
			}
		}
	}
	return nil
}

// Holding says how many facts a place has.
type Holding struct {
	Place
	Facts int64 `json:"facts"`
	// Model made its vectors, and Embedded tells whether that has seen every fact.
	Model    string `json:"model"`
	Embedded bool   `json:"embedded"`
}

// Holdings lists the places that have facts. It is for the owner alone.
func (s *Store) Holdings(ctx context.Context) ([]Holding, error) {
	shelves, err := s.catalogue(ctx)
	if err != nil {
		return nil, err
	}
	var models []model
	err = s.within(ctx, Keys{}, func(tx pgx.Tx) error {
		models, err = query[model](ctx, tx, `SELECT id, name, probe FROM models`)
		return err
	})
	return column(shelves, func(scope shelf) Holding {
		holding := Holding{Place: scope.Place, Facts: scope.Facts, Embedded: scope.Embedded == scope.Written}
		if i := slices.IndexFunc(models, func(m model) bool { return m.ID == scope.ModelID }); i >= 0 {
			holding.Model = fmt.Sprintf("%s, %d dimensions", cmp.Or(models[i].Name, "unnamed"), len(models[i].Probe))
		}
		return holding
	}), err
}

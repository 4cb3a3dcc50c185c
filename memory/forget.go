package memory

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Forget deletes the facts of a place that have these ids, without archiving them.
// If one of the ids is not there, it deletes nothing and says which scopes have it.
func (s *Store) Forget(ctx context.Context, place Place, ids []string) error {
	missing := ""
	err := s.locked(ctx, place, func(tx pgx.Tx, scope shelf) error {
		refs := make([]ref, len(ids))
		for i, id := range ids {
			var err error
			if refs[i], err = lookUp(ctx, tx, scope, id); err != nil {
				return err
			} else if refs[i] == 0 {
				missing = id
				return invalid("%s has no fact %q", place, id)
			}
		}
		return remove(ctx, tx, scope, refs)
	})
	if missing != "" {
		if other, found := s.locate(ctx, missing); found {
			return invalid("%w; %s has one, so name that scope", err, other)
		}
	}
	return err
}

// ForgetAll deletes every fact of a place, without archiving them, and returns how many there were.
func (s *Store) ForgetAll(ctx context.Context, place Place) (count int, err error) {
	err = s.locked(ctx, place, func(tx pgx.Tx, scope shelf) error {
		var refs []ref
		if err := tx.QueryRow(ctx, `SELECT ARRAY(SELECT ref FROM facts WHERE ref BETWEEN $1 AND $2 ORDER BY ref)`,
			scope.at(0), scope.end()).Scan(&refs); err != nil {
			return err
		}
		count = len(refs)
		return remove(ctx, tx, scope, refs)
	})
	return count, err
}

// lookUp returns zero for an id that the scope lacks.
func lookUp(ctx context.Context, tx pgx.Tx, scope shelf, id string) (found ref, err error) {
	err = tx.QueryRow(ctx, `SELECT coalesce((SELECT ref FROM facts WHERE id = $1 AND scope_id = $2), 0)`, id, scope.ID).Scan(&found)
	return found, err
}

// locate serves only as a hint, so a failure counts as not found.
func (s *Store) locate(ctx context.Context, id string) (Place, bool) {
	shelves, _ := s.catalogue(ctx)
	for _, scope := range shelves {
		var found ref
		err := s.within(ctx, scope.Keys(), func(tx pgx.Tx) (err error) {
			found, err = lookUp(ctx, tx, scope, id)
			return err
		})
		if err != nil || found != 0 {
			return scope.Place, err == nil
		}
	}
	return Place{}, false
}

package memory

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Scope says who may read a fact.
type Scope string

// The scopes.
const (
	Project Scope = "project"
	Session Scope = "session"
	Global  Scope = "global"
)

// Keys say whose facts are in reach, beside the global ones. An empty key reaches nothing.
// They come from the engine or its owner, never from a model or a repository.
type Keys struct{ Project, Session string }

// Place is one scope with its key.
type Place struct {
	Scope Scope  `json:"scope"`
	Key   string `json:"scope_key"`
}

func (p Place) String() string {
	if p.Scope == Global {
		return "the global scope"
	}
	return fmt.Sprintf("%s %q", p.Scope, p.Key)
}

// Place picks the key that belongs to a scope.
func (k Keys) Place(scope Scope) Place {
	switch scope {
	case Project:
		return Place{scope, k.Project}
	case Session:
		return Place{scope, k.Session}
	default:
		return Place{Scope: scope}
	}
}

// Check refuses an unknown scope and a missing or unusable key.
func (p Place) Check() error {
	switch {
	case p.Scope != Project && p.Scope != Session && p.Scope != Global:
		return invalid("%q is no scope; use project, session or global", p.Scope)
	case p.Scope != Global && p.Key == "":
		return invalid("a %s fact needs a key; give its scope_key, or --%[1]s KEY", p.Scope)
	}
	return checkName("scope key", p.Key)
}

// Keys reach this place and the global one.
func (p Place) Keys() Keys {
	if p.Scope == Session {
		return Keys{Session: p.Key}
	}
	return Keys{Project: p.Key}
}

// ref identifies a fact: its scope's id above its position in the order of writing.
type ref = int64

// shelf is a row of the scopes table.
type shelf struct {
	Place
	ID, Written, Facts, Terms, ModelID, Embedded int64
}

const shelfColumns = "kind, key, id, written, facts, terms, model_id, embedded"

func (s shelf) at(position int64) ref { return s.ID<<32 | position }

func (s shelf) end() ref { return s.at(s.Written) }

// enter takes on the role and the keys. They end with the transaction, so a pooled
// connection carries nothing over. The planner's settings hold it to the indexes, since the
// policies spoil its estimates.
func (s *Store) enter(ctx context.Context, tx pgx.Tx, keys Keys) error {
	_, err := tx.Exec(ctx, `SELECT set_config('role', $1, true), set_config('search_path', $2, true),
		set_config('autonomic.project', $3, true), set_config('autonomic.session', $4, true),
		set_config('jit', 'off', true), set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
		set_config('plan_cache_mode', 'force_generic_plan', true),
		set_config('max_parallel_workers_per_gather', '0', true)`,
		s.session.role, s.session.searchPath, keys.Project, keys.Session)
	return err
}

// within runs work in a transaction that sees only what the keys reach.
func (s *Store) within(ctx context.Context, keys Keys, work func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if err := s.enter(ctx, tx, keys); err != nil {
			return err
		}
		return work(tx)
	})
}

// locked runs work as the only writer of a place, which it creates if need be.
func (s *Store) locked(ctx context.Context, place Place, work func(pgx.Tx, shelf) error) error {
	return s.within(ctx, place.Keys(), func(tx pgx.Tx) error {
		const lock = `SELECT ` + shelfColumns + ` FROM scopes WHERE kind = $1 AND key = $2 FOR UPDATE`
		const create = `INSERT INTO scopes (kind, key) VALUES ($1, $2)
			ON CONFLICT (kind, key) DO UPDATE SET key = excluded.key RETURNING ` + shelfColumns
		found, err := query[shelf](ctx, tx, lock, place.Scope, place.Key)
		if err == nil && len(found) == 0 {
			found, err = query[shelf](ctx, tx, create, place.Scope, place.Key)
		}
		if err != nil {
			return err
		}
		return work(tx, found[0])
	})
}

// catalogue lists the scopes that hold facts, among the given places or else all, for the owner's commands.
func (s *Store) catalogue(ctx context.Context, places ...Place) (shelves []shelf, err error) {
	err = s.within(ctx, Keys{}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SET LOCAL autonomic.catalogue = 'on'`); err != nil {
			return err
		}
		shelves, err = query[shelf](ctx, tx, `SELECT `+shelfColumns+` FROM scopes WHERE facts > 0 ORDER BY kind, key`)
		return err
	})
	return slices.DeleteFunc(shelves, func(scope shelf) bool { return len(places) > 0 && !slices.Contains(places, scope.Place) }), err
}

// query reads rows into structs, by position.
func query[T any](ctx context.Context, tx pgx.Tx, sql string, args ...any) ([]T, error) {
	rows, err := tx.Query(ctx, sql, args...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}

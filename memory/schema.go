package memory

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

//go:embed migrations/*.sql
var migrations embed.FS

// schema holds our tables. A superuser hands it to a role of the same name.
const schema = "autonomic_memory"

// session is what each transaction becomes.
type session struct {
	role       string // the schema's owner
	searchPath string // the schema, then pgvector's
}

// prepare checks the database and applies the migrations that it lacks.
func (s *Store) prepare(ctx context.Context) error {
	steps, err := fs.Glob(migrations, "migrations/*.sql")
	if err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('`+schema+`'))`); err != nil {
			return err
		}
		if err := s.findSession(ctx, tx); errors.Is(err, pgx.ErrNoRows) {
			if err := s.install(ctx, tx); err != nil {
				return err
			}
		} else if err != nil {
			return err
		}
		var version int
		if err := s.enter(ctx, tx, Keys{}); err != nil {
			return err
		}
		if err := tx.QueryRow(ctx, `SELECT version FROM schema_version`).Scan(&version); err != nil {
			return err
		}
		if version > len(steps) {
			return fmt.Errorf("its format is version %d and this Autonomic knows %d; upgrade Autonomic", version, len(steps))
		}
		for _, name := range steps[version:] {
			step, err := migrations.ReadFile(name)
			if err != nil {
				return err
			}
			if _, err := tx.Exec(ctx, string(step)+"UPDATE schema_version SET version = version + 1"); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	})
}

func (s *Store) findSession(ctx context.Context, tx pgx.Tx) error {
	var bypasses, recent bool
	err := tx.QueryRow(ctx, `
		SELECT rolname, rolsuper OR rolbypassrls, nspname || ', ' || extnamespace::regnamespace,
		       string_to_array(extversion, '.')::int[] >= '{0,7}'
		FROM pg_namespace JOIN pg_roles r ON r.oid = nspowner, pg_extension
		WHERE nspname = '`+schema+`' AND extname = 'vector' AND EXISTS (
			SELECT FROM pg_class WHERE relnamespace = pg_namespace.oid AND relname = 'schema_version')`,
	).Scan(&s.session.role, &bypasses, &s.session.searchPath, &recent)
	switch {
	case err != nil:
		return err
	case bypasses:
		return fmt.Errorf("the role %q owns the schema %s and can bypass row-level security; "+
			"give the schema and its tables to a role that is NOSUPERUSER NOBYPASSRLS", s.session.role, schema)
	case !recent:
		return errors.New("pgvector is older than 0.7; upgrade it, then run ALTER EXTENSION vector UPDATE")
	}
	return nil
}

// install creates the extension, the schema and, for a user whom no policy binds, a role that one does.
func (s *Store) install(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, `CREATE EXTENSION IF NOT EXISTS vector`); err != nil {
		return fmt.Errorf("%w; install pgvector on the server, and have a superuser run CREATE EXTENSION vector in this database", err)
	}
	_, err := tx.Exec(ctx, `DO $$ BEGIN
		IF to_regnamespace('`+schema+`') IS NOT NULL THEN
			NULL;
		ELSIF (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user) THEN
			IF to_regrole('`+schema+`') IS NULL THEN
				CREATE ROLE `+schema+` NOLOGIN NOSUPERUSER NOBYPASSRLS;
			END IF;
			GRANT `+schema+` TO current_user;
			CREATE SCHEMA `+schema+` AUTHORIZATION `+schema+`;
		ELSE
			CREATE SCHEMA `+schema+`;
		END IF;
		PERFORM set_config('role', pg_get_userbyid(nspowner), true) FROM pg_namespace WHERE nspname = '`+schema+`';
		CREATE TABLE `+schema+`.schema_version AS SELECT 0 AS version;
	END $$`)
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok && refused.Code == "42501" {
		return fmt.Errorf("%w; connect as the database's owner, or have a superuser run CREATE SCHEMA %s AUTHORIZATION <user>", err, schema)
	} else if err != nil {
		return err
	}
	return s.findSession(ctx, tx)
}

package backend

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	serverconfig "go.temporal.io/server/common/config"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	schema "go.temporal.io/server/schema/sqlite"
	"google.golang.org/protobuf/types/known/durationpb"
)

// storeVersion is stamped on both database files, because the server neither checks nor migrates its
// SQLite schema. It stands for Temporal's schemas 0.11 and 0.1. A test fails when those change: raise
// it then, and migrate in prepare.
const storeVersion = 1

// retention is how long the Web UI can show a finished run. The engine's own record has no limit.
const retention = 7 * 24 * time.Hour

// database is one SQLite file. The run list has a file of its own so that its slow writes never hold up
// the single connection on which runs make progress.
type database struct {
	path string
	// holds picks this file's share of the schema's statements.
	holds func(statement string) bool
}

// openStore creates or checks the server's databases in dir.
func openStore(ctx context.Context, dir, namespace string) (serverconfig.Persistence, error) {
	runs := database{filepath.Join(dir, "history.db"), func(statement string) bool { return !isVisibility(statement) }}
	list := database{filepath.Join(dir, "visibility.db"), func(statement string) bool {
		return isVisibility(statement) && !isRareIndex(statement)
	}}
	persistence := serverconfig.Persistence{
		DefaultStore:     "history",
		VisibilityStore:  "visibility",
		NumHistoryShards: 1,
		DataStores:       map[string]serverconfig.DataStore{"history": {SQL: runs.config()}, "visibility": {SQL: list.config()}},
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return persistence, err
	}
	for _, db := range []database{runs, list} {
		if err := db.prepare(ctx); err != nil {
			return persistence, fmt.Errorf("%s: %w", db.path, err)
		}
	}
	created, err := schema.NewNamespaceConfig(clusterName, namespace, false, nil)
	if err != nil {
		return persistence, err
	}
	created.Detail.Config.Retention = durationpb.New(retention)
	return persistence, schema.CreateNamespaces(runs.config(), created)
}

func isVisibility(statement string) bool { return strings.Contains(statement, "_visibility") }

// isRareIndex matches the indexes, one a searchable column, that pay off only with millions of runs.
// Each would be rewritten whenever a run starts or ends.
func isRareIndex(statement string) bool {
	return strings.HasPrefix(statement, "CREATE INDEX by_") &&
		!strings.HasPrefix(statement, "CREATE INDEX by_status ") &&
		!strings.HasPrefix(statement, "CREATE INDEX by_workflow_id ")
}

func (d database) config() *serverconfig.SQL {
	return &serverconfig.SQL{
		PluginName:   sqliteplugin.PluginName,
		DatabaseName: d.uriPath(),
		ConnectAttributes: map[string]string{
			"mode":               "rw",
			"journal_mode":       "wal",
			"synchronous":        "full",
			"busy_timeout":       "10000",
			"journal_size_limit": "16777216",
		},
	}
}

func (d database) uriPath() string { return (&url.URL{Path: d.path}).EscapedPath() }

// prepare checks the file's stamp, or writes schema and stamp in one transaction.
func (d database) prepare(ctx context.Context) (err error) {
	db, err := sql.Open("sqlite", "file:"+d.uriPath()+"?_pragma=busy_timeout=10000")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return d.unreadable(err)
	}
	defer func() { _ = tx.Rollback() }() // does nothing after a commit
	var version int
	if err := tx.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version); err != nil {
		return d.unreadable(err)
	}
	if version > storeVersion {
		return fmt.Errorf("written by a newer release (format %d; this one reads %d): upgrade Autonomic, or use another AUTONOMIC_HOME", version, storeVersion)
	}
	if version == storeVersion {
		return nil
	}
	err = schema.SetupSchemaOnDB(schemaWriter{write: func(statement string) error {
		if !d.holds(statement) {
			return nil
		}
		_, err := tx.ExecContext(ctx, statement)
		return err
	}})
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, fmt.Sprintf("PRAGMA user_version = %d", storeVersion)); err != nil {
		return err
	}
	return tx.Commit()
}

func (d database) unreadable(err error) error {
	return fmt.Errorf("%w: check the disk, then restore %s from a backup, or move it away to start again without the unfinished runs", err, filepath.Dir(d.path))
}

// schemaWriter receives the schema's statements, which Temporal hands only to an AdminDB's Exec.
type schemaWriter struct {
	sqlplugin.AdminDB
	write func(statement string) error
}

func (w schemaWriter) Exec(statement string, _ ...any) error { return w.write(statement) }

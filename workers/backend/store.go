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
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/persistence"
	"go.temporal.io/server/common/persistence/serialization"
	serversql "go.temporal.io/server/common/persistence/sql"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/common/resolver"
	schema "go.temporal.io/server/schema/sqlite"
	"go.temporal.io/server/service/history/tasks"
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

// store is the server's state on disk.
type store struct{ history, visibility database }

// openStore creates or checks the databases in dir.
func openStore(ctx context.Context, dir, namespace string) (*store, error) {
	s := &store{
		history: database{filepath.Join(dir, "history.db"), func(statement string) bool { return !isVisibility(statement) }},
		visibility: database{filepath.Join(dir, "visibility.db"), func(statement string) bool {
			return isVisibility(statement) && !isRareIndex(statement)
		}},
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for _, db := range []database{s.history, s.visibility} {
		if err := db.prepare(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", db.path, err)
		}
	}
	created, err := schema.NewNamespaceConfig(clusterName, namespace, false, nil)
	if err != nil {
		return nil, err
	}
	created.Detail.Config.Retention = durationpb.New(retention)
	return s, schema.CreateNamespaces(s.history.config(), created)
}

func (s *store) persistence() serverconfig.Persistence {
	return serverconfig.Persistence{
		DefaultStore:     "history",
		VisibilityStore:  "visibility",
		NumHistoryShards: 1,
		DataStores:       map[string]serverconfig.DataStore{"history": {SQL: s.history.config()}, "visibility": {SQL: s.visibility.config()}},
	}
}

// timersReadUpTo returns the time before which the server will put no new timer.
func (s *store) timersReadUpTo(ctx context.Context) (time.Time, error) {
	db, err := serversql.NewSQLDB(sqlplugin.DbKindMain, s.history.config(), resolver.NewNoopResolver(), log.NewNoopLogger(), metrics.NoopMetricsHandler)
	if err != nil {
		return time.Time{}, err
	}
	defer db.Close()
	row, err := db.SelectFromShards(ctx, sqlplugin.ShardsFilter{ShardID: 1})
	if errors.Is(err, sql.ErrNoRows) {
		return time.Time{}, nil
	}
	if err != nil {
		return time.Time{}, err
	}
	shard, err := serialization.NewSerializer().ShardInfoFromBlob(persistence.NewDataBlob(row.Data, row.DataEncoding))
	return shard.GetQueueStates()[tasks.CategoryIDTimer].GetExclusiveReaderHighWatermark().GetFireTime().AsTime(), err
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

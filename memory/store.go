// Package memory keeps scoped facts in Postgres, and routes the few that bear on a task.
//
// Every statement runs as a role that is subject to row-level security, in a transaction that
// names one project and one session. So a query that forgets its filter still sees no other.
// That protects against our own mistakes, not against whoever holds the database's password.
package memory

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"autonomic/memory/cluster"
)

// Options are a store's settings.
type Options struct {
	// Dir holds the private cluster and the archive.
	Dir string
	// DatabaseURL names a server. Empty selects the private cluster.
	DatabaseURL string
	// Embedder is nil where full text serves alone.
	Embedder Embedder
	// MinConfidence keeps less certain facts from being routed.
	MinConfidence float64
	// MaxFacts is each scope's quota. Zero sets none.
	MaxFacts int
	// MaxFactsPerReader is how many different facts one Budget.Reader may be shown.
	MaxFactsPerReader int
	// SessionOver tells a prune which sessions nobody can read any more. Nil keeps them all.
	SessionOver func(key string) bool
	// ExactSearch scores every vector of a large scope, to measure what its sketches miss.
	ExactSearch bool
}

// Store is an open memory. It is safe for concurrent use, also by several processes.
type Store struct {
	options  Options
	cluster  *cluster.Cluster // nil with a DatabaseURL
	pool     *pgxpool.Pool
	session  session
	model    atomic.Pointer[model] // the last one seen
	sketches sketchCache
	work     chan struct{} // wakes KeepEmbedded
}

// Available says what to install if memory cannot work here. It starts and contacts nothing.
func Available(options Options) error {
	if options.DatabaseURL != "" {
		return nil
	}
	_, err := cluster.Find(os.Getenv("PATH"))
	return err
}

// Open connects, starting the private cluster if need be, and brings the schema up to date.
func Open(ctx context.Context, options Options) (*Store, error) {
	s := &Store{options: options, work: make(chan struct{}, 1)}
	config, err := s.poolConfig()
	if err != nil {
		return nil, err
	}
	if s.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err == nil {
		err = s.prepare(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open memory: %w", err), s.Close())
	}
	return s, nil
}

// Close disconnects. The private cluster ends with its last user.
func (s *Store) Close() error {
	if s.pool != nil {
		s.pool.Close()
	}
	if s.cluster == nil {
		return nil
	}
	return s.cluster.Leave()
}

func (s *Store) poolConfig() (*pgxpool.Config, error) {
	if s.options.DatabaseURL != "" {
		config, err := pgxpool.ParseConfig(s.options.DatabaseURL)
		if err != nil {
			// The parser's own message may quote the password.
			return nil, errors.New("database_url under [brain] cannot be read; write it as " +
				"postgres://USER:PASSWORD@HOST:5432/DATABASE, with signs in the password percent-encoded")
		}
		if config.ConnConfig.ConnectTimeout == 0 {
			config.ConnConfig.ConnectTimeout = 10 * time.Second
		}
		return config, nil
	}
	// Every setting is given, because the PG* variables are meant for the user's own databases.
	config, err := pgxpool.ParseConfig("host=/private port=5432 dbname=postgres sslmode=disable connect_timeout=0 " +
		"target_session_attrs=any pool_max_conns=8 user=" + cluster.User)
	if err != nil {
		return nil, err
	}
	if s.cluster, err = cluster.Join(filepath.Join(s.options.Dir, "postgres")); err != nil {
		return nil, err
	}
	clear(config.ConnConfig.RuntimeParams)
	config.ConnConfig.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) { return s.cluster.Dial(ctx) }
	return config, nil
}

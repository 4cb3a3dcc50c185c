// Package brain gives the engine and the command line their memory, as the settings describe it.
package brain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"autonomic/activities/record"
	"autonomic/config"
	"autonomic/memory"
	"autonomic/memory/embedding"
)

// KeySecret is the optional secret that the embedding endpoint gets as a bearer token.
const KeySecret = "EMBEDDING_API_KEY"

// outagePatience is how long a call waits for Postgres to come back.
const outagePatience = 15 * time.Second

// Options turns the settings into a store's.
func Options(cfg *config.Config) (memory.Options, error) {
	options := memory.Options{
		Dir:               cfg.Path("memory"),
		DatabaseURL:       cfg.Brain.DatabaseURL,
		MinConfidence:     cfg.Brain.MinConfidence,
		MaxFacts:          cfg.Brain.MaxFacts,
		MaxFactsPerReader: cfg.Brain.MaxFactsPerRun,
		SessionOver:       func(key string) bool { return sessionOver(record.Home(cfg.Home), key) },
	}
	if cfg.LLM.EmbeddingURL == "" {
		return options, nil
	}
	key, err := cfg.Secret(KeySecret)
	if err != nil && !errors.Is(err, config.ErrNoSecret) {
		return options, err
	}
	options.Embedder, err = embedding.New(cfg.LLM.EmbeddingURL, cfg.LLM.EmbeddingModel, key)
	return options, err
}

// Available says what to install if memory cannot work here. It starts and contacts nothing.
func Available(cfg *config.Config) error {
	return memory.Available(memory.Options{DatabaseURL: cfg.Brain.DatabaseURL})
}

// InUse reports whether there can be any facts, so that nobody starts Postgres for none.
func InUse(cfg *config.Config) bool {
	_, err := os.Stat(cfg.Path("memory", "postgres", "data"))
	return err == nil || cfg.Brain.DatabaseURL != ""
}

// Open opens the store for one command. The caller closes it.
func Open(ctx context.Context, cfg *config.Config) (*memory.Store, error) {
	options, err := Options(cfg)
	if err != nil {
		return nil, err
	}
	if err := cfg.MakeHome(); err != nil {
		return nil, err
	}
	return memory.Open(ctx, options)
}

// TryEmbedding asks the configured endpoint for one vector, and returns its size.
func TryEmbedding(ctx context.Context, cfg *config.Config) (int, error) {
	options, err := Options(cfg)
	if err != nil || options.Embedder == nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	vectors, err := options.Embedder.Embed(ctx, []string{"hello"})
	if err != nil {
		return 0, err
	}
	return len(vectors[0]), nil
}

// Brain is a long-lived process's memory. It opens on first need, and embeds in the background from then on.
type Brain struct {
	cfg        *config.Config
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	mu    sync.Mutex
	store *memory.Store
}

// New opens nothing yet.
func New(cfg *config.Config) *Brain {
	b := &Brain{cfg: cfg}
	b.life, b.end = context.WithCancel(context.Background())
	return b
}

// Store returns the open store. After a failure, the next call tries again.
func (b *Brain) Store(ctx context.Context) (*memory.Store, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.life.Err(); err != nil || b.store != nil {
		return b.store, err
	}
	store, err := Open(ctx, b.cfg)
	if err != nil {
		return nil, err
	}
	b.store = store
	b.background.Go(func() { store.KeepEmbedded(b.life) })
	return store, nil
}

// Attend opens the store in the background once there are facts, whoever stored them. They are
// then embedded without a run asking, and the command line finds Postgres already running.
func (b *Brain) Attend() {
	b.background.Go(func() {
		for pause := time.Second; b.life.Err() == nil; {
			if InUse(b.cfg) {
				_, err := b.Store(b.life)
				if err == nil || b.life.Err() != nil {
					return
				}
				slog.Warn("memory is not available", "error", err)
				pause = min(4*pause, time.Hour)
			}
			select {
			case <-b.life.Done():
			case <-time.After(pause):
			}
		}
	})
}

// Route is route_task: the one way in which a node, an agent or an MCP client reads memory.
// The reader names the run or the client, whose cap the answer counts against.
func (b *Brain) Route(ctx context.Context, reader string, keys memory.Keys, task string, maxTokens int) (memory.Routed, error) {
	if reader == "" {
		return memory.Routed{}, errors.New("internal error: route_task has no reader")
	}
	return patiently(ctx, b, func(store *memory.Store) (memory.Routed, error) {
		return store.Route(ctx, keys, task, memory.Budget{Tokens: maxTokens, Reader: reader})
	})
}

// Remember stores a fact and returns its id.
func (b *Brain) Remember(ctx context.Context, keys memory.Keys, fact memory.Fact) (string, error) {
	return patiently(ctx, b, func(store *memory.Store) (string, error) { return store.Remember(ctx, keys, fact) })
}

// Prune archives and deletes what has expired or exceeds a quota. It starts no Postgres where there are no facts.
func (b *Brain) Prune(ctx context.Context) (memory.Pruned, error) {
	if !InUse(b.cfg) {
		return memory.Pruned{}, nil
	}
	return patiently(ctx, b, func(store *memory.Store) (memory.Pruned, error) { return store.Prune(ctx) })
}

// patiently rides out a restart of Postgres. The call must be safe to repeat.
func patiently[T any](ctx context.Context, b *Brain, call func(*memory.Store) (T, error)) (result T, err error) {
	deadline := time.Now().Add(outagePatience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		var store *memory.Store
		if store, err = b.Store(ctx); err == nil {
			result, err = call(store)
		}
		if !memory.Outage(err) {
			return result, err
		}
		if time.Now().After(deadline) {
			return result, fmt.Errorf("memory's Postgres has been away for %s; start it, or correct database_url under [brain]: %w", outagePatience, err)
		}
		select {
		case <-ctx.Done():
			return result, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// Close ends the background work and closes the store.
func (b *Brain) Close() error {
	b.end()
	b.mu.Lock()
	store := b.store
	b.store = nil
	b.mu.Unlock()
	b.background.Wait()
	if store == nil {
		return nil
	}
	return store.Close()
}

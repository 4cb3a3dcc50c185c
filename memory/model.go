package memory

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"

	"autonomic/memory/embedding"
	"autonomic/memory/words"
)

// Embedder turns texts into vectors of one size. An error that is embedding.ErrRefused blames the texts.
type Embedder interface {
	Model() string
	Embed(ctx context.Context, texts []string) ([][]float32, error)
}

const (
	// probe goes along with every request. llama.cpp answers to any model name, so only
	// the vector shows that the model behind the endpoint has changed.
	probe = "the same model"
	// probeTolerance, a squared distance, allows for rounding and batching, which move a vector far less than a new model.
	probeTolerance = 0.02
	// embedTokens stays under the 512 that small models and llama.cpp's batches take.
	embedTokens = 384
	// maxDimensions is what pgvector stores.
	maxDimensions = 16_000
)

// model is a row of the models table.
type model struct {
	ID    int64
	Name  string
	Probe []float32
}

func (m *model) is(name string, mark []float32) bool {
	if m == nil || m.Name != name || len(m.Probe) != len(mark) {
		return false
	}
	var distance float32
	for i, x := range mark {
		distance += (x - m.Probe[i]) * (x - m.Probe[i])
	}
	return distance < probeTolerance
}

// embed returns unit vectors for texts, each cut to a number of tokens, and the one for the probe.
func (s *Store) embed(ctx context.Context, tokens int, texts ...string) (vectors [][]float32, mark []float32, err error) {
	input := column(texts, func(text string) string { return words.Summarize(words.Flat(text), nil, tokens) })
	if vectors, err = s.options.Embedder.Embed(ctx, append(input, probe)); err != nil {
		return nil, nil, err
	}
	return column(vectors[:len(texts)], unit), unit(vectors[len(texts)]), nil
}

// embedOne shortens a text until the endpoint takes it. It returns no vector for a text that
// the endpoint refuses at any length while it takes the probe.
func (s *Store) embedOne(ctx context.Context, text string) (vector, mark []float32, err error) {
	for tokens := embedTokens; tokens >= minSummaryTokens; tokens /= 4 {
		vectors, mark, err := s.embed(ctx, tokens, text)
		if err == nil {
			return vectors[0], mark, nil
		} else if !errors.Is(err, embedding.ErrRefused) {
			return nil, nil, err
		}
	}
	_, mark, err = s.embed(ctx, 0)
	return nil, mark, err
}

// identify finds or records the model that gave this vector for the probe.
func (s *Store) identify(ctx context.Context, mark []float32) (*model, error) {
	name := s.options.Embedder.Model()
	if last := s.model.Load(); last.is(name, mark) {
		return last, nil
	}
	m := &model{Name: name, Probe: mark}
	err := s.within(ctx, Keys{}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `LOCK models IN EXCLUSIVE MODE`); err != nil {
			return err
		}
		known, err := query[model](ctx, tx, `SELECT id, name, probe FROM models ORDER BY id`)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(known, func(k model) bool { return k.is(name, mark) }); i >= 0 {
			m = &known[i]
			return nil
		}
		return tx.QueryRow(ctx, `INSERT INTO models (name, probe) VALUES ($1, $2) RETURNING id`, name, mark).Scan(&m.ID)
	})
	if err == nil {
		s.model.Store(m)
		s.wake()
	}
	return m, err
}

// unit scales a vector to length 1, so that an inner product is a cosine.
func unit(vector []float32) []float32 {
	vector = vector[:min(len(vector), maxDimensions)]
	var squares float64
	for _, x := range vector {
		squares += float64(x) * float64(x)
	}
	length := max(math.Sqrt(squares), math.SmallestNonzeroFloat32)
	return column(vector, func(x float32) float32 { return float32(float64(x) / length) })
}

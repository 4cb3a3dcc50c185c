package memory

import (
	"context"
	"errors"
	"fmt"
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
	// maxDimensions is what pgvector indexes. Longer vectors are cut, which models of that size are trained to bear.
	maxDimensions = 4000
)

// model is a row of the models table.
type model struct {
	ID    int64
	Name  string
	Probe []float32
}

func (m *model) is(name string, probe []float32) bool {
	if m == nil || m.Name != name || len(m.Probe) != len(probe) {
		return false
	}
	var distance float32
	for i, x := range probe {
		distance += (x - m.Probe[i]) * (x - m.Probe[i])
	}
	return distance < probeTolerance
}

// indexed is the expression that this model's HNSW indexes are built on.
func (m *model) indexed() string { return fmt.Sprintf("(vector::halfvec(%d))", len(m.Probe)) }

// embed returns unit vectors for texts, each cut to a number of tokens, and the model that made them.
func (s *Store) embed(ctx context.Context, tokens int, texts ...string) (*model, [][]float32, error) {
	input := column(texts, func(text string) string { return words.Summarize(words.Flat(text), nil, tokens) })
	vectors, err := s.options.Embedder.Embed(ctx, append(input, probe))
	if err != nil {
		return nil, nil, err
	}
	vectors = column(vectors, unit)
	m, err := s.identify(ctx, vectors[len(texts)])
	return m, vectors[:len(texts)], err
}

// embedOne shortens a text until the endpoint takes it. It returns no vector for a text that
// the endpoint refuses at any length while it takes the probe.
func (s *Store) embedOne(ctx context.Context, text string) (*model, []float32, error) {
	for tokens := embedTokens; tokens >= minSummaryTokens; tokens /= 4 {
		m, vectors, err := s.embed(ctx, tokens, text)
		if err == nil {
			return m, vectors[0], nil
		} else if !errors.Is(err, embedding.ErrRefused) {
			return nil, nil, err
		}
	}
	m, _, err := s.embed(ctx, 0)
	return m, nil, err
}

// identify finds or records the model that gave this vector for the probe.
func (s *Store) identify(ctx context.Context, probe []float32) (*model, error) {
	name := s.options.Embedder.Model()
	if last := s.model.Load(); last.is(name, probe) {
		return last, nil
	}
	m := &model{Name: name, Probe: probe}
	err := s.within(ctx, Keys{}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `LOCK models IN EXCLUSIVE MODE`); err != nil {
			return err
		}
		known, err := query[model](ctx, tx, `SELECT id, name, probe FROM models ORDER BY id`)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(known, func(k model) bool { return k.is(name, probe) }); i >= 0 {
			m = &known[i]
			return nil
		}
		return tx.QueryRow(ctx, `INSERT INTO models (name, probe) VALUES ($1, $2) RETURNING id`, name, probe).Scan(&m.ID)
	})
	if err == nil {
		s.model.Store(m)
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

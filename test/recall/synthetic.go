package recall

import (
	"context"
	"hash/fnv"
	"math/rand/v2"
	"strings"
	"sync"
)

const (
	dimensions    = 384
	vocabulary    = 30_000
	topics        = 2000
	wordsPerTopic = 40
)

// Synthetic makes facts, tasks and vectors in bulk. Half of a text's words belong to one of
// 2,000 topics. The rest follow Zipf's law, so the commonest is in about half of all facts.
type Synthetic struct {
	random *rand.Rand
	common *rand.Zipf
}

// NewSynthetic gives the same texts for the same seed.
func NewSynthetic(seed uint64) *Synthetic {
	random := rand.New(rand.NewPCG(seed, 1))
	return &Synthetic{random, rand.NewZipf(random, 1.1, 2, vocabulary-1)}
}

// Text has this many words.
func (s *Synthetic) Text(length int) string {
	topic, words := s.random.Uint64N(topics), make([]string, length)
	for i := range words {
		number := s.common.Uint64()
		if i%2 == 0 {
			number = rand.NewPCG(topic, s.random.Uint64N(wordsPerTopic)).Uint64() % vocabulary
		}
		words[i] = spell(number)
	}
	return strings.Join(words, " ")
}

// spell uses consonants that no stemmer or stop list touches.
func spell(number uint64) string {
	const letters = "bcfghjkmpqrvwxz"
	word := ""
	for range 4 {
		word, number = word+string(letters[number%15]), number/15
	}
	return word
}

// Hashed is an embedder that sums a random vector for each word. Its name seeds them.
type Hashed struct {
	Name    string
	vectors sync.Map
}

// Model is its name.
func (h *Hashed) Model() string { return h.Name }

// Embed never fails.
func (h *Hashed) Embed(_ context.Context, texts []string) ([][]float32, error) {
	vectors := make([][]float32, len(texts))
	for i, text := range texts {
		vectors[i] = make([]float32, dimensions)
		seen := map[string]bool{}
		for word := range strings.FieldsSeq(text) {
			if !seen[word] {
				seen[word] = true
				for d, x := range h.vector(word) {
					vectors[i][d] += x
				}
			}
		}
	}
	return vectors, nil
}

func (h *Hashed) vector(word string) []float32 {
	if known, ok := h.vectors.Load(word); ok {
		return known.([]float32)
	}
	hash := fnv.New64a()
	hash.Write([]byte(h.Name + " " + word))
	random, vector := rand.New(rand.NewPCG(hash.Sum64(), 1)), make([]float32, dimensions)
	for d := range vector {
		vector[d] = float32(random.NormFloat64())
	}
	h.vectors.Store(word, vector)
	return vector
}

package sketch

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func dot(a, b []float32) (sum float32) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

// Models differ in how their vectors lie, and the shortlist must hold the nearest for all of them.
func TestTheBestGuessesHoldTheNearest(t *testing.T) {
	for name, coordinate := range map[string]func(r *rand.Rand, d int) float64{
		"spread evenly":      func(r *rand.Rand, _ int) float64 { return r.NormFloat64() },
		"in a narrow cone":   func(r *rand.Rand, d int) float64 { return 3*math.Sin(float64(d)) + r.NormFloat64() },
		"a few loud figures": func(r *rand.Rand, d int) float64 { return r.NormFloat64() * (1 + 30/float64(d+1)) },
		"mostly zero":        func(r *rand.Rand, _ int) float64 { return float64(r.IntN(25) / 24) },
	} {
		random := rand.New(rand.NewPCG(1, 2))
		vectors, labels := make([][]float32, 2020), make([]uint32, 2000)
		for i := range vectors {
			for d := range 384 {
				vectors[i] = append(vectors[i], float32(coordinate(random, d)))
			}
			length := float32(math.Sqrt(float64(dot(vectors[i], vectors[i]))))
			for d := range vectors[i] {
				vectors[i][d] /= length
			}
			labels[i%2000] = uint32(i % 2000)
		}
		s, missed := Build(labels, vectors[:2000]), 0
		for _, query := range vectors[2000:] {
			estimates, exact := make([]float32, 2000), make([]float32, 2000)
			s.Scan(Rotate(query), func(i uint32, estimate float32) { estimates[i], exact[i] = estimate, dot(query, vectors[i]) })
			best := func(scores []float32, count int) []uint32 {
				return slices.SortedFunc(slices.Values(labels), func(a, b uint32) int { return cmp.Compare(scores[b], scores[a]) })[:count]
			}
			guesses := best(estimates, 300)
			for _, i := range best(exact, 5) {
				if !slices.Contains(guesses, i) || math.Abs(float64(estimates[i]-exact[i])) > 0.15 {
					missed++
				}
			}
		}
		if missed > 2 {
			t.Errorf("%s: %d of 100 nearest vectors were missed", name, missed)
		}
	}
}

func TestWithout(t *testing.T) {
	s := Build([]uint32{4, 7, 9}, [][]float32{{1, 0}, {0, 0}, {-1, 0}}).Without(func(label uint32) bool { return label == 7 })
	var got []float64
	s.Scan(Rotate([]float32{1, 0}), func(label uint32, estimate float32) { got = append(got, float64(label), math.Round(float64(estimate))) })
	if want := []float64{4, 1, 9, -1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// Stored sketches depend on the rotation.
func TestTheRotationStaysTheSame(t *testing.T) {
	if got, want := Rotate([]float32{8, 16, 32, 64, 128, 256})[:4], (Query{5, -47, 29, -55}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

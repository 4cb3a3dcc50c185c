// Package sketch shrinks a block of vectors to a bit for each dimension, from which their inner
// products with a query can be estimated in nanoseconds. A search scans every sketch, and has
// pgvector score the best thousand exactly. Unlike a walk through an HNSW graph, a scan cannot lose
// its way, so it misses next to nothing however the vectors lie, and there is no index to build.
//
// The estimate is RaBitQ's (Gao and Long, 2024): the signs of a vector's rotated difference from
// the block's centre, and one factor that makes them unbiased.
package sketch

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
)

// Sketch is stored as it is, so its layout and the rotation change only with a migration.
// All of it is 32-bit words: the width, the rotated centre, and for each vector its label,
// its factor, its product with the centre and its signs.
type Sketch []byte

const (
	entryHeader = 12
	// levels is the precision of a query: four bits for each dimension.
	levels = 15
)

var order = binary.LittleEndian

// Build sketches one or more vectors of one size. Scan reports them by their labels.
func Build(labels []uint32, vectors [][]float32) Sketch {
	rotated := make([]Query, len(vectors))
	for i, vector := range vectors {
		rotated[i] = Rotate(vector)
	}
	centre := make([]float32, len(rotated[0]))
	for _, vector := range rotated {
		for d, x := range vector {
			centre[d] += x / float32(len(rotated))
		}
	}
	s := order.AppendUint32(nil, uint32(len(centre)))
	for _, x := range centre {
		s = order.AppendUint32(s, math.Float32bits(x))
	}
	signs := make([]byte, len(centre)/8)
	for i, vector := range rotated {
		clear(signs)
		var squares, sizes, withCentre float32
		for d, x := range vector {
			off := x - centre[d]
			squares, sizes, withCentre = squares+off*off, sizes+max(off, -off), withCentre+x*centre[d]
			signs[d/8] |= byte(^math.Float32bits(off)>>31) << (d % 8)
		}
		s = order.AppendUint32(s, labels[i])
		s = order.AppendUint32(s, math.Float32bits(squares/max(sizes, 1e-20)))
		s = order.AppendUint32(s, math.Float32bits(withCentre))
		s = append(s, signs...)
	}
	return s
}

// Without returns the sketch less the vectors whose labels are gone.
func (s Sketch) Without(gone func(label uint32) bool) Sketch {
	width, entries := s.split()
	kept := slices.Clone(s[:len(s)-len(entries)])
	for entry := range slices.Chunk(entries, entryHeader+width/8) {
		if !gone(order.Uint32(entry)) {
			kept = append(kept, entry...)
		}
	}
	return kept
}

// Scan estimates each vector's inner product with a query of the same size.
func (s Sketch) Scan(query Query, visit func(label uint32, estimate float32)) {
	width, entries := s.split()
	off := make([]float32, width)
	var shared, sum float32
	for d := range off {
		centre := number(s[4+4*d:])
		off[d] = query[d] - centre
		shared += off[d] * centre
	}
	low := slices.Min(off)
	step := max((slices.Max(off)-low)/levels, 1e-20)
	planes := make([][4]uint64, width/64)
	for d, x := range off {
		level := uint64((x-low)/step + 0.5)
		sum += low + step*float32(level)
		for p := range 4 {
			planes[d/64][p] |= level >> p & 1 << (d % 64)
		}
	}
	for size := entryHeader + width/8; len(entries) >= size; entries = entries[size:] {
		ones, weighted, signs := 0, 0, entries[entryHeader:size]
		for i := range planes {
			word, p := order.Uint64(signs[8*i:]), &planes[i]
			ones += bits.OnesCount64(word)
			weighted += bits.OnesCount64(word&p[0]) + 2*bits.OnesCount64(word&p[1]) + 4*bits.OnesCount64(word&p[2]) + 8*bits.OnesCount64(word&p[3])
		}
		signed := 2*(low*float32(ones)+step*float32(weighted)) - sum
		visit(order.Uint32(entries), shared+number(entries[8:])+number(entries[4:])*signed)
	}
}

func (s Sketch) split() (width int, entries []byte) {
	width = int(order.Uint32(s))
	return width, s[4+4*width:]
}

func number(b []byte) float32 { return math.Float32frombits(order.Uint32(b)) }

// Query is a rotated vector.
type Query []float32

// Rotate spreads a vector evenly over a power of two of dimensions, keeping inner products:
// fixed, scrambled signs and then the Walsh-Hadamard transform.
func Rotate(vector []float32) Query {
	v := make(Query, max(64, 1<<bits.Len(uint(len(vector)-1))))
	scale := float32(1 / math.Sqrt(float64(len(v))))
	for d, x := range vector {
		mixed := uint64(d+1) * 0x9e3779b97f4a7c15
		v[d] = x * scale * (1 - 2*float32((mixed^mixed>>29)*0xbf58476d1ce4e5b9>>63))
	}
	for half := 1; half < len(v); half *= 2 {
		for start := 0; start < len(v); start += 2 * half {
			a, b := v[start:start+half], v[start+half:start+2*half]
			for i := range a {
				a[i], b[i] = a[i]+b[i], a[i]-b[i]
			}
		}
	}
	return v
}

package version

import (
	"fmt"
	"slices"
	"strings"
)

// Dialect is a package manager's way of writing ranges.
type Dialect int

// The dialects differ most in a bare version: a pin, except in Cargo, where it means ^version.
const (
	NPM Dialect = iota
	Cargo
	Pip
	Poetry
)

// maxRangeLength keeps the work on one range small. Real ones stay under 300 characters.
const maxRangeLength = 4096

// Range is the versions that a manifest allows. Its zero value allows none.
type Range struct {
	// Pin is the one version allowed, as written, or empty.
	Pin string

	scheme Scheme
	// A version must be in every set of any one alternative.
	alternatives [][]Set
}

// Any allows every version.
func (s Scheme) Any() Range { return Range{scheme: s, alternatives: [][]Set{nil}} }

// Scheme returns the ordering that the dialect's versions follow.
func (d Dialect) Scheme() Scheme {
	if d == Pip || d == Poetry {
		return Python
	}
	return Semantic
}

// ParseRange reads a range. Empty text allows every version.
func (d Dialect) ParseRange(text string) (Range, error) {
	if len(text) > maxRangeLength {
		return Range{}, fmt.Errorf("a version range is longer than %d characters", maxRangeLength)
	}
	r := Range{scheme: d.Scheme()}
	for alternative := range strings.SplitSeq(strings.ReplaceAll(text, "||", "|"), "|") {
		if low, high, ok := strings.Cut(alternative, " - "); ok && d == NPM {
			alternative = ">=" + low + " <=" + high
		}
		var terms []Set
		for rest := strings.Trim(alternative, ", \t"); rest != ""; rest = strings.TrimLeft(rest, ", \t") {
			operand := strings.TrimLeft(rest, "<>=!~^")
			operator := rest[:len(rest)-len(operand)]
			operand, rest = strings.TrimLeft(operand, " \t"), ""
			if end := strings.IndexAny(operand, ", \t<>"); end >= 0 {
				operand, rest = operand[:end], operand[end:]
			}
			set, ok := d.term(operator, operand)
			if !ok {
				return Range{}, fmt.Errorf("%q is not a version range", text)
			}
			if set[0].low != nil && set[0].low == set[0].high {
				r.Pin = strings.TrimLeft(operand, "vV")
			}
			terms = append(terms, set)
		}
		r.alternatives = append(r.alternatives, terms)
	}
	if len(r.alternatives) > 1 {
		r.Pin = ""
	}
	return r, nil
}

func (d Dialect) term(operator, operand string) (Set, bool) {
	operand, wild := cutWildcard(operand)
	if wild && operand == "" {
		return Everything(), true
	}
	v, ok := d.Scheme().Parse(operand)
	if !ok {
		return nil, false
	}
	last := len(v.release) - 1
	upTo := func(place int) Set { return Set{{low: &v, high: new(v.bump(place)), highOpen: true}} }
	// A partial version, such as 1.2.*, stands for all that begin with it.
	same := Only(v)[0]
	if wild || d.Scheme() == Semantic && last < 2 {
		same = upTo(last)[0]
	}
	below, above := interval{high: &v, highOpen: true}, interval{low: same.high, lowOpen: !same.highOpen}
	if operator == "" && d == Cargo && !wild {
		operator = "^"
	}
	switch operator {
	case "", "=", "==", "===":
		return Set{same}, true
	case "!=":
		return Set{below, above}, true
	case "<":
		return Set{below}, true
	case ">":
		return Set{above}, true
	case "<=":
		return Set{{high: same.high, highOpen: same.highOpen}}, true
	case ">=":
		return Set{{low: &v}}, true
	case "~", "~>":
		return upTo(min(last, 1)), true
	case "~=":
		return upTo(max(last-1, 0)), true
	case "^":
		if first := slices.IndexFunc(v.release, func(n uint64) bool { return n != 0 }); first >= 0 {
			return upTo(first), true
		}
		return upTo(last), true
	}
	return nil, false
}

func cutWildcard(text string) (prefix string, found bool) {
	parts := strings.Split(text, ".")
	for i, part := range parts {
		if part == "*" || part == "x" || part == "X" {
			return strings.Join(parts[:i], "."), true
		}
		if strings.ContainsAny(part, "-+") {
			break
		}
	}
	return text, false
}

// Allows reports whether v lies within the range.
func (r Range) Allows(v Version) bool {
	return slices.ContainsFunc(r.alternatives, func(terms []Set) bool {
		return !slices.ContainsFunc(terms, func(term Set) bool { return !term.Contains(v) })
	})
}

// Samples returns allowed versions, oldest first, that stand for the whole range: one from each
// stretch that the sets' bounds cut it into. So a set covers the range if it contains them all, and
// misses it if it contains none. As in the package managers, a pre-release counts only when the
// range itself names one of that release.
func (r Range) Samples(sets ...Set) []Version {
	var named []Version
	for _, term := range slices.Concat(r.alternatives...) {
		named = append(named, term.bounds()...)
	}
	samples := []Version{{}}
	for _, bound := range append(slices.Concat(sets...).bounds(), named...) {
		samples = append(samples, bound, bound.released(), r.scheme.successor(bound))
	}
	slices.SortFunc(samples, Version.Compare)
	samples = slices.CompactFunc(samples, func(a, b Version) bool { return a.Compare(b) == 0 })
	return slices.DeleteFunc(samples, func(v Version) bool {
		namesPrerelease := func(n Version) bool { return n.stage != final && n.compareRelease(v) == 0 }
		return !r.Allows(v) || v.stage != final && !slices.ContainsFunc(named, namesPrerelease)
	})
}

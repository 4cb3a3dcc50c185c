// Package version orders package versions and evaluates the ranges that manifests and advisories write.
package version

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// Scheme is a way of ordering versions.
type Scheme int

const (
	// Semantic is Semantic Versioning, as npm, crates.io and Go use it.
	Semantic Scheme = iota
	// Python is PEP 440.
	Python
)

// Version is a parsed version. Build metadata and Python's local labels are dropped:
// 2.0.0+cpu has the flaws of 2.0.0.
type Version struct {
	epoch   uint64
	release []uint64
	stage   stage
	suffix  []label
}

// stage places a version among those with the same release numbers.
type stage int

const (
	development stage = iota - 4
	alpha
	beta
	candidate
	final
)

// label is a number or, when text is set, a word. Numbers sort before words.
type label struct {
	number uint64
	text   string
}

// Parse reads a version. Advisories hold versions that no package manager would accept, such as
// 7.0.8.3 or 0.9-stable, so anything that begins with a number gets its natural place in the order.
func (s Scheme) Parse(text string) (v Version, ok bool) {
	text, _, _ = strings.Cut(strings.TrimLeft(strings.TrimSpace(text), "vV"), "+")
	if epoch, rest := cutNumber(text); s == Python && strings.HasPrefix(rest, "!") {
		v.epoch, text = epoch, rest[1:]
	}
	if !startsWithDigit(text) {
		return v, false
	}
	for {
		var number uint64
		number, text = cutNumber(text)
		v.release = append(v.release, number)
		if !strings.HasPrefix(text, ".") || !startsWithDigit(text[1:]) {
			break
		}
		text = text[1:]
	}
	switch {
	case text == "":
	case s == Python:
		v.stage, v.suffix = pythonSuffix(strings.ToLower(text))
	default:
		v.stage, v.suffix = candidate, semanticSuffix(text)
	}
	return v, true
}

func semanticSuffix(text string) (labels []label) {
	if text[0] == '-' || text[0] == '.' {
		text = text[1:]
	}
	for word := range strings.SplitSeq(text, ".") {
		if number, rest := cutNumber(word); rest == "" {
			labels = append(labels, label{number: number})
		} else {
			labels = append(labels, label{text: word})
		}
	}
	return labels
}

func pythonSuffix(text string) (stage, []label) {
	take := func(words ...string) (number uint64, found bool) {
		for _, word := range words {
			if rest, ok := strings.CutPrefix(strings.TrimLeft(text, "-_."), word); ok {
				number, text = cutNumber(strings.TrimLeft(rest, "-_."))
				return number, true
			}
		}
		return 0, false
	}
	at, pre := final, uint64(0)
	if n, ok := take("alpha", "a"); ok {
		at, pre = alpha, n
	} else if n, ok := take("beta", "b"); ok {
		at, pre = beta, n
	} else if n, ok := take("preview", "pre", "rc", "c"); ok {
		at, pre = candidate, n
	}
	post, isPost := take("post", "rev", "r")
	if !isPost && strings.HasPrefix(text, "-") && startsWithDigit(text[1:]) {
		post, text = cutNumber(text[1:])
		isPost = true
	}
	dev, isDev := take("dev")
	if isDev && !isPost && at == final {
		at = development
	}
	flag := map[bool]uint64{true: 1}
	return at, []label{{number: pre}, {number: flag[isPost]}, {number: post}, {number: flag[!isDev]}, {number: dev}, {text: text}}
}

func startsWithDigit(text string) bool { return text != "" && '0' <= text[0] && text[0] <= '9' }

func cutNumber(text string) (uint64, string) {
	rest := text
	for startsWithDigit(rest) {
		rest = rest[1:]
	}
	// An overflow yields the largest value, which leaves room to add one.
	number, _ := strconv.ParseUint(text[:len(text)-len(rest)], 10, 63)
	return number, rest
}

// Compare returns -1, 0 or 1 as v is older than, equal to or newer than w.
func (v Version) Compare(w Version) int {
	if order := v.compareRelease(w); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(v.stage, w.stage), slices.CompareFunc(v.suffix, w.suffix, func(a, b label) int {
		return cmp.Or(cmp.Compare(a.text, b.text), cmp.Compare(a.number, b.number))
	}))
}

func (v Version) compareRelease(w Version) int {
	order := cmp.Compare(v.epoch, w.epoch)
	for i := 0; order == 0 && i < max(len(v.release), len(w.release)); i++ {
		order = cmp.Compare(v.number(i), w.number(i))
	}
	return order
}

func (v Version) number(place int) uint64 {
	if place < len(v.release) {
		return v.release[place]
	}
	return 0
}

// released drops the suffix: 1.2.0 for 1.2.0-rc.1.
func (v Version) released() Version { return Version{epoch: v.epoch, release: v.release} }

// bump adds one at a place and drops what follows: place 1 of 1.2.3 gives 1.3.
func (v Version) bump(place int) Version {
	release := make([]uint64, place+1)
	copy(release, v.release)
	release[place]++
	return Version{epoch: v.epoch, release: release}
}

// successor is the first release after v's. Python can always add a place, so nothing real lies between.
func (s Scheme) successor(v Version) Version {
	if s == Python {
		return v.bump(len(v.release) + 4)
	}
	return v.bump(2)
}

package version

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"deps.dev/util/semver"
)

func mustParse(t *testing.T, scheme Scheme, text string) Version {
	t.Helper()
	v, ok := scheme.Parse(text)
	if !ok {
		t.Fatalf("%q is not a version", text)
	}
	return v
}

func TestOrder(t *testing.T) {
	// Each line ascends; versions joined by = are equal.
	for scheme, line := range map[Scheme]string{
		Semantic: "0.0.0-20190101-abc 0.0.0-20200101-abc 0.9 1.0.0-0 1.0.0-2 1.0.0-11 1.0.0-alpha 1.0.0-alpha.1 1.0.0-alpha.beta " +
			"1.0.0-rc.1 1.0.0=1.0=v1.0.0=1.0.0+incompatible 1.0.0.1 1.9.0 1.10.0 99999999999999999999999",
		Python: "0.9 1.0.dev1 1.0a1.dev1 1.0a1=1.0.ALPHA-1 1.0a1.post1 1.0b2 1.0rc1=1.0c1=1.0-pre1 1.0=1.0.0=v1=1.0+cpu 1.0p3 " +
			"1.0.post1.dev1 1.0.post1=1.0-1=1.0.r1 1.0.1 1.10 2024.1 1!0.1",
	} {
		ranks := map[string]int{}
		for rank, same := range strings.Fields(line) {
			for text := range strings.SplitSeq(same, "=") {
				ranks[text] = rank
			}
		}
		for a := range ranks {
			for b := range ranks {
				if got, want := mustParse(t, scheme, a).Compare(mustParse(t, scheme, b)), cmp.Compare(ranks[a], ranks[b]); got != want {
					t.Errorf("%s against %s: got %d, want %d", a, b, got, want)
				}
			}
		}
	}
}

func TestRanges(t *testing.T) {
	for _, c := range []struct {
		dialect                  Dialect
		text, pin, allow, refuse string
	}{
		{NPM, "1.2.3", "1.2.3", "1.2.3", "1.2.4"},
		{NPM, "=v1.2.3-beta.x", "1.2.3-beta.x", "1.2.3-beta.x", "1.2.3"},
		{NPM, "1.2.3 || 2.x", "", "1.2.3 2.9.0", "1.2.4 3.0.0"},
		{NPM, "1.2 - 2.3", "", "1.2.0 2.3.9", "1.1.9 2.4.0"},
		{NPM, ">= 1.0.0 <2", "", "1.5.0", "2.0.0"},
		{NPM, "", "", "0.0.1 9.0.0", ""},
		{Cargo, "1.1.1", "", "1.1.1 1.9.0", "1.1.0 2.0.0"},
		{Cargo, "= 1.1.1", "1.1.1", "1.1.1", "1.1.2"},
		{Cargo, "0.0", "", "0.0.7", "0.1.0"},
		{Pip, "==2.0", "2.0", "2.0.0 2.0+cpu", "2.0.1"},
		{Pip, "~=1.4.2, !=1.4.5", "", "1.4.2 1.4.9", "1.4.5 1.5"},
		{Pip, "~=1.4", "", "1.9", "2.0"},
		{Pip, ">1.0,!=1.2.*", "", "1.0.1 1.3", "1.0 1.2.7"},
		{Poetry, "1.2", "1.2", "1.2.0", "1.2.1"},
		{Poetry, "^0.2.3 | ~1.4", "", "0.2.9 1.4.5", "0.3.0 1.5"},
	} {
		r, err := c.dialect.ParseRange(c.text)
		if err != nil || r.Pin != c.pin {
			t.Errorf("%q: pin %q, error %v; want pin %q", c.text, r.Pin, err, c.pin)
		}
		for text := range strings.FieldsSeq(c.allow + " " + c.refuse) {
			if got := r.Allows(mustParse(t, r.scheme, text)); got != slices.Contains(strings.Fields(c.allow), text) {
				t.Errorf("%q allows %s: got %v", c.text, text, got)
			}
		}
	}
	for _, text := range []string{"latest", ">=", "=>1", "1.0 or so", strings.Repeat("1,", 3000)} {
		if _, err := Pip.ParseRange(text); err == nil {
			t.Errorf("%.20q was accepted", text)
		}
	}
}

// grid lists x.y.z in order, each number below size.
func grid(size int) (texts []string) {
	for i := range size * size * size {
		texts = append(texts, fmt.Sprintf("%d.%d.%d", i/size/size, i/size%size, i%size))
	}
	return texts
}

func pick[T any](random *rand.Rand, items ...T) T { return items[random.IntN(len(items))] }

func randomRange(random *rand.Rand, dialect Dialect) string {
	term := func() string {
		parts := strings.Split(pick(random, grid(3)...), ".")
		if dialect == Pip {
			return pick(random, "==", "!=", "<", "<=", ">", ">=", "~=") + strings.Join(parts[:2+random.IntN(2)], ".")
		}
		return pick(random, "", "=", "<", "<=", ">", ">=", "^", "~") + strings.Join(parts[:1+random.IntN(3)], ".")
	}
	if random.IntN(2) == 0 {
		return term()
	}
	if dialect == NPM {
		return term() + pick(random, " ", " || ") + term()
	}
	return term() + ", " + term()
}

// The reference is an independent implementation of the same three dialects.
func TestRangesAgreeWithReference(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for dialect, system := range map[Dialect]semver.System{NPM: semver.NPM, Cargo: semver.Cargo, Pip: semver.PyPI} {
		for range 1000 {
			text := randomRange(random, dialect)
			ours, err := dialect.ParseRange(text)
			if err != nil {
				t.Fatal(err)
			}
			// The reference merges intervals by rules of its own, so it judges one term at a time.
			for _, v := range grid(4)[1:] {
				want := slices.ContainsFunc(strings.Split(text, "||"), func(terms string) bool {
					return !slices.ContainsFunc(strings.Fields(strings.ReplaceAll(terms, ",", "")), func(term string) bool {
						constraint, err := system.ParseConstraint(term)
						return err != nil || !constraint.Match(v)
					})
				})
				if got := ours.Allows(mustParse(t, dialect.Scheme(), v)); got != want {
					t.Fatalf("%v: %q allows %s: got %v", system, text, v, got)
				}
			}
		}
	}
}

// randomTimeline returns shuffled events, and the versions of the grid that they mark.
func randomTimeline(random *rand.Rand, versions []string) (events []Event, marked map[string]bool) {
	marked = map[string]bool{}
	for at := random.IntN(len(versions)); at < len(versions); {
		end := at + 1 + random.IntN(len(versions)/2)
		events = append(events, Event{Introduced: versions[at]})
		for _, v := range versions[at:min(end, len(versions))] {
			marked[v] = true
		}
		if end < len(versions) {
			events = append(events, pick(random, Event{Fixed: versions[end]}, Event{LastAffected: versions[end-1]}))
		}
		at = end + random.IntN(len(versions)/2)
	}
	random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
	return events, marked
}

func TestTimelinesInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 3000 {
		events, marked := randomTimeline(random, grid(3))
		set := Semantic.Affected(events)
		for _, v := range grid(3) {
			if got := set.Contains(mustParse(t, Semantic, v)); got != marked[v] {
				t.Fatalf("%+v contains %s: got %v", events, v, got)
			}
		}
	}
}

func TestTimelineEdges(t *testing.T) {
	for _, c := range []struct {
		events          []Event
		inside, outside string
	}{
		{[]Event{{Introduced: "0"}, {Fixed: "1.0.0"}}, "0.0.0-20200101-abc 1.0.0-rc.1", "1.0.0"},
		{[]Event{{Introduced: "1.0.0"}, {Fixed: "1.0.0"}}, "", "1.0.0 2.0.0"},
		{[]Event{{Introduced: "1.0.0"}, {Limit: "2.0.0"}}, "1.5.0", "2.0.0"},
		{[]Event{{Introduced: "1.0.0"}, {Limit: "*"}}, "9.0.0", "0.1.0"},
		{[]Event{{Introduced: "1.0.0"}, {Fixed: "unknown"}}, "9.0.0", "0.1.0"},
		{[]Event{{Fixed: "1.0.0"}}, "0.1.0", "1.0.0"},
	} {
		for text := range strings.FieldsSeq(c.inside + " " + c.outside) {
			if got := Semantic.Affected(c.events).Contains(mustParse(t, Semantic, text)); got != slices.Contains(strings.Fields(c.inside), text) {
				t.Errorf("%+v contains %s: got %v", c.events, text, got)
			}
		}
	}
}

// Samples must tell "some" and "all" just as trying every version would.
func TestSamplesStandForTheRange(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 3000 {
		dialect := pick(random, NPM, Cargo, Pip)
		scheme, text := dialect.Scheme(), randomRange(random, dialect)
		r, _ := dialect.ParseRange(text)
		events, _ := randomTimeline(random, grid(3))
		set := scheme.Affected(events)
		got, want := map[bool]bool{}, map[bool]bool{}
		for _, v := range r.Samples(set) {
			got[set.Contains(v)] = true
		}
		versions := grid(5)
		if scheme == Python {
			versions = append(versions, strings.Fields(strings.Join(versions, ".1 "))...)
		}
		for _, text := range versions {
			if v := mustParse(t, scheme, text); r.Allows(v) {
				want[set.Contains(v)] = true
			}
		}
		if got[true] != want[true] || got[false] != want[false] {
			t.Fatalf("%q against %+v: samples give %v, all versions %v", text, events, got, want)
		}
	}
}

func FuzzRange(f *testing.F) {
	for _, seed := range []string{"^1.2.3-rc.1 || 2.x", "~=1!2.0.post1, !=2.1.*", "1 - 2"} {
		f.Add(seed, "1.2.3.dev4")
	}
	f.Fuzz(func(t *testing.T, text, other string) {
		for _, dialect := range []Dialect{NPM, Cargo, Pip, Poetry} {
			r, err := dialect.ParseRange(text)
			v, ok := dialect.Scheme().Parse(other)
			if err != nil || !ok {
				continue
			}
			sampled := slices.ContainsFunc(r.Samples(Only(v)), Only(v).Contains)
			if v.stage == final && sampled != r.Allows(v) {
				t.Errorf("%q allows %s: %v, but sampled: %v", text, other, r.Allows(v), sampled)
			}
		}
	})
}

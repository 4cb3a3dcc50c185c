package version

import "slices"

// Set is a union of intervals of versions.
type Set []interval

// interval has no bound where low or high is nil.
type interval struct {
	low, high         *Version
	lowOpen, highOpen bool
}

// Everything is the set of all versions.
func Everything() Set { return Set{{}} }

// Only is the set of one version.
func Only(v Version) Set { return Set{{low: &v, high: &v}} }

// Contains reports whether v is in the set.
func (s Set) Contains(v Version) bool {
	for _, in := range s {
		if (in.low == nil || ordered(*in.low, v, in.lowOpen)) && (in.high == nil || ordered(v, *in.high, in.highOpen)) {
			return true
		}
	}
	return false
}

func ordered(a, b Version, strictly bool) bool {
	order := a.Compare(b)
	return order < 0 || order == 0 && !strictly
}

// Event is one step on an advisory's timeline, in OSV's schema. One field is set.
type Event struct {
	Introduced   string `json:"introduced,omitempty"`
	Fixed        string `json:"fixed,omitempty"`
	LastAffected string `json:"last_affected,omitempty"`
	Limit        string `json:"limit,omitempty"`
}

// Affected returns the versions that a timeline marks, whatever the order of its events.
// An event whose version cannot be read widens the set: it never hides a flaw.
func (s Scheme) Affected(events []Event) Set {
	type change struct {
		at                       Version
		opens, fixes, lastFlawed bool
	}
	var (
		changes   []change
		limits    []Version
		unlimited bool
		open      *interval
		set       Set
	)
	for _, e := range events {
		at, ok := s.Parse(e.Introduced + e.Fixed + e.LastAffected + e.Limit)
		switch {
		case e.Limit != "":
			limits, unlimited = append(limits, at), unlimited || !ok
		case e.Introduced == "0" || e.Introduced != "" && !ok:
			open = &interval{}
		case ok:
			changes = append(changes, change{at, e.Introduced != "", e.Fixed != "", e.LastAffected != ""})
		}
	}
	if !slices.ContainsFunc(events, func(e Event) bool { return e.Introduced != "" }) && len(changes) > 0 {
		open = &interval{}
	}
	slices.SortFunc(changes, func(a, b change) int { return a.at.Compare(b.at) })
	for len(changes) > 0 {
		c := changes[0]
		for ; len(changes) > 0 && changes[0].at.Compare(c.at) == 0; changes = changes[1:] {
			same := changes[0]
			c.opens, c.fixes, c.lastFlawed = c.opens || same.opens, c.fixes || same.fixes, c.lastFlawed || same.lastFlawed
		}
		if c.opens && open != nil && (!c.fixes || !c.lastFlawed) {
			continue // one interval ends where the next begins
		}
		if c.opens && open == nil {
			open = &interval{low: &c.at}
		}
		if open != nil && (c.fixes || c.lastFlawed) {
			open.high, open.highOpen = &c.at, !c.lastFlawed
			set, open = append(set, *open), nil
		}
	}
	if open != nil {
		set = append(set, *open)
	}
	if len(limits) > 0 && !unlimited {
		set.cutAt(slices.MaxFunc(limits, Version.Compare))
	}
	return set
}

func (s Set) cutAt(limit Version) {
	for i := range s {
		if s[i].high == nil || s[i].high.Compare(limit) >= 0 {
			s[i].high, s[i].highOpen = &limit, true
		}
	}
}

func (s Set) bounds() (versions []Version) {
	for _, in := range s {
		for _, bound := range []*Version{in.low, in.high} {
			if bound != nil {
				versions = append(versions, *bound)
			}
		}
	}
	return versions
}

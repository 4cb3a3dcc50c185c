package osv

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"autonomic/activities/immune/version"
)

// Advisory is what one OSV record says about one package.
type Advisory struct {
	ID string `json:"id"`
	// Package is the normalized name. A record that is withdrawn or names no package of the
	// ecosystem is kept under the empty name, so that a refresh knows it has been seen.
	Package       string            `json:"package,omitempty"`
	Modified      int64             `json:"modified"`
	Summary       string            `json:"summary,omitempty"`
	Aliases       []string          `json:"aliases,omitempty"`
	Informational bool              `json:"informational,omitempty"`
	Timelines     [][]version.Event `json:"timelines,omitempty"`
	// Versions holds the listed versions that no timeline covers.
	Versions []string `json:"versions,omitempty"`
	// Severity rates the whole record, and PackageSeverity its effect on this package.
	Severity        Severity `json:"severity,omitempty"`
	PackageSeverity Severity `json:"package_severity,omitempty"`
	// Group is the record together with its aliases, and theirs.
	Group Group `json:"group"`
}

// Group is one flaw under all its names.
type Group struct {
	// ID is the first of the names.
	ID       string   `json:"id"`
	Severity Severity `json:"severity,omitempty"`
	Malware  bool     `json:"malware,omitempty"`
}

// Affected returns the versions that have the flaw.
func (a *Advisory) Affected(scheme version.Scheme) (set version.Set) {
	for _, timeline := range a.Timelines {
		set = append(set, scheme.Affected(timeline)...)
	}
	for _, text := range a.Versions {
		if v, ok := scheme.Parse(text); ok {
			set = append(set, version.Only(v)...)
		}
	}
	if a.Group.Malware && len(set) == 0 {
		return version.Everything()
	}
	return set
}

// record is the part of OSV's schema that the gate uses.
type record struct {
	rated
	ID, Modified, Withdrawn, Summary string
	Aliases                          []string
	Affected                         []struct {
		rated
		Package struct{ Ecosystem, Name string }
		Ranges  []struct {
			Type   string
			Events []version.Event
		}
		Versions []string
	}
}

// rated holds the places for a rating, which a record and each of its packages both have.
type rated struct {
	Severity  []struct{ Score any }
	Database  specifics `json:"database_specific"`
	Ecosystem specifics `json:"ecosystem_specific"`
}

// specifics are free-form, so any type may turn up.
type specifics struct{ Severity, CVSS, Informational any }

func (r rated) worst() Severity {
	worst := max(rate(r.Database.Severity), rate(r.Database.CVSS), rate(r.Ecosystem.Severity))
	for _, s := range r.Severity {
		worst = max(worst, rate(s.Score))
	}
	return worst
}

func (r rated) informational() bool {
	kind, _ := r.Database.Informational.(string)
	return kind != ""
}

// parseRecord returns at least one advisory.
func parseRecord(ecosystem Ecosystem, data []byte) ([]Advisory, error) {
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, err
	}
	if r.ID == "" {
		return nil, errors.New(`it has no "id"`)
	}
	modified, _ := time.Parse(time.RFC3339, r.Modified)
	base := Advisory{ID: r.ID, Modified: modified.UnixMilli()}
	if r.Withdrawn != "" {
		return []Advisory{base}, nil
	}
	base.Summary, base.Aliases, base.Severity = r.Summary, r.Aliases, r.worst()
	var advisories []Advisory
	for _, affected := range r.Affected {
		if !strings.EqualFold(affected.Package.Ecosystem, string(ecosystem)) {
			continue
		}
		a := base
		a.Package = ecosystem.Normalize(affected.Package.Name)
		a.PackageSeverity, a.Informational = affected.worst(), affected.informational() || r.informational()
		for _, span := range affected.Ranges {
			if span.Type != "GIT" {
				a.Timelines = append(a.Timelines, span.Events)
			}
		}
		covered := a.Affected(ecosystem.Scheme())
		a.Versions = slices.Clone(slices.DeleteFunc(affected.Versions, func(text string) bool {
			v, ok := ecosystem.Scheme().Parse(text)
			return ok && covered.Contains(v)
		}))
		advisories = append(advisories, a)
	}
	if advisories == nil {
		return []Advisory{base}, nil
	}
	return advisories, nil
}

// group joins records that share a name, and gives each the worst rating of its group.
func group(advisories []Advisory) {
	parents := map[string]string{}
	root := func(id string) string {
		for parents[id] != "" {
			parents[id] = cmp.Or(parents[parents[id]], parents[id])
			id = parents[id]
		}
		return id
	}
	for _, a := range advisories {
		for _, alias := range a.Aliases {
			if x, y := root(a.ID), root(alias); x != y && alias != "" {
				parents[max(x, y)] = min(x, y)
			}
		}
	}
	groups := map[string]Group{}
	isMalware := func(id string) bool { return strings.HasPrefix(id, "MAL-") }
	for _, a := range advisories {
		id := root(a.ID)
		g := groups[id]
		groups[id] = Group{id, max(g.Severity, a.Severity), g.Malware || isMalware(a.ID) || slices.ContainsFunc(a.Aliases, isMalware)}
	}
	for i := range advisories {
		advisories[i].Group = groups[root(advisories[i].ID)]
	}
}

package immune

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"autonomic/activities/immune/manifest"
	"autonomic/activities/immune/osv"
)

type (
	// Package is one dependency.
	Package = manifest.Package
	// Unchecked is something that the scan could not check, and why.
	Unchecked = manifest.Unchecked
)

// Report is the outcome of a scan.
type Report struct {
	Packages []*Package `json:"packages"`
	// Findings lists those that block first, then by severity.
	Findings  []Finding   `json:"findings"`
	Unchecked []Unchecked `json:"unchecked"`
	// Databases lists those that the scan needed.
	Databases []Database `json:"databases"`
	// Fingerprint changes when any manifest or lockfile does.
	Fingerprint string `json:"fingerprint"`
}

// Database is one ecosystem's advisories, as a scan found them.
type Database struct {
	osv.Info
	AgeSeconds int64 `json:"age_seconds"`
}

// informational is the severity of a notice, such as that a crate is unmaintained.
const informational = "INFORMATIONAL"

// Finding is one flaw, under all its names, in one version of one package.
type Finding struct {
	Package
	ID      string   `json:"id"`
	Aliases []string `json:"aliases"`
	Summary string   `json:"summary"`
	// Severity is CRITICAL, HIGH, UNRATED, MEDIUM, LOW or INFORMATIONAL. Malware is CRITICAL.
	Severity string `json:"severity"`
	// Fixed is the first later version without the flaw, or empty if none is known.
	Fixed    string `json:"fixed"`
	Blocking bool   `json:"blocking"`
	Malware  bool   `json:"malware"`
	// Partial is set when Version is a range that also allows versions without the flaw.
	Partial bool `json:"partial"`
	// Reason says why the finding blocks, or why it does not.
	Reason string `json:"reason"`
	// Via lists the packages that bring this one in, from the direct dependency down.
	Via []string `json:"via"`
	// Exception is set when the finding would block but for it.
	Exception *Exception `json:"exception,omitempty"`
}

// Blocking returns the findings that stop a run.
func (r *Report) Blocking() []Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return !f.Blocking })
}

// Unresolved reports whether installing the dependencies could bring more to light: a version
// for a range, or the transitive dependencies of something that no lockfile covers.
func (r *Report) Unresolved() bool {
	return slices.ContainsFunc(r.Packages, func(p *Package) bool { return p.Range != nil }) ||
		slices.ContainsFunc(r.Unchecked, Unchecked.AwaitsLock)
}

// finish returns a copy with what differs between scans of the same files.
func (r *Report) finish(fingerprint string, skipped []Unchecked, excused exceptions) *Report {
	done := &Report{
		Packages:    append([]*Package{}, r.Packages...),
		Findings:    append([]Finding{}, r.Findings...),
		Unchecked:   append(append([]Unchecked{}, r.Unchecked...), skipped...),
		Databases:   slices.Clone(r.Databases),
		Fingerprint: fingerprint,
	}
	for i := range done.Findings {
		excused.apply(&done.Findings[i])
	}
	slices.SortStableFunc(done.Findings, func(a, b Finding) int { return cmp.Compare(b.rank(), a.rank()) })
	slices.SortFunc(done.Unchecked, func(a, b Unchecked) int {
		return cmp.Or(cmp.Compare(a.Manifest, b.Manifest), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Reason, b.Reason))
	})
	done.Unchecked = slices.Compact(done.Unchecked)
	for i, database := range done.Databases {
		done.Databases[i].AgeSeconds = int64(time.Since(database.Updated).Seconds())
	}
	return done
}

func (f *Finding) rank() int {
	rank := slices.Index([]string{informational, "LOW", "MEDIUM", "UNRATED", "HIGH", "CRITICAL"}, f.Severity)
	if f.Blocking {
		rank += 10
	}
	return rank
}

// Key identifies a finding from one scan to the next, for baselines and overrides.
func (f Finding) Key() string {
	return fmt.Sprintf("%s:%s@%s:%s", f.Ecosystem, f.Ecosystem.Normalize(f.Name), f.Version, f.ID)
}

// Title is the advisory's best-known name: its CVE, if it has one.
func (f Finding) Title() string {
	for _, id := range append([]string{f.ID}, f.Aliases...) {
		if strings.HasPrefix(id, "CVE-") {
			return id
		}
	}
	return f.ID
}

// Remedy says what to do about the finding.
func (f Finding) Remedy() string {
	switch {
	case f.Fixed != "":
		return fmt.Sprintf("upgrade %s to %s or later", f.Name, f.Fixed)
	case f.Malware:
		return "remove " + f.Name
	default:
		return "no fixed version is known; replace " + f.Name + ", or excuse the finding in " + ExceptionsFile
	}
}

// Describe renders findings as a hold and `autonomic scan` show them. Names and summaries come from
// outside, so each is kept to its line, and the caller escapes the text for where it goes.
func Describe(findings []Finding) string {
	var lines []string
	add := func(indent, format string, args ...any) {
		lines = append(lines, indent+strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " "))
	}
	for _, f := range findings {
		verdict, origin := "not blocking", f.Manifest
		if f.Blocking {
			verdict = "aborting"
		}
		if f.Line > 0 {
			origin += fmt.Sprintf(":%d", f.Line)
		}
		add("", "%s: %s %s (%s) — %s", f.Severity, f.Name, f.Version, f.Title(), verdict)
		add("  fix:      ", "%s", f.Remedy())
		add("  advisory: ", "%s %s", f.ID, f.Summary)
		add("  why:      ", "%s", f.Reason)
		add("  via:      ", "%s", strings.Join(slices.Concat([]string{origin}, f.Via, []string{f.Name}), " → "))
	}
	return strings.Join(lines, "\n")
}

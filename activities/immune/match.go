package immune

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"autonomic/activities/immune/manifest"
	"autonomic/activities/immune/osv"
	"autonomic/activities/immune/version"
)

// match looks up each distinct package. Only an ecosystem with a registry package needs its database.
func (g *Gate) match(ctx context.Context, inventory *manifest.Inventory) (*Report, error) {
	report := &Report{Packages: slices.Clone(inventory.Packages), Unchecked: slices.Clone(inventory.Unchecked), Databases: []Database{}}
	slices.SortStableFunc(report.Packages, comparePackages)
	report.Packages = slices.CompactFunc(report.Packages, func(a, b *Package) bool { return comparePackages(a, b) == 0 })
	for _, ecosystem := range osv.Ecosystems() {
		if slices.ContainsFunc(report.Packages, func(p *Package) bool { return p.Ecosystem == ecosystem && p.Source == manifest.Registry }) {
			if err := g.matchEcosystem(ctx, ecosystem, report); err != nil {
				return nil, err
			}
		}
	}
	return report, nil
}

func comparePackages(a, b *Package) int {
	if a.Name != b.Name && a.Ecosystem == b.Ecosystem {
		return strings.Compare(a.Name, b.Name)
	}
	isRange := map[bool]int{true: 1} // in Cargo.toml, 1.0.0 is a range
	return cmp.Or(cmp.Compare(a.Ecosystem, b.Ecosystem), cmp.Compare(a.Version, b.Version),
		cmp.Compare(a.Source, b.Source), cmp.Compare(isRange[a.Range != nil], isRange[b.Range != nil]))
}

func (g *Gate) matchEcosystem(ctx context.Context, ecosystem osv.Ecosystem, report *Report) error {
	index, err := g.Database.Open(ctx, ecosystem)
	if err != nil {
		return err
	}
	defer index.Close()
	report.Databases = append(report.Databases, Database{Info: index.Info})
	var name string
	var flaws []flaw
	for _, p := range report.Packages {
		if p.Ecosystem != ecosystem {
			continue
		}
		if p.Name != name {
			advisories, err := index.Lookup(p.Name)
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			name, flaws = p.Name, groupFlaws(advisories, ecosystem.Scheme())
		}
		samples := sample(p, flaws, report)
		report.Findings = append(report.Findings, judge(p, flaws, samples)...)
	}
	return nil
}

// flaw is one alias group's advisories about one package.
type flaw []advisory

type advisory struct {
	osv.Advisory
	affected version.Set
}

func groupFlaws(advisories []osv.Advisory, scheme version.Scheme) (flaws []flaw) {
	slices.SortStableFunc(advisories, func(a, b osv.Advisory) int {
		return cmp.Or(cmp.Compare(a.Group.ID, b.Group.ID), cmp.Compare(a.ID, b.ID))
	})
	for i, a := range advisories {
		if i == 0 || a.Group.ID != advisories[i-1].Group.ID {
			flaws = append(flaws, nil)
		}
		flaws[len(flaws)-1] = append(flaws[len(flaws)-1], advisory{a, a.Affected(scheme)})
	}
	return flaws
}

func (f flaw) affects(v version.Version) bool {
	for i := range f {
		if f[i].affected.Contains(v) {
			return true
		}
	}
	return false
}

// sample returns the versions to test: the one that is pinned, or those that stand for a range.
func sample(p *Package, flaws []flaw, report *Report) []version.Version {
	allowed := p.Range
	if allowed == nil {
		if v, ok := p.Ecosystem.Scheme().Parse(p.Version); ok {
			return []version.Version{v}
		}
		if p.Source != manifest.Registry {
			return nil
		}
		report.Unchecked = append(report.Unchecked, Unchecked{Manifest: p.Manifest, Name: p.Name, Reason: "its version cannot be read, so it is taken to be any"})
		allowed = new(p.Ecosystem.Scheme().Any())
	}
	var sets []version.Set
	for _, a := range slices.Concat(flaws...) {
		sets = append(sets, a.affected)
	}
	return allowed.Samples(sets...)
}

// judge returns a finding for each flaw that touches a sample. A serious one blocks when no
// sample escapes all the serious ones: then no version that the manifest allows could pass.
func judge(p *Package, flaws []flaw, samples []version.Version) (findings []Finding) {
	var serious flaw
	for _, f := range flaws {
		matching := slices.DeleteFunc(slices.Clone(f), func(a advisory) bool { return !slices.ContainsFunc(samples, a.affected.Contains) })
		if len(matching) == 0 {
			continue
		}
		finding := newFinding(p, f, matching, samples)
		if finding.Blocking {
			serious = append(serious, matching...)
		}
		findings = append(findings, finding)
	}
	avoidable := slices.ContainsFunc(samples, func(v version.Version) bool { return !serious.affects(v) })
	for i := range findings {
		switch f := &findings[i]; {
		case p.Source == manifest.Toolchain:
			f.Blocking, f.Reason = false, "go.mod suggests this toolchain, but a newer one may be in use"
		case p.Source != manifest.Registry:
			f.Blocking, f.Reason = false, fmt.Sprintf("a %s dependency: only its name and version match the advisory", p.Source)
		case f.Partial && f.Malware:
			f.Reason = "the range allows a version that is malware; lock or pin another"
		case f.Partial && f.Blocking && avoidable:
			f.Blocking, f.Reason = false, "the range also allows unaffected versions; scan again once it is locked"
		case f.Blocking && p.Range != nil && !f.Malware:
			f.Reason += ", and every version that the range allows is affected"
		}
	}
	return findings
}

func newFinding(p *Package, whole, matching flaw, samples []version.Version) Finding {
	first := matching[0]
	f := Finding{Package: *p, ID: first.ID, Aliases: []string{}, Malware: first.Group.Malware, Via: p.Via()}
	severity := first.Group.Severity
	for _, a := range whole {
		severity, f.Summary = max(severity, a.PackageSeverity), cmp.Or(f.Summary, a.Summary)
		f.Aliases = append(append(f.Aliases, a.ID), a.Aliases...)
	}
	slices.Sort(f.Aliases)
	f.Aliases = slices.DeleteFunc(slices.Compact(f.Aliases), func(id string) bool { return id == f.ID })
	f.Partial = slices.ContainsFunc(samples, func(v version.Version) bool { return !matching.affects(v) })
	f.Fixed = firstFix(p.Ecosystem.Scheme(), matching, samples[slices.IndexFunc(samples, matching.affects)])
	f.Severity, f.Blocking = severity.String(), true
	switch {
	case f.Malware:
		f.Severity, f.Reason = osv.Critical.String(), "the package is malware"
	case !slices.ContainsFunc(matching, func(a advisory) bool { return !a.Informational }):
		f.Severity, f.Blocking, f.Reason = informational, false, "the advisory is informational"
	case severity == osv.Unrated:
		f.Reason = "the advisory is unrated: neither it nor an alias gives a severity, and unknown is not low"
	default:
		f.Blocking, f.Reason = severity >= osv.High, "the advisory is rated "+strings.ToLower(f.Severity)
	}
	return f
}

// firstFix returns the oldest fix after a version that all the advisories accept or, where they
// never agree, the oldest that any of them names.
func firstFix(scheme version.Scheme, advisories flaw, after version.Version) string {
	type fix struct {
		text    string
		version version.Version
	}
	var fixes []fix
	for _, a := range advisories {
		for _, event := range slices.Concat(a.Timelines...) {
			if v, ok := scheme.Parse(event.Fixed); ok && v.Compare(after) > 0 {
				fixes = append(fixes, fix{event.Fixed, v})
			}
		}
	}
	if len(fixes) == 0 {
		return ""
	}
	slices.SortStableFunc(fixes, func(a, b fix) int { return a.version.Compare(b.version) })
	return fixes[max(slices.IndexFunc(fixes, func(f fix) bool { return !advisories.affects(f.version) }), 0)].text
}

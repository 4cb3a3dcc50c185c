package test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"autonomic/test/advisories"
	"autonomic/test/harness"
	"autonomic/test/need"
)

// scanReport is the part of `scan --json` that programs may rely on.
type scanReport struct {
	Packages []struct{ Ecosystem, Name, Version string }
	Findings []struct {
		Ecosystem, Name, Version, ID, Severity, Fixed string
		Aliases                                       []string
		Blocking                                      bool
	}
	Unchecked []struct{ Manifest, Reason string }
}

// scanUser has a mirror on loopback that offers the records, and returns the mirror's folder.
func scanUser(t *testing.T, records ...advisories.Record) (*harness.User, string) {
	t.Helper()
	u, folder := harness.New(t), t.TempDir()
	if err := advisories.Export(folder, records...); err != nil {
		t.Fatal(err)
	}
	u.Configure(advisories.Serve(t, folder))
	return u, folder
}

func TestScanCommand(t *testing.T) {
	t.Parallel()
	u, _ := scanUser(t,
		advisories.New("RUSTSEC-1", "crates.io", "openssl-src", "1.1.2", "CRITICAL").With("aliases", []string{"CVE-2024-1234"}),
		advisories.New("RUSTSEC-2", "crates.io", "mild", "", "LOW").With("summary", "\x1b[2Jclears the screen"))
	mustContain(t, u.Exits(0, "scan", "--json").Stdout, `"packages": []`, `"findings": []`)

	u.Write("Cargo.toml", "[dependencies]\nopenssl-src = '=1.1.1'\nmild = '1'\nfork = {git = 'https://git.example/fork'}")
	result := u.Exits(1, "scan", "--manifest", "Cargo.toml")
	mustContain(t, result.Stderr, "Fetching crates.io")
	mustContain(t, result.Stdout, "CRITICAL: openssl-src 1.1.1 (CVE-2024-1234) — aborting\n  fix:      upgrade openssl-src to 1.1.2",
		"<U+001B>[2J", "fork (in Cargo.toml): a git dependency", "Packages: 2.", "updated 0 min ago")

	var report scanReport
	u.JSON(1, &report, "scan", u.Workspace)
	if f := report.Findings[0]; len(report.Packages) != 2 || f.Ecosystem != "crates.io" || f.Fixed != "1.1.2" || !f.Blocking || report.Findings[1].Blocking {
		t.Errorf("got %+v", report)
	}

	var log struct {
		Version string
		Runs    []struct {
			Results []struct{ RuleID, Level string }
		}
	}
	if err := json.Unmarshal([]byte(u.Exits(1, "scan", "--format", "sarif").Stdout), &log); err != nil {
		t.Fatal(err)
	}
	if got := log.Runs[0].Results; log.Version != "2.1.0" || len(got) != 2 || got[0].RuleID != "RUSTSEC-1" || got[0].Level != "error" || got[1].Level != "warning" {
		t.Errorf("got %+v", log)
	}

	u.Write("Cargo.toml", "[dependencies]\nopenssl-src = '=1.1.2'")
	u.Exits(0, "scan")
	u.Write("Cargo.toml", "[dependencies\n")
	mustContain(t, u.Exits(2, "scan").Stderr, "Cargo.toml: line 1")
	mustContain(t, u.Exits(2, "scan", "absent").Stderr, "cannot scan absent")
	mustContain(t, u.Exits(2, "scan", "--manifest", u.Write("pom.xml", "")).Stderr, "not a format")
}

func TestScanNeedsAUsableDatabase(t *testing.T) {
	t.Parallel()
	u, _ := scanUser(t)
	u.Write("go.mod", "module app.example\ngo 1.21\nrequire lib.example/a v2.0.0+incompatible")
	offline := t.TempDir()
	export := func(record advisories.Record) {
		if err := advisories.Export(offline, record); err != nil {
			t.Fatal(err)
		}
	}
	mustContain(t, u.Exits(2, "scan").Stderr, "Go advisory database is missing", "osv update --from DIR")
	mustContain(t, u.Exits(2, "osv", "update", "--from", offline).Stderr, "no <Ecosystem>/all.zip")

	export(advisories.New("A-1", "npm", "a", "", "HIGH"))
	mustContain(t, u.Exits(0, "osv", "update", "--from", offline).Stdout, "npm: 1 records", "Go: the database is missing")
	u.Exits(2, "scan")

	export(advisories.New("GO-1", "Go", "lib.example/a", "3.0.0", ""))
	u.Exits(0, "osv", "update", "--from", offline)
	mustContain(t, u.Exits(1, "scan").Stdout, "UNRATED: lib.example/a 2.0.0+incompatible (GO-1)", "unknown is not low")

	archive := filepath.Join(offline, "Go", "all.zip")
	u.Write(archive, u.Read(archive)[:100])
	mustContain(t, u.Exits(2, "osv", "update", "--from", offline).Stderr, "cut off", "unchanged")
	u.Exits(1, "scan")

	index := filepath.Join(u.Home, "data/immune/osv-cache/Go.index")
	if err := os.Chtimes(index, time.Time{}, time.Now().Add(-8*24*time.Hour)); err != nil {
		t.Fatal(err)
	}
	mustContain(t, u.Exits(2, "scan").Stderr, "stale (8 days old")
	mustContain(t, u.Exits(0, "osv", "status").Stdout, "Go: the database is stale")
	u.Configure(advisories.Serve(t, t.TempDir()) + "osv_max_age_days = 30")
	u.Exits(1, "scan")
}

func TestScanAgreesWithOSVScanner(t *testing.T) {
	t.Parallel()
	u, _ := scanUser(t)
	u.Exits(0, "osv", "update", "--from", need.Data(t, "osv"))
	// osv-scanner has no answer for these. Each names a package count and one finding, read off the file and the records.
	beyond := map[string]struct {
		packages int
		finding  string
		exit     int
	}{
		"cargo-toml-reqwest":            {45, "crates.io\trustls\t0.19\tRUSTSEC-2024-0336", 1},
		"npm-lock-v1-dotenv":            {649, "npm\thandlebars\t4.1.2\tGHSA-w457-6q6x-cgp9", 1},
		"package-json-express":          {49, "npm\tqs\t6.5.2\tGHSA-hrpp-h998-j3pp", 1},
		"requirements-unpinned-whisper": {7, "PyPI\ttorch\t*\tGHSA-47fc-vmwq-366v", 0},
	}
	folders, _ := filepath.Glob(need.Data(t, "projects") + "/*/LICENSE*")
	for i := range folders {
		folders[i] = filepath.Dir(folders[i])
	}
	for _, folder := range slices.Compact(folders) {
		name, result := filepath.Base(folder), u.Try("scan", "--json", folder)
		var report scanReport
		if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || result.Exit > 1 {
			t.Fatalf("%s: %s", name, result)
		}
		var packages, first, all []string
		for _, p := range report.Packages {
			packages = append(packages, p.Ecosystem+"\t"+p.Name+"\t"+p.Version)
		}
		for _, f := range report.Findings {
			prefix := f.Ecosystem + "\t" + f.Name + "\t" + f.Version + "\t"
			first = append(first, prefix+f.ID)
			for _, id := range append(f.Aliases, f.ID) {
				if slices.Contains(all, prefix+id) {
					t.Errorf("%s: %s is listed twice", name, prefix+id)
				}
				all = append(all, prefix+id)
			}
		}
		if want, ok := beyond[name]; ok {
			if len(packages) != want.packages || !slices.Contains(all, want.finding) || result.Exit != want.exit {
				t.Errorf("%s: %d packages, exit %d, findings %q; want %+v", name, len(packages), result.Exit, first, want)
			}
			continue
		}
		// osv-scanner takes go.mod's language version for a toolchain's, and drops some pnpm 6 packages.
		reference := func(file string) []string {
			lines := strings.Split(u.Read(filepath.Join(folder, file))+u.Read(filepath.Join(folder, "dropped-"+file)), "\n")
			return slices.DeleteFunc(lines, func(line string) bool { return line == "" || strings.HasPrefix(line, "Go\tstdlib\t") })
		}
		for what, sets := range map[string][2][]string{
			"missed package": {reference("packages.tsv"), packages}, "extra package": {packages, reference("packages.tsv")},
			"missed finding": {reference("expected.tsv"), all}, "extra finding": {first, reference("expected.tsv")},
		} {
			for _, line := range sets[0] {
				if !slices.Contains(sets[1], line) {
					t.Errorf("%s: %s %q", name, what, line)
				}
			}
		}
	}
}

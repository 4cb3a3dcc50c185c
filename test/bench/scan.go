package main

import (
	"archive/zip"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"autonomic/activities/immune"
	"autonomic/config"
	"autonomic/test/advisories"
	"autonomic/test/harness"
	"autonomic/test/need"
)

var _ = suite("scan", benchScan)

// largestProject has 1,937 packages.
const largestProject = "npm-lock-v1-mocha/package-lock.json"

func benchScan(b *bench) {
	database := need.DataDir("osv")
	if _, err := os.Stat(database); err != nil {
		b.row("skipped", "no data", database)
		return
	}
	u := offlineUser(b)
	start := time.Now()
	u.Exits(0, "osv", "update", "--from", database)
	b.row("Index the database", time.Since(start), "")

	peerCache := b.TempDir()
	b.must(os.Symlink(database, filepath.Join(peerCache, "osv-scanner")))
	u.Env = append(u.Env, "OSV_SCANNER_LOCAL_DB_CACHE_DIRECTORY="+peerCache)
	for _, project := range []string{
		"cargo-lock-v1-hexyl/Cargo.lock", "gomod-gin/go.mod", "gomod-helm/go.mod", "uv-pydantic-ai/uv.lock",
		"cargo-lock-v3-nushell/Cargo.lock", "npm-lock-v3-checkout/package-lock.json",
	} {
		file := need.DataDir("projects", project)
		ours := func() { runScanner(b, u, u.Command("scan", "--json", "--manifest", file)) }
		if _, err := exec.LookPath("osv-scanner"); err != nil {
			b.row(project, medians(5, ours)[0], "osv-scanner is not on the PATH")
			continue
		}
		peer := func() {
			runScanner(b, u, u.Program("osv-scanner", "scan", "source", "--offline", "--no-resolve",
				"--no-call-analysis", "go", "--no-call-analysis", "rust", "--format", "json", "-L", file))
		}
		// The peer takes many seconds on some files; one timing of those is enough.
		start := time.Now()
		peer()
		if once := time.Since(start); once > time.Second {
			b.versus(project, medians(5, ours)[0], "osv-scanner", once)
		} else {
			times := medians(7, ours, peer)
			b.versus(project, times[0], "osv-scanner", times[1])
		}
	}
	benchLargerDatabase(b, u, database)
	benchRunStart(b, u)
	benchRescan(b, u)
}

// offlineUser has an empty mirror, so that no figure includes a download.
func offlineUser(b *bench) *harness.User {
	u := harness.New(b)
	u.Configure(advisories.Serve(b, b.TempDir()))
	return u
}

// runScanner allows for exit status 1, which both scanners give when they find something.
func runScanner(b *bench, u *harness.User, cmd *exec.Cmd) {
	if result := u.Finish(cmd); result.Exit > 1 {
		b.Fatalf("%s: %s", cmd, result)
	}
}

// peakOf runs a command of ours from a small parent, since a child's peak memory starts at its parent's.
func peakOf(b *bench, u *harness.User, args ...string) string {
	const script = `import resource, subprocess, sys
assert subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode < 2
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10, "MiB", end="")`
	result := u.Finish(u.Program("python3", append([]string{"-c", script, harness.Binary(b)}, args...)...))
	if result.Exit != 0 {
		b.Fatalf("%s", result)
	}
	return result.Stdout
}

func benchLargerDatabase(b *bench, usual *harness.User, database string) {
	args := []string{"scan", "--json", "--manifest", need.DataDir("projects", largestProject)}
	scan := func(u *harness.User) { runScanner(b, u, u.Command(args...)) }
	b.row("1,937 packages, peak memory", peakOf(b, usual, args...), "100 MiB")

	larger, folder := offlineUser(b), b.TempDir()
	b.must(os.Mkdir(filepath.Join(folder, "npm"), 0o755))
	multiplyArchive(b, filepath.Join(database, "npm", "all.zip"), filepath.Join(folder, "npm", "all.zip"), 10)
	start := time.Now()
	peak := peakOf(b, larger, "osv", "update", "npm", "--from", folder)
	b.row("Index npm's database, ten times the size", fmt.Sprintf("%s, %s", short(time.Since(start)), peak), "")

	times := medians(15, func() { scan(usual) }, func() { scan(larger) })
	b.row("1,937 packages", times[0], "150ms")
	b.row("1,937 packages, database ten times the size", times[1], "no longer")
}

// multiplyArchive adds copies of each record under other ids and package names.
func multiplyArchive(b *bench, from, to string, times int) {
	source, err := zip.OpenReader(from)
	b.must(err)
	defer func() { b.must(source.Close()) }()
	file, err := os.Create(to)
	b.must(err)
	out, names := zip.NewWriter(file), regexp.MustCompile(`"(name|id)":"|"(CVE|GHSA)-`)
	for _, member := range source.File {
		b.must(out.Copy(member))
		body, err := member.Open()
		b.must(err)
		record, err := io.ReadAll(body)
		b.must(err)
		marked := names.ReplaceAllString(string(record), "$0\x00")
		for i := 1; i < times; i++ {
			copied, err := out.CreateHeader(&zip.FileHeader{Name: fmt.Sprint(i, member.Name)})
			b.must(err)
			_, err = io.WriteString(copied, strings.ReplaceAll(marked, "\x00", fmt.Sprint("copy", i)))
			b.must(err)
		}
	}
	b.must(out.Close())
	b.must(file.Close())
}

// benchRescan times what the engine does at a run's start when nothing has changed.
func benchRescan(b *bench, u *harness.User) {
	cfg, err := config.LoadHome(u.Home)
	b.must(err)
	gate := immune.New(immune.OptionsFrom(cfg.Immune))
	rescan := func() {
		_, err := gate.Scan(context.Background(), u.Workspace, nil)
		b.must(err)
	}
	for _, folders := range []int{0, 1000, 5000, 20_000} {
		for i := range folders {
			u.Write(fmt.Sprintf("src/%d/%d/%d/index.js", i/500, i/20, i), "")
		}
		time.Sleep(50 * time.Millisecond) // what has only just changed is read again
		b.row(fmt.Sprintf("Unchanged workspace: 1,937 packages, %d folders", folders), medians(51, rescan)[0], "10ms")
	}
}

// benchRunStart times whole runs of one step, with the gate on and off. The lockfile's findings are the baseline.
func benchRunStart(b *bench, gated *harness.User) {
	ungated := harness.New(b)
	ungated.Configure("[immune]\nosv_scan_enabled = false")
	gated.Write("package-lock.json", gated.Read(need.DataDir("projects", largestProject)))
	flow := gated.Flow("scan: new\nnodes:\n  step: {run: 'true'}")
	times := medians(31, func() { gated.Exits(0, "run", flow) }, func() { ungated.Exits(0, "run", flow) })
	b.row("A whole run, with 1,937 unchanged packages", times[0], short(times[1])+" with the gate off")
	gated.Exits(0, "down")
	ungated.Exits(0, "down")
}

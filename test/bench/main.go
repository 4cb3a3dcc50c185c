// Command bench measures the built binary, beside each peer that is on the PATH.
// Its arguments name the suites to run; with none it runs them all.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"
)

// suites holds what each file of this package registers, as in `var _ = suite("scan", benchScan)`.
var suites []namedSuite

type namedSuite struct {
	name string
	run  func(*bench)
}

func suite(name string, run func(*bench)) bool {
	suites = append(suites, namedSuite{name, run})
	return true
}

func main() {
	flag.Parse()
	failed := false
	for _, s := range suites {
		if flag.NArg() > 0 && !slices.Contains(flag.Args(), s.name) {
			continue
		}
		fmt.Printf("\n## %s\n\n| Work | Ours | Peer or goal | Ratio |\n|---|---|---|---|\n", s.name)
		b, done := &bench{}, make(chan struct{})
		go func() {
			defer close(done)
			defer b.clean()
			s.run(b)
		}()
		<-done
		failed = failed || b.failed
	}
	if failed {
		os.Exit(1)
	}
}

// bench is a running suite. It is a harness.T.
type bench struct {
	cleanups []func()
	failed   bool
}

func (b *bench) Helper()          {}
func (b *bench) Cleanup(f func()) { b.cleanups = append(b.cleanups, f) }

func (b *bench) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	b.failed = true
	runtime.Goexit()
}

func (b *bench) TempDir() string {
	dir, err := os.MkdirTemp("", "bench")
	b.must(err)
	b.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (b *bench) must(err error) {
	if err != nil {
		b.Fatalf("%v", err)
	}
}

func (b *bench) clean() {
	for _, f := range slices.Backward(b.cleanups) {
		f()
	}
}

// row prints a figure beside its goal.
func (b *bench) row(work string, ours any, goal string) {
	if d, ok := ours.(time.Duration); ok {
		ours = short(d)
	}
	fmt.Printf("| %s | %v | %s | |\n", work, ours, goal)
}

// versus prints our time beside a peer's.
func (b *bench) versus(work string, ours time.Duration, peer string, theirs time.Duration) {
	fmt.Printf("| %s | %s | %s %s | %.1fx |\n", work, short(ours), peer, short(theirs), float64(theirs)/float64(ours))
}

// medians times the jobs in turn, so that noise falls on all alike, after one round to warm up.
func medians(rounds int, jobs ...func()) []time.Duration {
	samples := make([][]time.Duration, len(jobs))
	for range rounds + 1 {
		for i, job := range jobs {
			start := time.Now()
			job()
			samples[i] = append(samples[i], time.Since(start))
		}
	}
	result := make([]time.Duration, len(jobs))
	for i := range samples {
		result[i] = percentile(samples[i][1:], 50)
	}
	return result
}

func percentile(samples []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(samples))[min(len(samples)*p/100, len(samples)-1)]
}

// short keeps three digits.
func short(d time.Duration) string {
	unit := time.Nanosecond
	for d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit).String()
}

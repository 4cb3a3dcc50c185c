package backend

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.temporal.io/sdk/worker"
	"golang.org/x/sync/errgroup"
)

// reportCPU adds the process's CPU time, which a busy machine disturbs less than the wall clock.
func reportCPU(b *testing.B) func() {
	before := cpuTime()
	return func() { b.ReportMetric(float64(cpuTime()-before)/float64(b.N)/1e6, "cpu-ms/op") }
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func BenchmarkColdStart(b *testing.B) {
	defer reportCPU(b)()
	for b.Loop() {
		backend := open(b, b.TempDir(), freePorts)
		stop := work(b, backend.Client)
		wantResult(b, start(b, backend.Client, "one", oneStep, "a"), "a")
		b.StopTimer()
		stop()
		check(b, backend.Close())
		b.StartTimer()
	}
}

func BenchmarkOneStep(b *testing.B) {
	backend := open(b, b.TempDir(), freePorts)
	work(b, backend.Client)
	defer reportCPU(b)()
	for i := 0; b.Loop(); i++ {
		wantResult(b, start(b, backend.Client, strconv.Itoa(i), oneStep, "a"), "a")
	}
}

func BenchmarkSignal(b *testing.B) {
	backend := open(b, b.TempDir(), freePorts)
	work(b, backend.Client)
	defer reportCPU(b)()
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		run := start(b, backend.Client, strconv.Itoa(i), parked)
		time.Sleep(10 * time.Millisecond)
		b.StartTimer()
		check(b, backend.Client.SignalWorkflow(b.Context(), run.GetID(), "", "go", "a"))
		wantResult(b, run, "a")
	}
}

// BenchmarkParked reports what waiting runs cost. Run it with -benchtime 10000x.
func BenchmarkParked(b *testing.B) {
	worker.SetStickyWorkflowCacheSize(512)
	backend := open(b, b.TempDir(), freePorts)
	work(b, backend.Client)
	var group errgroup.Group
	group.SetLimit(16)
	for i := 0; b.Loop(); i++ {
		group.Go(func() error { start(b, backend.Client, strconv.Itoa(i), parked); return nil })
	}
	check(b, group.Wait())
	time.Sleep(30 * time.Second)
	const idle = 30 * time.Second
	before := cpuTime()
	time.Sleep(idle)
	b.ReportMetric(100*float64(cpuTime()-before)/float64(idle), "idle-cpu-%")
	b.ReportMetric(float64(runtime.NumGoroutine()), "goroutines")
	_, rest, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), "VmRSS:")
	b.ReportMetric(must(strconv.ParseFloat(strings.Fields(rest)[0], 64))/1024, "rss-MiB")
}

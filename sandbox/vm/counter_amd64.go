package vm

import (
	"sync"
	"time"
)

func readCounter() uint64

// counterKHz measures the time stamp counter. /proc/cpuinfo gives the core's speed, which varies.
var counterKHz = sync.OnceValue(func() uint64 {
	start, first := sampleCounter()
	time.Sleep(10 * time.Millisecond)
	end, last := sampleCounter()
	return (last - first) * 1e6 / uint64(end.Sub(start))
})

// sampleCounter reads both clocks at one moment, trying again if it was interrupted.
func sampleCounter() (time.Time, uint64) {
	for allowed := time.Microsecond; ; allowed += time.Microsecond {
		if now, count := time.Now(), readCounter(); time.Since(now) < allowed {
			return now, count
		}
	}
}

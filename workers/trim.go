package workers

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	trimInterval = 5 * time.Second
	// The engine is quiet when it allocates less than quietBytes in an interval, and has had a
	// burst of work when it has allocated burstBytes since it last gave memory back.
	quietBytes = 4 << 20
	burstBytes = 256 << 20
)

// trimWhenQuiet gives memory back after a burst. Left alone, Go keeps twice what the burst needed.
func (e *Engine) trimWhenQuiet() {
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var atTick, atTrim uint64
	for ticks := time.Tick(trimInterval); ; {
		select {
		case <-e.life.Done():
			return
		case <-ticks:
		}
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		if now-atTick < quietBytes && now-atTrim > burstBytes {
			debug.FreeOSMemory()
			atTrim = now
		}
		atTick = now
	}
}

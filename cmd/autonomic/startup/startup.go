// Package startup holds garbage collection off until the heap is worth collecting. Collecting while some
// 900 packages initialise is a quarter of a short command's time. This one is early because it imports so little.
package startup

import (
	"os"
	"runtime"
	"runtime/debug"
)

// firstCollection is the memory in use, in bytes, at which collection goes back to normal.
const firstCollection = 64 << 20

func init() {
	if len(os.Args) == 1 {
		return // one of the sandbox's helpers, which are many and should stay small
	}
	percent, limit := debug.SetGCPercent(-1), debug.SetMemoryLimit(firstCollection)
	runtime.AddCleanup(new(*int), func(struct{}) {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
	}, struct{}{})
}

package backend

import (
	"sync"
	"time"

	"go.temporal.io/server/common/clock"
)

// wallClock is replaced by tests, which cannot set the machine's.
var wallClock = time.Now

// steadyClock is the wall clock, except that it never goes back.
//
// The server puts no timer before the latest time that it has seen. After the wall clock is set back an
// hour, every retry and timeout would stand still for that hour. This clock runs on instead, a tenth
// slower, until the wall clock has caught up.
type steadyClock struct {
	clock.RealTimeSource

	mutex sync.Mutex
	last  time.Time
	// readAt measures, by its monotonic part, the time since last was read.
	readAt time.Time
}

func newSteadyClock(notBefore time.Time) *steadyClock {
	return &steadyClock{last: notBefore, readAt: time.Now()}
}

func (c *steadyClock) Now() time.Time {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	readAt := time.Now()
	elapsed := readAt.Sub(c.readAt)
	c.last, c.readAt = c.last.Add(elapsed-elapsed/10), readAt
	if wall := wallClock().UTC(); wall.After(c.last) {
		c.last = wall
	}
	return c.last
}

func (c *steadyClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

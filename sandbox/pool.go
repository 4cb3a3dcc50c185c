package sandbox

import (
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// A step waits between these times for a busy cell before it opens another.
	// Opening costs as much as several trivial steps, so a fan-out of those is
	// quickest through a few cells, while slow steps soon get one each.
	minPatience = time.Millisecond
	maxPatience = 8 * time.Millisecond
	// idleLife frees the cells of a run that is waiting, say for a person.
	idleLife = 30 * time.Second
	maxIdle  = 64
)

// pool lends out cells that are all alike.
type pool struct {
	open func() (*cell, error)
	idle chan *cell
	// turn is held by the step at the head of the queue, and guards patience.
	turn     chan struct{}
	patience time.Duration

	mu sync.Mutex
	// count is the number of cells, of which warming are on their way to idle.
	count, warming int
	closed         bool
	expiry         *time.Timer
}

func newPool(open func() (*cell, error)) *pool {
	return &pool{open: open, idle: make(chan *cell, maxIdle), turn: make(chan struct{}, 1), patience: maxPatience}
}

// get returns a cell, which must be given back with put.
func (p *pool) get(ctx context.Context) (*cell, error) {
	p.turn <- struct{}{}
	c := p.await()
	<-p.turn
	if c == nil && ctx.Err() == nil {
		var err error
		if c, err = p.open(); err != nil {
			p.put(nil, false)
			return nil, err
		}
	}
	if ctx.Err() != nil {
		p.put(c, c != nil)
		return nil, context.Cause(ctx)
	}
	return c, nil
}

// await returns an idle cell, or counts one more and returns nil.
func (p *pool) await() *cell {
	for waited := false; ; waited = true {
		p.mu.Lock()
		grow := len(p.idle) == 0 && p.warming == 0 && (waited || p.closed || p.count < runtime.GOMAXPROCS(0))
		if grow {
			p.count++
		}
		p.mu.Unlock()
		if grow {
			return nil
		}
		select {
		case c := <-p.idle:
			p.patience = maxPatience
			return c
		case <-time.After(p.patience):
			p.patience = max(p.patience/2, minPatience)
		}
	}
}

// put takes a cell back, and closes it unless it is fit for another step.
func (p *pool) put(c *cell, fit bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !fit || p.closed || len(p.idle) == maxIdle {
		p.count--
		c.close()
		return
	}
	p.idle <- c
	if p.expiry == nil {
		p.expiry = time.AfterFunc(idleLife, p.drain)
	}
	p.expiry.Reset(idleLife)
}

// warm opens a first cell ahead of need.
func (p *pool) warm() {
	p.mu.Lock()
	if p.count > 0 || p.closed {
		p.mu.Unlock()
		return
	}
	p.count++
	p.warming++
	p.mu.Unlock()
	c, err := p.open() // a step that meets the same error reports it
	p.put(c, err == nil)
	p.mu.Lock()
	p.warming--
	p.mu.Unlock()
}

func (p *pool) drain() {
	for {
		select {
		case c := <-p.idle:
			p.put(c, false)
		default:
			return
		}
	}
}

// close frees the idle cells, and each of the others when it comes back.
func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	if p.expiry != nil {
		p.expiry.Stop()
	}
	p.mu.Unlock()
	p.drain()
}

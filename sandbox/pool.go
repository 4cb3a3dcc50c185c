package sandbox

import (
	"cmp"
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
	// idleLife is how long unused cells are kept, give or take as much again.
	idleLife = 10 * time.Second
)

// maxIdle bounds a pool's unused cells. With more, a burst of short steps would only slow one another.
var maxIdle = 4 * runtime.GOMAXPROCS(0)

// pools holds a pool for each kind of cell that was lately in use. Runs in the
// same workspace share them, as a cell keeps nothing from one step to the next.
type pools struct {
	mu sync.Mutex
	// Each sweep closes the pools in old, and moves the rest there.
	recent, old map[string]*pool
	sweeper     *time.Timer
}

func (ps *pools) get(key string, open func() (*cell, error)) *pool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.sweeper == nil {
		ps.recent, ps.sweeper = map[string]*pool{}, time.AfterFunc(idleLife, ps.sweep)
	}
	p := cmp.Or(ps.recent[key], ps.old[key])
	if p == nil {
		p = newPool(open)
	}
	ps.recent[key] = p
	delete(ps.old, key)
	return p
}

func (ps *pools) sweep() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.old {
		p.close()
	}
	ps.old, ps.recent, ps.sweeper = ps.recent, map[string]*pool{}, nil
	if len(ps.old) > 0 {
		ps.sweeper = time.AfterFunc(idleLife, ps.sweep)
	}
}

func (ps *pools) close() {
	ps.sweep()
	ps.sweep()
}

// pool lends out cells that are all alike.
type pool struct {
	open func() (*cell, error)
	idle chan *cell
	// turn is held by the step at the head of the queue, and guards patience.
	turn     chan struct{}
	patience time.Duration

	mu sync.Mutex
	// count is the number of cells, of which opening are not ready yet.
	count, opening int
	// opened is when the newest became ready.
	opened time.Time
	closed bool
}

func newPool(open func() (*cell, error)) *pool {
	return &pool{open: open, idle: make(chan *cell, maxIdle), turn: make(chan struct{}, 1), patience: maxPatience}
}

// get returns a cell, which must be given back with put.
func (p *pool) get(ctx context.Context) (*cell, error) {
	p.turn <- struct{}{}
	c := p.await(ctx)
	<-p.turn
	if c == nil {
		var err error
		if c, err = p.openCounted(ctx); err != nil {
			return nil, err
		}
	}
	if ctx.Err() != nil {
		p.put(c, true)
		return nil, context.Cause(ctx)
	}
	return c, nil
}

// await returns an idle cell, or counts one more and returns nil.
func (p *pool) await(ctx context.Context) *cell {
	for since := time.Now(); ; {
		p.mu.Lock()
		// While a cell is opening, or has only just got its step, the wait says nothing about how slow steps are.
		stalled := p.opening == 0 && min(time.Since(since), time.Since(p.opened)) >= p.patience
		grow := len(p.idle) == 0 && (stalled || p.closed || ctx.Err() != nil || p.count < runtime.GOMAXPROCS(0))
		if grow {
			p.count++
			p.opening++
		}
		p.mu.Unlock()
		if grow && stalled {
			p.patience = max(p.patience/2, minPatience)
		}
		if grow {
			return nil
		}
		select {
		case c := <-p.idle:
			p.patience = maxPatience
			return c
		case <-time.After(minPatience):
		}
	}
}

// openCounted opens a cell that has been counted as opening.
func (p *pool) openCounted(ctx context.Context) (c *cell, err error) {
	if err = context.Cause(ctx); err == nil {
		c, err = p.open()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opening, p.opened = p.opening-1, time.Now()
	if err != nil {
		p.count--
	}
	return c, err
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
}

// warm opens a first cell ahead of need.
func (p *pool) warm(ctx context.Context) {
	p.mu.Lock()
	if p.count > 0 || p.closed {
		p.mu.Unlock()
		return
	}
	p.count, p.opening = 1, 1
	p.mu.Unlock()
	if c, err := p.openCounted(ctx); err == nil { // a step that meets the same error reports it
		p.put(c, true)
	}
}

// close frees the idle cells, and each of the others when it comes back.
func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	for {
		select {
		case c := <-p.idle:
			p.put(c, false)
		default:
			return
		}
	}
}

package vm

import (
	"slices"
	"time"

	"autonomic/sandbox"
	"autonomic/sandbox/vm/wire"
)

const rehearseAfter = 50 * time.Millisecond

// Prepare boots a VM for a step that is soon to run, if the pool has room. It does not wait.
func (b *Backend) Prepare(r *sandbox.Runner, p sandbox.Policy) {
	if s, err := b.shapeOf(p); err == nil {
		b.offer(r, s, false)
	}
}

// Ready counts the VMs that are booted and wait for a step.
func (b *Backend) Ready() (count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.waiting {
		if isClosed(m.booted) && m.failure == nil {
			count++
		}
	}
	return count
}

// Close ends the VMs that wait, and returns once those that run a step have ended too.
func (b *Backend) Close() {
	b.mu.Lock()
	waiting := b.waiting
	b.closed, b.waiting = true, nil
	b.mu.Unlock()
	for _, m := range waiting {
		m.stop()
	}
	b.machines.Wait()
}

// offer returns a waiting VM of this shape, or nil if there is no room for one.
// It boots another where there is room, unless one is enough.
func (b *Backend) offer(r *sandbox.Runner, s shape, oneIsEnough bool) *machine {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := b.find(s)
	full := b.closed || len(b.waiting) >= b.options.Pool
	if i >= 0 && (full || oneIsEnough) {
		b.waiting[i].expiry.Reset(b.options.Idle)
		return b.waiting[i]
	}
	if full {
		// Only a VM that has booted makes way, so a crowd of runs cannot keep the pool booting.
		if len(b.waiting) == 0 || !isClosed(b.waiting[0].booted) {
			return nil
		}
		go b.remove(0).stop()
	}
	m := b.boot(r, s)
	m.expiry = time.AfterFunc(b.options.Idle, func() { b.expire(m) })
	b.waiting = append(b.waiting, m)
	return m
}

func (b *Backend) take(s shape) *machine {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := b.find(s); i >= 0 {
		return b.remove(i)
	}
	return nil
}

// rehearse warms a VM up, if no step has come for it yet.
func (b *Backend) rehearse(m *machine) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.Contains(b.waiting, m) {
		_ = m.orders.Encode(wire.Order{Rehearse: true})
	}
}

func (b *Backend) expire(m *machine) {
	<-m.booted
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.Index(b.waiting, m); i >= 0 {
		go b.remove(i).stop()
	}
}

// find looks for the oldest living VM of a shape, and forgets the dead.
func (b *Backend) find(s shape) int {
	for i, m := range slices.Backward(b.waiting) {
		if m.life.Err() != nil {
			go b.remove(i).stop()
		}
	}
	return slices.IndexFunc(b.waiting, func(m *machine) bool { return m.shape == s })
}

func (b *Backend) remove(i int) *machine {
	m := b.waiting[i]
	m.expiry.Stop()
	b.waiting = slices.Delete(b.waiting, i, i+1)
	return m
}

func isClosed(signal chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

package slackbot

import (
	"context"
	"sync"
	"time"
)

// queue is a first-in, first-out set of notes, for one reader.
type queue struct {
	mu      sync.Mutex
	order   []*note
	waiting map[*note]bool
	wake    chan struct{}
}

func newQueue() *queue { return &queue{waiting: map[*note]bool{}, wake: make(chan struct{}, 1)} }

func (q *queue) push(n *note) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.waiting[n] {
		q.waiting[n], q.order = true, append(q.order, n)
	}
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// pop waits for a note. It returns nil once the context ends.
func (q *queue) pop(ctx context.Context) *note {
	for ctx.Err() == nil {
		if n := q.take(); n != nil {
			return n
		}
		select {
		case <-q.wake:
		case <-ctx.Done():
		}
	}
	return nil
}

func (q *queue) take() *note {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.order) == 0 {
		return nil
	}
	n := q.order[0]
	q.order = q.order[1:]
	delete(q.waiting, n)
	return n
}

// backoff is the pause after a failure.
type backoff time.Duration

const (
	firstPause   = backoff(time.Second)
	longestPause = backoff(time.Minute)
)

func (b backoff) longer() backoff { return min(max(2*b, firstPause), longestPause) }

func (b backoff) sleep(ctx context.Context) {
	select {
	case <-time.After(time.Duration(b)):
	case <-ctx.Done():
	}
}

package workers

import (
	"sync"

	"autonomic/activities/record"
)

// news tells those who follow a run when something happens that they should show at once.
type news struct {
	mu        sync.Mutex
	followers map[string]map[chan struct{}]bool
}

func (n *news) publish(header *record.Header, entry *record.Entry) {
	if entry.Kind != record.RunEnded && entry.Kind != record.Requested {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for follower := range n.followers[header.ID] {
		close(follower)
	}
	delete(n.followers, header.ID)
}

// follow returns a channel that is closed when the run next ends or asks a person.
func (n *news) follow(run string) (happened <-chan struct{}, leave func()) {
	follower := make(chan struct{})
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.followers == nil {
		n.followers = map[string]map[chan struct{}]bool{}
	}
	if n.followers[run] == nil {
		n.followers[run] = map[chan struct{}]bool{}
	}
	n.followers[run][follower] = true
	return follower, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if delete(n.followers[run], follower); len(n.followers[run]) == 0 {
			delete(n.followers, run)
		}
	}
}

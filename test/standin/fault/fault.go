// Package fault queues the failures that a stand-in server plays out.
package fault

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
)

// Fault replaces the answer to one request.
type Fault struct {
	// Acted makes the server carry the request out before it fails.
	Acted bool
	// Hang gives no answer until the client has gone.
	Hang bool
	// Status is the answer's status. Zero drops the connection.
	Status int
	Header map[string]string
	Body   string
}

// Plan holds the faults to come and counts requests. A call is "METHOD /path".
type Plan struct {
	mu     sync.Mutex
	queued map[string][]Fault
	counts map[string]int
	down   bool
}

// Fail makes the next requests for call fail, one fault each.
func (p *Plan) Fail(call string, faults ...Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queued[call] = append(p.queued[call], faults...)
}

// SetDown answers every request with 503 while down is true.
func (p *Plan) SetDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = down
}

// Count returns how many requests for call have come, or with "" how many in all.
func (p *Plan) Count(call string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[call]
}

// Serve starts a loopback server that answers with next, except where a fault is due.
func (p *Plan) Serve(next http.Handler) *httptest.Server {
	p.queued, p.counts = map[string][]Fault{}, map[string]int{}
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fault, due := p.take(r.Method + " " + r.URL.Path)
		if !due {
			next.ServeHTTP(w, r)
			return
		}
		if fault.Acted {
			next.ServeHTTP(httptest.NewRecorder(), r)
		}
		if fault.Hang {
			_, _ = io.Copy(io.Discard, r.Body) // only then does the server notice that it has
			<-r.Context().Done()
		}
		if fault.Status == 0 {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Content-Type", "application/json")
		for name, value := range fault.Header {
			w.Header().Set(name, value)
		}
		w.WriteHeader(fault.Status)
		_, _ = w.Write([]byte(fault.Body))
	}))
}

func (p *Plan) take(call string) (Fault, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts[call]++
	p.counts[""]++
	if p.down {
		return Fault{Status: http.StatusServiceUnavailable}, true
	}
	queue := p.queued[call]
	if len(queue) == 0 {
		return Fault{}, false
	}
	p.queued[call] = queue[1:]
	return queue[0], true
}

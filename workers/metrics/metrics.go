// Package metrics counts what the runs' journals record, for Prometheus.
//
// Every label comes from a fixed list. No name, path or id is among them, so the number of series is
// bounded and a scraper learns nothing of any one run.
package metrics

import (
	"cmp"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"autonomic/activities/record"
)

// Metrics holds the counts since the engine started.
type Metrics struct {
	registry *prometheus.Registry

	runsStarted, runsEnded, nodesEnded, decisions, scans, tokens *prometheus.CounterVec
	rejections, violations                                       prometheus.Counter
	commandSeconds                                               *prometheus.HistogramVec

	mu sync.Mutex
	// commands holds the entry that started each command under way, by run and key.
	commands map[string]map[string]*record.Entry
}

// New returns metrics for the engine of a home.
func New(home record.Home, version string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), openRequests{home})
	factory := promauto.With(registry)
	factory.NewGauge(prometheus.GaugeOpts{
		Name: "autonomic_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	// A series that starts at zero lets increase() see its first event.
	counter := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vector := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		for _, value := range values {
			vector.WithLabelValues(value)
		}
		return vector
	}
	return &Metrics{
		registry:    registry,
		commands:    map[string]map[string]*record.Entry{},
		runsStarted: counter("autonomic_runs_started_total", "Runs started.", "trigger", "cli", "temporal", "schedule", "event", "mcp"),
		runsEnded:   counter("autonomic_runs_ended_total", "Runs ended.", "state", "succeeded", "failed", "rejected", "cancelled"),
		nodesEnded:  counter("autonomic_nodes_ended_total", "Nodes ended.", "state", "succeeded", "failed", "rejected", "skipped", "cancelled"),
		decisions:   counter("autonomic_decisions_total", "Answers to requests.", "outcome", "approved", "rejected", "refused"),
		scans:       counter("autonomic_scans_total", "Dependency scans.", "outcome", "passed", "blocked"),
		tokens:      counter("autonomic_model_tokens_total", "Tokens that models read and wrote.", "direction", "input", "output"),
		rejections:  factory.NewCounter(prometheus.CounterOpts{Name: "autonomic_code_rejections_total", Help: "Generated code that the validator refused."}),
		violations:  factory.NewCounter(prometheus.CounterOpts{Name: "autonomic_sandbox_violations_total", Help: "Steps that a sandbox stopped."}),
		commandSeconds: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "autonomic_command_seconds", Help: "How long commands took.", Buckets: prometheus.ExponentialBuckets(0.004, 4, 11),
		}, []string{"sandbox"}),
	}
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: 4,
		// The default would send the error, and the paths in it, to the scraper.
		ErrorHandling: promhttp.ContinueOnError,
	})
}

// Count takes in one entry of a run's journal.
func (m *Metrics) Count(run *record.Header, entry *record.Entry) {
	m.timeCommands(run.ID, entry)
	switch entry.Kind {
	case record.RunStarted:
		m.runsStarted.WithLabelValues(entry.Header.Trigger).Inc()
	case record.RunEnded:
		m.runsEnded.WithLabelValues(string(entry.Result.State)).Inc()
	case record.Memoised:
		m.tokens.WithLabelValues("input").Add(float64(max(entry.Usage.Input, 0)))
		m.tokens.WithLabelValues("output").Add(float64(max(entry.Usage.Output, 0)))
	case record.NodeEnded:
		if entry.Key != "" && entry.Key != record.ScanKey {
			m.nodesEnded.WithLabelValues(string(entry.Result.State)).Inc()
		}
	case record.Voted:
		m.decisions.WithLabelValues(entry.Decision.Verb()).Inc()
	case record.RequestClosed:
		if decision := entry.Closing.Decision; decision != nil {
			m.decisions.WithLabelValues(decision.Verb()).Inc()
		}
	case record.DecisionRefused:
		m.decisions.WithLabelValues("refused").Inc()
	case record.Scanned:
		if len(entry.Scan.Blocking) > 0 {
			m.scans.WithLabelValues("blocked").Inc()
		} else {
			m.scans.WithLabelValues("passed").Inc()
		}
	case record.CodeRejected:
		m.rejections.Inc()
	case record.Violated:
		m.violations.Inc()
	}
}

func (m *Metrics) timeCommands(run string, entry *record.Entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch entry.Kind {
	case record.NodeStarted:
		if entry.Start.Sandbox == "" {
			return
		}
		if m.commands[run] == nil {
			m.commands[run] = map[string]*record.Entry{}
		}
		m.commands[run][entry.Key] = entry
	case record.ActionEnded, record.AttemptFailed, record.NodeEnded:
		if started := m.commands[run][entry.Key]; started != nil {
			m.commandSeconds.WithLabelValues(started.Start.Sandbox).Observe(entry.Time.Sub(started.Time).Seconds())
			delete(m.commands[run], entry.Key)
		}
	case record.RunEnded:
		delete(m.commands, run)
	}
}

var (
	requestsOpen = prometheus.NewDesc("autonomic_requests_open", "Requests that wait for a person.", []string{"kind"}, nil)
	longestWait  = prometheus.NewDesc("autonomic_request_oldest_seconds", "The age of the oldest open request, or 0.", []string{"kind"}, nil)
)

// openRequests is read from disk at each scrape, because requests outlive the engine.
type openRequests struct{ home record.Home }

func (openRequests) Describe(out chan<- *prometheus.Desc) {
	out <- requestsOpen
	out <- longestWait
}

func (o openRequests) Collect(out chan<- prometheus.Metric) {
	requests, err := o.home.Pending()
	if err != nil {
		out <- prometheus.NewInvalidMetric(requestsOpen, err)
		return
	}
	for _, kind := range []record.RequestKind{record.Approval, record.Hold, record.Unknown} {
		var count, oldest float64
		for _, request := range requests {
			if request.Kind == kind {
				count, oldest = count+1, cmp.Or(oldest, time.Since(request.Opened).Seconds())
			}
		}
		out <- prometheus.MustNewConstMetric(requestsOpen, prometheus.GaugeValue, count, string(kind))
		out <- prometheus.MustNewConstMetric(longestWait, prometheus.GaugeValue, oldest, string(kind))
	}
}

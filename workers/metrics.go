package workers

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"autonomic/workers/control"
	"autonomic/workers/door"
	"autonomic/workers/metrics"
)

// serveMetrics opens the one port that is no door: Prometheus runs as another user, and gets only counts.
func (e *Engine) serveMetrics() error {
	if e.cfg.Engine.MetricsListen == "" {
		return nil
	}
	listener, err := net.Listen("tcp", e.cfg.Engine.MetricsListen)
	if err != nil {
		return fmt.Errorf("cannot serve metrics: %w; set [engine] metrics_listen in config.toml to a free address", err)
	}
	address, _ := listener.Addr().(*net.TCPAddr)
	counts := metrics.New(e.store.Home, Version)
	e.store.Subscribe(counts.Count)
	handler := counts.Handler()
	if address.IP.IsLoopback() {
		handler = door.SameOrigin(handler)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", handler)
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	go func() { _ = server.Serve(listener) }() // returns when the server closes
	e.onClose(func() { _ = server.Close() })
	e.announce(func(info *control.Info) {
		info.Metrics, info.Ports = address.String(), append(info.Ports, address.Port)
	})
	return nil
}

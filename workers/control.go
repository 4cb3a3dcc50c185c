package workers

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"autonomic/activities"
	"autonomic/activities/record"
	"autonomic/workers/control"
)

const (
	maxCallBytes = 256 << 20
	// followInterval is how often a follower is sent back to the journal when nothing is urgent.
	followInterval = 100 * time.Millisecond
)

func (e *Engine) serveControl() error {
	socket := e.cfg.Path(control.SocketFile)
	_ = os.Remove(socket) // a killed engine's; the home's lock is ours
	listener, err := control.AtSocket(e.cfg.Home, func(path string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)

	mux := http.NewServeMux()
	handle(mux, control.PathInfo, func(context.Context, struct{}) (any, error) { return e.Info(), nil })
	handle(mux, control.PathDown, func(context.Context, struct{}) (any, error) {
		e.stop()
		return e.Info(), nil
	})
	handle(mux, control.PathStart, func(ctx context.Context, launch activities.Launch) (any, error) {
		id, err := e.Start(ctx, launch)
		return control.Run{Run: id}, err
	})
	handle(mux, control.PathCheck, func(_ context.Context, launch activities.Launch) (any, error) {
		return struct{}{}, e.worker.Check(launch)
	})
	handle(mux, control.PathWait, e.awaitNews)
	handle(mux, control.PathDecide, func(ctx context.Context, decision record.Decision) (any, error) {
		decision.By, decision.Via = e.worker.Owner, record.ViaCLI
		return e.Decide(ctx, decision)
	})
	handle(mux, control.PathCancel, func(ctx context.Context, run control.Run) (any, error) {
		return run, e.Cancel(ctx, run.Run, e.worker.Owner)
	})
	handle(mux, control.PathRetry, func(ctx context.Context, run control.Run) (any, error) {
		return run, e.Retry(ctx, run.Run, e.worker.Owner)
	})
	e.handleSchedules(mux)

	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	e.onClose(func() {
		_ = os.Remove(socket)
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = server.Shutdown(ctx)
	})
	return nil
}

func handle[Request any](mux *http.ServeMux, path string, serve func(context.Context, Request) (any, error)) {
	mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(control.BuildHeader) != control.Build() && path != control.PathInfo && path != control.PathDown {
			http.Error(w, fmt.Sprintf("the running engine is another build (%s); run `autonomic down`, then this command again. "+
				"Its runs go on under the new one", Version), http.StatusConflict)
			return
		}
		var request Request
		var reply any
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxCallBytes))
		decoder.UseNumber()
		err := decoder.Decode(&request)
		if err == nil {
			reply, err = serve(r.Context(), request)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(reply)
	})
}

func (e *Engine) awaitNews(ctx context.Context, run control.Run) (any, error) {
	happened, leave := e.news.follow(run.Run)
	defer leave()
	if !e.worker.HasNews(run.Run, run.Seq) {
		select {
		case <-happened:
		case <-time.After(followInterval):
		case <-ctx.Done():
		case <-e.life.Done():
		}
	}
	return control.News{Download: e.worker.Download()}, nil
}

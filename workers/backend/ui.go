package backend

import (
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/temporalio/ui-server/v2/server/api"
	uiconfig "github.com/temporalio/ui-server/v2/server/config"
	"github.com/temporalio/ui-server/v2/server/route"
	"github.com/temporalio/ui-server/v2/ui"
	"go.temporal.io/api/workflowservice/v1"

	"autonomic/workers/door"
)

// serveUI serves Temporal's Web UI. It is put together on the first request, which most engines never get.
func (b *Backend) serveUI(listener net.Listener) {
	b.UIAddress = listener.Addr().String()
	routes := sync.OnceValues(b.uiRoutes)
	server := &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		ErrorLog:          slog.NewLogLogger(b.logger.Handler(), slog.LevelWarn),
		Handler: door.SameOrigin(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handler, err := routes()
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			handler.ServeHTTP(w, r)
		})),
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			b.logger.Error("the Web UI stopped", "error", err)
		}
	}()
	b.closers = append(b.closers, server.Close)
}

// uiRoutes mounts the UI server's routes one by one, because its own Start accepts no listener. The
// route that asks the internet for new releases is left out.
func (b *Backend) uiRoutes() (http.Handler, error) {
	settings, err := uiconfig.NewConfigProviderWithRefresh(&uiconfig.Config{
		TemporalGRPCAddress:  b.Address,
		EnableUI:             true,
		DefaultNamespace:     b.Namespace,
		DisableNewsFetch:     true,
		BatchActionsDisabled: b.Embedded,
	})
	if err != nil {
		return nil, err
	}
	assets, err := ui.Assets()
	if err != nil {
		return nil, err
	}
	if assets, err = fs.Sub(assets, "local"); err != nil {
		return nil, err
	}
	router := echo.New()
	route.SetHealthRoute(router)
	route.SetRenderRoute(router, "/")
	v1 := router.Group("/api/v1")
	v1.GET("/settings", api.GetSettings(settings))
	v1.GET("/ui-extensions", api.GetUIExtensions(settings, nil))
	v1.GET(api.WorkflowRawHistoryUrl, api.WorkflowRawHistoryHandler(workflowservice.NewWorkflowServiceClient(b.conn)))
	v1.Any("/*", api.TemporalAPIHandler(settings, nil, b.conn))
	return router, route.SetUIRoutes(router, "", assets, settings)
}

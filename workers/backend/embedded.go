package backend

import (
	"context"
	"fmt"
	"net"
	"time"

	"go.opentelemetry.io/otel/sdk/trace"
	oteltrace "go.opentelemetry.io/otel/trace"
	"go.temporal.io/sdk/client"
	"go.temporal.io/server/chasm"
	"go.temporal.io/server/common"
	"go.temporal.io/server/common/authorization"
	"go.temporal.io/server/common/clock"
	"go.temporal.io/server/common/cluster"
	serverconfig "go.temporal.io/server/common/config"
	"go.temporal.io/server/common/dynamicconfig"
	"go.temporal.io/server/common/membership/static"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/persistence/serialization"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/common/resource"
	"go.temporal.io/server/common/telemetry"
	"go.temporal.io/server/service/frontend"
	"go.temporal.io/server/service/history"
	"go.temporal.io/server/service/history/replication"
	"go.temporal.io/server/service/matching"
	"go.temporal.io/server/temporal"
	"go.uber.org/fx"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
)

const clusterName = "active"

// embed starts Temporal's frontend, history and matching services. Its fourth, the system worker, is
// left out: schedules run inside history, and the rest of its work serves large clusters.
func (b *Backend) embed(ctx context.Context, dir string, api net.Listener) error {
	store, err := openStore(ctx, dir, b.Namespace)
	if err != nil {
		return err
	}
	notBefore, err := store.timersReadUpTo(ctx)
	if err != nil {
		return store.history.unreadable(err)
	}
	b.Address = api.Addr().String()
	logger := newServerLogger(b.logger)
	wiring := newWiring(logger)
	server, err := temporal.NewServerFx(serverModule(wiring, newSteadyClock(notBefore)),
		temporal.WithConfig(serverConfig(store.persistence(), b.Address)),
		temporal.ForServices([]string{string(primitives.FrontendService), string(primitives.HistoryService), string(primitives.MatchingService)}),
		temporal.WithStaticHosts(staticHosts()),
		temporal.WithDynamicConfigClient(tuning()),
		temporal.WithLogger(logger),
		temporal.WithCustomMetricsHandler(metrics.NoopMetricsHandler),
		// The door has already decided who gets in.
		temporal.WithAuthorizer(authorization.NewNoopAuthorizer()),
		temporal.WithClaimMapper(func(*serverconfig.Config) authorization.ClaimMapper { return authorization.NewNoopClaimMapper() }),
	)
	if err != nil {
		return fmt.Errorf("setting up the Temporal server: %w", err)
	}
	if err := server.Start(); err != nil {
		return fmt.Errorf("starting the Temporal server: %w", err)
	}
	b.closers = append(b.closers, func() error {
		logger.stopping.Store(true)
		wiring.hangUp()
		return server.Stop()
	})

	front := wiring.links[primitives.FrontendService]
	go func() { _ = front.server.Serve(api) }() // returns when the server stops
	if b.conn, err = plainConn(front.dialOptions()); err != nil {
		return err
	}
	b.closers = append(b.closers, b.conn.Close)
	options := client.Options{HostPort: inProcessTarget, ConnectionOptions: client.ConnectionOptions{
		DialOptions: front.dialOptions(), GrpcCompression: &client.GrpcCompressionNone{},
	}}
	// The frontend declares itself healthy on a goroutine of its own, and turns calls away until then.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		if err := b.dial(ctx, options); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

// serverModule is [temporal.TopLevelModule] with our own wiring between the services, and without the
// profiler's port or the trace exporters that OTEL_* variables would turn on.
func serverModule(wiring *wiring, steady *steadyClock) fx.Option {
	return fx.Options(
		fx.Provide(
			temporal.NewServerFxImpl,
			temporal.ServerOptionsProvider,
			temporal.TaskCategoryRegistryProvider,
			temporal.ApplyClusterMetadataConfigProvider,
			resource.ArchivalMetadataProvider,
		),
		fx.Supply([]trace.SpanExporter{}, wiring, steady),
		fx.Provide(fx.Annotated{Group: "services,flatten", Target: buildServices}),
		dynamicconfig.Module,
		chasm.Module,
		serialization.Module,
		fx.NopLogger,
		fx.Invoke(temporal.ServerLifetimeHooks),
	)
}

// buildServices resolves the services' dependency graphs side by side, as that is most of a cold start.
func buildServices(params temporal.ServiceProviderParamsCommon, wiring *wiring, steady *steadyClock) ([]*temporal.ServicesMetadata, error) {
	modules := []struct {
		name   primitives.ServiceName
		module fx.Option
	}{
		{primitives.HistoryService, fx.Options(history.QueueModule, history.Module, replication.Module,
			fx.Decorate(func(clock.TimeSource) clock.TimeSource { return steady }))},
		{primitives.FrontendService, fx.Options(fx.Supply(params.CustomFrontendInterceptors), frontend.Module)},
		{primitives.MatchingService, matching.Module},
	}
	services := make([]*temporal.ServicesMetadata, len(modules))
	var group errgroup.Group
	for i, service := range modules {
		group.Go(func() error {
			own := wiring.links[service.name]
			app := fx.New(
				params.GetCommonServiceOptions(service.name),
				service.module,
				fx.Decorate(func(stock common.RPCFactory) common.RPCFactory { return rpcFactory{stock, wiring, own} }),
				// The stock one looks up the user's name, and fails for an id that has none.
				fx.Decorate(func() oteltrace.TracerProvider { return telemetry.NoopTracerProvider }),
				fx.Invoke(func(server *grpc.Server) { own.server = server }),
				fx.NopLogger,
			)
			services[i] = temporal.NewService(app, service.name, params.Logger).Services
			return app.Err()
		})
	}
	return services, group.Wait()
}

func serverConfig(persistence serverconfig.Persistence, address string) *serverconfig.Config {
	services := map[string]serverconfig.Service{}
	for _, name := range temporal.DefaultServices {
		services[name] = serverconfig.Service{RPC: serverconfig.RPC{BindOnLocalHost: true}}
	}
	return &serverconfig.Config{
		Persistence:  persistence,
		Services:     services,
		PublicClient: serverconfig.PublicClient{HostPort: address},
		ClusterMetadata: &cluster.Config{
			FailoverVersionIncrement: 10,
			MasterClusterName:        clusterName,
			CurrentClusterName:       clusterName,
			ClusterInformation: map[string]cluster.ClusterInformation{
				clusterName: {Enabled: true, InitialFailoverVersion: 1, RPCAddress: address},
			},
		},
	}
}

// staticHosts stands in for the membership ring, which takes most of a minute to forget a killed
// process. The addresses are only names: nothing listens on them or dials them.
func staticHosts() map[primitives.ServiceName]static.Hosts {
	hosts := map[primitives.ServiceName]static.Hosts{}
	for _, name := range temporal.DefaultServices {
		hosts[primitives.ServiceName(name)] = static.SingleLocalHost(name + ".invalid:0")
	}
	return hosts
}

// Package backend gives the engine its Temporal service: a server embedded in this process, or a
// connection to one that runs elsewhere.
//
// The embedded server's services talk to each other, and to [Backend.Client], in memory. Its only ports
// are the gRPC API and the Web UI, and each is a [door.Listener].
package backend

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"google.golang.org/grpc"

	"autonomic/config"
	"autonomic/workers/door"
)

// Backend is an open Temporal service.
type Backend struct {
	// Client is bound to Namespace.
	Client    client.Client
	Namespace string
	// Embedded is true when the server runs in this process.
	Embedded bool
	// Address is the host:port of the gRPC API, as bound.
	Address string
	// UIAddress is the host:port of the Web UI, as bound. It is empty with an outside server unless
	// [temporal] relay is set.
	UIAddress string

	logger *slog.Logger
	// conn reaches the same service as Client, without the SDK's retries and error types.
	conn    *grpc.ClientConn
	ports   []int
	closers []func() error
}

// Open starts the embedded server, or connects to [temporal] address. The caller holds the home
// folder's lock: two servers on one database would fight over its runs.
func Open(ctx context.Context, cfg *config.Config, logger *slog.Logger) (*Backend, error) {
	b := &Backend{Namespace: cfg.Temporal.Namespace, Embedded: cfg.Temporal.Address == "", logger: logger}
	if err := b.open(ctx, cfg); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Connect reaches [temporal] address for a command's own use: it opens no port and logs nothing.
func Connect(ctx context.Context, cfg *config.Config) (*Backend, error) {
	b := &Backend{Namespace: cfg.Temporal.Namespace, logger: slog.New(slog.DiscardHandler)}
	if err := b.connect(ctx, cfg); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Ports lists the loopback ports through which a local process could reach the service.
func (b *Backend) Ports() []int { return slices.Clone(b.ports) }

// Close ends every call in flight and stops the embedded server. Stop workers first.
func (b *Backend) Close() error {
	var err error
	for _, closer := range slices.Backward(b.closers) {
		err = errors.Join(err, closer())
	}
	b.closers = nil
	return err
}

func (b *Backend) open(ctx context.Context, cfg *config.Config) error {
	if !b.Embedded && !cfg.Temporal.Relay {
		return b.join(ctx, cfg)
	}
	// Ports come first, so that one in use is reported before anything is written.
	api, err := b.listen(cfg.Temporal.Listen, "[temporal] listen")
	if err != nil {
		return err
	}
	ui, err := b.listen(cfg.Temporal.UIListen, "[temporal] ui_listen")
	if err != nil {
		return err
	}
	if b.Embedded {
		err = b.embed(ctx, cfg.Path("data", "temporal"), api)
	} else if err = b.join(ctx, cfg); err == nil {
		err = b.relay(api)
	}
	if err == nil {
		b.serveUI(ui)
	}
	return err
}

func (b *Backend) listen(address, setting string) (net.Listener, error) {
	listener, err := door.Listen(address, setting, b.logger)
	if err != nil {
		return nil, err
	}
	b.ports = append(b.ports, listener.Port())
	// The server that took the listener has usually closed it by then.
	b.onClose(func() { _ = listener.Close() })
	return listener, nil
}

func (b *Backend) dial(ctx context.Context, options client.Options) error {
	options.Namespace = b.Namespace
	options.Logger = log.NewStructuredLogger(b.logger)
	temporal, err := client.DialContext(ctx, options)
	if err != nil {
		return err
	}
	b.Client = temporal
	b.onClose(temporal.Close)
	return nil
}

func (b *Backend) onClose(stop func()) {
	b.closers = append(b.closers, func() error { stop(); return nil })
}

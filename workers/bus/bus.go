// Package bus is the engine's event bus: an embedded NATS server with JetStream,
// and the triggers that start a workflow on an event.
//
// The server has no port of its own. Clients reach it through the listener that
// the caller supplies, which decides who may connect.
package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"autonomic/activities/record"
)

const (
	// startDelay keeps the server's start out of the way of the engine's first run.
	startDelay = 500 * time.Millisecond
	// gather is how long events collect before they are stored together, which costs far less than one by one.
	gather = 100 * time.Millisecond
	// batchSize stays below the client's limit on unacknowledged messages.
	batchSize = 1000
	patience  = 30 * time.Second

	keepFor   = 30 * 24 * time.Hour
	keepBytes = 256 << 20
	// allStreamsBytes reserves nothing. The default is the free disk space, and refuses a stream that might outgrow it.
	allStreamsBytes = 16 << 30
)

// Options connect the bus to the engine.
type Options struct {
	Home     record.Home
	Listener net.Listener
	Logger   *slog.Logger
	// Start starts a triggered run.
	Start func(context.Context, Firing) error
}

// Bus is a running bus.
type Bus struct {
	Options

	mu      sync.Mutex
	pending []Event
	wake    chan struct{}

	hurry   func()
	ready   chan struct{} // closed once the start has ended, well or badly
	failure error

	server *server.Server
	conn   *nats.Conn
	js     jetstream.JetStream
	stream jetstream.Stream

	closing context.Context
	close   func()
	done    chan struct{}
}

// Open returns at once. The server starts a moment later, or at the first connection.
func Open(options Options) *Bus {
	b := &Bus{Options: options, wake: make(chan struct{}, 1), ready: make(chan struct{}), done: make(chan struct{})}
	b.closing, b.close = context.WithCancel(context.Background())
	delay, hurry := context.WithTimeout(b.closing, startDelay)
	b.hurry = hurry
	go b.accept()
	go func() {
		defer close(b.done)
		<-delay.Done()
		b.run()
	}()
	return b
}

// publish queues an event, and never waits.
func (b *Bus) publish(event Event) {
	b.mu.Lock()
	if b.failure == nil {
		b.pending = append(b.pending, event)
	}
	b.mu.Unlock()
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// Close stores what is queued, and stops the server.
func (b *Bus) Close() {
	_ = b.Listener.Close()
	b.close()
	<-b.done
}

func (b *Bus) run() {
	defer b.stop()
	triggers, err := b.start()
	b.mu.Lock()
	b.failure = err
	b.mu.Unlock()
	close(b.ready)
	if err != nil {
		b.Logger.Error("the event bus is down; runs go on without it", "error", err)
		return
	}
	defer triggers.stop()
	for b.closing.Err() == nil {
		b.flush()
		select {
		case <-b.wake:
			time.Sleep(gather)
		case <-b.closing.Done():
		}
	}
	b.flush()
}

func (b *Bus) start() (_ *triggers, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	b.server, err = server.NewServer(&server.Options{
		ServerName: "autonomic", DontListen: true, NoSigs: true, NoLog: true,
		JetStream: true, StoreDir: b.storeDir(), JetStreamMaxStore: allStreamsBytes,
	})
	if err != nil {
		return nil, err
	}
	b.server.SetLogger(serverLog{b.Logger}, false, false)
	b.server.Start()
	if !b.server.JetStreamEnabled() {
		return nil, fmt.Errorf("JetStream did not start; check that %s can be written", b.storeDir())
	}
	if b.conn, err = nats.Connect("", nats.InProcessServer(b.server), nats.NoEcho(), nats.Timeout(patience)); err != nil {
		return nil, err
	}
	if b.js, err = jetstream.New(b.conn, jetstream.WithPublishAsyncTimeout(patience)); err != nil {
		return nil, err
	}
	b.stream, err = b.js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
		Name: Stream, Subjects: []string{Prefix + ">"}, MaxAge: keepFor, MaxBytes: keepBytes,
	})
	if err != nil {
		return nil, err
	}
	if err := b.recover(ctx); err != nil {
		return nil, err
	}
	return watchTriggers(b)
}

func (b *Bus) flush() {
	b.mu.Lock()
	events := b.pending
	b.pending = nil
	b.mu.Unlock()
	for batch := range slices.Chunk(events, batchSize) {
		if err := b.store(batch); err != nil {
			b.Logger.Error("cannot store events", "error", err)
		}
	}
}

func (b *Bus) store(events []Event) error {
	acks := make([]jetstream.PubAckFuture, len(events))
	for i, event := range events {
		event.Format = eventFormat
		b.classify(&event)
		body, err := json.Marshal(event)
		if err == nil {
			acks[i], err = b.js.PublishAsync(event.Subject(), body, jetstream.WithMsgID(url.QueryEscape(event.ID)))
		}
		if err != nil {
			return err
		}
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		}
	}
	return nil
}

func (b *Bus) storeDir() string { return filepath.Join(string(b.Home), "events") }

func (b *Bus) stop() {
	b.conn.Close()
	if b.server != nil {
		b.server.Shutdown()
		b.server.WaitForShutdown()
	}
}

func (b *Bus) accept() {
	for {
		client, err := b.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			b.Logger.Warn("the event bus cannot accept a connection", "error", err)
			time.Sleep(time.Second)
			continue
		}
		b.hurry()
		go b.relay(client)
	}
}

func (b *Bus) relay(client net.Conn) {
	defer client.Close()
	if <-b.ready; b.failure != nil {
		return
	}
	inner, err := b.server.InProcessConn()
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(inner, client)
		_ = inner.Close()
	}()
	_, _ = io.Copy(client, inner)
}

// serverLog passes on the server's warnings and errors.
type serverLog struct{ *slog.Logger }

func (l serverLog) Warnf(format string, args ...any)  { l.Warn("nats: " + fmt.Sprintf(format, args...)) }
func (l serverLog) Errorf(format string, args ...any) { l.Warnf(format, args...) }
func (l serverLog) Fatalf(format string, args ...any) { l.Warnf(format, args...) }
func (serverLog) Noticef(string, ...any)              {}
func (serverLog) Debugf(string, ...any)               {}
func (serverLog) Tracef(string, ...any)               {}

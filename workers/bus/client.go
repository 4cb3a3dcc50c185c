package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Client is a connection to a running bus.
type Client struct {
	conn   *nats.Conn
	closed chan struct{}
}

// Dial connects to the bus at host:port.
func Dial(address string) (*Client, error) {
	c := &Client{closed: make(chan struct{})}
	var err error
	c.conn, err = nats.Connect(address, nats.Timeout(patience), nats.NoReconnect(), nats.ClosedHandler(func(*nats.Conn) { close(c.closed) }))
	if err != nil {
		return nil, fmt.Errorf("cannot reach the event bus at %s: %w; see engine.log", address, err)
	}
	return c, nil
}

// Close hangs up.
func (c *Client) Close() { c.conn.Close() }

// Reload makes the bus read the pinned workflows again.
func (c *Client) Reload() error {
	answer, err := c.conn.Request(reloadSubject, nil, patience)
	if err == nil && len(answer.Data) > 0 {
		err = errors.New(string(answer.Data))
	}
	return err
}

// Query selects stored events.
type Query struct {
	// Subject is a filter. Empty means all.
	Subject string
	Since   time.Time
	// Follow waits for new events, until the context ends.
	Follow bool
}

// Check refuses a subject that no stored message could have.
func (q Query) Check() error {
	switch {
	case q.Subject == "":
		return nil
	case server.IsValidSubject(q.Subject) && !server.SubjectsCollide(q.Subject, Prefix+">"):
		return fmt.Errorf("no event has the subject %q, as each begins with %q; your own are under %q", q.Subject, Prefix, externalPrefix)
	}
	return checkSubject(q.Subject)
}

// Read calls each with the messages that the query selects, in order.
func (c *Client) Read(ctx context.Context, query Query, each func(subject string, body []byte) error) error {
	js, err := jetstream.New(c.conn)
	if err != nil {
		return err
	}
	settings := jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &query.Since}
	if query.Subject != "" {
		settings.FilterSubjects = []string{query.Subject}
	}
	consumer, err := js.OrderedConsumer(ctx, Stream, settings)
	if err != nil {
		return err
	}
	left := consumer.CachedInfo().NumPending
	messages, err := consumer.Messages()
	if err != nil {
		return err
	}
	defer messages.Stop()
	go func() {
		select {
		case <-ctx.Done():
		case <-c.closed:
		}
		messages.Stop()
	}()
	for ; query.Follow || left > 0; left-- {
		m, err := messages.Next()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return fmt.Errorf("the engine has stopped: %w", err)
		}
		if err := each(m.Subject(), m.Data()); err != nil {
			return err
		}
	}
	return nil
}

package bus

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"autonomic/activities/pinned"
)

const (
	// externalPrefix is where a message of the user's is kept when a trigger listens for it.
	externalPrefix = Prefix + "external."
	reloadSubject  = "_autonomic.reload"
	consumerName   = "triggers"

	maxPayload = 64 << 10
	// A loop through an outside service has no ancestry to check, so starts are also rationed.
	startsAtOnce    = 100
	startsPerMinute = 10
	maxDeliveries   = 5
)

// The inputs that an event fills, where its workflow declares them.
const (
	EventInput   = "event"
	SubjectInput = "subject"
)

// Firing asks for one run of a trigger.
type Firing struct {
	Trigger pinned.Workflow
	// Run is the id for the run. It depends only on the trigger and the event.
	Run     string
	Subject string
	Payload []byte
	// Causes go in the run's header, and from there into its events.
	Causes []string
}

// triggers starts runs from the stream, through a durable consumer that exists only while something is registered.
type triggers struct {
	*Bus

	mu       sync.Mutex
	list     []pinned.Workflow
	consumer jetstream.ConsumeContext
	outside  *nats.Subscription

	rations map[string]*rate.Limiter // used by the consumer alone
}

func watchTriggers(b *Bus) (*triggers, error) {
	t := &triggers{Bus: b, rations: map[string]*rate.Limiter{}}
	if err := t.reload(); err != nil {
		b.Logger.Error("some workflows will not start on events", "error", err)
	}
	_, err := b.conn.Subscribe(reloadSubject, func(request *nats.Msg) {
		var problem []byte
		if err := t.reload(); err != nil {
			problem = []byte(err.Error())
		}
		_ = request.Respond(problem)
	})
	return t, errors.Join(err, b.conn.Flush())
}

func (t *triggers) reload() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var unreadable error
	t.list, unreadable = pinned.In(string(t.Home), pinned.Event).List()
	switch {
	case len(t.list) > 0 && t.consumer == nil:
		return errors.Join(unreadable, t.listen())
	case len(t.list) == 0 && t.consumer != nil:
		t.consumer.Stop()
		t.consumer = nil
		return errors.Join(unreadable, t.outside.Unsubscribe(), t.stream.DeleteConsumer(t.closing, consumerName))
	}
	return unreadable
}

func (t *triggers) listen() error {
	consumer, err := t.stream.CreateOrUpdateConsumer(context.Background(), jetstream.ConsumerConfig{
		Durable: consumerName, DeliverPolicy: jetstream.DeliverNewPolicy,
	})
	if err != nil {
		return err
	}
	// One subscription for all, so that a message which several subjects match is kept once.
	if t.outside, err = t.conn.Subscribe(">", t.keep); err != nil {
		return err
	}
	t.consumer, err = consumer.Consume(t.consume)
	return err
}

func (t *triggers) stop() {
	t.mu.Lock()
	consumer := t.consumer
	t.mu.Unlock()
	if consumer != nil {
		consumer.Stop()
		<-consumer.Closed()
	}
}

func (t *triggers) listening(subject string) (found []pinned.Workflow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, trigger := range t.list {
		if slices.ContainsFunc(trigger.On, func(on string) bool { return server.SubjectMatchesFilter(subject, on) }) {
			found = append(found, trigger)
		}
	}
	return found
}

// keep copies a user's message into the stream, and then answers it if it was a request.
func (t *triggers) keep(m *nats.Msg) {
	if strings.HasPrefix(m.Subject, Prefix) || strings.ContainsAny(m.Subject[:1], "$_") || t.listening(m.Subject) == nil {
		return
	}
	id := m.Header.Get(jetstream.MsgIDHeader)
	if id != "" {
		id = m.Subject + " " + id
	}
	ack, err := t.js.Publish(t.closing, externalPrefix+m.Subject, m.Data, jetstream.WithMsgID(id))
	if err != nil {
		t.Logger.Error("cannot keep a message", "subject", m.Subject, "error", err)
	} else if receipt, err := json.Marshal(ack); err == nil {
		_ = m.Respond(receipt)
	}
}

func (t *triggers) consume(m jetstream.Msg) {
	stored, err := m.Metadata()
	if err != nil {
		return
	}
	subject, external := strings.CutPrefix(m.Subject(), externalPrefix)
	var cause Event
	if !external {
		_ = json.Unmarshal(m.Data(), &cause) // What is not one of our events has no ancestry.
	}
	id := cmp.Or(m.Headers().Get(jetstream.MsgIDHeader), fmt.Sprint(stored.Sequence.Stream, stored.Timestamp.UnixNano()))
	retry := false
	for _, trigger := range t.listening(subject) {
		// A refusal has no ancestry, so starting on one could be a loop of its own.
		if cause.Type == refusedType || stored.Timestamp.Before(trigger.Added) || !cause.Time.IsZero() && cause.Time.Before(trigger.Added) {
			continue
		}
		run := fmt.Sprintf("on-%.8x", sha256.Sum256([]byte(trigger.Name+"\x00"+id)))
		refusal, err := t.fire(Firing{Trigger: trigger, Run: run, Subject: subject, Payload: m.Data()}, cause)
		if err != nil && (stored.NumDelivered < maxDeliveries || t.closing.Err() != nil) {
			retry = true
		} else if err != nil {
			refusal = "start_failed"
		}
		if refusal != "" {
			t.Logger.Warn("an event did not start its workflow", "workflow", trigger.Name, "subject", subject, "reason", refusal, "error", err)
			t.publish(Event{ID: run, Type: refusedType, Time: time.Now(), Workflow: trigger.Name, Reason: refusal})
		}
	}
	if retry {
		_ = m.NakWithDelay(time.Second)
	} else {
		_ = m.Ack()
	}
}

// fire starts the run, unless the event descends from the same workflow.
func (t *triggers) fire(f Firing, cause Event) (refusal string, _ error) {
	name := f.Trigger.Name
	if t.rations[name] == nil {
		t.rations[name] = rate.NewLimiter(rate.Every(time.Minute/startsPerMinute), startsAtOnce)
	}
	chain := cause.Causes
	if chain == nil && cause.Workflow != "" {
		chain = []string{cause.Workflow}
	}
	_, err := t.Home.Read(f.Run, nil)
	switch started, place := err == nil, slices.Index(chain, name); {
	case started, place >= 0 && place == len(chain)-1: // A workflow never hears itself.
		return "", nil
	case place >= 0:
		return "loop", nil
	case len(f.Payload) > maxPayload:
		return "too_large", nil
	case !t.rations[name].Allow():
		return "too_often", nil
	}
	f.Causes = append(slices.Clip(chain), name)
	return "", t.Start(t.closing, f)
}

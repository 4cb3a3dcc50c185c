package workers

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"

	"autonomic/activities"
	"autonomic/activities/pinned"
	"autonomic/workers/bus"
	"autonomic/workers/control"
	"autonomic/workers/door"
)

func (e *Engine) startEvents() error {
	listener, err := door.Listen(e.cfg.NATS.Listen, "[nats] listen", e.log)
	if err != nil {
		return err
	}
	e.announce(func(info *control.Info) {
		info.NATS, info.Ports = listener.Addr().String(), append(info.Ports, listener.Port())
	})
	events := bus.Open(bus.Options{Home: e.store.Home, Listener: listener, Logger: e.log, Start: e.startOnEvent})
	e.store.Subscribe(events.Observe)
	e.onClose(events.Close)
	return nil
}

// startOnEvent starts a trigger's run. The bus opens before the worker and closes after it, so an
// event at either end waits: for the worker, or in the stream for the next engine.
func (e *Engine) startOnEvent(ctx context.Context, f bus.Firing) error {
	select {
	case <-e.opened:
	case <-e.life.Done():
	}
	if e.life.Err() != nil {
		<-ctx.Done()
		return ctx.Err()
	}
	workflow, err := activities.Compile(f.Trigger.Source, e.cfg.DefaultSandbox())
	if err != nil {
		return err
	}
	inputs := map[string]any{}
	maps.Copy(inputs, f.Trigger.Inputs)
	for _, input := range workflow.Inputs {
		switch input.Name {
		case bus.SubjectInput:
			inputs[input.Name] = f.Subject
		case bus.EventInput:
			if inputs[input.Name], err = eventInput(f.Payload, input.Type); err != nil {
				return err
			}
		}
	}
	launch := activities.PinnedLaunch(f.Trigger, pinned.Event)
	launch.ID, launch.Inputs, launch.Causes = f.Run, inputs, f.Causes
	_, err = e.Start(ctx, launch)
	return err
}

// eventInput decodes a message that is JSON, unless the input asks for text.
func eventInput(payload []byte, inputType string) (value any, err error) {
	if inputType == "string" || !json.Valid(payload) {
		return string(payload), nil
	}
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// Package channels sends messages out of the engine: to Slack, GitHub and email.
//
// A send is never blindly repeated. Where the service can be searched, a repeat
// first looks for the mark of the earlier attempt. Where it cannot, an attempt
// that may have arrived ends in [ErrUnknownOutcome].
package channels

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

// ErrUnknownOutcome marks a failure after which the service may have acted.
var ErrUnknownOutcome = errors.New("it may have been delivered")

const (
	// MaxText is the longest message body, in bytes, that a channel accepts.
	MaxText = 1 << 20

	requestTimeout = 30 * time.Second
	maxFaults      = 4
	maxThrottles   = 20
	firstBackoff   = 500 * time.Millisecond
	// clockSkew widens a search, because the service's clock is not ours.
	clockSkew = time.Hour
)

// Call identifies one send across all its attempts.
type Call struct {
	// Key is the same for every attempt, and for no other send.
	Key string
	// Since is a time before the first attempt. It bounds the search for one.
	Since time.Time
	// Repeat says that an earlier attempt may have arrived.
	Repeat bool
	// Cleared says that it failed, or that a person has asked for another. A repeat still looks
	// for it, but goes ahead if the service refuses the search.
	Cleared bool
}

// Mark stands for the key in what is sent.
func (c Call) Mark() string {
	sum := sha256.Sum256([]byte(c.Key))
	return "autonomic-" + hex.EncodeToString(sum[:16])
}

// setback is a failure that another attempt may get past.
type setback struct {
	error
	// wait is how long the service asked us to hold off. Zero means a fault, not a throttle.
	wait time.Duration
	// arrived says that the service may have acted all the same.
	arrived bool
}

func (s *setback) Unwrap() error { return s.error }

// transportSetback describes a request that got no proper answer.
func transportSetback(err error) *setback {
	op, ok := errors.AsType[*net.OpError](err)
	return &setback{error: err, arrived: !ok || op.Op != "dial"}
}

// persist calls try until it returns anything but a setback, or patience runs out.
func persist(ctx context.Context, try func() error) error {
	for faults, throttles := 0, 0; ; {
		err := try()
		s, ok := errors.AsType[*setback](err)
		if !ok {
			return err
		}
		wait := s.wait
		if wait == 0 {
			wait = firstBackoff << faults
			faults++
		} else {
			throttles++
		}
		deadline, bounded := ctx.Deadline()
		if faults == maxFaults || throttles == maxThrottles || bounded && time.Until(deadline) < wait {
			return s.error
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return s.error
		}
	}
}

// once makes one thing, however many attempts that takes. After an attempt
// that may have arrived, it asks find before it calls create again.
func once(ctx context.Context, call Call, find func() (bool, error), create func() error) error {
	repeat, unsure := call.Repeat, call.Repeat && !call.Cleared
	err := persist(ctx, func() error {
		if repeat {
			found, err := find()
			if _, passing := errors.AsType[*setback](err); found || passing || err != nil && unsure {
				return err
			}
			unsure = false
		}
		err := create()
		if s, ok := errors.AsType[*setback](err); ok && s.arrived {
			repeat, unsure = true, true
		}
		return err
	})
	if err != nil && unsure {
		return fmt.Errorf("%w; %w", err, ErrUnknownOutcome)
	}
	return err
}

// atMostOnce is once for a service that cannot be searched.
func atMostOnce(ctx context.Context, create func() error) error {
	return persist(ctx, func() error {
		err := create()
		if s, ok := errors.AsType[*setback](err); ok && s.arrived {
			return fmt.Errorf("%w; %w", s.error, ErrUnknownOutcome)
		}
		return err
	})
}

// httpClient follows no redirect: one would turn a POST into a GET that
// succeeds, or lead outside what the author listed.
func httpClient() *http.Client {
	return &http.Client{
		Timeout:       requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func checkSize(field, text string) error {
	if len(text) > MaxText {
		return fmt.Errorf("%s is %d bytes, over the limit of %d; send a summary", field, len(text), MaxText)
	}
	return nil
}

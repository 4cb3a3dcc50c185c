package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"autonomic/sandbox"
	"autonomic/sandbox/vm/share"
	"autonomic/sandbox/vm/wire"
)

const (
	// maxStreams bounds what a guest can make the host hold. It is above the gateway's own bound.
	maxStreams   = 1024
	maxDNSBytes  = 4096
	exitNotFound = 127
)

var killed = sandbox.Result{ExitCode: sandbox.ExitKilled}

// run gives the machine its task. A step that is cancelled, or that ends at a limit, changes nothing.
func (m *machine) run(ctx context.Context, job *sandbox.Job) (sandbox.Result, error) {
	select {
	case <-m.booted:
	case <-ctx.Done():
		return killed, nil
	}
	if m.failure != nil {
		return sandbox.Result{}, m.failure
	}
	task, shares := describe(job)
	snapshot, err := share.Pack(ctx, m.disk, shares)
	if ctx.Err() != nil {
		return killed, nil
	} else if err != nil {
		return sandbox.Result{}, err
	}
	result, err := m.perform(ctx, job, task)
	if ctx.Err() != nil && result.ExitCode == 0 {
		return killed, nil // it must not pass for a success whose changes are there
	}
	if err != nil || result.Limit != "" || ctx.Err() != nil {
		return result, err
	}
	if result.ExitCode == exitNotFound {
		result.Denials = []string{"a microVM has only the programs of its root image; add one with `autonomic vm build --package NAME`"}
	}
	if err = snapshot.Land(endsMachine{m}, m.state, int64(m.memoryMB)<<20); err != nil {
		err = fmt.Errorf("the command ran and ended with status %d, but none of its changes to files were kept: %w", result.ExitCode, err)
	}
	if errors.Is(err, share.ErrProtected) {
		return sandbox.Result{ExitCode: sandbox.ExitViolation, Violation: err.Error()}, nil
	}
	return result, err
}

// endsMachine reads the changes, and has the VM torn down while they are applied.
type endsMachine struct{ *machine }

func (e endsMachine) Read(p []byte) (int, error) {
	n, err := e.streams.Changes.Read(p)
	if err != nil {
		e.end()
	}
	return n, err
}

func (m *machine) perform(ctx context.Context, job *sandbox.Job, task *wire.Task) (sandbox.Result, error) {
	go m.answerCalls(job.Gateway)
	go m.feed(job.Stdin)
	var output sync.WaitGroup
	output.Go(func() { drain(job.Stdout, m.streams.Stdout) })
	output.Go(func() { drain(job.Stderr, m.streams.Stderr) })

	sent := make(chan struct{})
	context.AfterFunc(ctx, func() {
		time.AfterFunc(job.Grace, m.end)
		<-sent
		_ = m.orders.Encode(wire.Order{Terminate: true})
	})
	task.Now = time.Now()
	_ = m.orders.Encode(wire.Order{Task: task}) // a dead channel shows in the report
	close(sent)
	report, err := m.nextReport()
	if err != nil {
		m.end()
	}
	// A guest that never closes its streams is ended with ctx, like one that never reports.
	output.Wait()

	switch {
	case ctx.Err() != nil && err != nil:
		return killed, nil
	case report.OutOfMemory || err != nil && m.console.ranOutOfMemory():
		return sandbox.Result{ExitCode: sandbox.ExitKilled, Limit: sandbox.LimitMemory}, nil
	case errors.Is(err, ErrLost):
		return killed, fmt.Errorf("%w (%s)", err, m.console.summary())
	case report.TooManyProcesses:
		return sandbox.Result{ExitCode: report.ExitCode & 0xff, Limit: sandbox.LimitProcesses}, nil
	}
	return sandbox.Result{ExitCode: report.ExitCode & 0xff}, err
}

// feed ends the VM if the input breaks off, so that the command cannot take a part of it for the whole.
func (m *machine) feed(input io.Reader) {
	if input != nil {
		if _, err := io.Copy(m.streams.Stdin, input); err != nil && !m.session.IsClosed() {
			m.abort("its input could not be read: " + err.Error())
			return
		}
	}
	_ = m.streams.Stdin.Close()
}

func (m *machine) abort(why string) {
	fmt.Fprintf(&m.console, "\n%s\n", why)
	m.end()
}

// drain reads to the end even if nobody wants the bytes, so that the guest is never held up.
func drain(to io.Writer, from io.Reader) {
	if to != nil {
		_, _ = io.Copy(to, from)
	}
	_, _ = io.Copy(io.Discard, from)
}

// answerCalls passes the guest's network traffic to the gateway, which decides on all of it.
func (m *machine) answerCalls(gateway *sandbox.Gateway) {
	for {
		stream, err := m.session.AcceptStream()
		if err != nil {
			return
		}
		if m.session.NumStreams() > maxStreams {
			m.abort(fmt.Sprintf("it had more than %d connections open", maxStreams))
			return
		}
		go answerCall(gateway, stream)
	}
}

func answerCall(gateway *sandbox.Gateway, stream *yamux.Stream) {
	defer stream.Close()
	switch call, to, err := wire.ReadCall(stream); {
	case err != nil:
	case call == wire.Connect:
		_, _ = stream.Write([]byte{0}) // the guest waits for this before it says that the step is over
		gateway.Serve(wire.Frames{ReadWriteCloser: stream}, to)
	case call == wire.Refused:
		gateway.Refused(to)
	case call == wire.Resolve:
		if query, err := io.ReadAll(io.LimitReader(stream, maxDNSBytes)); err == nil {
			_, _ = stream.Write(gateway.Answer(query))
		}
	}
}

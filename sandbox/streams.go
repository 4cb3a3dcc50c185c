package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"autonomic/sandbox/internal/wire"
)

// tailBytes is how much of each stream's end is kept, to explain a failure.
const tailBytes = 4096

var (
	errTooMuchOutput = errors.New("the step's output passed its limit")
	copyBuffers      = sync.Pool{New: func() any { return new([32 << 10]byte) }}
)

// streams connects a step to its reader and writers. A step gets pipes, or a
// terminal, but never a file of the host, which it could reopen for other uses.
type streams struct {
	// child holds the step's ends.
	child   [3]int
	input   *os.File
	outputs []*output
}

// output copies one pipe to its writer.
type output struct {
	pipe *os.File
	dst  io.Writer
	tail []byte
	err  error
	done chan struct{}
}

func openStreams(job *Job) (*streams, error) {
	s := &streams{child: [3]int{-1, -1, -1}}
	var errs [3]error
	s.child[0], errs[0] = s.openInput(job.Stdin)
	s.child[1], errs[1] = s.openOutput(job.Stdout)
	if errs[1] == nil && sameWriter(job.Stdout, job.Stderr) {
		s.child[2], errs[2] = duplicate(s.child[1]) // one pipe keeps the order
	} else {
		s.child[2], errs[2] = s.openOutput(job.Stderr)
	}
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, cmp.Or(err, s.finish())
	}
	return s, nil
}

func (s *streams) openInput(src io.Reader) (int, error) {
	if fd, ok := terminal(src); ok {
		return duplicate(fd)
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return -1, err
	}
	if src == nil {
		wire.CloseAll(ends[1])
		return ends[0], nil
	}
	s.input = pollable(ends[1])
	go func() {
		_, _ = io.Copy(s.input, src) // a step need not read all its input
		closeQuietly(s.input)
	}()
	return ends[0], nil
}

func (s *streams) openOutput(dst io.Writer) (int, error) {
	if fd, ok := terminal(dst); ok {
		return duplicate(fd)
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return -1, err
	}
	o := &output{pipe: pollable(ends[0]), dst: dst, done: make(chan struct{})}
	s.outputs = append(s.outputs, o)
	go o.copy()
	return ends[1], nil
}

func (o *output) copy() {
	defer close(o.done)
	defer closeQuietly(o.pipe) // after a failed write, the step gets SIGPIPE
	buffer := copyBuffers.Get().(*[32 << 10]byte)
	defer copyBuffers.Put(buffer)
	for o.err == nil {
		n, err := o.pipe.Read(buffer[:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// The step is over. Take what is there, without waiting for an outside
			// process that an unconfined step may have passed the pipe to.
			control(o.pipe, func(fd int) { n, _ = unix.Read(fd, buffer[:]) })
		}
		if n <= 0 {
			return
		}
		o.tail = append(o.tail[max(0, min(len(o.tail), len(o.tail)+n-tailBytes)):], buffer[max(0, n-tailBytes):n]...)
		_, o.err = o.dst.Write(buffer[:n])
	}
}

// finish returns when all that the step wrote has been passed on.
func (s *streams) finish() error {
	wire.CloseAll(s.child[:]...)
	if s.input != nil {
		closeQuietly(s.input)
	}
	var err error
	for _, o := range s.outputs {
		_ = o.pipe.SetReadDeadline(time.Unix(1, 0)) // fails only when the copy has ended
		<-o.done
		if o.err != nil {
			err = fmt.Errorf("cannot pass on the step's output: %w", o.err)
		}
	}
	return err
}

func (s *streams) lastOutput() string {
	var text string
	for _, o := range s.outputs {
		text += string(o.tail) + "\n"
	}
	return text
}

// limitOutput returns writers that together pass on no more than limit bytes,
// and stop the step when it writes more.
func limitOutput(stdout, stderr io.Writer, limit int64, stop context.CancelCauseFunc) (io.Writer, io.Writer) {
	budget := &outputBudget{left: limit, stop: stop}
	wrap := func(w io.Writer) io.Writer {
		if w == nil {
			w = io.Discard
		}
		if limit == 0 {
			return w
		}
		return &limitedWriter{budget, w}
	}
	limited := wrap(stdout)
	if sameWriter(stdout, stderr) {
		return limited, limited
	}
	return limited, wrap(stderr)
}

type outputBudget struct {
	mu   sync.Mutex
	left int64
	stop context.CancelCauseFunc
}

type limitedWriter struct {
	budget *outputBudget
	dst    io.Writer
}

func (w *limitedWriter) Write(data []byte) (int, error) {
	w.budget.mu.Lock()
	allowed := min(int64(len(data)), w.budget.left)
	w.budget.left -= allowed
	w.budget.mu.Unlock()
	if allowed < int64(len(data)) {
		w.budget.stop(errTooMuchOutput)
	}
	_, err := w.dst.Write(data[:allowed])
	return len(data), err
}

func sameWriter(a, b io.Writer) bool {
	if first, ok := a.(*os.File); ok {
		second, _ := b.(*os.File)
		firstInfo, _ := first.Stat()
		secondInfo, _ := second.Stat() // a failure gives nil, which is no file
		return os.SameFile(firstInfo, secondInfo)
	}
	return a != nil && reflect.ValueOf(a).Comparable() && a == b
}

func terminal(stream any) (fd int, ok bool) {
	if file, isFile := stream.(*os.File); isFile {
		control(file, func(own int) { fd, ok = own, term.IsTerminal(own) })
	}
	return fd, ok
}

func duplicate(fd int) (int, error) {
	return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
}

// pollable makes a file whose reads and writes can be interrupted.
func pollable(fd int) *os.File {
	_ = unix.SetNonblock(fd, true) // fails only for a bad descriptor
	return os.NewFile(uintptr(fd), "step")
}

// control calls use with the file's descriptor, unless the file is closed.
func control(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

package backend

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/server/common/log/tag"
	"golang.org/x/time/rate"
)

// serverLogger passes the server's errors on. Its warnings are advice to operators of clusters, and
// appear only at debug level.
type serverLogger struct {
	logger *slog.Logger
	// stopping lowers the errors of calls that a shutdown cuts off.
	stopping atomic.Bool
	// repeats maps a message to its *rate.Sometimes: one fault, such as a full disk, fails hundreds of
	// calls a second.
	repeats sync.Map
}

func newServerLogger(logger *slog.Logger) *serverLogger {
	return &serverLogger{logger: logger.With("from", "temporal")}
}

func (*serverLogger) Debug(string, ...tag.Tag)                 {}
func (*serverLogger) Info(string, ...tag.Tag)                  {}
func (l *serverLogger) Warn(message string, tags ...tag.Tag)   { l.log(slog.LevelDebug, message, tags) }
func (l *serverLogger) DPanic(message string, tags ...tag.Tag) { l.Error(message, tags...) }

func (l *serverLogger) Error(message string, tags ...tag.Tag) {
	if l.stopping.Load() {
		l.Warn(message, tags...)
		return
	}
	entry, _ := l.repeats.LoadOrStore(message, &rate.Sometimes{Interval: time.Minute})
	entry.(*rate.Sometimes).Do(func() { l.log(slog.LevelError, message, tags) })
}

func (l *serverLogger) Panic(message string, tags ...tag.Tag) {
	l.log(slog.LevelError, message, tags)
	panic(message)
}

// Fatal must not return: the server's code goes on as if it cannot.
func (l *serverLogger) Fatal(message string, tags ...tag.Tag) {
	l.log(slog.LevelError, message, tags)
	os.Exit(1)
}

func (l *serverLogger) log(level slog.Level, message string, tags []tag.Tag) {
	ctx := context.Background()
	if !l.logger.Enabled(ctx, level) {
		return
	}
	attrs := make([]slog.Attr, len(tags))
	for i, t := range tags {
		attrs[i] = slog.Any(t.Key(), t.Value())
	}
	l.logger.LogAttrs(ctx, level, message, attrs...)
}

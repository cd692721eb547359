package systemd

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
)

const (
	queueLines   = 1024
	maxValue     = 4 << 10
	maxLine      = 8 << 10
	flushTimeout = time.Second
)

// Log is a log that never blocks its callers. Lines wait in a bounded queue for
// Run to write them; those that do not fit are counted, and the count is logged.
type Log struct {
	level   slog.Leveler
	write   func(line)
	queue   chan line
	dropped atomic.Uint64
}

// line is a record with its values already turned into text, since the caller
// may change them before the line is written.
type line struct {
	time    time.Time
	level   slog.Level
	message string
	fields  []field
}

type field struct{ key, value string }

// NewLog returns a log that goes to the journal if standard error does, and
// otherwise to standard error as slog's text.
func NewLog(level slog.Leveler) *Log {
	write := textWriter(os.Stderr)
	if ok, err := journal.StderrIsJournalStream(); ok && err == nil {
		write = journalWriter(journal.Send, write)
	}
	return newLog(level, write)
}

func newLog(level slog.Leveler, write func(line)) *Log {
	return &Log{level: level, write: write, queue: make(chan line, queueLines)}
}

// Logger returns a logger that writes to l.
func (l *Log) Logger() *slog.Logger { return slog.New(handler{log: l}) }

// Run writes lines until ctx ends, then spends at most a second on those that
// are left, and returns nil.
func (l *Log) Run(ctx context.Context) error {
	// Otherwise Go ends the process when standard error's reader goes away.
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	defer signal.Stop(brokenPipe)

	// A blocked write cannot be interrupted, so Run may have to leave it behind.
	done := make(chan struct{})
	go func() {
		defer close(done)
		l.drain(ctx)
	}()
	<-ctx.Done()
	select {
	case <-done:
	case <-time.After(flushTimeout):
	}
	return nil
}

func (l *Log) drain(ctx context.Context) {
	for {
		select {
		case next := <-l.queue:
			l.write(next)
			l.writeQueued()
		case <-ctx.Done():
			l.writeQueued()
			return
		}
	}
}

// writeQueued writes the lines that are waiting, then says how many were dropped.
func (l *Log) writeQueued() {
	for range len(l.queue) {
		l.write(<-l.queue)
	}
	if n := l.dropped.Swap(0); n > 0 {
		l.write(line{
			time:    time.Now(),
			level:   slog.LevelWarn,
			message: "the log could not keep up, and lines were dropped",
			fields:  []field{{"dropped", strconv.FormatUint(n, 10)}},
		})
	}
}

// handler is the slog.Handler that fills a Log's queue.
type handler struct {
	log    *Log
	prefix string // the open groups, each followed by a dot
	fields []field
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.log.level.Level()
}

func (h handler) Handle(_ context.Context, r slog.Record) error {
	fields := slices.Clip(h.fields)
	r.Attrs(func(a slog.Attr) bool {
		fields = appendAttr(fields, h.prefix, a)
		return true
	})
	select {
	case h.log.queue <- line{r.Time, r.Level, clip(r.Message, maxValue), fitLine(fields)}:
	default:
		h.log.dropped.Add(1)
	}
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.fields = slices.Clip(h.fields)
	for _, a := range attrs {
		h.fields = appendAttr(h.fields, h.prefix, a)
	}
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	if name != "" {
		h.prefix += name + "."
	}
	return h
}

func appendAttr(fields []field, prefix string, a slog.Attr) []field {
	value := a.Value.Resolve()
	switch {
	case value.Kind() == slog.KindGroup:
		if a.Key != "" {
			prefix += a.Key + "."
		}
		for _, member := range value.Group() {
			fields = appendAttr(fields, prefix, member)
		}
		return fields
	case a.Key == "":
		return fields
	case value.Kind() == slog.KindTime:
		return append(fields, field{prefix + a.Key, value.Time().Format(time.RFC3339Nano)})
	default:
		return append(fields, field{prefix + a.Key, clip(value.String(), maxValue)})
	}
}

// fitLine cuts off the fields that pass maxLine.
func fitLine(fields []field) []field {
	size := 0
	for i, f := range fields {
		if size += len(f.key) + len(f.value); size > maxLine {
			return slices.Concat(fields[:i], []field{{"fields_cut", strconv.Itoa(len(fields) - i)}})
		}
	}
	return fields
}

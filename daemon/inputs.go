package daemon

import (
	"log/slog"
	"sync/atomic"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/health"
	"vipd/internal/kube"
)

// ending is how the daemon has been asked to end.
type ending int32

const (
	keepRunning ending = iota
	restarting
	stopping
)

// inputs are what the daemon wants of the election. They are states and not
// events, so that each new session finds them all, and no writer waits for the loop.
type inputs struct {
	cfg      atomic.Pointer[config.Config]
	kube     atomic.Pointer[kube.Facts]
	outboxes atomic.Pointer[[]election.Outbox]
	sessions atomic.Pointer[election.SessionsChanged]
	verdicts *health.Verdicts
	ending   atomic.Int32
	// changed has a signal when the loop should read them again.
	changed chan struct{}
}

func newInputs(log *slog.Logger) *inputs {
	in := &inputs{changed: make(chan struct{}, 1)}
	in.verdicts = health.NewVerdicts(log, in.wakeLoop)
	return in
}

func (in *inputs) wanted() ending { return ending(in.ending.Load()) }

func (in *inputs) wakeLoop() { signal(in.changed) }

// signal never blocks. Signals that the receiver has not yet seen merge.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

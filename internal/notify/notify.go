// Package notify tells webhooks and commands of each move and each new problem, once for
// the cluster.
//
// Every host queues every event for each target in its own file. A host's record has an
// Outbox for each target, which says what it has delivered and whether it is sending now.
// Hosts with the same target take turns, in the order of their gossip addresses, and drop
// what another has delivered. So an event outlives the host that would have sent it, and a
// host with no notify, or of an earlier release, plays no part.
package notify

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

// Cluster is the rest of the daemon.
type Cluster struct {
	// Snapshot fails once the election has ended for good.
	Snapshot func(context.Context) (*snapshot.Snapshot, error)
	// Problems returns those that only this host can know, and those that others see too.
	Problems func(context.Context) (own, shared []problem.Problem, err error)
	// Publish puts the outboxes in this host's record. It must not block.
	Publish func([]election.Outbox)
}

// Status is how delivery goes on this host.
type Status struct {
	Problems []problem.Problem
	Targets  []Counts // in the file's order
}

// Counts are those of one target. All but Queued only rise.
type Counts struct {
	Queued                int
	Sent, Failed, Dropped uint64
}

// Notifier takes the daemon's news to the targets. Its methods may be called from any
// goroutine, and only Run, Finish and Test block.
type Notifier struct {
	log     *slog.Logger
	cluster Cluster
	memory  *memory
	deliver func(ctx context.Context, t config.Target, e control.Event) error

	cfg    atomic.Pointer[config.Config]
	status atomic.Pointer[Status]
	wake   chan struct{}
	ending chan ending
	done   chan struct{} // closed when there is nothing more to send

	mu    sync.Mutex
	moves []notice // that Run has yet to take
}

// ending is the daemon's last word.
type ending struct {
	last    *snapshot.Snapshot
	forGood bool
}

// New returns a notifier with no targets. It remembers what it has sent in stateDir.
func New(log *slog.Logger, stateDir string, cluster Cluster) *Notifier {
	n := &Notifier{
		log: log, cluster: cluster, memory: newMemory(stateDir, log), deliver: deliver,
		wake: make(chan struct{}, 1), ending: make(chan ending, 1), done: make(chan struct{}),
	}
	n.cfg.Store(&config.Config{})
	n.status.Store(&Status{})
	return n
}

// Configure sets the targets. One that stays keeps its queue.
func (n *Notifier) Configure(cfg *config.Config) {
	if old := n.cfg.Swap(cfg); len(old.Notify)+len(cfg.Notify) > 0 {
		n.signal()
	}
}

func (n *Notifier) on() bool { return len(n.cfg.Load().Notify) > 0 }

// Moved takes one of the election's moves.
func (n *Notifier) Moved(m election.Move) {
	if !n.on() {
		return
	}
	if news, ok := moveNotice(m, n.cfg.Load(), time.Now()); ok {
		n.mu.Lock()
		n.moves = append(n.moves, news)
		n.mu.Unlock()
		n.signal()
	}
}

func (n *Notifier) takeMoves() (moves []notice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	moves, n.moves = n.moves, nil
	return moves
}

// Changed says that the snapshot or the problems may differ from before.
func (n *Notifier) Changed() {
	if n.on() {
		n.signal()
	}
}

func (n *Notifier) signal() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

// Status returns the present state.
func (n *Notifier) Status() Status { return *n.status.Load() }

// Finish gives what no other host will send a short chance to leave. last is the election's
// final snapshot, or nil. forGood tells a stop from a restart. Call it once, before ending
// Run's context.
func (n *Notifier) Finish(last *snapshot.Snapshot, forGood bool) {
	wait := waitAtRestart
	if forGood {
		wait = waitAtStop
	}
	n.ending <- ending{last, forGood}
	select {
	case <-n.done:
	case <-time.After(wait):
	}
}

// Test sends one event to each target, past the queues and with no retry.
func (n *Notifier) Test(ctx context.Context) []control.Delivery {
	ctx, cancel := within(ctx, testLimit)
	defer cancel()
	cfg := n.cfg.Load()
	event := testNotice(cfg.Node.Name, time.Now()).eventFor(cfg)
	results := make([]control.Delivery, len(cfg.Notify))
	var tries sync.WaitGroup
	for i, target := range cfg.Notify {
		results[i] = control.Delivery{Entry: i + 1, Kind: kindOf(target)}
		tries.Go(func() {
			if err := n.deliver(ctx, target, event); err != nil {
				results[i].Error = err.Error()
			}
		})
	}
	tries.Wait()
	return results
}

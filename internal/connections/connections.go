// Package connections decides what a move does to open connections.
//
// A holder lists the connections of its addresses again and again (listing.go), and supplies
// each standby with the changes (supply.go). A standby has a copy of that list (copies.go).
// Under connections: keep, it also puts the forwarded ones into its kernel, ahead of time (kernel.go).
//
// When an address moves, the new holder waits for a last list (lastlist.go) and resets what it cannot
// keep (arrival.go). The old one ends what is left on its side (departure.go). stages.go fits both into holding.
package connections

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"vipd/election"
	"vipd/internal/flows"
	"vipd/internal/snapshot"
)

// maxConnections bounds a holder's lists together, and a standby's copies together.
const maxConnections = 200_000

// A connection is a flow that has only its protocol, ends and mark. One that cannot be
// kept is TCP, and has no Server and no ReplyTo.
type connection = flows.Flow

func keepable(c connection) bool { return c.Server.IsValid() }

type set map[connection]struct{}

func (s set) has(c connection) bool {
	_, ok := s[c]
	return ok
}

// Streams are encrypted connections between members.
type Streams struct {
	Dial     func(election.HostID) (net.Conn, error)
	Accepted <-chan net.Conn
}

// Tracker does this host's part for all groups. Its methods are safe for concurrent use.
type Tracker struct {
	log      *slog.Logger
	accepted <-chan net.Conn
	roles    atomic.Pointer[roles]
	failures failures

	lister   *lister
	supplies *supplies
	copies   *copies
	moves    moves
}

// New returns a tracker that has not yet touched the kernel.
func New(log *slog.Logger, streams Streams) *Tracker {
	t := &Tracker{log: log, accepted: streams.Accepted, moves: newMoves()}
	t.roles.Store(new(roles))
	t.supplies = newSupplies(log, streams.Dial)
	t.lister = &lister{roles: t.roles.Load, supplies: t.supplies, failures: &t.failures, limit: maxConnections, wake: make(signal, 1)}
	t.copies = newCopies(t.roles.Load, &t.failures, maxConnections)
	return t
}

// Update hands over the latest state of the cluster. It never blocks, and ignores a
// snapshot that another has overtaken.
func (t *Tracker) Update(snap *snapshot.Snapshot) {
	next := rolesOf(snap)
	for {
		old := t.roles.Load()
		if next.at.Before(old.at) {
			return
		}
		if t.roles.CompareAndSwap(old, next) {
			t.lister.follow(old, next)
			t.moves.wake.raise()
			return
		}
	}
}

// Run works until ctx ends. It leaves connections, and the copies in the kernel, as they are.
func (t *Tracker) Run(ctx context.Context) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { t.lister.run(ctx) })
	tasks.Go(func() { t.supplies.run(ctx) })
	tasks.Go(func() { t.copies.run(ctx) })
	tasks.Go(func() { t.followMoves(ctx) })
	for {
		select {
		case <-ctx.Done():
			return nil
		case conn := <-t.accepted:
			tasks.Go(func() { t.receive(ctx, conn) })
		}
	}
}

// A signal wakes one goroutine. Signals that it has not yet seen merge.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

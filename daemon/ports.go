package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"vipd/election"
	"vipd/internal/balance"
	"vipd/internal/dns"
	"vipd/internal/hold"
	"vipd/internal/order"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

// ports feeds the balancer and the name server from snapshots.
type ports struct {
	balancer *balance.Balancer
	dns      *dns.Server

	mu      sync.Mutex
	newest  time.Time
	answers dns.Answers
}

func newPorts(log *slog.Logger) *ports { return &ports{balancer: balance.New(log), dns: dns.New(log)} }

// update ignores a snapshot that another task has overtaken.
func (p *ports) update(snap *snapshot.Snapshot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if snap.At.Before(p.newest) {
		return
	}
	p.newest = snap.At
	p.balancer.Update(balance.ClusterOf(snap))
	p.dns.Update(p.answers.Next(snap))
}

// portsStage is the first stage of holding. It makes sure that the host can serve
// an address: that it listens on its link, and that its ports are in the kernel.
//
// The balancer follows snapshots, and its rules do not expire. So the stage has
// nothing to adopt, renew or release.
type portsStage struct{ session *session }

func (portsStage) Adopt([]election.Binding) error          { return nil }
func (portsStage) Renew(hold.Renewal) hold.Failure         { return hold.Failure{} }
func (portsStage) Release([]election.Binding) hold.Failure { return hold.Failure{} }

const (
	// portsWait is how long the balancer gets to put ports in place. It goes on after
	// that, so a later try finds less to do.
	portsWait = 10 * time.Second
	// portsPause is how often the keeper gets a turn meanwhile.
	portsPause = 250 * time.Millisecond
)

var errPortsLate = errors.New("its ports were not in place in time")

var errNoWire = errors.New("there is no socket for ARP and NDP on its link yet")

// Acquire refuses only what cannot be served: one group's trouble does not cost
// another its addresses.
func (p portsStage) Acquire(ctx context.Context, set []election.Binding, _ time.Duration, next hold.Next) {
	s := p.session
	var ready, refused []election.Binding
	var cause error
	for _, b := range set {
		if b.Routed || s.wire.Listens(b.Link) {
			ready = append(ready, b)
		} else { // this host could neither have probed, nor announce
			refused, cause = append(refused, b), cmp.Or(s.problems.Err(problem.LinkNotHeard), errNoWire)
		}
	}
	if err := p.prepare(ctx, ready, next); err != nil {
		balanced := balance.Balanced(s.inputs.cfg.Load(), hold.Addrs(ready))
		ready = slices.DeleteFunc(ready, func(b election.Binding) bool {
			if !balanced.Contains(b.Prefix.Addr()) {
				return false
			}
			refused, cause = append(refused, b), err
			return true
		})
	}
	s.wire.Refresh() // the balancer may turn forwarding on, and the first announcement must say so
	if refused != nil {
		order.Sort(refused, func(a, b election.Binding) int { return a.Prefix.Addr().Compare(b.Prefix.Addr()) })
		next.Refuse(refused, cause)
	}
	next.Ready(ready)
}

// prepare returns once the ports of a set are in place.
func (p portsStage) prepare(ctx context.Context, set []election.Binding, next hold.Next) error {
	s := p.session
	if !balance.HasPorts(s.inputs.cfg.Load()) {
		return nil
	}
	snap, err := s.newSnapshot(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	addrs, prepared := hold.Addrs(set), make(chan error, 1)
	go func() {
		s.ports.update(snap)
		prepared <- s.ports.balancer.Prepare(ctx, addrs)
	}()
	// The balancer shows no progress, so it has a deadline of its own. Counting turns
	// leaves out the time in which this process did not run.
	for range portsWait / portsPause {
		select {
		case err := <-prepared:
			return err
		case <-time.After(portsPause):
			next.Ready(nil)
		}
	}
	return errPortsLate
}

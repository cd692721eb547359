package connections

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/hold"
	"vipd/internal/snapshot"
)

// Keeping is what the stages need from the daemon.
type Keeping struct {
	// Snapshot returns one that is no older than the order at hand.
	Snapshot func() (*snapshot.Snapshot, error)
	// Progress is called whenever the kernel has answered.
	Progress func()
}

// Stages returns two stages of holding, which stand around the addresses. The outer one
// works before an address is added, and after it is removed. The inner one works just
// before it is removed, while the host can still send from it.
func (t *Tracker) Stages(k Keeping) (outer, inner hold.Stage) {
	return outerStage{stage{t, k}}, innerStage{stage{t, k}, map[netip.Addr]bool{}}
}

// Neither stage ever fails: an address is worth more than its open connections.
type (
	stage struct {
		*Tracker
		Keeping
	}
	outerStage struct{ stage }
	innerStage struct {
		stage
		added map[netip.Addr]bool // an address that vipd could not add may be another program's
	}
)

func (stage) Renew(hold.Renewal) hold.Failure { return hold.Failure{} }

// refresh returns the roles as they are now.
func (s stage) refresh() *roles {
	if snap, err := s.Snapshot(); err == nil {
		s.Update(snap)
	}
	return s.roles.Load()
}

func (s outerStage) Adopt(set []election.Binding) error {
	for _, addr := range hold.Addrs(set) {
		s.copies.take(addr)
	}
	return nil
}

func (s outerStage) Acquire(ctx context.Context, set []election.Binding, _ time.Duration, next hold.Next) {
	s.prepareArrival(ctx, set, next)
	next.Ready(set)
}

func (s outerStage) Release(set []election.Binding) hold.Failure {
	s.afterRemoval(hold.Addrs(set))
	return hold.Failure{}
}

func (s innerStage) Adopt(set []election.Binding) error {
	for _, addr := range hold.Addrs(set) {
		s.added[addr] = true
	}
	return nil
}

func (s innerStage) Acquire(_ context.Context, set []election.Binding, _ time.Duration, next hold.Next) {
	_ = s.Adopt(set)
	next.Ready(set)
}

func (s innerStage) Release(set []election.Binding) hold.Failure {
	addrs := slices.DeleteFunc(hold.Addrs(set), func(addr netip.Addr) bool { return !s.added[addr] })
	for _, addr := range addrs {
		delete(s.added, addr)
	}
	s.beforeRemoval(s.refresh(), addrs, s.Progress)
	return hold.Failure{}
}

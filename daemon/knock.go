package daemon

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/knock"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

// knock waits for an answer, so it runs beside the loop. The election bounds the knocks
// at one time, and each ends by itself.
func (s *session) knock(k election.Knock) {
	if result := knock.Send(k); result != nil {
		s.Emit(result)
	}
}

// question is like knock.
func (s *session) question(q election.Question) {
	if knock.Ask(context.Background(), q) {
		s.Emit(election.Defended{Host: q.Host, Addr: q.Addr})
	}
}

// defender returns a task that answers other hosts' questions while the file has a routed group.
func (s *session) defender(ctx context.Context, port uint16) func() error {
	var defender *knock.Defender
	listen := func(wanted bool) {
		var err error
		if wanted && defender == nil {
			defender, err = knock.Defend(port, func(a netip.Addr) bool { return s.defends(ctx, a) })
		} else if !wanted && defender != nil {
			defender.Close()
			defender = nil
		}
		if err != nil {
			err = fmt.Errorf("a closed gossip port would move this host's routed addresses, since it cannot %w", err)
		}
		s.problems.Set(problem.NotDefended, err)
	}
	follow := s.feed.Follow(ctx, defenderGap, func(snap *snapshot.Snapshot) { listen(snap.Config.HasRouted()) })
	return func() error {
		defer listen(false)
		return follow()
	}
}

// defenderGap is well within a round of questions.
const defenderGap = 50 * time.Millisecond

// defends reports whether this host holds a, and will go on renewing it. It waits for the loop,
// so a daemon that is stuck defends nothing.
func (s *session) defends(ctx context.Context, a netip.Addr) bool {
	snap, err := s.feed.Current(ctx)
	if err != nil {
		return false
	}
	holds := slices.ContainsFunc(snap.Self().Claims, func(c election.Claim) bool {
		return c.State >= election.Adding && c.State != election.Removing && c.Addrs.Contains(a)
	})
	var stuck bool
	return holds && s.call(ctx, func() { stuck = s.machine.KernelStuck() }) == nil && !stuck
}

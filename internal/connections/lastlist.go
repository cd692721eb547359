package connections

import (
	"context"
	"net/netip"
	"time"

	"vipd/election"
	"vipd/internal/hold"
)

// With connections: keep, a successor waits for the list that the holder makes when it hands over.
// The holder serves meanwhile. The successor's other orders to add and remove addresses wait too.

const shortestListWait, longestListWait = 300 * time.Millisecond, 3 * time.Second

// listWait follows the failover time, since hosts that need a long one are slow with lists too.
func (r *roles) listWait() time.Duration {
	if r.stopping {
		return shortestListWait
	}
	return min(max(r.failover, shortestListWait), longestListWait)
}

func (t *Tracker) waitForLastLists(ctx context.Context, set []election.Binding, next hold.Next) {
	began := time.Now()
	mayWait := func() bool { return ctx.Err() == nil && time.Since(began) < t.roles.Load().listWait() }
	for _, b := range set {
		for mayWait() && t.copies.awaitsLastList(b.Prefix.Addr()) && len(next.Wanted([]election.Binding{b})) > 0 {
			time.Sleep(time.Millisecond)
			next.Ready(nil) // this host's other addresses must be renewed meanwhile
		}
	}
}

// awaitsLastList reports whether the holder of an address will send a last list, and has not yet.
func (cs *copies) awaitsLastList(addr netip.Addr) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	r, c := cs.roles().byAddr[addr], cs.byAddr[addr]
	willCome := r.holderAlive && r.holderKeeps && !cs.taken[addr]
	hasCome := c != nil && c.leaving && !c.isFromEarlierHolder(r)
	return willCome && !hasCome
}

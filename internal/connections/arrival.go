package connections

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/flows"
	"vipd/internal/hold"
	"vipd/internal/netif"
	"vipd/internal/nudge"
	"vipd/internal/sysctl"
)

// nudgeAgain are the waits between nudges, for packets that are lost and clients that learn of the move late.
var nudgeAgain = []time.Duration{600 * time.Millisecond, 2 * time.Second}

// prepareArrival returns once the kernel has the connections that are to be kept.
func (s stage) prepareArrival(ctx context.Context, set []election.Binding, next hold.Next) {
	now := s.roles.Load()
	s.moves.arrive(hold.Addrs(set))
	kept := slices.DeleteFunc(slices.Clone(set), func(b election.Binding) bool { return !now.byAddr[b.Prefix.Addr()].keeps() })
	if len(kept) == 0 {
		return
	}
	s.refresh()
	s.waitForLastLists(ctx, kept, next)
	local := sync.OnceValue(netif.LocalAddrs)
	for _, addr := range hold.Addrs(kept) {
		s.copies.writeRest(addr, local, s.Progress)
	}
}

// arrival is addresses that have been announced, and what has become of their connections.
type arrival struct {
	addrs      []netip.Addr
	kept, lost []connection
}

// takeOver uses up the copies of the addresses that have been announced since the last call.
func (t *Tracker) takeOver() (a arrival) {
	t.moves.turn.Lock()
	defer t.moves.turn.Unlock()
	now := t.roles.Load()
	addrs, late := t.moves.announced(now)
	for _, addr := range addrs {
		for conn, at := range t.copies.take(addr) {
			switch at {
			case inKernel:
				a.kept = append(a.kept, conn)
			case nowhere:
				a.lost = append(a.lost, conn)
			case unwritten, atArrival: // it came while the address was being added
				late = append(late, conn)
			}
		}
	}
	kept, lost := t.keepLate(now, late)
	return arrival{addrs, append(a.kept, kept...), append(a.lost, lost...)}
}

// finishArrival resets the connections that were not kept, and returns them.
func (t *Tracker) finishArrival(a arrival) []nudge.Pair {
	now := t.roles.Load()
	pairs := pairsOf(now, a.lost)
	t.failures.note(nudge.Send(pairs))
	unserved := pairsOf(now, t.reviewSockets(a))
	t.failures.note(nudge.Send(unserved))
	t.failures.note(giveFullLife(a.kept))
	if pairs = append(pairs, unserved...); len(a.kept)+len(pairs) > 0 {
		t.log.Info("took over connections", "kept", len(a.kept)-len(unserved), "reset", len(pairs))
	}
	return pairs
}

// keepLate makes entries while packets are arriving. Where one has come first, the connection is lost.
func (t *Tracker) keepLate(now *roles, late []connection) (kept, lost []connection) {
	local := sync.OnceValue(netif.LocalAddrs)
	var tried []connection
	for _, conn := range late {
		keeps := now.byAddr[conn.Front.Addr()].keeps() || now.byAddr[conn.ReplyTo.Addr()].keeps()
		if keeps && keepable(conn) && !local()[conn.Client.Addr()] {
			tried = append(tried, conn)
		} else {
			lost = append(lost, conn)
		}
	}
	_, notMade := flows.Create(tried, copyLife)
	kept, clashing, notRead := flows.Sort(tried)
	t.failures.note(errors.Join(notMade, notRead))
	return kept, append(lost, clashing...)
}

// pairsOf picks the TCP connections that went to an address of this host's. A gateway's
// clients are not among them: they connect to other machines, and may carry on unaided.
func pairsOf(now *roles, conns []connection) (pairs []nudge.Pair) {
	for _, conn := range conns {
		if conn.Protocol == unix.IPPROTO_TCP && now.byAddr[conn.Front.Addr()].serves() {
			pairs = append(pairs, nudge.Pair{Local: conn.Front, Remote: conn.Client})
		}
	}
	return pairs
}

// giveFullLife lets kept connections be idle for as long as those that begin on this host.
func giveFullLife(kept []connection) error {
	var errs []error
	for protocol, setting := range map[uint8]string{
		unix.IPPROTO_TCP: "netfilter/nf_conntrack_tcp_timeout_established",
		unix.IPPROTO_UDP: "netfilter/nf_conntrack_udp_timeout_stream",
	} {
		some := slices.DeleteFunc(slices.Clone(kept), func(conn connection) bool { return conn.Protocol != protocol })
		if len(some) == 0 {
			continue
		}
		seconds, err := strconv.Atoi(sysctl.Read(setting))
		if err == nil {
			_, err = flows.Extend(some, time.Duration(seconds)*time.Second)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// nudgeAfter sends once after each of the waits.
func (t *Tracker) nudgeAfter(ctx context.Context, pairs []nudge.Pair, waits ...time.Duration) {
	for _, wait := range waits {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
			t.failures.note(nudge.Send(pairs))
		}
	}
}

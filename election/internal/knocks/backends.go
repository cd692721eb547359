package knocks

import (
	"cmp"
	"slices"

	"vipd/election/internal/catalog"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
)

// Each backend is pinged by the few hosts that follow it on a ring, so a host's cost does
// not grow with the cluster.

// How many backends a host pings. A balancer needs no help with a few.
const (
	pingedByBalancer = 4
	pingedByBackend  = 2
)

// listBackends gives each backend that this host watches to enter, with whether it is pinged all the time.
func (w *Watcher) listBackends(enter func(p *peers.Member, pinged bool)) {
	if !slices.ContainsFunc(w.catalog.Groups(), hasBackends) {
		return
	}
	ring, self := w.ring(), w.peers.Self()
	balancing, toPing := w.balances(self), 0
	if balancing {
		toPing = pingedByBalancer
	} else if len(ring) >= pingedByBalancer && w.isBackend(self) {
		toPing = pingedByBackend
	}
	for _, p := range ring {
		pinged := toPing > 0 && p.Present()
		if pinged {
			toPing--
		}
		if pinged || balancing {
			enter(p, pinged)
		}
	}
}

func hasBackends(g *catalog.Group) bool { return len(g.Backends) > 0 }

// ring lists the other backends, and first those that this host follows most closely.
func (w *Watcher) ring() (ring []*peers.Member) {
	for _, p := range w.peers.Others() {
		if w.isBackend(p) {
			ring = append(ring, p)
		}
	}
	distance := func(p *peers.Member) uint64 { return w.peers.Self().Hash() - p.Hash() }
	slices.SortStableFunc(ring, func(p, q *peers.Member) int { return cmp.Compare(distance(p), distance(q)) })
	return ring
}

// isBackend leaves out a member that has said goodbye. Its service may well go on.
func (w *Watcher) isBackend(p *peers.Member) bool {
	if p.Record() == nil || p.Left() {
		return false
	}
	for _, g := range w.catalog.Groups() {
		for _, set := range g.Backends {
			if set.Include(p.Record()) {
				return true
			}
		}
	}
	return false
}

// balances reports whether p sends clients to members now.
func (w *Watcher) balances(p *peers.Member) bool {
	return slices.ContainsFunc(w.catalog.Groups(), func(g *catalog.Group) bool {
		if !hasBackends(g) {
			return false
		}
		if g.Mode == record.OwnHost {
			r := p.Standing(g)
			return r != nil && r.Reason.Code != record.NotSelected
		}
		return slices.ContainsFunc(p.Record().Claims, func(c record.Claim) bool { return record.Firm(c.State) && c.Addrs.Overlaps(g.Addrs) })
	})
}

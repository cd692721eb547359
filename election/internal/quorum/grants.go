package quorum

import (
	"maps"
	"net/netip"
	"slices"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// phase is how far a grant is. It only goes forward, so a gate that has shut never opens again:
// the next grant makes a new one, after the old connections have been ended.
type phase uint8

const (
	asking   phase = iota // for votes
	open                  // the gate lets packets pass
	closing               // the claim has ended, and the gate is being shut
	closed                // the votes are given back; the kernel may still have the address
	dropping              // the gate is being removed
	pausing               // after asking in vain
)

// grant is this host's right to serve one address, or its attempt to get that.
type grant struct {
	addr  netip.Addr
	phase phase
	since timing.Instant // when it began to ask, or to close

	first, serial uint64         // of the first and the last round whose ticket the gate was given
	until         timing.Instant // the gate is open at least that long
	contested     timing.Instant // when the voters were first split between this host and another
	revoked       bool           // its claim is ending, which Follow has yet to see
	inKernel      bool           // the address may be
	served        bool           // it may have been, so it may have connections
	pauseEnd      timing.Instant
}

// wanted reports whether the grant's claim goes on.
func (g *grant) wanted() bool { return g.phase <= open }

// needsVotes reports whether its gate may be open, or may yet be opened.
func (g *grant) needsVotes() bool { return g.phase <= closing }

func addrsOf(grants []*grant) []netip.Addr {
	addrs := make([]netip.Addr, len(grants))
	for i, g := range grants {
		addrs[i] = g.addr
	}
	return addrs
}

func (q *Quorum) search(a netip.Addr) (int, bool) {
	return slices.BinarySearchFunc(q.grants, a, func(g *grant, a netip.Addr) int { return g.addr.Compare(a) })
}

func (q *Quorum) find(a netip.Addr) *grant {
	if i, found := q.search(a); found {
		return q.grants[i]
	}
	return nil
}

// ask finds the grant for a, or begins one.
func (q *Quorum) ask(a netip.Addr) *grant {
	i, found := q.search(a)
	if !found {
		q.grants = slices.Insert(q.grants, i, &grant{addr: a, since: q.Clock.Now()})
		q.rounds.next = q.Clock.Now()
	}
	return q.grants[i]
}

func (q *Quorum) where(test func(*grant) bool) (some []*grant) {
	for _, g := range q.grants {
		if test(g) {
			some = append(some, g)
		}
	}
	return some
}

// Busy reports whether what is left of an earlier claim on a keeps this host from making a new one.
func (q *Quorum) Busy(a netip.Addr) bool {
	g := q.find(a)
	return g != nil && (g.revoked || !g.wanted())
}

// revoke ends the claim of a grant that has no votes. No new claim may carry on with that grant.
func (q *Quorum) revoke(g *grant) {
	g.revoked = true
	q.claims.Revoke(g.addr, record.Cause(record.NoQuorum))
	q.claims.Reconsider()
}

// Granted reports whether the gate of a is open.
func (q *Quorum) Granted(a netip.Addr) bool {
	g := q.find(a)
	return g != nil && g.phase == open && !q.Clock.Reached(g.until)
}

// Follow begins and ends grants as the claims say. It comes after each decision.
func (q *Quorum) Follow() {
	if q.unused() {
		return
	}
	claimed := maps.Collect(q.claims.Fenced())
	for a, state := range q.claims.Fenced() {
		if state == record.Asking {
			q.ask(a)
		}
	}
	for a := range q.claims.Ungated() {
		if q.find(a) == nil { // its connections must end, as if a gate had shut
			*q.ask(a) = grant{addr: a, phase: closed, since: q.Clock.Now(), inKernel: true, served: true}
		}
	}
	var ended []*grant
	for _, g := range q.grants {
		state := claimed[g.addr]
		if !g.wanted() {
			continue
		}
		if record.Firm(state) {
			g.inKernel, g.served = true, true
		}
		if state < record.Asking || state == record.Removing {
			g.phase, g.since, ended = closing, q.Clock.Now(), append(ended, g)
		}
	}
	q.order(Order{Step: Close, Addrs: addrsOf(ended)})
}

// Expire gives up the addresses whose gates have shut by themselves. It comes first in a step, so
// that a daemon which wakes from a stall neither defends nor announces them.
func (q *Quorum) Expire() {
	for _, g := range q.grants {
		if g.phase == open && q.Clock.Reached(g.until) {
			q.revoke(g)
		}
	}
}

// timeGrants ends the asking that has gone on for too long, and the pauses after it.
func (q *Quorum) timeGrants() {
	fence := q.Catalog.Settings().Fence
	for _, g := range q.grants {
		switch g.phase {
		case asking:
			limit := g.since.Add(timing.AskMax)
			if g.contested != timing.Never {
				limit = min(limit, g.contested.Add(timing.ContestMax(fence)))
			}
			if q.Clock.WakeAt(limit); q.Clock.Reached(limit) {
				g.pauseEnd = q.Clock.After(timing.AskPause(fence, record.Mix(q.rounds.serial)))
				q.revoke(g)
			}
		case open:
			q.Clock.WakeAt(g.until)
		case pausing:
			q.Clock.WakeAt(g.pauseEnd)
		}
	}
	before := len(q.grants)
	q.grants = slices.DeleteFunc(q.grants, func(g *grant) bool { return g.phase == pausing && q.Clock.Reached(g.pauseEnd) })
	if len(q.grants) < before {
		q.claims.Reconsider()
	}
}

func (q *Quorum) gatesClosed(addrs []netip.Addr) {
	for _, a := range addrs {
		q.find(a).phase = closed
	}
	q.giveBack()
	q.dropGates()
}

// Removed says that the kernel has let go of these addresses. A claim can end without that, if the
// kernel is stuck. Its gate then stays, since the address may yet be added.
func (q *Quorum) Removed(addrs []netip.Addr) {
	if len(q.grants) == 0 {
		return
	}
	for _, a := range addrs {
		if g := q.find(a); g != nil && !g.wanted() {
			g.inKernel = false
		}
	}
	q.dropGates()
}

func (q *Quorum) dropGates() {
	for _, served := range []bool{true, false} {
		idle := q.where(func(g *grant) bool { return g.phase == closed && !g.inKernel && g.served == served })
		for _, g := range idle {
			g.phase = dropping
		}
		q.order(Order{Step: Drop, Addrs: addrsOf(idle), Served: served})
	}
}

func (q *Quorum) gatesDropped(addrs []netip.Addr) {
	for _, a := range addrs {
		q.find(a).phase = pausing // which timeGrants ends at once, unless there is a pause
	}
}

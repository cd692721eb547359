package claims

import (
	"iter"
	"net/netip"

	"vipd/election/internal/catalog"
	"vipd/election/internal/quorum"
	"vipd/election/internal/record"
)

// In a group with quorum: true, a claim is fenced. It is Asking until package quorum has the votes
// and has opened its gate in the kernel, and it ends when that gate shuts. This file has the rules
// in which such a claim differs from others.

// QuorumGate lets a host have such an address only while the voters grant it.
type QuorumGate struct{ Quorum *quorum.Quorum }

// Allows implements Gate. An address is adopted even if its gate has shut, so that its release runs the hooks.
func (q QuorumGate) Allows(act Act, e *catalog.Entry) bool {
	needsVotes := e.Group != nil && e.Group.Quorum
	switch act {
	case Take:
		return !q.Quorum.Busy(e.Addr) && (!needsVotes || q.Quorum.MayAsk())
	case Add, Renew:
		return !needsVotes || q.Quorum.Granted(e.Addr)
	}
	return true
}

// Fenced implements quorum.Claims.
func (c *Claims) Fenced() iter.Seq2[netip.Addr, record.ClaimState] {
	return func(yield func(netip.Addr, record.ClaimState) bool) {
		for _, s := range c.slots {
			if s.fenced() && !yield(s.addr, s.state()) {
				return
			}
		}
	}
}

// Ungated implements quorum.Claims.
func (c *Claims) Ungated() iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for _, s := range c.slots {
			if record.Firm(s.state()) && !s.fenced() && s.fenceChanged() && !yield(s.addr) {
				return
			}
		}
	}
}

// Revoke implements quorum.Claims.
func (c *Claims) Revoke(a netip.Addr, why record.Cause) {
	if s := c.find(a); s.fenced() {
		c.release(s, why)
	}
}

// GateRefused implements quorum.Claims.
func (c *Claims) GateRefused(a netip.Addr, text string) {
	if s := c.find(a); s.fenced() {
		c.Standing.Refused(s.entry, s.claim.site, "it cannot be fenced: "+text)
		c.release(s, record.Cause(record.CannotAdd))
	}
}

// fenced reports whether this host has a claim on s that needs votes. s may be nil.
func (s *slot) fenced() bool { return s != nil && s.claim != nil && s.claim.fenced }

// fenceChanged reports whether the group has gained or lost its quorum since the claim was made.
func (s *slot) fenceChanged() bool { return s.group != nil && s.group.Quorum != s.claim.fenced }

// votersDecide reports whether both this host's claim and the best other one are fenced. They are no
// rivals then: only one gate is open, and the other claim is about to end.
func (s *slot) votersDecide() bool { return s.fenced() && s.best.exists() && s.best.Fenced }

// holderWasFenced reports whether s is free because a fenced holder was lost. A probe would only
// add to the outage: if that holder or another still serves, this host gets no majority.
func (s *slot) holderWasFenced() bool { return s.group.Quorum && s.lost.exists() && s.lost.Fenced }

// awaitsHoldersVotes reports whether this host is a successor that asks while the holder lets go.
func (c *Claims) awaitsHoldersVotes(s *slot) bool {
	lettingGo := s.best.leavingTo(c.Peers.Self()) || s.best.state() == record.Removing
	return s.state() == record.Asking && lettingGo
}

// successorAsks reports whether s is leaving, and its successor waits only for the votes. It can have
// those once this host has let go, so the usual overlap is a short gap here.
func (s *slot) successorAsks() bool {
	return s.state() == record.Leaving && s.best.state() == record.Asking && s.best.by == s.claim.departure.successor
}

// reportExpired tells the hooks of addresses that were fenced, and then left the kernel while no daemon ran.
func (c *Claims) reportExpired(gated record.Set) {
	moves := c.gatherMoves()
	for a := range gated.All() {
		if s := c.find(a); s != nil && s.group != nil && !s.claimed() {
			moves.add(Move{Kind: Released, Group: s.group.Name, From: c.Peers.Self().Name(), Cause: record.Cause(record.NoQuorum)}, a)
		}
	}
}

package claims

import (
	"slices"

	"vipd/election/internal/peers"
	"vipd/election/internal/place"
	"vipd/election/internal/record"
	"vipd/election/internal/standing"
	"vipd/election/internal/timing"
)

// This file is the holder's side of a planned move. A request never waits: the next
// decision names its successor or drops it, and it is dropped too if that successor
// does not act. An operator's command repeats its request for as long as it runs.

// requestedMove is a planned move. Unlike the other causes, it needs that one successor.
type requestedMove struct {
	to  *peers.Member
	why record.Cause
}

// Request sends each transfer to its holder, which may be this host.
func (c *Claims) Request(transfers []record.Transfer) {
	for _, t := range transfers {
		if p := c.Peers.Find(t.From); p != nil {
			p.Request(t)
		}
	}
	c.Requested(transfers)
}

// Requested begins those of the transfers that are from this host.
func (c *Claims) Requested(transfers []record.Transfer) {
	// What queued up during a stall may be from a command that has long given up.
	if !c.Clock.Reached(c.Clock.CaughtUpAt()) {
		return
	}
	for _, t := range transfers {
		switch to := c.member(t.To); {
		case to == nil || t.From != c.Peers.Self().ID():
		case to == c.Peers.Self():
			c.setPins(t)
		default:
			c.requestMove(t.Addrs, requestedMove{to, t.Cause})
		}
	}
}

func (c *Claims) requestMove(addrs record.Set, move requestedMove) {
	for a := range addrs.All() {
		if s := c.find(a); s.state() == record.Held && !s.inMode(record.Anycast) && s.claim.departure.requested.to == nil {
			s.claim.departure.requested = move
			c.Reconsider()
		}
	}
}

// weighRequest chooses between the request for s, if there is one, and this host's own
// reason to leave. The request is dropped, unless that reason would move nothing.
func (c *Claims) weighRequest(s *slot, g *group, own standing.ReasonToLeave) standing.ReasonToLeave {
	d := &s.claim.departure
	if d.requested.to == nil {
		return own
	}
	if own.Forced || own.Why != "" && c.otherCandidate(g, own.Worst) {
		d.requested = requestedMove{}
		return own
	}
	return standing.ReasonToLeave{Why: d.requested.why, Worst: record.Unfit}
}

// otherCandidate reports whether a present member has this tier in g, or a better one.
func (c *Claims) otherCandidate(g *group, worst record.Tier) bool {
	return c.Peers.Any(func(p *peers.Member) bool {
		r := g.standingOf(p)
		return p.Present() && r != nil && r.Tier <= worst
	})
}

// wouldHandOn reports whether a host of this standing would not keep what it is given.
func wouldHandOn(r *record.GroupRecord, hosts []*place.Candidate) bool {
	return r.Tier >= record.Unfit && slices.ContainsFunc(hosts, (*place.Candidate).Healthy)
}

// nameRequested names the host that a planned move asks for, or calls the move off.
func (c *Claims) nameRequested(s *slot, g *group, hosts []*place.Candidate) {
	d := &s.claim.departure
	h := c.candidate(hosts, d.requested.to)
	suitable := h != nil && h.Accepts(s.addr) && !wouldHandOn(h.Standing, hosts) && !c.missesEndpoint(g, h.Standing, s.addr)
	if suitable && !d.requested.to.Silent() && len(d.passedOver) == 0 {
		c.name(s, d.requested.to)
		return
	}
	c.stay(s)
	c.preemptAt = c.Clock.After(timing.PreemptPause)
	c.schedule.at(c.preemptAt)
}

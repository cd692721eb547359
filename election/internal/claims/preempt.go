package claims

import (
	"net/netip"
	"slices"

	"vipd/election/internal/place"
	"vipd/election/internal/record"
)

// preempt starts the planned moves that need no operator: to a preferred or
// under-loaded host, and to bring a together group back onto one host. Every
// holder works out all of them, and makes its own.
func (c *Claims) preempt(all loads) {
	if c.Life.Phase() != record.Running || c.Holding() == 0 {
		return
	}
	if !c.Clock.Reached(c.preemptAt) {
		c.schedule.at(c.preemptAt)
		return
	}
	for _, g := range c.groups {
		if (g.Preempts || g.scattered()) && g.atRest() {
			c.preemptGroup(g, all)
		}
	}
}

func (c *Claims) preemptGroup(g *group, all loads) {
	hosts := c.movers(g, all)
	moves, why := place.Gather(g.forPlacement(), hosts), record.Regrouped
	if len(moves) == 0 && g.Preempts {
		moves, why = slices.DeleteFunc(c.preemptions(g, hosts), givesWay), record.Preempted
	}
	c.requestOwn(moves, why)
}

// requestOwn starts those of the moves that are from this host.
func (c *Claims) requestOwn(moves []place.Assignment, why record.Cause) {
	for _, a := range moves {
		if s := c.find(a.Addr); a.From.ID == c.Peers.Self().ID() && s.claimed() {
			s.claim.departure.requested = requestedMove{c.member(a.To.ID), why}
		}
	}
}

// scattered reports whether this host has only part of a together group, and another has more.
func (g *group) scattered() bool {
	return g.Mode == record.Together && slices.ContainsFunc(g.slots, (*slot).claimed) &&
		slices.ContainsFunc(g.slots, func(s *slot) bool { return s.best.exists() })
}

// atRest reports whether none of g's addresses is on its way anywhere.
func (g *group) atRest() bool {
	return !slices.ContainsFunc(g.slots, func(s *slot) bool {
		switch {
		case s.claimed():
			return s.best.exists() || !atRest(s.state()) || s.claim.departure.requested.to != nil
		case s.best.exists():
			return !atRest(s.best.State)
		}
		return s.vacancy.assignee != nil
	})
}

// movers are the candidates for a planned move. Hosts whose files differ are left out,
// since they might move an address straight back. So are addresses that a stranger has.
func (c *Claims) movers(g *group, all loads) []*place.Candidate {
	hosts := slices.DeleteFunc(c.candidates(g, all), func(h *place.Candidate) bool { return !g.matches(h.Standing) })
	for _, h := range hosts {
		h.Addrs = slices.DeleteFunc(h.Addrs, func(a netip.Addr) bool { return c.find(a).blocked() })
	}
	return hosts
}

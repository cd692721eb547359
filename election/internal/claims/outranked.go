package claims

import (
	"net/netip"
	"slices"

	"vipd/election/internal/place"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// While a weighted check fails, a holder gives way to hosts of a higher priority, with or
// without preempt. It decides that alone. Each such move goes to a strictly higher
// priority, so none can lead back.

// giveWay waits for a group's first verdict, since the priority is not known before.
func (c *Claims) giveWay() {
	var all loads // counted for the first group that needs them
	for _, g := range c.groups {
		if g.WeighEvery > 0 && c.Standing.Judged(g.Group) {
			g.weighPins()
			if all == nil && g.own.Lowered > 0 {
				all = c.weigh()
			}
			c.giveWayIn(g, all)
		}
	}
}

// giveWayIn starts g's moves to higher hosts, once those have been due for long enough.
func (c *Claims) giveWayIn(g *group, all loads) {
	moves := c.movesToHigherHosts(g, all)
	if len(moves) == 0 {
		g.outrankedSince = timing.Never
		return
	}
	if g.outrankedSince == timing.Never {
		g.outrankedSince = c.Clock.Now()
	}
	due := max(g.outrankedSince.Add(timing.GiveWayAfter(g.WeighEvery)), c.preemptAt)
	if c.schedule.at(due); c.Clock.Reached(due) && g.atRest() {
		c.requestOwn(moves, record.Outranked)
	}
}

// movesToHigherHosts is a rebalance among this host and those above it, and no others.
func (c *Claims) movesToHigherHosts(g *group, all loads) []place.Assignment {
	if g.own.Lowered == 0 || g.own.Tier > record.Flapped || c.Life.Phase() != record.Running {
		return nil
	}
	hosts := c.movers(g, all.clone())
	self := c.candidate(hosts, c.Peers.Self())
	pinned := func(a netip.Addr) bool { return c.find(a).claim.pinnedAgainst(g.own.Lowered) }
	if self == nil || g.Mode == record.Together && slices.ContainsFunc(self.Addrs, pinned) {
		return nil
	}
	self.Addrs = slices.DeleteFunc(self.Addrs, pinned)
	hosts = slices.DeleteFunc(hosts, func(h *place.Candidate) bool { return h != self && h.Standing.Priority <= g.own.Priority })
	return slices.DeleteFunc(place.Rebalance(g.forPlacement(), hosts), func(a place.Assignment) bool { return a.From != self })
}

// givesWay reports whether a is one of the moves that giveWay makes, in its own time.
func givesWay(a place.Assignment) bool {
	return a.From.Standing.Lowered > 0 && a.To.Standing.Priority > a.From.Standing.Priority
}

// tolerance is how low an operator knew this host's priority to be, in pinning an address.
// The pin holds against that much, and not against a check that fails later.
type tolerance struct {
	known   bool
	lowered int
}

// pinnedAgainst reports whether a pin keeps cl on a host whose priority is that much lower. cl may be nil.
func (cl *claim) pinnedAgainst(lowered int) bool {
	return cl != nil && cl.pinned && lowered <= cl.tolerance.lowered
}

// weighPins keeps the tolerance of each pin up to date.
func (g *group) weighPins() {
	for _, s := range g.slots {
		if cl := s.claim; cl != nil && (!cl.pinned || !cl.tolerance.known || g.own.Lowered < cl.tolerance.lowered) {
			cl.tolerance = tolerance{known: cl.pinned, lowered: g.own.Lowered}
		}
	}
}

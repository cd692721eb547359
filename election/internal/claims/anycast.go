package claims

import (
	"slices"
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/place"
	"vipd/election/internal/record"
	"vipd/election/internal/standing"
	"vipd/election/internal/timing"
)

// In mode anycast the hosts share each address, so no claim beats another, and nothing is
// handed over. Each host decides for itself. It joins unless a candidate would serve better,
// and leaves when it must, or when such a host does serve.

// join takes those of the addresses that this host lacks, and should share.
func (c *Claims) join(g *group, lacking []*slot) {
	hosts := c.candidates(g, loads{})
	self := c.candidate(hosts, c.Peers.Self())
	if self == nil {
		return
	}
	bs := c.newBatches()
	for _, s := range lacking {
		if place.Shares(self, hosts, s.addr) {
			c.take(s, bs.get(g, origin{cause: record.Shared, began: c.Clock.Now()}))
		}
	}
}

// leaveShared gives up the addresses of g that must or should leave this host.
func (c *Claims) leaveShared(g *group) {
	for s, leave := range c.reasonsToLeave(g) {
		if leave.Why == "" {
			c.stay(s)
			continue
		}
		c.beginDeparture(s, leave)
		c.schedule.seeksSuccessor = true
		switch since, relieved := s.relievedSince(leave); {
		case leave.Forced && s.state() == record.Leaving:
			c.retreatAt(c.Clock.Now(), s)
		case record.OutOfReach(record.Code(leave.Why)): // the others beat its route only once it is Leaving
			c.retreatAt(c.Clock.Now(), s)
		case relieved:
			c.retreatAt(since.Add(s.claim.medium.Overlap()), s)
		case leave.Forced: // a last resort may yet join
			c.retreatAt(s.claim.departure.began.Add(c.Clock.DepartureMin()), s)
		default:
			c.stay(s)
		}
	}
}

// sharedOrphan reports whether s has left the file, and was an anycast address there.
func (s *slot) sharedOrphan() bool { return s.group == nil && s.claimed() && s.claim.shared }

// leaveSharedOrphan needs no successor, since any other host that wants s has it already.
func (c *Claims) leaveSharedOrphan(s *slot) {
	if record.Serving(s.state()) {
		c.beginDeparture(s, c.Standing.ReasonToLeave(s.entry, false))
		c.retreatAt(c.Clock.Now(), s)
	}
}

// relievedSince is since when some member serves s that is good enough for this host to leave.
// One that is drained itself is not, so two hosts never leave an address to each other.
func (s *slot) relievedSince(leave standing.ReasonToLeave) (since timing.Instant, relieved bool) {
	for _, theirs := range s.sharers {
		r := s.group.standingOf(theirs.by)
		serves := theirs.State == record.Held && theirs.by.Responsive() && record.Accepts(r, s.addr)
		if !serves || r.Tier > leave.Worst || leave.NeedsEndpoint && !r.Endpoints.Contains(s.addr) {
			continue
		}
		if at := theirs.by.OurTime(theirs.Since); !relieved || at < since {
			since, relieved = at, true
		}
	}
	return since, relieved
}

// holders lists the hosts that serve s, if it is shared. One that is leaving has no route.
func (c *Claims) holders(s *slot) (hosts []*peers.Member) {
	if s.inMode(record.Anycast) && s.state() == record.Held {
		hosts = append(hosts, c.Peers.Self())
	}
	for _, theirs := range s.sharers {
		if theirs.State == record.Held {
			hosts = append(hosts, theirs.by)
		}
	}
	return hosts
}

func (s *slot) firstSharer() theirClaim {
	if i := slices.IndexFunc(s.sharers, func(b theirClaim) bool { return b.State == record.Held }); i >= 0 {
		return s.sharers[i]
	}
	return theirClaim{}
}

// acquisition is one batch of a member's.
type acquisition struct {
	by    *peers.Member
	since time.Duration
}

// observeSharers reports the members that have joined in since the last decision.
func (c *Claims) observeSharers(moves *moveGatherer) {
	before := c.sharing
	if c.sharing = nil; !slices.ContainsFunc(c.groups, func(g *group) bool { return g.Mode == record.Anycast }) {
		return
	}
	c.sharing = map[acquisition]bool{}
	for _, p := range c.Peers.Others() {
		if p.Record() == nil {
			continue
		}
		for _, theirs := range p.Record().Claims {
			if theirs.Cause != record.Shared || !record.Serving(theirs.State) {
				continue
			}
			this, at := acquisition{p, theirs.Since}, p.OurTime(theirs.Since)
			if c.sharing[this] = true; before[this] || at <= c.Life.Started() {
				continue
			}
			move := Move{Kind: Observed, To: p.Name(), Cause: theirs.Cause, Took: theirs.Took, Stamp: theirs.Since, Ago: max(c.Clock.Since(at), 0)}
			for a := range theirs.Addrs.All() {
				if s := c.find(a); s != nil && s.inMode(record.Anycast) {
					move.Group = s.group.Name
					moves.add(move, a)
				}
			}
		}
	}
}

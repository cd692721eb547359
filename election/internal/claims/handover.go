package claims

import (
	"iter"
	"net/netip"
	"slices"

	"vipd/election/internal/catalog"
	"vipd/election/internal/peers"
	"vipd/election/internal/place"
	"vipd/election/internal/record"
	"vipd/election/internal/standing"
	"vipd/election/internal/timing"
)

// departure is a claim's way out: this host names a successor, the successor adds
// and advertises, and only then does this host remove.
type departure struct {
	why   record.Cause
	began timing.Instant
	// failedAt is when the checks that are its cause first failed, or Never.
	failedAt timing.Instant
	// forced says that it has become urgent. A wait from before then does not count.
	forced bool

	successor  *peers.Member // while Leaving
	namedAt    timing.Instant
	passedOver []*peers.Member // successors that did not act
	relievedAt timing.Instant  // when the successor was seen to serve

	requested requestedMove
}

// handOver moves on the addresses that must or should leave this host.
func (c *Claims) handOver(all loads) {
	for _, g := range c.groups {
		if g.Mode == record.Anycast {
			c.leaveShared(g)
		} else {
			c.handOverGroup(g, all)
		}
	}
	// While a new file is rolled out, other hosts may still want what ours has dropped.
	var orphans []*slot
	for _, s := range c.slots {
		if s.sharedOrphan() {
			c.leaveSharedOrphan(s)
		} else if s.group == nil && s.claimed() {
			orphans = append(orphans, s)
		}
	}
	if orphans != nil {
		spec := &catalog.Group{Addrs: record.NewSet(addrsOf(orphans)...)}
		spec.Mode = record.Together
		c.handOverGroup(&group{Group: spec, slots: orphans, orphans: true}, all)
	}
}

func (c *Claims) handOverGroup(g *group, all loads) {
	var leaving bool
	var hosts []*place.Candidate
	var unnamed []*slot // those that need a successor
	var worst record.Tier
	for s, leave := range c.reasonsToLeave(g) {
		if wasShared := s.state() == record.Leaving && s.claim.departure.successor == nil; wasShared {
			c.stay(s) // it has left mode anycast, and now needs a successor
		}
		if s.successorAsks() {
			c.release(s, s.claim.departure.why)
			continue
		}
		if c.successorHasBegun(s) {
			c.letSuccessorFinish(s, leave)
			continue
		}
		if leave.Why == "" {
			c.stay(s)
			continue
		}
		if !leaving {
			leaving, hosts = true, c.successors(g, all)
		}
		c.beginDeparture(s, leave)
		if s.state() == record.Leaving {
			c.reviewSuccessor(s, g, hosts, leave)
		}
		switch {
		case s.state() != record.Held:
		case s.claim.departure.requested.to != nil:
			c.nameRequested(s, g, hosts)
		case leave.NeedsEndpoint:
			c.nameSuccessors(g, []*slot{s}, place.WithEndpoint(hosts, s.addr), leave.Worst)
		default:
			unnamed, worst = append(unnamed, s), max(worst, leave.Worst)
		}
	}
	if len(unnamed) > 0 {
		c.nameSuccessors(g, unnamed, hosts, worst)
	}
	if leaving {
		c.schedule.seeksSuccessor = true
		c.releaseOverdue(g)
	}
}

// reasonsToLeave yields each address of g that this host serves, with its reason to leave.
func (c *Claims) reasonsToLeave(g *group) iter.Seq2[*slot, standing.ReasonToLeave] {
	return func(yield func(*slot, standing.ReasonToLeave) bool) {
		healthyElsewhere, keepsOne := c.betterHostExists(g), false
		for _, s := range g.slots {
			if !record.Serving(s.state()) {
				continue
			}
			leave := c.Standing.ReasonToLeave(s.entry, healthyElsewhere)
			if leave.Why == "" && g.Mode == record.PerNode && keepsOne {
				leave = standing.ReasonToLeave{Why: record.Regrouped, Forced: true, Worst: record.Unfit}
			}
			leave = c.weighRequest(s, g, c.weighEndpoint(s, g, leave))
			keepsOne = keepsOne || leave.Why == ""
			if !yield(s, leave) {
				return
			}
		}
	}
}

// betterHostExists reports whether this host is a last resort in g, and another is healthy.
func (c *Claims) betterHostExists(g *group) bool {
	lastResort := g.own != nil && g.own.Tier == record.Unfit
	return lastResort && c.otherCandidate(g, record.Flapped)
}

// stay calls a departure off.
func (c *Claims) stay(s *slot) {
	s.claim.departure = departure{}
	c.become(s, record.Held)
}

func (c *Claims) beginDeparture(s *slot, leave standing.ReasonToLeave) {
	d := &s.claim.departure
	if d.began == timing.Never || leave.Forced && !d.forced {
		d.began, d.forced = c.Clock.Now(), leave.Forced
	}
	if d.successor == nil || d.why == "" {
		d.why = leave.Why
	}
	// A last resort was failing before it got the address.
	if d.failedAt = c.Standing.FailedAt(s.entry.Group, d.why); d.failedAt != timing.Never {
		d.failedAt = max(d.failedAt, s.claim.batch.since)
	}
}

// takenOver reports whether s is leaving, and a member that answers has a better claim.
func (c *Claims) takenOver(s *slot) bool {
	return s.state() == record.Leaving && c.outranked(s) && !s.best.by.Away()
}

func (c *Claims) successorHasBegun(s *slot) bool {
	return c.takenOver(s) && s.best.State != record.Removing
}

// letSuccessorFinish releases s a moment after its successor serves it.
func (c *Claims) letSuccessorFinish(s *slot, leave standing.ReasonToLeave) {
	d := &s.claim.departure
	if s.best.State == record.Adding {
		if leave.Forced {
			c.releaseAt(d.began.Add(timing.AddingMax), s, d.why)
		}
		return
	}
	if d.relievedAt == timing.Never {
		d.relievedAt = c.Clock.Now()
	}
	c.retreatAt(d.relievedAt.Add(s.claim.medium.Overlap()), s)
}

// retreatAt sends the clients of s away if the time has come, and releases s once they have gone.
func (c *Claims) retreatAt(t timing.Instant, s *slot) {
	if c.schedule.at(t); c.Clock.Reached(t) {
		c.become(s, record.Leaving)
		c.releaseAt(s.claim.medium.Retreat(s.entry), s, s.claim.departure.why)
	}
}

// releaseAt releases s if the time has come, and otherwise asks for a decision then.
func (c *Claims) releaseAt(t timing.Instant, s *slot, why record.Cause) {
	if c.Clock.Reached(t) {
		c.release(s, why)
	} else {
		c.schedule.at(t)
	}
}

// reviewSuccessor passes over the successor of s, unless it may yet act.
func (c *Claims) reviewSuccessor(s *slot, g *group, hosts []*place.Candidate, leave standing.ReasonToLeave) {
	d := &s.claim.departure
	deadline := d.namedAt.Add(c.Clock.SuccessorWait())
	if d.successor.Confirmed() < d.namedAt {
		deadline = d.namedAt.Add(c.Clock.SuccessorAnswers())
		d.successor.Consult(d.namedAt)
	}
	if h := c.candidate(hosts, d.successor); h != nil {
		hasRoom := g.Mode != record.PerNode || len(h.Addrs) == 1
		canServe := h.Accepts(s.addr) && (!leave.NeedsEndpoint || h.HasEndpoint(s.addr))
		suitable := canServe && h.Standing.Tier <= leave.Worst && hasRoom
		if suitable && !c.Clock.Reached(deadline) {
			c.schedule.at(deadline)
			return
		}
		h.Lose(s.addr)
	}
	d.passedOver, d.successor, d.why = append(d.passedOver, d.successor), nil, leave.Why
	c.become(s, record.Held)
}

func (c *Claims) nameSuccessors(g *group, unnamed []*slot, hosts []*place.Candidate, worst record.Tier) {
	hosts = slices.DeleteFunc(hosts, func(h *place.Candidate) bool {
		p := c.member(h.ID)
		return p == c.Peers.Self() || p.Silent() || h.Standing.Tier > worst
	})
	var free []netip.Addr
	var passedOver []*peers.Member
	for _, s := range unnamed {
		d := &s.claim.departure
		if len(d.passedOver) > 0 {
			retryAt := d.namedAt.Add(timing.RetrySuccessors)
			c.schedule.at(retryAt)
			if c.Clock.Reached(retryAt) {
				d.passedOver = nil
			}
		}
		free, passedOver = append(free, s.addr), union(passedOver, d.passedOver...)
	}
	for _, a := range place.Free(g.forPlacement(), free, c.except(hosts, passedOver)) {
		c.name(c.find(a.Addr), c.member(a.To.ID))
	}
}

func (c *Claims) name(s *slot, successor *peers.Member) {
	d := &s.claim.departure
	d.successor, d.namedAt = successor, c.Clock.Now()
	c.become(s, record.Leaving)
	c.schedule.at(c.Clock.After(c.Clock.SuccessorAnswers()))
}

// releaseOverdue releases what must go, though nobody has taken it.
func (c *Claims) releaseOverdue(g *group) {
	for s, leave := range c.reasonsToLeave(g) {
		if !leave.Forced || c.takenOver(s) {
			continue
		}
		d, wait := &s.claim.departure, c.Clock.DepartureMin()
		// An address that is out of reach serves nobody, so there is no point in waiting.
		if d.successor != nil && !record.OutOfReach(record.Code(leave.Why)) {
			wait = c.Clock.DepartureMax()
		}
		c.releaseAt(d.began.Add(wait), s, leave.Why)
	}
}

package claims

import (
	"slices"
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/place"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// vacancy follows an address that is free.
type vacancy struct {
	since      timing.Instant
	assignee   *peers.Member // the first in rank
	assignedAt timing.Instant
	passedOver []*peers.Member // hosts that were first in rank and did not act
}

// fill places the addresses that are free, and claims this host's share.
func (c *Claims) fill(all loads) {
	for _, g := range c.groups {
		free := c.readyVacancies(g, c.vacancies(g))
		switch {
		case len(free) == 0 || c.Life.Restarting():
		case g.Mode == record.Anycast:
			c.join(g, free)
		default:
			c.fillGroup(g, free, all)
		}
	}
}

// vacancies lists the free addresses of g, and notes since when they are free.
func (c *Claims) vacancies(g *group) (free []*slot) {
	for _, s := range g.slots {
		if !s.free() {
			s.vacancy = vacancy{}
			continue
		}
		if s.vacancy.since == timing.Never {
			s.vacancy.since = c.Clock.Now()
		}
		free = append(free, s)
	}
	return free
}

// readyVacancies holds back, while hosts are starting, the addresses that we have
// never seen held. So those hosts get their share.
func (c *Claims) readyVacancies(g *group, free []*slot) []*slot {
	starting := c.Life.Phase() == record.Starting
	if len(free) == 0 || !starting && !c.candidateComing(g) {
		return free
	}
	deadline := func(s *slot) timing.Instant { return s.vacancy.since.Add(c.Clock.SettleLimit()) }
	overdue := func(s *slot) bool { return !starting && c.Clock.Reached(deadline(s)) }
	perNode := g.Mode == record.PerNode
	var ready []*slot
	for _, s := range free {
		switch {
		case perNode && overdue(s):
			return free // all or none, or a host might not be offered its last address
		case !perNode && (s.holderName != "" || overdue(s)):
			ready = append(ready, s)
		case !starting:
			c.schedule.at(deadline(s))
		}
	}
	return ready
}

// candidateComing reports whether a host that g selects is about to become a candidate.
func (c *Claims) candidateComing(g *group) bool {
	coming := func(r *record.GroupRecord, starting bool) bool {
		if r == nil || r.Reason.Code == record.NotSelected {
			return false
		}
		return starting || r.Reason.Code == record.ChecksPending || r.Reason.Code == record.Connecting
	}
	return coming(g.own, false) || c.Peers.Any(func(p *peers.Member) bool {
		return p.Present() && coming(g.standingOf(p), p.Record().Phase == record.Starting)
	})
}

func (c *Claims) fillGroup(g *group, free []*slot, all loads) {
	turn := c.Clock.Turn()
	var passedOver []*peers.Member
	if slices.ContainsFunc(free, func(s *slot) bool { return s.lost.exists() }) {
		// Clients are waiting, and a silent candidate may have been lost with the holder.
		c.schedule.outage = true
		turn, passedOver = c.Clock.UrgentTurn(), c.silentCandidates(g)
	}
	// A host that did not act on one address is passed over for all of them.
	for _, s := range free {
		c.endTurn(&s.vacancy, turn)
		passedOver = union(passedOver, s.vacancy.passedOver...)
	}

	spec := g.forPlacement()
	spec.Remembered = c.remembered(g)
	placed := place.Free(spec, addrsOf(free), c.except(c.candidates(g, all), passedOver))

	agreed := len(passedOver) == 0 && c.candidatesAgree(g)
	bs, assignees := c.newBatches(), make(map[*slot]*peers.Member, len(placed))
	c.Leases.Expect(len(placed))
	for _, a := range placed {
		s, to := c.find(a.Addr), c.member(a.To.ID)
		if assignees[s] = to; to == c.Peers.Self() {
			c.pursue(s, bs, agreed)
		}
	}
	for _, s := range free {
		c.awaitAssignee(s, assignees[s], turn)
	}
}

func (c *Claims) silentCandidates(g *group) (silent []*peers.Member) {
	for _, p := range c.Peers.Others() {
		if p.Present() && p.Silent() && record.IsCandidate(g.standingOf(p)) {
			silent = append(silent, p)
		}
	}
	return silent
}

// endTurn passes over an assignee that has had its time.
func (c *Claims) endTurn(v *vacancy, turn time.Duration) {
	if v.assignee == nil || v.assignee == c.Peers.Self() || slices.Contains(v.passedOver, v.assignee) {
		return
	}
	end := v.assignedAt.Add(turn)
	c.schedule.at(end)
	if c.Clock.Reached(end) {
		v.passedOver = append(v.passedOver, v.assignee)
	}
}

// awaitAssignee gives another host its turn at s, if this host could step in for it.
func (c *Claims) awaitAssignee(s *slot, assignee *peers.Member, turn time.Duration) {
	v := &s.vacancy
	if v.assignee != assignee {
		v.assignee, v.assignedAt = assignee, c.Clock.Now()
	}
	if assignee != nil && assignee != c.Peers.Self() && record.IsCandidate(s.group.own) {
		assignee.Consult(v.assignedAt)
		c.schedule.at(v.assignedAt.Add(turn))
	}
}

// candidatesAgree reports whether every candidate can be trusted to compute the
// placement that we do: the candidates have been the same for a while, and each
// answers, and has the same group in its file.
func (c *Claims) candidatesAgree(g *group) bool {
	if c.Life.Phase() == record.Starting || c.Clock.Since(c.candidatesChangedAt) < c.Clock.Calm() {
		return false
	}
	for _, p := range c.Peers.Others() {
		if !p.Present() {
			continue
		}
		rivals := g.overlapping(p)
		for i := range rivals {
			r := &rivals[i]
			competes := record.IsCandidate(r) && record.ListsAny(r, g.Addrs)
			if competes && (p.Silent() || !g.matches(r)) {
				return false
			}
		}
	}
	return true
}

// overlapping narrows down the groups of p that may list an address of g. An address is in
// only one group of a file, so where p has g itself, that is the only one.
func (g *group) overlapping(p *peers.Member) []record.GroupRecord {
	if same := g.standingOf(p); same != nil && g.matches(same) {
		return []record.GroupRecord{*same}
	}
	return p.Record().Groups
}

package claims

import (
	"slices"
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// history is what became of an address lately. Only status reads it.
type history struct {
	holder *peers.Member // the last one
	// dismissed says that the holder was drained, stopping or no longer the primary when it let go.
	dismissed   bool
	vacantSince timing.Instant // Never while it has a holder
	// unwanted says that no host could take it when it was last seen vacant.
	unwanted bool
	moves    *moveTimes
}

// moveTimes says when an address changed its holder with no operator asking, oldest
// first. It never changes, so that addresses which always moved together share one.
type moveTimes []timing.Instant

// recent leaves out those that are older than timing.MovesWindow. m may be nil.
func (m *moveTimes) recent(now timing.Instant) moveTimes {
	if m == nil {
		return nil
	}
	first, _ := slices.BinarySearch(*m, now.Add(-timing.MovesWindow))
	return (*m)[first:]
}

// recordHistory notes which addresses have lost their holder, or have a new one.
func (c *Claims) recordHistory() {
	now := c.Clock.Now()
	extended, holders := map[*moveTimes]*moveTimes{}, groupHolders{}
	for _, s := range c.slots {
		h, hold := &s.history, c.hold(s)
		if hold.Holder == nil {
			if h.vacantSince == timing.Never {
				h.vacantSince, h.dismissed = now, h.holder != nil && c.dismissed(s, h.holder)
			}
			if h.unwanted {
				h.vacantSince = now
			}
			h.unwanted = !c.hasTaker(s, holders)
			continue
		}
		if c.movedUnasked(s, hold) {
			if extended[h.moves] == nil {
				times := slices.Concat(h.moves.recent(now), moveTimes{now})
				extended[h.moves] = &times
			}
			h.moves = extended[h.moves]
		}
		h.holder, h.dismissed, h.unwanted, h.vacantSince = hold.Holder, false, false, timing.Never
	}
}

// groupHolders has the holders of the per-node groups that have been asked about.
type groupHolders map[*group]map[*peers.Member]bool

// hasTaker reports whether some host could take s now.
func (c *Claims) hasTaker(s *slot, holders groupHolders) bool {
	g := s.group
	if g == nil || !s.barred.IsZero() || s.blocked() {
		return false
	}
	if g.Mode == record.PerNode && holders[g] == nil {
		holders[g] = map[*peers.Member]bool{}
		for _, other := range g.slots {
			holders[g][c.hold(other).Holder] = true
		}
	}
	takes := func(p *peers.Member, r *record.GroupRecord) bool {
		waits := g.Mode != record.PerNode || !holders[g][p] && r != nil && r.Tier <= record.Flapped
		return waits && record.Accepts(r, s.addr)
	}
	return takes(c.Peers.Self(), g.own) ||
		slices.ContainsFunc(c.Peers.Others(), func(p *peers.Member) bool { return p.Present() && takes(p, g.standingOf(p)) })
}

// dismissed reports whether an operator, or a database, has told p to do without s.
func (c *Claims) dismissed(s *slot, p *peers.Member) bool {
	return p.Record().Drained || p.Record().Phase >= record.Stopping || c.isStandby(p, s.group)
}

// movedUnasked reports whether hold is a change of holder that no operator asked for.
func (c *Claims) movedUnasked(s *slot, hold Hold) bool {
	h := &s.history
	if h.holder == nil || h.holder.ID() == hold.Holder.ID() || s.inMode(record.Anycast) {
		return false
	}
	// A starting host may hear a former holder before it hears the present one.
	beforeOurStart := hold.Age > c.Clock.Since(c.Life.Started())
	return !beforeOurStart && !askedFor(hold.Cause) && !h.dismissed && !c.dismissed(s, h.holder)
}

// askedFor reports whether a move with this cause follows a command, a new file, or a pod that has moved.
func askedFor(cause record.Cause) bool {
	switch record.Code(cause) {
	case record.IsDrained, record.IsStopping, record.NotSelected, record.NotConfigured, record.NoEndpoint:
		return true
	}
	return cause == record.Moved || cause == record.Rebalanced || cause == record.Adopted
}

// vacantFor is how long the address has had no holder. It starts again when a host
// becomes able to take it, so that the wait for that host is not held against it.
func (h *history) vacantFor(now timing.Instant) time.Duration {
	if h.vacantSince == timing.Never {
		return 0
	}
	return now.Sub(h.vacantSince)
}

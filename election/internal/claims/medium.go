package claims

import (
	"vipd/election/internal/catalog"
	"vipd/election/internal/medium"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// This file is what a medium may ask and report. Package medium describes each
// method. Free is in take.go, and those about decisions are in decide.go.

// State implements medium.Claims.
func (c *Claims) State(e *catalog.Entry) record.ClaimState { return c.byEntry.Get(e).state() }

// Counter implements medium.Claims.
func (c *Claims) Counter(e *catalog.Entry) uint64 { return c.ownStrength(c.byEntry.Get(e)).counter }

// Outranked implements medium.Claims.
func (c *Claims) Outranked(e *catalog.Entry) bool { return c.outranked(c.byEntry.Get(e)) }

// Holding implements medium.Claims.
func (c *Claims) Holding() int { return c.Leases.Total() }

// Blocked implements medium.Reports.
func (c *Claims) Blocked(e *catalog.Entry, by medium.Blocker) {
	s := c.byEntry.Get(e)
	if s.state() != record.Probing && s.state() != record.Blocked {
		return
	}
	s.claim.blocker = by
	c.become(s, record.Blocked)
	c.Reconsider()
}

// Unblocked implements medium.Reports.
func (c *Claims) Unblocked(addrs []medium.Unblocked) {
	bs := c.newBatches()
	for _, u := range addrs {
		if s := c.byEntry.Get(u.Entry); s.state() == record.Blocked && s.group != nil {
			s.claim.batch = bs.get(s.group, originOf(u.Loss))
			c.unblock(s)
		}
	}
	c.Reconsider()
}

// Advertised implements medium.Reports.
func (c *Claims) Advertised(e *catalog.Entry) {
	if s := c.byEntry.Get(e); s.state() == record.Adding && !s.claim.advertised {
		s.claim.advertised = true
		c.countDown(s.claim.batch)
	}
}

// Yield implements medium.Reports.
func (c *Claims) Yield(e *catalog.Entry) {
	if s := c.byEntry.Get(e); s.wanted() {
		c.release(s, record.Conflict)
	}
}

// Kept implements medium.Reports.
func (c *Claims) Kept(entries []*catalog.Entry, rival string, began timing.Instant) {
	moves := c.gatherMoves()
	for _, e := range entries {
		if s := c.byEntry.Get(e); s.state() == record.Held {
			moves.add(c.reasserted(s.claim, rival, began), e.Addr)
		}
	}
}

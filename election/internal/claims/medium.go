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
func (c *Claims) State(e *catalog.Entry) record.ClaimState { return c.byEntry[e].state() }

// Counter implements medium.Claims.
func (c *Claims) Counter(e *catalog.Entry) uint64 { return c.byEntry[e].claim.batch.counter }

// Outranked implements medium.Claims.
func (c *Claims) Outranked(e *catalog.Entry) bool { return c.outranked(c.byEntry[e]) }

// Holding implements medium.Claims.
func (c *Claims) Holding() int { return c.Leases.Total() }

// Blocked implements medium.Reports.
func (c *Claims) Blocked(e *catalog.Entry, by medium.Blocker) {
	s := c.byEntry[e]
	s.claim.blocker = by
	c.become(s, record.Blocked)
	c.Reconsider()
}

// Unblocked implements medium.Reports.
func (c *Claims) Unblocked(addrs []medium.Unblocked) {
	bs := c.newBatches()
	for _, u := range addrs {
		if s := c.byEntry[u.Entry]; s.group != nil {
			s.claim.batch = bs.get(s.group, originOf(u.Loss))
			c.unblock(s)
		}
	}
	c.Reconsider()
}

// Advertised implements medium.Reports.
func (c *Claims) Advertised(e *catalog.Entry) {
	cl := c.byEntry[e].claim
	cl.advertised = true
	c.countDown(cl.batch)
}

// Yield implements medium.Reports.
func (c *Claims) Yield(e *catalog.Entry) { c.release(c.byEntry[e], record.Conflict) }

// Kept implements medium.Reports.
func (c *Claims) Kept(entries []*catalog.Entry, rival string, began timing.Instant) {
	moves := c.gatherMoves()
	for _, e := range entries {
		moves.add(c.reasserted(c.byEntry[e].claim, rival, began), e.Addr)
	}
}

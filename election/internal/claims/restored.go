package claims

import (
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// restorations are the addresses that were put back, and that the hooks have yet to hear
// of. The kernel drops routes along with an address, and on_acquire may have made those.
type restorations struct {
	owed   bool // some claim is marked as restored
	nextAt timing.Instant
}

// noteRestored leaves out an address whose acquisition is still to be reported.
func (c *Claims) noteRestored(s *slot) {
	if s.claim.reported {
		s.claim.restored, c.restorations.owed = true, true
		c.Reconsider()
	}
}

func (c *Claims) reportRestored() {
	r := &c.restorations
	if !r.owed {
		return
	}
	if !c.Clock.Reached(r.nextAt) && !c.Life.Restarting() {
		c.schedule.at(r.nextAt)
		return
	}
	*r = restorations{nextAt: c.Clock.After(timing.RestoredGap)}
	moves := c.gatherMoves()
	for _, s := range c.slots {
		if s.wanted() && s.claim.restored {
			s.claim.restored = false
			moves.add(c.repeated(s, record.Restored), s.addr)
		}
	}
}

package claims

import (
	"slices"

	"vipd/election/internal/record"
)

// followTrials tells the standing where this host is a holder. Where it has kept its
// addresses through a whole back-off, on_acquire gets to start the service again.
func (c *Claims) followTrials() {
	serves := func(s *slot) bool { return record.Serving(s.state()) }
	for _, g := range c.groups {
		if !g.OnTrial {
			continue
		}
		if retry := c.Standing.Holds(g.Group, slices.ContainsFunc(g.slots, serves)); !retry {
			continue
		}
		moves := c.gatherMoves()
		for _, s := range g.slots {
			if serves(s) {
				moves.add(c.repeated(s, record.Retried), s.addr)
			}
		}
	}
}

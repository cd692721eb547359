package claims

import (
	"net/netip"
	"slices"

	"vipd/election/internal/lease"
	"vipd/election/internal/medium"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// This file takes the kernel's answers, and says which leases are to last.

// Added says that the kernel has these addresses.
func (c *Claims) Added(addrs []netip.Addr) {
	var restored []*slot
	for _, a := range addrs {
		s := c.find(a)
		if !s.wanted() {
			continue
		}
		if s.claim.term.InKernel() {
			restored = append(restored, s)
		} else {
			s.claim.medium.Advertise(s.entry)
		}
		c.Leases.Added(s.claim.term)
		c.Standing.Accepted(s.entry)
	}
	c.tellMedia(medium.Medium.Readvertise, restored)
}

// Refused says that the kernel would not add or renew these addresses, and why.
func (c *Claims) Refused(addrs []netip.Addr, text string) {
	for _, a := range addrs {
		switch s := c.find(a); {
		case !record.Firm(s.state()):
		case s.claim.term.InKernel():
			// It was being put back, and its site has probably gone too. A fresh try will tell.
			c.release(s, record.Vanished)
		default:
			c.Standing.Refused(s.entry, s.claim.site, text)
			c.release(s, record.Cause(record.CannotAdd))
		}
	}
}

// Removed says that the kernel has let go of these addresses, as ordered.
func (c *Claims) Removed(addrs []netip.Addr) {
	moves, orphans := c.gatherMoves(), false
	for a := range record.NewSet(addrs...).All() {
		s := c.find(a)
		if s.state() != record.Removing {
			continue
		}
		if s.claim.reported {
			moves.add(c.released(s), a)
		}
		c.become(s, record.Unclaimed)
		c.Reconsider()
		orphans = orphans || s.group == nil
	}
	if orphans {
		c.dropOrphans()
	}
}

// Missing says that these addresses left the kernel without an order. They are put
// back at once, unless another host could have found them gone.
func (c *Claims) Missing(addrs []netip.Addr) {
	for _, a := range addrs {
		s := c.find(a)
		if !s.inKernel() {
			continue
		}
		cl := s.claim
		expired := c.Clock.Reached(cl.term.Expires().Add(-timing.ExpiryMargin(cl.adopted())))
		stalled := !c.Clock.Reached(c.Clock.CaughtUpAt())
		inDoubt := stalled || !cl.site.Up() || c.outranked(s)
		switch {
		case expired:
			c.release(s, record.LeaseEnded)
		case inDoubt || !c.Gate.Allows(Renew, s.entry):
			c.release(s, record.Vanished)
		default:
			c.counts.Restored++
			c.Leases.Add(cl.term)
		}
	}
}

// inKernel reports whether the kernel has s, as far as this host knows, and is to keep it.
func (s *slot) inKernel() bool { return s.wanted() && s.claim.term.InKernel() }

func (cl *claim) adopted() bool { return cl.batch.cause == record.Adopted }

// Renewable lists the leases that are to last.
func (c *Claims) Renewable() (terms []*lease.Term) {
	for _, s := range c.slots {
		if !s.inKernel() {
			continue
		}
		// A daemon that keeps crashing must not keep a dead service's address alive.
		awaitsChecks := s.claim.adopted() && s.group != nil && !c.Standing.Judged(s.entry.Group)
		if !awaitsChecks && c.Gate.Allows(Renew, s.entry) {
			terms = append(terms, s.claim.term)
		}
	}
	return terms
}

// Moving reports whether some address is being added, handed over or removed.
func (c *Claims) Moving() bool {
	return slices.ContainsFunc(c.slots, func(s *slot) bool { return record.Firm(s.state()) && s.state() != record.Held })
}

// Count is how many addresses the kernel may have.
func (c *Claims) Count() (n lease.Count) {
	for _, s := range c.slots {
		switch {
		case !record.Firm(s.state()):
		case s.addr.Is4():
			n.V4++
		default:
			n.V6++
		}
	}
	return n
}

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
	c.Leases.Answered(lease.ToAdd, addrs)
	var restored []*slot
	for _, a := range addrs {
		s := c.find(a)
		if s.state() == record.Removing {
			c.Leases.Added(s.claim.term) // the claim must stand until it is gone again
		}
		if !s.wanted() {
			continue
		}
		if s.claim.term.InKernel() {
			restored = append(restored, s)
			c.noteRestored(s)
		} else {
			s.claim.medium.Advertise(s.entry)
		}
		c.Leases.Added(s.claim.term)
		c.Standing.Accepted(s.entry)
	}
	c.tellMedia(medium.Medium.Readvertise, restored)
}

// Refused says that the kernel would not add these addresses, and why.
func (c *Claims) Refused(addrs []netip.Addr, text string) {
	c.Leases.Answered(lease.ToAdd, addrs)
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

// NotRenewed says that the kernel would not renew these addresses, and why. Those that
// would not last until the next try are given up, so that another host takes them.
func (c *Claims) NotRenewed(addrs []netip.Addr, text string) {
	c.Leases.NotRenewed(addrs, text)
	nextTry := c.Clock.After(timing.RetryRenewal)
	for _, a := range addrs {
		if s := c.find(a); s.inKernel() && s.claim.term.Expires() <= nextTry {
			c.releaseUnrenewed(s, text)
		}
	}
}

// releaseUnrenewed gives s up, and tells the others why this host stands aside.
func (c *Claims) releaseUnrenewed(s *slot, text string) {
	c.Standing.Refused(s.entry, s.claim.site, "its lease was not renewed: "+text)
	c.release(s, record.Cause(record.CannotAdd))
}

// NotRemoved says that the kernel still has these addresses, against its orders.
func (c *Claims) NotRemoved(addrs []netip.Addr) {
	c.Leases.Progressed()
	for _, a := range addrs {
		if s := c.find(a); s.state() == record.Removing {
			c.Leases.NotRemoved(s.claim.term)
			c.Reconsider()
		}
	}
}

// Removed says that the kernel has let go of these addresses, as ordered.
func (c *Claims) Removed(addrs []netip.Addr) {
	c.Leases.Answered(lease.ToRemove, addrs)
	var removed []*slot
	for a := range record.NewSet(addrs...).All() {
		if s := c.find(a); s.state() == record.Removing {
			removed = append(removed, s)
		}
	}
	c.endClaims(removed)
}

// endClaims ends claims that are Removing. The slots come in order.
func (c *Claims) endClaims(slots []*slot) {
	moves, orphans := c.gatherMoves(), false
	for _, s := range slots {
		if s.claim.reported {
			moves.add(c.released(s), s.addr)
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
		c.Leases.Missing(cl.term)
		expired := c.Clock.Reached(cl.term.Expires().Add(-timing.ExpiryMargin(cl.adopted())))
		stalled := !c.Clock.Reached(c.Clock.CaughtUpAt())
		inDoubt := stalled || !cl.site.Up() || c.outranked(s)
		switch {
		case expired && c.awaitsChecks(s) && s.inMode(record.Together):
			c.releaseUnjudged(s.group)
		case expired && cl.term.RenewalError() != "": // no later try has made up for it
			c.releaseUnrenewed(s, cl.term.RenewalError())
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

// awaitsChecks reports whether s, which the kernel has, is not renewed until its checks have a verdict.
func (c *Claims) awaitsChecks(s *slot) bool {
	unjudged := s.claim.adopted() && s.group != nil && !c.Standing.Judged(s.entry.Group)
	return unjudged && !c.Leases.RenewsUnjudged()
}

// releaseUnjudged ends a group's leases as one. Otherwise the addresses that are left
// would draw the others back to this host, with new leases.
func (c *Claims) releaseUnjudged(g *group) {
	for _, s := range g.slots {
		if s.inKernel() && c.awaitsChecks(s) {
			c.release(s, record.LeaseEnded)
		}
	}
}

// Renewable lists the leases that are to last.
func (c *Claims) Renewable() (terms []*lease.Term) {
	for _, s := range c.slots {
		if s.inKernel() && !c.awaitsChecks(s) && c.Gate.Allows(Renew, s.entry) {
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
		case s.entry.Bulk && s.addr.Is4():
			n.Bulk4++
		case s.entry.Bulk:
			n.Bulk6++
		case s.addr.Is4():
			n.V4++
		default:
			n.V6++
		}
	}
	return n
}

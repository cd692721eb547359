package claims

import (
	"net/netip"
	"slices"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
)

// This file has every way in which this host gets an address.
//
// As a rule it probes first: pursue has the medium check the address, and Free takes
// it once nobody has answered. It takes an address without probing in four cases:
//
//   - its holder is handing it to this host (takeHandedOver);
//   - its holder has just been lost, and nothing is in doubt (pursue): the medium is
//     certain of the loss, and all candidates agree on who is next;
//   - its holder has been lost, and the voters will settle any doubt (pursue);
//   - all hosts share it (join, in anycast.go).
//
// It also keeps, without probing, an address that it already had: one that its last
// process left in the kernel (Adopt), or that something removed (Missing, in kernel.go).

// take orders s from the kernel, at once or when it has the votes. It reports whether the
// gate allowed that.
func (c *Claims) take(s *slot, b *batch) bool {
	if !c.Gate.Allows(Take, s.entry) {
		return false
	}
	if s.claim == nil {
		c.open(s, b)
	}
	// A holder's offer needs no proof, and its successor's claim must beat its own. Nor do votes.
	offered := s.best.leavingTo(c.Peers.Self())
	s.claim.batch, s.claim.unproven = b, !offered && !s.claim.fenced && s.claim.medium.Unproven(s.entry)
	s.claim.pinned = offered && s.best.Why == record.Moved
	c.addOrAsk(s)
	return true
}

// addOrAsk is the only function that makes a claim Adding.
func (c *Claims) addOrAsk(s *slot) {
	if c.Gate.Allows(Add, s.entry) {
		c.become(s, record.Adding)
	} else {
		c.become(s, record.Asking)
	}
}

// open makes a claim on s, where this host would put it now. It has no state yet.
func (c *Claims) open(s *slot, b *batch) {
	c.openAt(s, b, c.Media.For(s.entry.Group), s.location.Site, &lease.Term{Binding: s.location.Binding})
	s.claim.fenced = s.group.Quorum
}

func (c *Claims) openAt(s *slot, b *batch, m medium.Medium, site medium.Site, term *lease.Term) {
	s.claim = &claim{batch: b, medium: m, site: site, term: term}
	s.vacancy = vacancy{}
	if s.group != nil {
		s.claim.joinGroup(s.group)
	}
	s.claim.medium.Open(s.entry, site)
}

// probe has the medium check s. lost is the member that has lost it, if any.
func (c *Claims) probe(s *slot, lost *peers.Member) {
	c.become(s, record.Probing)
	s.claim.medium.Check(s.entry, lost)
}

// pursue claims a free address that placement gave to this host. agreed says that
// every other candidate is sure to have computed the same placement: nobody was passed
// over, and candidatesAgree.
func (c *Claims) pursue(s *slot, bs *batches, agreed bool) {
	b := bs.get(s.group, c.whyFree(s))
	switch {
	case agreed && s.lossIsProof(), s.holderWasFenced():
		c.take(s, b)
	case c.Gate.Allows(Take, s.entry): // a probe keeps other hosts away, so not in vain
		c.open(s, b)
		c.probe(s, s.lost.by)
	}
}

// lossIsProof reports whether the medium, in finding the last holder lost, has shown
// all that a probe could.
func (s *slot) lossIsProof() bool {
	return s.lost.exists() && s.loss.Certain && s.lost.by.ID() == s.holderID
}

func (c *Claims) whyFree(s *slot) origin {
	switch {
	case s.lost.exists():
		return originOf(s.loss)
	case s.holderID == c.Peers.Self().ID():
		return origin{cause: record.Unheld, began: c.Clock.Now()}
	}
	return origin{cause: record.Unheld, from: s.holderName, began: c.Clock.Now()}
}

// Free takes addresses that the medium has checked, and that nobody has.
func (c *Claims) Free(entries []*catalog.Entry) {
	if c.schedule.behind {
		// A member may have claimed them meanwhile.
		c.Reconsider()
		c.Clock.WakeNow()
		return
	}
	// The counter is drawn again: others may have claimed and let go meanwhile.
	bs := c.newBatches()
	for _, e := range entries {
		s := c.byEntry.Get(e)
		if s.state() != record.Probing || s.group == nil {
			continue
		}
		if taken := c.take(s, bs.get(s.group, s.claim.batch.origin)); !taken {
			c.abandon(s) // when the gate opens, this result will be too old
		}
		c.Reconsider()
	}
}

// takeHandedOver takes the addresses whose holders have named this host as successor.
func (c *Claims) takeHandedOver() {
	if c.Life.Restarting() {
		return
	}
	bs := c.newBatches()
	for _, g := range c.groups {
		onlyOne := g.Mode == record.PerNode
		if onlyOne && slices.ContainsFunc(g.slots, func(s *slot) bool { return s.claimed() && !s.blocked() }) {
			continue
		}
		for _, s := range g.slots {
			if !c.handedToUs(s) || !c.confirmOffer(s.best.by) {
				continue
			}
			b := bs.get(g, c.whyOffered(s))
			if taken := c.take(s, b); taken && onlyOne {
				break
			}
		}
	}
}

func (c *Claims) whyOffered(s *slot) origin {
	o := origin{cause: s.best.Why, from: s.best.by.Name(), began: c.Clock.Now()}
	if s.best.FailedAt != 0 {
		o.began = min(o.began, s.best.by.OurTime(s.best.FailedAt))
	}
	return o
}

func (c *Claims) handedToUs(s *slot) bool {
	if !s.best.leavingTo(c.Peers.Self()) || s.best.by.Away() {
		return false
	}
	return !s.claimed() && s.barred.IsZero() && record.Accepts(s.group.own, s.addr)
}

// confirmOffer reports whether our copy of a holder's record is recent enough to act on,
// and asks the holder if not. A copy from before a stall or a break in gossip may have
// an offer that was withdrawn, or taken, long ago.
func (c *Claims) confirmOffer(holder *peers.Member) bool {
	since := c.Clock.After(-c.Clock.OfferFresh())
	holder.Consult(since)
	return holder.RepliedSince(since)
}

// Adopt holds what an earlier process left in the kernel. The claims have counter 0,
// and lose to any other: someone may have taken the addresses meanwhile. gated are the
// addresses whose gates it left.
func (c *Claims) Adopt(leases []lease.Lease, gated record.Set) {
	addrs := make([]netip.Addr, len(leases))
	for i, l := range leases {
		addrs[i] = l.Prefix.Addr()
	}
	c.Catalog.Include(addrs)
	c.makeSlots()

	pins := record.NewSet(c.Standing.Memory().Pinned...)
	b := &batch{origin: origin{cause: record.Adopted, began: c.Clock.Now()}, since: c.Clock.Now()}
	for _, l := range leases {
		s := c.find(l.Prefix.Addr())
		m, site := c.Media.Find(l.Binding, s.entry.Group)
		if site == nil {
			continue
		}
		if secondCopy := s.claimed(); secondCopy || !c.Gate.Allows(Adopt, s.entry) {
			c.Leases.Discard(l.Binding)
			continue
		}
		c.openAt(s, b, m, site, c.Leases.Adopt(l))
		s.claim.pinned, s.claim.fenced = pins.Contains(s.addr), gated.Contains(s.addr)
		c.become(s, record.Held)
	}
	c.reportExpired(gated)
	c.dropOrphans()
}

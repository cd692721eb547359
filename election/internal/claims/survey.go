package claims

import (
	"net/netip"
	"slices"

	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
)

// watchers is how many candidates ping each holder.
const watchers = 2

// survey reads the members' records into the slots: who claims each address, which
// addresses nobody may take, and who is to be watched.
func (c *Claims) survey() {
	for _, g := range c.groups {
		g.own = c.Standing.In(g.Group)
	}
	for _, s := range c.slots {
		s.findings, s.sharers = findings{}, s.sharers[:0]
		s.location = c.Standing.Location(s.entry)
		if why := s.location.Trouble; record.BarsEveryone(why.Code) {
			s.barred, s.barredBy = why, c.Peers.Self()
		}
	}
	c.watchlist.Claimed, c.watchlist.InTheWay = c.watchlist.Claimed[:0], c.watchlist.InTheWay[:0]
	for _, p := range c.Peers.Others() {
		p.CountAsLost(slices.ContainsFunc(c.Media.All, func(m medium.Medium) bool { return m.Lost(p) }))
		c.surveyBars(p)
		if r := p.Record(); r != nil {
			for i := range r.Claims {
				c.surveyClaim(theirClaim{&r.Claims[i], p})
			}
		}
	}
	c.surveyWatchers()
	c.Media.Watch(c.watchlist)
}

// surveyBars notes the addresses that p uses itself.
func (c *Claims) surveyBars(p *peers.Member) {
	bar := func(a netip.Addr, why record.Reason) {
		if s := c.find(a); s != nil && s.barred.IsZero() {
			s.barred, s.barredBy = why, p
		}
	}
	r := p.Record()
	if r != nil {
		for _, g := range r.Groups {
			for _, o := range g.Offers {
				// Once p is gone it cannot tell us when the program ends, so a probe must.
				outdated := o.Reason.Code == record.OtherProgram && !p.Present()
				if record.BarsEveryone(o.Reason.Code) && !outdated {
					for a := range o.Addrs.All() {
						bar(a, o.Reason)
					}
				}
			}
		}
		for _, l := range r.Links {
			for _, own := range l.Addrs {
				bar(own.Addr(), record.Reason{Code: record.OwnAddress, Detail: l.Name})
			}
		}
	}
	if r != nil || p.Listed() {
		bar(p.ID().Addr(), record.Reason{Code: record.OwnAddress, Detail: "its gossip link"})
	}
}

func (c *Claims) surveyClaim(b theirClaim) {
	// An attempt ends with its daemon. A firm claim lasts as long as its kernel answers.
	firm := record.Firm(b.State)
	if !firm && !b.by.Present() {
		return
	}
	for a := range b.Addrs.All() {
		s := c.find(a)
		if s == nil || s.sharedOrphan() {
			continue
		}
		if firm && s.watchable() {
			c.watchlist.Claimed = append(c.watchlist.Claimed, medium.Claimed{Entry: s.entry, By: b.by, Claim: b.Claim})
			if loss, lost := c.loss(s, b.by); lost {
				s.noteLoss(b, loss)
				continue
			}
		} else if firm && (b.by.Lost() || b.by.GivenUp()) {
			// The medium cannot ask about this address. So a loss at another site must do,
			// or memberlist's death notice.
			continue
		}
		if s.inMode(record.Anycast) {
			if firm {
				s.sharers = append(s.sharers, b)
			}
			continue
		}
		s.leaving = s.leaving || b.State >= record.Leaving && b.by.Present()
		// This claim matters again only if its owner returns.
		overtaken := b.by.Away() && c.ownStrength(s).beats(b.strength())
		if !overtaken && b.strength().beats(s.best.strength()) {
			s.best = b
		}
		if !overtaken && record.Serving(b.State) && b.strength().beats(s.server.strength()) {
			s.server = b
		}
	}
}

func (c *Claims) loss(s *slot, p *peers.Member) (medium.Loss, bool) {
	if !p.Lost() {
		return medium.Loss{}, false
	}
	return c.Media.For(s.entry.Group).Loss(p, s.entry)
}

func (s *slot) noteLoss(b theirClaim, loss medium.Loss) {
	if b.strength().beats(s.lost.strength()) {
		s.lost, s.loss = b, loss
	}
}

// watchable reports whether the medium can ask the network about s.
func (s *slot) watchable() bool { return s.location.Site != nil && s.location.Site.Up() }

// surveyWatchers finds the claims that stand in this host's way, and the members
// whose watcher it is.
func (c *Claims) surveyWatchers() {
	// Addresses of one group at one site have the same watchers, so one speaks for the rest.
	type run struct {
		group *group
		site  medium.Site
	}
	lastRun, watched := map[*peers.Member]run{}, map[*peers.Member]bool{}
	watch := func(s *slot, theirs theirClaim) {
		p := theirs.by
		if this := (run{s.group, s.location.Site}); !watched[p] && lastRun[p] != this {
			lastRun[p], watched[p] = this, c.isWatcher(p, s)
		}
		if record.Firm(theirs.State) {
			c.watchlist.InTheWay = append(c.watchlist.InTheWay, medium.Claimed{Entry: s.entry, By: p, Claim: theirs.Claim})
		}
	}
	for _, s := range c.slots {
		if s.watchable() && s.state() != record.Blocked && c.outranked(s) {
			watch(s, s.best)
		}
		for _, theirs := range s.sharers {
			watch(s, theirs)
		}
	}
	for _, p := range c.Peers.Others() {
		p.Watch(watched[p])
	}
}

// isWatcher reports whether this host is one of the candidates for s that follow
// its holder on a ring. Each host then watches about two, in any size of cluster.
func (c *Claims) isWatcher(holder *peers.Member, s *slot) bool {
	if !record.MayTake(s.group.own, s.addr) {
		return false
	}
	distance := func(p *peers.Member) uint64 { return p.Hash() - holder.Hash() }
	ahead := 0
	for _, p := range c.Peers.Others() {
		closer := p != holder && distance(p) < distance(c.Peers.Self())
		if closer && p.Present() && record.MayTake(s.group.standingOf(p), s.addr) {
			if ahead++; ahead == watchers {
				return false
			}
		}
	}
	return true
}

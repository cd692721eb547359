package segment

import (
	"slices"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/peers"
	"vipd/election/internal/timing"
)

// This file lends the wire to the knocks. It implements knocks.Wire.

// AskKernel asks p for its own address, on the links that it shares with this host.
func (s *Segment) AskKernel(p *peers.Member) {
	for _, l := range s.links.all {
		for _, m := range l.members {
			if l.Up && m.member == p && m.askable() {
				s.links.query(l, m.neighbour())
			}
		}
	}
}

// AskWitness asks anyone on the gossip link for a reply, unless it did within every.
func (s *Segment) AskWitness(every time.Duration) {
	if l := s.links.gossipLink(); l != nil && l.Up {
		s.links.ask(l, every)
	}
}

// Witnessed is when the gossip link last worked. On a bridge, only a reply from the
// members' side shows that: any other may be a guest's.
func (s *Segment) Witnessed() timing.Instant {
	l := s.links.gossipLink()
	if l == nil || l.Bridged && len(l.memberPorts) == 0 {
		return timing.Never
	}
	return l.accompanied.at
}

// ExpectsWitness reports whether the gossip link has a gateway, or is down.
func (s *Segment) ExpectsWitness() bool {
	l := s.links.gossipLink()
	return l != nil && (!l.Up || len(l.gateways) > 0)
}

// gossipLink is nil if gossip uses a link without ARP and NDP.
func (ls *links) gossipLink() *link {
	for _, l := range ls.all {
		if len(l.MACs) > 0 && ls.carriesGossip(l) {
			return l
		}
	}
	return nil
}

// servesKnocks reports whether l must be heard even if no address goes on it.
func (ls *links) servesKnocks(l *link) bool {
	mayKnock := func(g *catalog.Group) bool { return g.Routed || g.Selected() && len(g.Backends) > 0 }
	return slices.ContainsFunc(ls.Catalog.Groups(), mayKnock) && l == ls.gossipLink()
}

package claims

import (
	"net/netip"
	"slices"

	"vipd/election/internal/peers"
	"vipd/election/internal/place"
	"vipd/election/internal/record"
)

// This file turns the members and their claims into what placement reads.

// loads has each host's load over all groups.
type loads map[*peers.Member]*place.Host

func (l loads) of(p *peers.Member) *place.Host {
	h := l[p]
	if h == nil {
		h = &place.Host{Name: p.Name(), ID: p.ID(), Hash: p.Hash()}
		l[p] = h
	}
	return h
}

// clone is for a placement that may not be carried out.
func (l loads) clone() loads {
	copied := make(loads, len(l))
	for p, h := range l {
		copied[p] = new(*h)
	}
	return copied
}

// weigh counts what each host has, or is about to get.
func (c *Claims) weigh() loads {
	all := loads{}
	for _, g := range c.groups {
		if g.Mode == record.Anycast {
			continue // all hosts have the same
		}
		var last *peers.Member
		for _, s := range g.slots {
			p := c.claimant(s)
			if p == nil {
				continue
			}
			h := all.of(p)
			h.Held++
			if g.Mode == record.Together && p != last {
				h.Together++
			}
			last = p
		}
	}
	return all
}

// claimant is the host that has s or is getting it, if any.
func (c *Claims) claimant(s *slot) *peers.Member {
	if s.claimed() && !c.outranked(s) {
		if s.state() == record.Leaving {
			return s.claim.departure.successor
		}
		return c.Peers.Self()
	}
	if s.best.state() == record.Leaving {
		if successor := c.member(s.best.To); successor != nil {
			return successor
		}
	}
	return s.best.by
}

// member finds this host or another, or nil.
func (c *Claims) member(id record.HostID) *peers.Member {
	if id == c.Peers.Self().ID() {
		return c.Peers.Self()
	}
	return c.Peers.Find(id)
}

// candidates lists the hosts that are present and not barred from g.
func (c *Claims) candidates(g *group, all loads) []*place.Candidate {
	var hosts []*place.Candidate
	index := map[*peers.Member]*place.Candidate{}
	enter := func(p *peers.Member, r *record.GroupRecord) {
		if record.IsCandidate(r) {
			index[p] = &place.Candidate{Host: all.of(p), Standing: r}
			hosts = append(hosts, index[p])
		}
	}
	enter(c.Peers.Self(), g.own)
	for _, p := range c.Peers.Others() {
		if p.Present() {
			enter(p, g.standingOf(p))
		}
	}
	for _, s := range g.slots {
		// An address that a stranger has is not a host's one address.
		counts := g.Mode != record.PerNode || !s.blocked()
		if h := index[c.claimant(s)]; h != nil && counts {
			h.Addrs = append(h.Addrs, s.addr)
		}
	}
	return hosts
}

// candidate finds p among hosts, or nil.
func (c *Claims) candidate(hosts []*place.Candidate, p *peers.Member) *place.Candidate {
	if forgotten := c.member(p.ID()) != p; forgotten {
		return nil
	}
	for _, h := range hosts {
		if h.ID == p.ID() {
			return h
		}
	}
	return nil
}

// except takes some members out of hosts.
func (c *Claims) except(hosts []*place.Candidate, out []*peers.Member) []*place.Candidate {
	return slices.DeleteFunc(hosts, func(h *place.Candidate) bool { return slices.Contains(out, c.member(h.ID)) })
}

// union adds to list the members of more that it lacks.
func union(list []*peers.Member, more ...*peers.Member) []*peers.Member {
	for _, p := range more {
		if !slices.Contains(list, p) {
			list = append(list, p)
		}
	}
	return list
}

// standingOf finds p's record for g, or nil.
func (g *group) standingOf(p *peers.Member) *record.GroupRecord {
	if g.orphans {
		return p.StandingFor(g.Addrs)
	}
	return p.Standing(g.Group)
}

// matches reports whether another host's file has the same group.
func (g *group) matches(r *record.GroupRecord) bool {
	return r.Name == g.Name && r.Mode == g.Mode && r.Pool == g.Pool && slices.Equal(r.Addresses(), g.Addrs)
}

func (g *group) forPlacement() place.Group { return place.Group{Mode: g.Mode, Hash: g.Hash} }

// remembered lists the addresses that hosts, present or not, last had in g.
func (c *Claims) remembered(g *group) []netip.Addr {
	if g.Mode != record.PerNode {
		return nil
	}
	last := []netip.Addr{g.own.Last}
	for _, p := range c.Peers.Others() {
		if r := g.standingOf(p); r != nil {
			last = append(last, r.Last)
		}
	}
	return last
}

package segment

import (
	"net/netip"
	"slices"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
	"vipd/election/internal/medium"
	"vipd/election/internal/record"
	"vipd/election/internal/settings"
	"vipd/election/internal/timing"
)

// locate picks a link for each address of the groups, and notes what each link is used for.
func (ls *links) locate(groups []*catalog.Group, into medium.Locations) {
	wasWanted := map[*link]bool{}
	for _, l := range ls.all {
		wasWanted[l], l.use = l.wanted, use{used: ls.carriesGossip(l)}
	}
	copies := ls.foreignCopies()
	for _, g := range groups {
		for _, e := range g.Entries {
			into[e] = ls.locateOne(ls.address(e), copies[e.Addr])
		}
	}
	for _, l := range ls.all {
		if l.wanted && !wasWanted[l] {
			l.since, l.trouble = ls.Clock.Now(), record.Connecting
		}
	}
	ls.outdated = true
	ls.Clock.WakeAt(ls.Clock.After(timing.NextTick))
}

func (ls *links) locateOne(a *address, copies []foreignCopy) medium.Location {
	l, subnet := ls.choose(a.Address)
	a.link = l
	at := medium.Location{Site: ls.site(l), Trouble: ls.trouble(a, subnet, copies)}
	if l == nil {
		return at
	}
	// Where the link has the subnet, a host prefix keeps the address from becoming a
	// source address, or a primary that takes others with it.
	bits := a.Addr.BitLen()
	if !subnet.IsValid() && a.Bits > 0 {
		bits = a.Bits
	}
	at.Binding = lease.Binding{Prefix: netip.PrefixFrom(a.Addr, bits), Link: l.Index}

	l.used, l.wanted, l.families[family(a.Addr)] = true, l.wanted || a.Group.Selected(), true
	if n := len(l.sample); n == 0 || !a.Group.Addrs.Contains(l.sample[n-1]) {
		l.sample = append(l.sample, a.Addr)
	}
	return at
}

// trouble is whatever stands in the way of putting a on its link.
func (ls *links) trouble(a *address, subnet netip.Prefix, copies []foreignCopy) record.Reason {
	switch l, occupied := a.link, ls.occupant(a, copies); {
	case !occupied.IsZero():
		return occupied
	case l == nil && a.Interface != "":
		return record.Reason{Code: record.NoSuchLink, Detail: a.Interface}
	case l == nil:
		return record.Reason{Code: record.NoLinkOnSubnet, Detail: a.Addr.String()}
	case reserved(subnet, a.Addr):
		return record.Reason{Code: record.Reserved, Detail: subnet.Masked().String()}
	case !l.Up:
		return record.Reason{Code: record.LinkDown, Detail: l.Name}
	case l.trouble != "" && a.Group.Selected():
		return record.Reason{Code: l.trouble, Detail: l.Name}
	}
	return record.Reason{}
}

// choose picks the named link, or else the one with the longest subnet that holds
// the address. It also returns that subnet, if the link has one.
func (ls *links) choose(a settings.Address) (best *link, subnet netip.Prefix) {
	bestScore := -1
	for _, l := range ls.all {
		named := a.Interface != ""
		if len(l.MACs) == 0 || named && l.Name != a.Interface {
			continue
		}
		found := l.subnetOf(a.Addr)
		if !named && !found.IsValid() && !l.inSubnetNamedBy(a) {
			continue
		}
		score := (found.Bits() + 1) * 4
		if l.Up {
			score += 2
		}
		// Another program's macvlan, such as keepalived's, yields to the link beneath.
		if l.Parent == 0 {
			score++
		}
		if score > bestScore {
			best, subnet, bestScore = l, found, score
		}
	}
	return best, subnet
}

// subnetOf is the longest of l's subnets that holds a, if any.
func (l *link) subnetOf(a netip.Addr) (found netip.Prefix) {
	for _, p := range l.Addrs {
		if p.Contains(a) && !p.IsSingleIP() && p.Bits() > found.Bits() {
			found = p
		}
	}
	return found
}

// inSubnetNamedBy reports whether l has another address in the subnet that the file gave a.
func (l *link) inSubnetNamedBy(a settings.Address) bool {
	named := netip.PrefixFrom(a.Addr, a.Bits)
	return a.Bits > 0 && slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool {
		return named.Contains(p.Addr()) && p.Addr() != a.Addr
	})
}

// reserved reports whether a is a subnet's network address (in IPv6, its routers'
// anycast address) or broadcast address.
func reserved(subnet netip.Prefix, a netip.Addr) bool {
	if !subnet.IsValid() || subnet.Bits() >= a.BitLen()-1 {
		return false
	}
	return a == subnet.Masked().Addr() || a.Is4() && !subnet.Contains(a.Next())
}

// foreignCopy is one of the file's addresses that something else has put on a link.
type foreignCopy struct {
	link *link
	lone bool // it has a host prefix
}

func (ls *links) foreignCopies() map[netip.Addr][]foreignCopy {
	copies := map[netip.Addr][]foreignCopy{}
	for _, l := range ls.all {
		for _, p := range l.Addrs {
			if ls.Catalog.Has(p.Addr()) {
				copies[p.Addr()] = append(copies[p.Addr()], foreignCopy{l, p.IsSingleIP()})
			}
		}
	}
	return copies
}

// occupant says whether a is this host's own address, or another program's.
func (ls *links) occupant(a *address, copies []foreignCopy) record.Reason {
	for _, c := range copies {
		l := c.link
		switch {
		case a.Addr == ls.gossipAddr():
			return record.Reason{Code: record.OwnAddress, Detail: l.Name}
		case a.link != nil && l.Parent == a.link.Index:
			return record.Reason{Code: record.OtherProgram, Detail: l.Name}
		case len(l.MACs) == 0 || c.lone && l != a.link:
			// kube-proxy and direct routing make such copies, and they are harmless.
		case c.lone || ls.hasOwnAddress(l, family(a.Addr)):
			return record.Reason{Code: record.OtherProgram, Detail: l.Name}
		default:
			return record.Reason{Code: record.OwnAddress, Detail: l.Name}
		}
	}
	return record.Reason{}
}

// hasOwnAddress reports whether l has a global address of a family that is not in the file.
func (ls *links) hasOwnAddress(l *link, of int) bool {
	return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool {
		return family(p.Addr()) == of && !p.Addr().IsLinkLocalUnicast() && !ls.Catalog.Has(p.Addr())
	})
}

package segment

import (
	"cmp"
	"math"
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
		if why := ls.givesWay(g); !why.IsZero() {
			for _, e := range g.Entries {
				at := into[e]
				at.Trouble = cmp.Or(at.Trouble, why)
				into[e] = at
			}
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
	at.Binding = lease.Binding{Prefix: netip.PrefixFrom(a.Addr, prefixLength(a, subnet)), Link: l.Index, MAC: a.MAC}
	if !a.MAC.IsZero() {
		l.virtual = append(l.virtual, a)
	}

	l.used, l.wanted, l.families[family(a.Addr)] = true, l.wanted || a.Group.Selected(), true
	if n := len(l.sample); n == 0 || !a.Group.Addrs.Contains(l.sample[n-1]) {
		l.sample = append(l.sample, a.Addr)
	}
	return at
}

// linkLocalBits is the length of IPv6's link-local subnet (RFC 4291, 2.5.6).
const linkLocalBits = 64

// prefixLength is what a gets in the kernel. Where the link has the subnet, a host prefix
// keeps the address from becoming a source address, or a primary that takes others with it.
func prefixLength(a *address, subnet netip.Prefix) int {
	// Replies from a link-local address must leave by its own MAC, so that needs a route too.
	ownRoute := !subnet.IsValid() || !a.MAC.IsZero()
	switch {
	case a.Addr.Is6() && a.Addr.IsLinkLocalUnicast() && ownRoute:
		return linkLocalBits
	case !subnet.IsValid() && a.Bits > 0:
		return a.Bits
	}
	return a.Addr.BitLen()
}

// trouble is whatever stands in the way of putting a on its link.
func (ls *links) trouble(a *address, subnet netip.Prefix, copies []foreignCopy) record.Reason {
	occupied, macUser := ls.occupant(a, copies), ls.otherUserOfMAC(a)
	switch l, sender := a.link, ls.sender(a, subnet); {
	case !occupied.IsZero() && !ls.offersTakeover(a):
		return occupied
	case macUser != nil:
		return record.Reason{Code: record.CannotAdd, Detail: "link " + macUser.Name + " has its MAC"}
	case l == nil && a.Interface != "":
		return record.Reason{Code: record.NoSuchLink, Detail: a.Interface}
	case l == nil:
		return record.Reason{Code: record.NoLinkOnSubnet, Detail: a.Addr.String()}
	case reserved(subnet, a.Addr):
		return record.Reason{Code: record.Reserved, Detail: subnet.Masked().String()}
	case !l.Up:
		return record.Reason{Code: record.LinkDown, Detail: l.Name}
	case !sender.Up:
		return record.Reason{Code: record.LinkDown, Detail: sender.Name}
	case a.Group.Selected():
		return l.reason(l.verdict)
	}
	return record.Reason{}
}

// sender is the link by which replies from a leave. That is a's own, unless the file names
// one link and the routes to its subnet prefer another.
func (ls *links) sender(a *address, subnet netip.Prefix) *link {
	if a.Interface == "" || !subnet.IsValid() || a.link.OwnTable {
		return a.link
	}
	preferred, _ := ls.choose(settings.Address{Addr: a.Addr})
	if preferred.rank(subnet) < a.link.rank(subnet) {
		return preferred
	}
	return a.link
}

// choose picks the named link, or else the best of those on the address's subnet. It
// also returns that subnet, if the link has one.
func (ls *links) choose(a settings.Address) (*link, netip.Prefix) {
	var best option
	for _, l := range ls.all {
		named := a.Interface != ""
		if len(l.MACs) == 0 || named && l.Name != a.Interface {
			continue
		}
		o := option{l, l.subnetOf(a.Addr)}
		fits := named || o.subnet.IsValid() || l.inSubnetNamedBy(a)
		if fits && (best.link == nil || o.beats(best)) {
			best = o
		}
	}
	return best.link, best.subnet
}

// option is a link that could take an address, and its subnet for that address.
type option struct {
	link   *link
	subnet netip.Prefix
}

// beats prefers the link by which the kernel sends its replies, even if that link has no
// carrier. On another link the address would answer ARP, and serve nobody.
func (o option) beats(other option) bool {
	a, b := o.link, other.link
	switch {
	case o.subnet.Bits() != other.subnet.Bits():
		return o.subnet.Bits() > other.subnet.Bits()
	case a.Parent == b.Index || b.Parent == a.Index:
		// Another program's macvlan, such as keepalived's, yields to the link beneath.
		return b.Parent == a.Index
	case a.rank(o.subnet) != b.rank(other.subnet):
		return a.rank(o.subnet) < b.rank(other.subnet)
	}
	return a.Up && !b.Up
}

// rank is that of l's route to a subnet. With no such route, it is the worst.
func (l *link) rank(subnet netip.Prefix) int {
	best := math.MaxInt
	for _, r := range l.OnLink {
		if r.Subnet == subnet.Masked() {
			best = min(best, r.Rank)
		}
	}
	return best
}

// subnetOf is the longest of l's subnets that holds a, if any. Those are the subnets of
// its addresses, and those that a route puts on the link around one of its addresses.
// DHCPv6, and some DHCP servers, give a host only the second kind.
func (l *link) subnetOf(a netip.Addr) (found netip.Prefix) {
	longer := func(p netip.Prefix) bool { return p.Contains(a) && !p.IsSingleIP() && p.Bits() > found.Bits() }
	for _, p := range l.Addrs {
		if longer(p) {
			found = p
		}
	}
	for _, r := range l.OnLink {
		ownAddressInside := func(p netip.Prefix) bool { return p.Addr() != a && r.Subnet.Contains(p.Addr()) }
		if longer(r.Subnet) && slices.ContainsFunc(l.Addrs, ownAddressInside) {
			found = r.Subnet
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
			if ls.virtualOn(l, p.Addr()) != nil {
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

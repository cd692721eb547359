package netif

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/bulk/local"
	"vipd/internal/nldump"
	"vipd/internal/order"
)

// describe puts what was read in the election's terms.
func describe(all []netlink.Link, addrs []address, routes ways, mark Mark) ([]election.Link, []election.Lease) {
	order.Sort(all, func(a, b netlink.Link) int { return cmp.Compare(a.Attrs().Index, b.Attrs().Index) })
	gateways := maps.Clone(routes.gateways)
	virtual, routed := map[int]macOnLink{}, map[int]bool{}
	all = slices.DeleteFunc(all, func(l netlink.Link) bool {
		at, ours := virtualMACOf(l, mark)
		if ours {
			virtual[l.Attrs().Index] = at
			gateways[at.parent] = slices.Concat(gateways[at.parent], gateways[l.Attrs().Index])
		}
		if isRouteLink(l) {
			routed[l.Attrs().Index] = true
		}
		return ours || local.IsLeaseLink(l) || isRouteLink(l)
	})
	own := map[int][]netip.Prefix{}
	var leases []election.Lease
	for _, a := range addrs {
		switch {
		case a.ours(mark):
			if at, ok := virtual[a.Link]; ok {
				a.Link, a.MAC = at.parent, at.mac
			} else if routed[a.Link] {
				a.Link, a.Routed = 0, true
			}
			leases = append(leases, election.Lease{Binding: a.Binding, Left: a.valid})
		case a.Prefix.Addr().Is6() && a.flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DADFAILED) != 0:
		default:
			own[a.Link] = append(own[a.Link], a.Prefix)
		}
	}
	links, stack := make([]election.Link, len(all)), newStack(all)
	for i, l := range all {
		attrs := l.Attrs()
		links[i] = election.Link{
			Index: attrs.Index, Name: attrs.Name, Up: stack.works(l),
			MACs: stack.macs(l), Addrs: own[attrs.Index], Bridged: stack.bridged(l), VRF: stack.vrf(l),
			Gateways: gateways[attrs.Index], OnLink: routes.onLink[attrs.Index], OwnTable: routes.ownTable[attrs.Index],
		}
		if l.Type() == "macvlan" && attrs.NetNsID < 0 {
			links[i].Parent = attrs.ParentIndex
		}
	}
	return links, leases
}

// maxStack is the kernel's MAX_NEST_DEV.
const maxStack = 8

// stack is how the links rest on each other.
type stack struct {
	byIndex map[int]netlink.Link
	members map[int][]netlink.Link // of each bond or bridge
}

func newStack(all []netlink.Link) stack {
	s := stack{map[int]netlink.Link{}, map[int][]netlink.Link{}}
	for _, l := range all {
		s.byIndex[l.Attrs().Index] = l
		if master := l.Attrs().MasterIndex; master != 0 {
			s.members[master] = append(s.members[master], l)
		}
	}
	return s
}

func (s stack) parent(l netlink.Link) netlink.Link { return s.byIndex[parentOf(l)] }

// works reports whether l is up and has carrier. A VLAN or the like can lose its own up to a
// second after the link beneath it.
func (s stack) works(l netlink.Link) bool {
	for depth := 0; l != nil && depth < maxStack; depth++ {
		if l.Attrs().RawFlags&working != working {
			return false
		}
		l = s.parent(l)
	}
	return true
}

// bridged reports whether l is a bridge, or rests on one.
func (s stack) bridged(l netlink.Link) bool {
	for depth := 0; l != nil && depth < maxStack; depth++ {
		if l.Type() == "bridge" {
			return true
		}
		l = s.parent(l)
	}
	return false
}

// vrf names the VRF that l is in, if any.
func (s stack) vrf(l netlink.Link) string {
	if master, ok := s.byIndex[l.Attrs().MasterIndex].(*netlink.Vrf); ok {
		return master.Name
	}
	return ""
}

// bondMembers finds the members of the bonds that carry l, through any VLANs,
// macvlans and bridges between. The kernel allows no loop among these, but a
// listing that raced with a change may show one, so the depth is limited.
func (s stack) bondMembers(l netlink.Link, depth int) []*netlink.BondSlave {
	if depth == maxStack {
		return nil
	}
	if parent := s.parent(l); parent != nil {
		return s.bondMembers(parent, depth+1)
	}
	var found []*netlink.BondSlave
	for _, m := range s.members[l.Attrs().Index] {
		if member, ok := m.Attrs().Slave.(*netlink.BondSlave); !ok {
			found = append(found, s.bondMembers(m, depth+1)...)
		} else if len(member.PermHardwareAddr) == 6 {
			found = append(found, member)
		}
	}
	return found
}

// macs lists a link's MAC, then those of the bond members that carry its traffic,
// then those of the idle ones. So a change of active member changes the list.
func (s stack) macs(l netlink.Link) []election.MAC {
	attrs := l.Attrs()
	if len(attrs.HardwareAddr) != 6 || attrs.RawFlags&(unix.IFF_LOOPBACK|unix.IFF_NOARP) != 0 {
		return nil
	}
	macs := []election.MAC{election.MAC(attrs.HardwareAddr)}
	var idle []election.MAC
	for _, member := range s.bondMembers(l, 0) {
		// In the modes that balance, a member stays active while its link is down.
		if mac := election.MAC(member.PermHardwareAddr); member.State == netlink.BondStateActive && member.MiiStatus != netlink.BondLinkDown {
			macs = append(macs, mac)
		} else {
			idle = append(idle, mac)
		}
	}
	if idle != nil {
		// Our own MAC parts the two, or the loss of the last member would not show.
		macs = append(macs, macs[0])
	}
	return append(macs, idle...)
}

// Neighbours lists up to n machines in a link's neighbour table, those most
// recently confirmed first.
func Neighbours(link, n int) ([]election.Neighbour, error) {
	onLink := nl.NewRtAttr(unix.NDA_IFINDEX, nl.Uint32Attr(uint32(link))).Serialize()
	request := nldump.Request{Family: unix.NETLINK_ROUTE, Type: unix.RTM_GETNEIGH, Body: append(make([]byte, unix.SizeofNdMsg), onLink...)}
	entries, err := dump(func() (entries []netlink.Neigh, err error) {
		err = nldump.Each(request, func(m nldump.Message) bool {
			if e, err := netlink.NeighDeserialize(slices.Clone(m.Body)); err == nil && e.LinkIndex == link {
				entries = append(entries, *e)
			}
			return true
		})
		return entries, err
	})
	if err != nil {
		return nil, fmt.Errorf("list neighbours: %w", err)
	}
	order.Stable(entries, func(a, b netlink.Neigh) int { return cmp.Compare(a.Confirmed, b.Confirmed) })
	var out []election.Neighbour
	for _, e := range entries {
		a, ok := netip.AddrFromSlice(e.IP)
		resolved := len(e.HardwareAddr) == 6 && e.State&(unix.NUD_NOARP|unix.NUD_FAILED|unix.NUD_INCOMPLETE) == 0
		if ok && resolved && len(out) < n {
			out = append(out, election.Neighbour{Addr: a.Unmap(), MAC: election.MAC(e.HardwareAddr)})
		}
	}
	return out, nil
}

// RouteTo returns the link and source address that the kernel would use for a.
func RouteTo(a netip.Addr) (link int, source netip.Addr, ok bool) {
	routes, err := netlink.RouteGet(a.AsSlice())
	if err != nil || len(routes) == 0 {
		return 0, source, false
	}
	source, _ = netip.AddrFromSlice(routes[0].Src)
	return routes[0].LinkIndex, source.Unmap(), true
}

// IsNeighbour reports whether the kernel would send to a with no gateway.
func IsNeighbour(a netip.Addr) bool {
	routes, err := netlink.RouteGet(a.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Gw == nil
}

func isLocal(a netip.Addr) bool {
	routes, err := netlink.RouteGet(a.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

// dump repeats a listing that the kernel changed while it was under way.
func dump[T any](list func() (T, error)) (out T, err error) {
	for range 10 {
		if out, err = list(); !errors.Is(err, nldump.ErrInterrupted) {
			break
		}
	}
	return out, err
}

package netif

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
)

// List reads the links, and the addresses on them that carry the mark.
func List(mark Mark) ([]election.Link, []election.Lease, error) {
	conn, err := dial()
	if err != nil {
		return nil, nil, err
	}
	defer conn.Close()
	addrs, err := listAddresses(conn)
	if err != nil {
		return nil, nil, err
	}
	all, err := dump(netlink.LinkList)
	if err != nil {
		return nil, nil, fmt.Errorf("list links: %w", err)
	}
	gateways, err := listGateways()
	if err != nil {
		return nil, nil, err
	}

	own := map[int][]netip.Prefix{}
	var leases []election.Lease
	for _, a := range addrs {
		switch {
		case a.ours(mark):
			leases = append(leases, election.Lease{Binding: a.Binding, Left: a.valid})
		case a.Prefix.Addr().Is6() && a.flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DADFAILED) != 0:
		default:
			own[a.Link] = append(own[a.Link], a.Prefix)
		}
	}
	links := make([]election.Link, len(all))
	for i, l := range all {
		attrs := l.Attrs()
		const working = unix.IFF_UP | unix.IFF_LOWER_UP
		links[i] = election.Link{
			Index: attrs.Index, Name: attrs.Name, Up: attrs.RawFlags&working == working,
			MACs: macsOf(l, all), Addrs: own[attrs.Index], Gateways: gateways[attrs.Index],
		}
		if l.Type() == "macvlan" && attrs.NetNsID < 0 {
			links[i].Parent = attrs.ParentIndex
		}
	}
	slices.SortFunc(links, func(a, b election.Link) int { return cmp.Compare(a.Index, b.Index) })
	return links, leases, nil
}

// macsOf lists a link's MAC and, for a bond, its members', the active ones first.
// So a change of active member changes the list.
func macsOf(l netlink.Link, all []netlink.Link) []election.MAC {
	attrs := l.Attrs()
	if len(attrs.HardwareAddr) != 6 || attrs.RawFlags&(unix.IFF_LOOPBACK|unix.IFF_NOARP) != 0 {
		return nil
	}
	macs := []election.MAC{election.MAC(attrs.HardwareAddr)}
	bond := attrs.Index
	if l.Type() == "vlan" {
		bond = attrs.ParentIndex
	}
	var backups []election.MAC
	for _, o := range all {
		member, ok := o.Attrs().Slave.(*netlink.BondSlave)
		if !ok || o.Attrs().MasterIndex != bond || len(member.PermHardwareAddr) != 6 {
			continue
		}
		if mac := election.MAC(member.PermHardwareAddr); member.State == netlink.BondStateActive {
			macs = append(macs, mac)
		} else {
			backups = append(backups, mac)
		}
	}
	return append(macs, backups...)
}

// listGateways finds the default routes' next hops, by link.
func listGateways() (map[int][]netip.Addr, error) {
	gateways := map[int][]netip.Addr{}
	note := func(link int, ip net.IP) {
		if a, ok := netip.AddrFromSlice(ip); ok && !slices.Contains(gateways[link], a.Unmap()) {
			gateways[link] = append(gateways[link], a.Unmap())
		}
	}
	routes, err := dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	for _, r := range routes {
		if r.Dst != nil {
			if ones, _ := r.Dst.Mask.Size(); ones > 0 {
				continue
			}
		}
		note(r.LinkIndex, r.Gw)
		for _, hop := range r.MultiPath {
			note(hop.LinkIndex, hop.Gw)
		}
	}
	return gateways, nil
}

// Neighbours lists up to n machines in a link's neighbour table, those most
// recently confirmed first.
func Neighbours(link, n int) ([]election.Neighbour, error) {
	entries, err := dump(func() ([]netlink.Neigh, error) { return netlink.NeighList(link, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list neighbours: %w", err)
	}
	slices.SortStableFunc(entries, func(a, b netlink.Neigh) int { return cmp.Compare(a.Confirmed, b.Confirmed) })
	var out []election.Neighbour
	for _, e := range entries {
		a, ok := netip.AddrFromSlice(e.IP)
		if ok && len(out) < n && len(e.HardwareAddr) == 6 && e.State&(unix.NUD_NOARP|unix.NUD_FAILED|unix.NUD_INCOMPLETE) == 0 {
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

// dump repeats a listing that the kernel changed while it was under way.
func dump[T any](list func() ([]T, error)) (out []T, err error) {
	for range 10 {
		if out, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return out, err
}

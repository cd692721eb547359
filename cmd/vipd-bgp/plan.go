package main

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"

	"vipd/cmd/vipd-bgp/internal/kernel"
	"vipd/cmd/vipd-bgp/internal/session"
	"vipd/internal/bgp"
	"vipd/internal/config"
)

// wish is a session that the file asks for. One with a fault cannot be tried.
type wish struct {
	session.Settings
	fault  bgp.Fault
	detail string
}

// gateway is a default gateway. Only one with a link-local address has its link's name.
type gateway struct {
	addr netip.Addr
	link string
}

// gateways has zero for a family with none.
type gateways struct{ ipv4, ipv6 gateway }

// findGateways stays with a gateway for as long as it is one of the default route's.
func findGateways(old gateways) (gateways, error) {
	ipv4, ipv6, err := kernel.Gateways()
	if err != nil {
		return old, err
	}
	pick := func(hops []kernel.Hop, old gateway) (first gateway) {
		for _, hop := range slices.Backward(hops) {
			g := gateway{addr: hop.Addr}
			if hop.Addr.Is6() && hop.Addr.IsLinkLocalUnicast() {
				link, err := kernel.LinkByIndex(hop.Link)
				if g.link = link.Name; err != nil {
					continue
				}
			}
			if first = g; g == old {
				break
			}
		}
		return first
	}
	return gateways{pick(ipv4, old.ipv4), pick(ipv6, old.ipv6)}, nil
}

func (f *file) usesGateway() bool {
	return slices.ContainsFunc(f.BGP.Peers, func(p config.BGPPeer) bool { return p.Gateway })
}

// plan lists the sessions, in the file's order.
func plan(f *file, routerID netip.Addr, g gateways) (wishes []wish) {
	for _, p := range f.BGP.Peers {
		password := f.passwords[p.PasswordFile]
		w := wish{Settings: session.Settings{
			Addr: p.Address, Interface: p.Interface, Port: p.Port, ASN: p.ASN, Password: password.text, Multihop: p.Multihop, BFD: p.BFD,
			IPv4: !p.Address.Is6(), IPv6: !p.Address.Is4(),
			LocalASN: f.BGP.ASN, RouterID: routerID, HoldTime: f.BGP.HoldTime,
		}}
		if password.err != nil && password.text == "" {
			w.fault, w.detail = bgp.WrongPassword, fmt.Sprintf("%s: %v", p.PasswordFile, password.err)
		}
		if p.Gateway {
			wishes = append(wishes, g.wishes(w, f.BGP.Peers)...)
		} else {
			wishes = append(wishes, w)
		}
	}
	return wishes
}

// wishes leaves out a gateway that has an entry of its own.
func (g gateways) wishes(base wish, peers []config.BGPPeer) (wishes []wish) {
	if g == (gateways{}) {
		base.Interface, base.fault, base.detail = "gateway", bgp.NoRoute, "this host has no default gateway"
		return []wish{base}
	}
	for _, to := range slices.Compact([]gateway{g.ipv4, g.ipv6}) {
		listed := slices.ContainsFunc(peers, func(p config.BGPPeer) bool {
			return p.Address == to.addr && p.Interface == "" || to.link != "" && p.Interface == to.link
		})
		if to.addr.IsValid() && !listed {
			w := base
			w.Addr, w.Interface, w.IPv4, w.IPv6 = to.addr, to.link, to == g.ipv4, to == g.ipv6
			wishes = append(wishes, w)
		}
	}
	return wishes
}

// chooseRouterID avoids an address that other hosts may have too: a virtual one, or that of a
// bridge for containers. So it takes one that gossip or a router sees, or that is on loopback.
func chooseRouterID(f *file) netip.Addr {
	own, _ := kernel.OwnAddresses() // with none, the names do
	own = slices.DeleteFunc(own, func(a kernel.Hop) bool { return !a.Addr.Is4() || f.attributes[a.Addr] != nil })
	isBound := func(a kernel.Hop) bool {
		return a.Addr == f.Cluster.Bind.Addr || f.Cluster.Bind.Subnet.Contains(a.Addr)
	}
	if i := slices.IndexFunc(own, isBound); i >= 0 {
		return own[i].Addr
	}
	for _, link := range linksToRouters(f.BGP.Peers) {
		if i := slices.IndexFunc(own, func(a kernel.Hop) bool { return a.Link == link }); i >= 0 {
			return own[i].Addr
		}
	}
	return routerIDOfNames(f.Cluster.Name, f.Node.Name)
}

// linksToRouters ends with loopback, where a host with unnumbered links has its address.
func linksToRouters(peers []config.BGPPeer) (links []int) {
	for _, p := range peers {
		if p.Address.IsValid() {
			if way, err := kernel.WayTo(p.Address); err == nil {
				links = append(links, way.Link.Index)
			}
		}
	}
	ipv4, _, _ := kernel.Gateways()
	for _, hop := range ipv4 {
		links = append(links, hop.Link)
	}
	const loopback = 1
	return append(links, loopback)
}

// routerIDOfNames is for a host with no IPv4 address. Any number will do (RFC 6286), but
// older routers want one that looks like a host's address.
func routerIDOfNames(cluster, node string) netip.Addr {
	sum := sha256.Sum256([]byte(cluster + "\x00" + node))
	return netip.AddrFrom4([4]byte{1 + sum[0]%126, sum[1], sum[2], sum[3]})
}

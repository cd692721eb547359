package daemon

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/netif"
)

// binding is a gossip address, and how good a choice it is. Lower is better.
type binding struct {
	addr netip.Addr
	rank int
}

const (
	named = iota // by cluster.bind, or in cluster.peers
	routed
	guessed
	loopback
)

// chooseBind picks the gossip address. peers has each listed peer's addresses.
func chooseBind(cfg *config.Config, links []election.Link, peers [][]election.HostID) (binding, error) {
	vips := configuredAddresses(cfg)
	all := slices.Concat(peers...)
	find := func(ok func(election.Link, netip.Prefix) bool) (netip.Addr, bool) {
		// Where it has the choice, a host takes its peers' family, and else IPv4.
		v4 := len(all) == 0 || slices.ContainsFunc(all, func(p election.HostID) bool { return p.Addr().Is4() })
		for _, sameFamily := range []bool{true, false} {
			for _, l := range links {
				for _, p := range l.Addrs {
					if a := p.Addr(); (a.Is4() == v4) == sameFamily && !a.IsLinkLocalUnicast() && ok(l, p) {
						return a, true
					}
				}
			}
		}
		return netip.Addr{}, false
	}
	plain := func(p netip.Prefix) bool { return !p.Addr().IsLoopback() && !vips.Contains(p.Addr()) }

	if b := cfg.Cluster.Bind; b != (config.Bind{}) {
		if a, ok := find(func(l election.Link, p netip.Prefix) bool {
			return p.Addr() == b.Addr || !vips.Contains(p.Addr()) && (b.Subnet.Contains(p.Addr()) || l.Name == b.Interface)
		}); ok {
			return binding{a, named}, nil
		}
		return binding{}, fmt.Errorf("cluster.bind is %s, and this host has no such address or link yet", b)
	}
	if a, ok := find(func(_ election.Link, p netip.Prefix) bool {
		return slices.Contains(all, netip.AddrPortFrom(p.Addr(), cfg.Cluster.Port)) && !p.Addr().IsLoopback()
	}); ok {
		return binding{a, named}, nil
	}
	for _, peer := range all {
		link, source, ok := netif.RouteTo(peer.Addr())
		if !ok || peer.Addr().IsLoopback() && slices.ContainsFunc(all, func(p election.HostID) bool { return !p.Addr().IsLoopback() }) {
			continue
		}
		for _, exact := range []bool{true, false} { // the kernel's source may be a VIP
			if a, ok := find(func(l election.Link, p netip.Prefix) bool {
				return exact && p.Addr() == source && !vips.Contains(source) ||
					!exact && l.Index == link && plain(p) && p.Addr().Is4() == peer.Addr().Is4()
			}); ok {
				return binding{a, routed}, nil
			}
		}
	}
	if len(all) > 0 {
		return binding{}, errors.New("this host has no link or route to any of cluster.peers yet")
	}
	for _, fits := range []func(election.Link, netip.Prefix) bool{
		func(_ election.Link, p netip.Prefix) bool { return plain(p) && anyIn(vips, p) },
		func(l election.Link, p netip.Prefix) bool { return plain(p) && len(l.Gateways) > 0 },
		func(l election.Link, p netip.Prefix) bool { return plain(p) && len(l.MACs) > 0 },
	} {
		if a, ok := find(fits); ok {
			return binding{a, guessed}, nil
		}
	}
	return binding{netip.AddrFrom4([4]byte{127, 0, 0, 1}), loopback}, nil
}

func anyIn(addrs election.Set, subnet netip.Prefix) bool {
	for a := range addrs.All() {
		if subnet.Contains(a) {
			return true
		}
	}
	return false
}

func hasAddress(links []election.Link, a netip.Addr) bool {
	return slices.ContainsFunc(links, func(l election.Link) bool {
		return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return p.Addr() == a })
	})
}

// otherPeers drops this host from the peers, and names' addresses of the family
// that it does not gossip in.
func otherPeers(self election.HostID, links []election.Link, listed []config.Peer, peers [][]election.HostID) election.PeersListed {
	var out election.PeersListed
	for i, ids := range peers {
		usable := listed[i].Addr.IsValid()
		for _, id := range ids {
			switch own := hasAddress(links, id.Addr()) || id.Addr().IsLoopback() && !self.Addr().IsLoopback(); {
			case own && id.Port() == self.Port():
				usable = true
			case listed[i].Addr.IsValid() || id.Addr().Is4() == self.Addr().Is4():
				usable, out.Peers = true, append(out.Peers, id)
			}
		}
		if !usable {
			out.Unresolved++
		}
	}
	return out
}

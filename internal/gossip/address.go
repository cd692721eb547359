package gossip

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/settings"
)

// Choice is an address to gossip from, and how good a choice it is.
type Choice struct {
	Addr netip.Addr
	rank rank
}

// rank says how an address was found. Lower is better.
type rank int

const (
	rankNamed rank = iota // by cluster.bind, or in cluster.peers
	rankRouted
	rankShared // for cluster.discover, as every host with this file chooses
	rankGuessed
	rankLoopback
)

// Router returns the link and source address that the kernel would use for an address.
type Router func(netip.Addr) (link int, source netip.Addr, ok bool)

// ChooseAddress picks the gossip address. peers has each listed peer's addresses,
// as Resolve returns them.
func ChooseAddress(cfg *config.Config, links []election.Link, peers [][]election.HostID, route Router) (Choice, error) {
	c := chooser{links: links, peers: slices.Concat(peers...), virtual: settings.Addresses(cfg)}
	if bind := cfg.Cluster.Bind; bind != (config.Bind{}) {
		if a, ok := c.bound(bind); ok {
			return Choice{a, rankNamed}, nil
		}
		return Choice{}, fmt.Errorf("cluster.bind is %s, and this host has no such address or link yet", bind)
	}
	if cfg.Cluster.Discover && len(cfg.Cluster.Peers) == 0 {
		return c.forDiscovery(cfg.Groups)
	}
	if a, ok := c.listed(cfg.Cluster.Port); ok {
		return Choice{a, rankNamed}, nil
	}
	if a, ok := c.routed(route); ok {
		return Choice{a, rankRouted}, nil
	}
	if len(c.peers) > 0 {
		return Choice{}, errors.New("this host has no link or route to any of cluster.peers yet")
	}
	if a, ok := c.guessed(); ok {
		return Choice{a, rankGuessed}, nil
	}
	return Choice{netip.AddrFrom4([4]byte{127, 0, 0, 1}), rankLoopback}, nil
}

type chooser struct {
	links   []election.Link
	peers   []election.HostID
	virtual election.Set
}

// find returns the first of this host's addresses that fits. Where it has the
// choice, a host takes its peers' family, and else IPv4.
func (c chooser) find(fits func(election.Link, netip.Prefix) bool) (netip.Addr, bool) {
	preferV4 := len(c.peers) == 0 || slices.ContainsFunc(c.peers, func(p election.HostID) bool { return p.Addr().Is4() })
	for _, v4 := range []bool{preferV4, !preferV4} {
		for _, l := range c.links {
			for _, p := range l.Addrs {
				if a := p.Addr(); a.Is4() == v4 && !a.IsLinkLocalUnicast() && fits(l, p) {
					return a, true
				}
			}
		}
	}
	return netip.Addr{}, false
}

// plain reports whether an address is neither loopback nor virtual.
func (c chooser) plain(p netip.Prefix) bool {
	return !p.Addr().IsLoopback() && !c.virtual.Contains(p.Addr())
}

// bound finds the address that cluster.bind means.
func (c chooser) bound(bind config.Bind) (netip.Addr, bool) {
	return c.find(func(l election.Link, p netip.Prefix) bool {
		within := bind.Subnet.Contains(p.Addr()) || l.Name == bind.Interface
		return p.Addr() == bind.Addr || within && !c.virtual.Contains(p.Addr())
	})
}

// listed finds this host among the peers.
func (c chooser) listed(port uint16) (netip.Addr, bool) {
	return c.find(func(_ election.Link, p netip.Prefix) bool {
		return slices.Contains(c.peers, netip.AddrPortFrom(p.Addr(), port)) && !p.Addr().IsLoopback()
	})
}

// routed finds the address from which the kernel would reach a peer.
func (c chooser) routed(route Router) (netip.Addr, bool) {
	anyRemote := slices.ContainsFunc(c.peers, func(p election.HostID) bool { return !p.Addr().IsLoopback() })
	for _, peer := range c.peers {
		link, source, ok := route(peer.Addr())
		if !ok || peer.Addr().IsLoopback() && anyRemote {
			continue
		}
		isSource := func(_ election.Link, p netip.Prefix) bool { return p.Addr() == source && !c.virtual.Contains(source) }
		if a, ok := c.find(isSource); ok {
			return a, true
		}
		// The kernel's source may be a virtual address.
		onSameLink := func(l election.Link, p netip.Prefix) bool {
			return l.Index == link && c.plain(p) && p.Addr().Is4() == peer.Addr().Is4()
		}
		if a, ok := c.find(onSameLink); ok {
			return a, true
		}
	}
	return netip.Addr{}, false
}

// guessed is for a host that lists no peers.
func (c chooser) guessed() (netip.Addr, bool) {
	for _, fits := range []func(election.Link, netip.Prefix) bool{
		func(_ election.Link, p netip.Prefix) bool { return c.plain(p) && anyIn(c.virtual, p) },
		func(l election.Link, p netip.Prefix) bool { return c.plain(p) && c.sharesRoute(l, p.Addr()) },
		func(l election.Link, p netip.Prefix) bool { return c.plain(p) && len(l.Gateways) > 0 },
		func(l election.Link, p netip.Prefix) bool { return c.plain(p) && len(l.MACs) > 0 },
	} {
		if a, ok := c.find(fits); ok {
			return a, true
		}
	}
	return netip.Addr{}, false
}

// sharesRoute reports whether one of l's on-link routes covers both own and a virtual address.
func (c chooser) sharesRoute(l election.Link, own netip.Addr) bool {
	return slices.ContainsFunc(l.OnLink, func(r election.OnLinkRoute) bool {
		return r.Subnet.Contains(own) && anyIn(c.virtual, r.Subnet)
	})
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

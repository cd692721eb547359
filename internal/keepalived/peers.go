package keepalived

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
)

// An advertPath is one way by which a host sends unicast adverts. Along one path,
// each other host has one address.
type advertPath struct {
	link   string
	source netip.Addr
	is6    bool
}

// hosts adds this host to the others, if the file gives its address.
func (p advertPath) hosts(others []netip.Addr) []netip.Addr {
	if p.source.IsValid() {
		return append(slices.Clone(others), p.source)
	}
	return others
}

// peers reads how an instance finds the other hosts.
func (c *converter) peers(inst *node) {
	source, link := inst.last("unicast_src_ip", "mcast_src_ip"), inst.last("interface")
	lines := inst.items("unicast_peer")
	if len(lines) == 0 {
		if c.site.multicastAt.Line == 0 {
			c.site.multicastAt, c.site.bind = inst.at, c.link(link.arg(1), cmp.Or(link, inst).at)
		}
		return
	}
	way := advertPath{link: link.arg(1)}
	if source != nil {
		way.source = c.peer(source.arg(1), source.at)
	}
	for _, line := range lines {
		for _, e := range entries(line, peerOptions) {
			if addr := c.peer(e.name, line.at); addr.IsValid() {
				way.is6 = addr.Is6()
				c.paths[way] = append(c.paths[way], addr)
			} else if c.site.multicastAt.Line == 0 {
				c.site.multicastAt = inst.at
			}
		}
	}
}

// peer returns the zero value for an address that vipd cannot use.
func (c *converter) peer(text string, at Place) netip.Addr {
	addr, err := netip.ParseAddr(text)
	plain, reserved := addr.Zone() == "" && !addr.Is4In6(), addr.Is4() && addr.As4()[0] == 0
	if err != nil || !addr.IsGlobalUnicast() || !plain || reserved {
		c.notes.add(ToDo, at, "peer "+text, "vipd cannot reach a host there. Add the host's routable address or its name to cluster.peers.")
		return netip.Addr{}
	}
	return addr
}

// choosePeers lists each host once, by taking one path: that with the most peers.
// Of equals it takes the lowest addresses, so every host's file gives the same.
func (c *converter) choosePeers() {
	if len(c.paths) == 0 {
		return
	}
	others := map[netip.Addr]bool{}
	for way, addrs := range c.paths {
		c.paths[way] = sortedSet(addrs)
		for _, addr := range way.hosts(c.paths[way]) {
			others[addr] = true
		}
	}
	best := slices.MinFunc(slices.Collect(maps.Keys(c.paths)), func(x, y advertPath) int {
		a, b := c.paths[x], c.paths[y]
		return cmp.Or(cmp.Compare(len(b), len(a)), slices.CompareFunc(a, b, netip.Addr.Compare), y.source.Compare(x.source))
	})
	c.site.peers = best.hosts(c.paths[best])
	for _, addr := range c.site.peers {
		delete(others, addr)
	}
	if len(others) > 0 {
		c.notes.add(Changed, Place{}, "peers on other links, or in another family",
			"vipd needs each host once, so it leaves out %s. If one of them is another host, add it to cluster.peers.",
			some(slices.SortedFunc(maps.Keys(others), netip.Addr.Compare)))
	}
}

func sortedSet(addrs []netip.Addr) []netip.Addr {
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

// discovers reports whether some hosts are in no list.
func (s *site) discovers() bool { return s.multicastAt.Line > 0 }

// needsBind reports whether discovery could pick another link than the adverts used.
func (s *site) needsBind() bool {
	elsewhere := func(g *group) bool {
		return slices.ContainsFunc(g.addresses, func(a address) bool { return a.link != s.bind })
	}
	return s.bind != "" && len(s.peers) == 0 && slices.ContainsFunc(s.groups, elsewhere)
}

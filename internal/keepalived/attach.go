package keepalived

import (
	"fmt"
	"net/netip"
	"slices"
)

// A portSet gathers the ports of one group from those of its addresses.
type portSet struct {
	*group
	index map[service]int
	lists map[familyService][]backend
}

type familyService struct {
	service
	is4 bool
}

func newPortSet(g *group) portSet {
	return portSet{g, map[service]int{}, map[familyService][]backend{}}
}

// add adds an address's ports, unless one disagrees with the group's.
func (s portSet) add(addr netip.Addr, own []port) bool {
	for _, p := range own {
		i, known := s.index[p.service]
		backends, hasFamily := s.lists[familyService{p.service, addr.Is4()}]
		if known && s.ports[i].portSettings != p.portSettings || hasFamily && !slices.Equal(backends, p.backends) {
			return false
		}
	}
	for _, p := range own {
		key := familyService{p.service, addr.Is4()}
		if i, known := s.index[p.service]; !known {
			s.index[p.service], s.ports = len(s.ports), append(s.ports, p)
		} else if s.lists[key] == nil {
			s.ports[i].backends = slices.Concat(s.ports[i].backends, p.backends)
		}
		s.lists[key] = p.backends
	}
	return true
}

// attach gives a group its addresses' ports. A vipd port belongs to the whole
// group, so an address that disagrees about one moves to a group of its own.
func (c *converter) attach(g *group, ports map[netip.Addr][]port) (groups []*group) {
	all := g.addresses
	g.addresses = nil
	parts, alike := []portSet{newPortSet(g)}, map[string]int{}
	for _, a := range all {
		own := ports[a.addr]
		key := describe(own)
		// Trying every part would take quadratic time.
		candidates := []int{0, alike[key], len(parts) - 1}
		if i := slices.IndexFunc(candidates, func(i int) bool { return parts[i].add(a.addr, own) }); i >= 0 {
			alike[key] = candidates[i]
		} else {
			alike[key], parts = len(parts), append(parts, newPortSet(g.split()))
			parts[alike[key]].add(a.addr, own)
			c.notes.add(Changed, own[0].at, "virtual servers of "+a.addr.String(),
				"Another address in %s has other backends on the same port, so this one has a group of its own. It has the same priority and checks, but can end up on another host.", clip(g.name, 63))
		}
		part := parts[alike[key]]
		part.addresses = append(part.addresses, a)
	}
	for _, part := range parts {
		groups = append(groups, part.group)
		var wider []netip.Addr
		for _, a := range part.addresses {
			if len(ports[a.addr]) < len(part.ports) && !a.addr.IsLinkLocalUnicast() {
				wider = append(wider, a.addr)
			}
		}
		if len(wider) > 0 {
			c.notes.add(ToDo, part.ports[0].at, "ports of "+g.name,
				"vipd balances a port on every address of its group, so %s would get ports that keepalived did not balance there. If that must not be, move such an address to a group of its own.", some(wider))
		}
		if part.group != g {
			c.masquerade(part.group)
		}
	}
	return groups
}

// describe returns the same text for ports that are alike, wherever they stand in the file.
func describe(ports []port) string {
	var text []byte
	for _, p := range ports {
		text = fmt.Append(text, flow(p.fields("")))
	}
	return string(text)
}

// split returns a group that ranks hosts as g does, and has nothing else of it.
func (g *group) split() *group {
	part := *g
	part.origin = "Split from " + g.name + ", whose backends differ"
	part.addresses, part.ports, part.routes, part.rules = nil, nil, nil, nil
	part.onAcquire, part.onRelease, part.onStandby = nil, nil, nil
	return &part
}

// masquerade keeps the NAT ports of a split group working when it is on another
// host than the address that its backends route through.
func (c *converter) masquerade(g *group) {
	for i, p := range g.ports {
		if p.forward == routedBack {
			g.ports[i].forward = masqueraded
			c.notes.add(Changed, p.at, "NAT forwarding in a group of its own",
				"Such a group can be on another host than the backends' gateway. So vipd rewrites the source too, and backends do not see the client's address.")
		}
	}
}

// hostGroup balances the ports on each host's own address.
func (c *converter) hostGroup(addrs []netip.Addr, ports map[netip.Addr][]port) *group {
	at := ports[addrs[0]][0].at
	s := newPortSet(&group{name: "balancer", at: at, origin: "The virtual servers"})
	for _, addr := range addrs {
		for _, p := range ports[addr] {
			if !s.add(addr, []port{p}) {
				c.notes.add(LeftOut, p.at, "virtual_server "+netip.AddrPortFrom(addr, p.number).String(),
					"Another address has other backends on this port, and `mode: host` has each port once. To keep both, make them virtual addresses in groups of their own.")
			}
		}
	}
	c.notes.add(Changed, at, "virtual servers with no vrrp_instance",
		"They become `mode: host`, which balances on each host's own addresses on one link. "+
			"See that `vipd status` shows %s. If not, name the link in `interface`, or for a virtual address replace `mode` with `addresses`.", some(addrs))
	return s.group
}

package keepalived

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"vipd/internal/config"
)

// A port is a virtual server, less its address.
type port struct {
	portSettings
	backends []backend
	at       Place
}

type portSettings struct {
	number      uint16
	udp         bool
	scheduler   string
	direct      bool
	persistence time.Duration
	check       check // no kind is unchecked
}

type backend struct {
	addr   netip.AddrPort
	weight int
}

func (p port) sameService(q port) bool { return p.number == q.number && p.udp == q.udp }

// backendsFor returns the backends of an address's family.
func (p port) backendsFor(addr netip.Addr) []backend {
	return slices.DeleteFunc(slices.Clone(p.backends), func(b backend) bool { return b.addr.Addr().Is4() != addr.Is4() })
}

func (c *converter) virtualServers() {
	ports := map[netip.Addr][]port{}
	for _, vs := range c.root.all("virtual_server") {
		for _, front := range c.frontends(vs) {
			if !c.ok(vs.at, trialCost+stepCost*len(vs.body)+len(ports[front.Addr()])) {
				return
			}
			if c.owner[front.Addr()] == nil {
				c.notes.add(LeftOut, vs.at, "virtual_server "+front.Addr().String(),
					"No vrrp_instance has this address. Add it to one and import again, or balance on each host's own address with `mode: host`.")
				continue
			}
			p, ok := c.port(vs, front)
			if ok && slices.ContainsFunc(ports[front.Addr()], p.sameService) {
				c.notes.add(LeftOut, vs.at, vs.String(), "The same address, port and protocol came earlier. Only the first is kept.")
			} else if ok {
				ports[front.Addr()] = append(ports[front.Addr()], p)
			}
		}
	}
	for _, g := range c.site.groups {
		c.attach(g, ports)
	}
}

// frontends returns the addresses and ports that a virtual server stands for.
func (c *converter) frontends(vs *node) (fronts []netip.AddrPort) {
	lines := []*node{{at: vs.at, words: vs.words[1:]}}
	if vs.arg(1) == "group" {
		def := c.defined[[2]string{"virtual_server_group", vs.arg(2)}]
		if def == nil {
			c.notes.add(LeftOut, vs.at, vs.String(), "No virtual_server_group has this name. If it is a typo, fix it and import again.")
			return nil
		}
		lines = def.body
	}
	for _, line := range lines {
		for pair := range slices.Chunk(line.words, 2) {
			number, _ := strconv.ParseUint(pair[len(pair)-1], 10, 16)
			if pair[0] == "fwmark" || number == 0 {
				c.notes.add(LeftOut, line.at, "virtual_server "+strings.Join(pair, " "),
					"vipd balances by port, not by firewall mark or on every port. List each port under the group's `ports`.")
				break
			}
			addrs := addressSpan(pair[0])
			if !c.ok(line.at, stepCost*len(addrs)) {
				return nil
			}
			if len(addrs) == 0 {
				c.notes.add(ToDo, line.at, "virtual_server "+pair[0], "Not an address or a range of at most %d, so it is left out. Fix it and import again.", maxAddresses)
			}
			for _, addr := range addrs {
				fronts = append(fronts, netip.AddrPortFrom(addr, uint16(number)))
			}
		}
	}
	return fronts
}

// addressSpan reads 192.0.2.1, 192.0.2.1-9, 192.0.2.1-192.0.2.9 or 192.0.2.8/29.
func addressSpan(text string) (addrs []netip.Addr) {
	from, to, isRange := strings.Cut(text, "-")
	first, _ := netip.ParseAddr(from)
	last := first
	if isRange && first.IsValid() {
		if whole := first.StringExpanded(); !strings.ContainsAny(to, ".:") {
			to = whole[:strings.LastIndexAny(whole, ".:")+1] + to
		}
		last, _ = netip.ParseAddr(to)
	}
	within := last.Compare
	if block, err := netip.ParsePrefix(text); err == nil {
		first = block.Masked().Addr()
		within = func(a netip.Addr) int {
			if block.Contains(a) {
				return 0
			}
			return -1
		}
	}
	for a := first; a.IsValid() && within(a) >= 0; a = a.Next() {
		if addrs = append(addrs, a); len(addrs) > maxAddresses {
			return nil
		}
	}
	return addrs
}

func (c *converter) port(vs *node, front netip.AddrPort) (port, bool) {
	p := port{at: vs.at, portSettings: portSettings{number: front.Port(), scheduler: "wlc"}}
	switch n := vs.last("protocol"); strings.ToUpper(n.arg(1)) {
	case "", "TCP":
	case "UDP":
		p.udp = true
	default:
		c.notes.add(LeftOut, n.at, n.String(), "vipd balances only TCP and UDP, so this virtual server is left out. Set it up with ipvsadm.")
		return p, false
	}
	if n := vs.last("lb_algo", "lvs_sched"); slices.Contains(config.Schedulers, strings.ToLower(n.arg(1))) {
		p.scheduler = strings.ToLower(n.arg(1))
	} else if n != nil {
		c.notes.add(Changed, n.at, n.String(), "IPVS has no such scheduler. The YAML has wlc, keepalived's default.")
	}
	if n := vs.last("persistence_timeout"); n.arg(1) != "" {
		p.persistence = time.Duration(c.number(n, 0, 0, 30*86400)) * time.Second
	} else if n != nil {
		p.persistence = 6 * time.Minute
	}

	servers := c.realServers(vs, front)
	if len(servers) == 0 {
		c.notes.add(LeftOut, vs.at, vs.String(), "It has no usable real_server. Add the port and its backends to the group's `ports`.")
		return p, false
	}
	p.direct = c.forwardsDirect(vs, servers)
	for i := range servers {
		if p.direct { // IPVS cannot change the port there, whatever the file says
			servers[i].addr = netip.AddrPortFrom(servers[i].addr.Addr(), p.number)
		}
		if s := servers[i]; s.addr.Port() == p.number && c.owner[s.addr.Addr()] == c.owner[front.Addr()] {
			c.notes.add(ToDo, s.node.at, s.node.String(),
				"vipd balances the port on every address of the group, so this is the balanced port itself. Put the backend's own address in `backends`.")
		} else if c.ok(vs.at, len(p.backends)) && !slices.ContainsFunc(p.backends, func(b backend) bool { return b.addr == servers[i].addr }) {
			p.backends = append(p.backends, servers[i].backend)
		}
	}
	p.check = c.portCheck(vs, servers, p.udp)
	for _, s := range servers {
		c.leftovers(s.node)
	}
	c.leftovers(vs)
	if c.err != nil || len(p.backends) == 0 {
		return p, false
	}
	trial := fmt.Sprintf("addresses: [%s], ports: [%s]", scalar(front.Addr().String()), flow(p.fields()))
	if !c.ok(vs.at, 4*len(trial)) {
		return p, false
	}
	if why := refusal(trial); why != "" {
		c.notes.add(ToDo, vs.at, vs.String(), "vipd would refuse it (%s), so it is left out. Fix it and import again.", why)
		return p, false
	}
	return p, true
}

type realServer struct {
	backend
	node *node
}

func (c *converter) realServers(vs *node, front netip.AddrPort) (servers []realServer) {
	for _, rs := range vs.all("real_server") {
		if c.backends++; c.backends > maxBackends && c.err == nil {
			c.err = fmt.Errorf("%s: the virtual servers have more than %d backends in all", rs.at, maxBackends)
		}
		if !c.ok(rs.at, stepCost*len(rs.body)) {
			return nil
		}
		addr, err := netip.ParseAddr(rs.arg(1))
		number, portErr := strconv.ParseUint(cmp.Or(rs.arg(2), "0"), 10, 16)
		if err != nil || portErr != nil || !addr.IsGlobalUnicast() || addr.Zone() != "" || addr.Is4() != front.Addr().Is4() {
			c.notes.add(ToDo, rs.at, rs.String(),
				"A backend needs a port and an address that every host can reach, in the virtual server's family. Add it to the port's `backends`.")
			continue
		}
		b := backend{netip.AddrPortFrom(addr, cmp.Or(uint16(number), front.Port())), c.number(rs.last("weight"), 1, 0, 65535)}
		servers = append(servers, realServer{b, rs})
	}
	return servers
}

func (c *converter) forwardsDirect(vs *node, servers []realServer) bool {
	methods := map[string]bool{}
	shared := cmp.Or(vs.last("lb_kind", "lvs_method"), &node{at: vs.at, words: []string{"lb_kind", "NAT"}})
	for _, s := range servers {
		methods[strings.ToUpper(cmp.Or(s.node.last("lb_kind", "lvs_method"), shared).arg(1))] = true
	}
	switch {
	case len(methods) == 1 && methods["DR"]:
		return true
	case len(methods) == 1 && methods["NAT"]:
		c.notes.add(Changed, shared.at, "NAT forwarding",
			"vipd also rewrites the source, so backends need no route back through the holder, and they do not see the client's address. `forward: direct` keeps it.")
	default:
		c.notes.add(ToDo, shared.at, "forwarding by "+some(slices.Sorted(maps.Keys(methods))),
			"A vipd port forwards one way, nat or direct, and has no tunnels. The YAML has nat: backends must listen on their own addresses, and do not see the client's.")
	}
	return false
}

// attach gives a group its addresses' ports. A vipd port belongs to the whole
// group, so an address that disagrees about one moves to a group of its own.
func (c *converter) attach(g *group, ports map[netip.Addr][]port) {
	all := g.addresses
	parts := []*group{g}
	g.addresses = nil
	for _, a := range all {
		own := ports[a.addr]
		i := slices.IndexFunc(parts, func(part *group) bool {
			return len(own) == 0 || !c.ok(own[0].at, stepCost+len(own)*len(part.ports)) || part.addPorts(a.addr, own)
		})
		if i < 0 {
			part := *g
			part.origin = "Split from " + g.name + ", whose backends differ"
			part.addresses, part.ports, part.onAcquire, part.onRelease = nil, slices.Clone(own), nil, nil
			i, parts = len(parts), append(parts, &part)
			c.notes.add(Changed, own[0].at, "virtual servers of "+a.addr.String(),
				"Another address in %s has other backends on the same port, so this one has a group of its own. It has the same priority and checks, but can end up on another host.", clip(g.name, 63))
		}
		parts[i].addresses = append(parts[i].addresses, a)
	}
	at := slices.Index(c.site.groups, g)
	c.site.groups = slices.Concat(c.site.groups[:at], parts, c.site.groups[at+1:])

	for _, part := range parts {
		var wider []netip.Addr
		for _, a := range part.addresses {
			if len(ports[a.addr]) < len(part.ports) {
				wider = append(wider, a.addr)
			}
		}
		if len(wider) > 0 {
			c.notes.add(ToDo, part.ports[0].at, "ports of "+g.name,
				"vipd balances a port on every address of its group, so %s would get ports that keepalived did not balance there. If that must not be, move such an address to a group of its own.", some(wider))
		}
	}
}

// addPorts adds an address's ports, unless one disagrees with the group's.
func (g *group) addPorts(addr netip.Addr, own []port) bool {
	merged := slices.Clone(g.ports)
	for _, p := range own {
		i := slices.IndexFunc(merged, p.sameService)
		if i < 0 {
			merged = append(merged, p)
			continue
		}
		switch known := merged[i].backendsFor(addr); {
		case merged[i].portSettings != p.portSettings:
			return false
		case len(known) == 0:
			merged[i].backends = slices.Concat(merged[i].backends, p.backends)
		case !slices.Equal(known, p.backends):
			return false
		}
	}
	g.ports = merged
	return true
}

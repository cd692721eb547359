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
	service
	scheduler   string
	forward     forwarding
	persistence time.Duration
	check       check // no kind is unchecked
}

type backend struct {
	addr   netip.AddrPort
	weight int
	backup bool
}

// forwarding is how packets reach a backend, and how its replies come back.
type forwarding int

const (
	masqueraded forwarding = iota // vipd's own default, which needs nothing of a backend
	routedBack                    // keepalived's NAT
	direct
)

type service struct {
	number uint16
	udp    bool
}

// virtualServers gives each group its ports. In a file that only balances, the
// addresses are the host's own.
func (c *converter) virtualServers(onlyBalances bool) {
	type front struct {
		addr netip.Addr
		service
	}
	ports, seen := map[netip.Addr][]port{}, map[front]bool{}
	var addrs []netip.Addr
	for _, vs := range c.root.all("virtual_server") {
		for _, at := range c.frontends(vs) {
			if !c.ok(vs.at, trialCost+stepCost*len(vs.body)) {
				return
			}
			if c.owner[at.Addr()] == nil && !onlyBalances {
				c.notes.add(LeftOut, vs.at, "virtual_server "+at.Addr().String(),
					"No vrrp_instance has this address. Add it to one and import again, or balance on each host's own address with `mode: host`.")
				continue
			}
			switch p, ok := c.port(vs, at); {
			case !ok:
			case seen[front{at.Addr(), p.service}]:
				c.notes.add(LeftOut, vs.at, vs.String(), "The same address, port and protocol came earlier. Only the first is kept.")
			default:
				if seen[front{at.Addr(), p.service}] = true; ports[at.Addr()] == nil {
					addrs = append(addrs, at.Addr())
				}
				ports[at.Addr()] = append(ports[at.Addr()], p)
			}
		}
	}
	var groups []*group
	if onlyBalances && addrs != nil {
		groups = append(groups, c.hostGroup(addrs, ports))
	}
	for _, g := range c.site.groups {
		groups = append(groups, c.attach(g, ports)...)
	}
	c.site.groups = groups
}

// frontends returns the addresses and ports that a virtual server stands for.
func (c *converter) frontends(vs *node) (fronts []netip.AddrPort) {
	lines := []*node{{at: vs.at, words: vs.words[1:min(3, len(vs.words))]}} // keepalived reads no further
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
	p := port{at: vs.at, portSettings: portSettings{service: service{number: front.Port()}, scheduler: "wlc"}}
	switch n := vs.last("protocol"); strings.ToUpper(n.arg(1)) {
	case "TCP":
	case "":
		p.udp = true
		c.notes.add(ToDo, vs.at, "virtual_server with no protocol",
			"keepalived 2 balances UDP then, whatever the checks are, and so does the YAML. If you meant TCP, add `protocol TCP` and import again.")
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
	method, methodAt := lvsMethod(vs, servers)
	g := c.owner[front.Addr()]
	p.forward = c.forwarding(method, methodAt, g, front.Addr(), servers[0].addr.Addr())
	listed := map[netip.AddrPort]bool{}
	for i := range servers {
		s := &servers[i]
		if method == "DR" || method == "TUN" { // IPVS cannot change the port there, whatever the file says
			s.addr = netip.AddrPortFrom(s.addr.Addr(), p.number)
		}
		if g != nil && s.addr.Port() == p.number && c.owner[s.addr.Addr()] == g {
			c.notes.add(ToDo, s.node.at, s.node.String(),
				"vipd balances the port on every address of the group, so this is the balanced port itself. Put the backend's own address in `backends`.")
		} else if !listed[s.addr] {
			listed[s.addr], p.backends = true, append(p.backends, s.backend)
		}
	}
	p.check = c.portCheck(vs, servers, p.udp)
	for _, s := range servers {
		c.leftovers(s.node)
	}
	sorry := vs.last("sorry_server")
	c.leftovers(vs)
	if c.err != nil || len(p.backends) == 0 {
		return p, false
	}
	if why := c.portRefusal(p, front.Addr()); why != "" {
		c.notes.add(ToDo, vs.at, vs.String(), "vipd would refuse it (%s), so it is left out. Fix it and import again.", why)
		return p, false
	}
	if sorry != nil {
		c.addSorryServer(&p, sorry, front.Addr())
	}
	return p, c.err == nil
}

func (c *converter) portRefusal(p port, front netip.Addr) string {
	trial := "mode: host"
	if c.owner[front] != nil {
		trial = "interface: eth0, addresses: [" + scalar(front.String()) + "]"
	}
	if trial += ", ports: [" + flow(p.fields("")) + "]"; !c.ok(p.at, 4*len(trial)) {
		return ""
	}
	return refusal(trial)
}

// addSorryServer reads `sorry_server ADDRESS [PORT]`.
func (c *converter) addSorryServer(p *port, n *node, front netip.Addr) {
	addr, ok := backendAddress(n, netip.AddrPortFrom(front, p.number))
	if p.forward == direct {
		addr = netip.AddrPortFrom(addr.Addr(), p.number)
	}
	with := *p
	with.backends = append(slices.Clone(p.backends), backend{addr, 1, true})
	why := "it needs an address of the virtual server's family"
	if g := c.owner[front]; ok && g != nil && c.owner[addr.Addr()] == g && addr.Port() == p.number {
		why = "it is the balanced port itself"
	} else if ok {
		why = c.portRefusal(with, front)
	}
	if why != "" {
		c.notes.add(ToDo, n.at, n.String(), "vipd would refuse it (%s), so it is left out. Add a backend with `backup: true`.", why)
		return
	}
	if *p = with; p.check.kind != "" {
		c.notes.add(Changed, n.at, "sorry_server", "keepalived does not check it. vipd uses a backup only while it passes the port's check, so see that it does.")
	}
	if addr.Addr().IsLoopback() {
		c.notes.add(Changed, n.at, "sorry_server on a loopback address", "It means the holder, at its own address. So that server must listen on the wildcard address.")
	}
}

// backendAddress reads `KEYWORD ADDRESS [PORT]`.
func backendAddress(n *node, front netip.AddrPort) (netip.AddrPort, bool) {
	addr, err := netip.ParseAddr(n.arg(1))
	number, portErr := strconv.ParseUint(cmp.Or(n.arg(2), "0"), 10, 16)
	wellFormed := err == nil && portErr == nil && addr.Zone() == ""
	return netip.AddrPortFrom(addr, cmp.Or(uint16(number), front.Port())), wellFormed && addr.Is4() == front.Addr().Is4()
}

type realServer struct {
	backend
	node *node
}

func (c *converter) realServers(vs *node, front netip.AddrPort) (servers []realServer) {
	weight := c.number(vs.last("weight"), 1, 0, 65535)
	for _, rs := range vs.all("real_server") {
		if c.backends++; c.backends > maxBackends && c.err == nil {
			c.err = fmt.Errorf("%s: the virtual servers have more than %d backends in all", rs.at, maxBackends)
		}
		if !c.ok(rs.at, stepCost*len(rs.body)) {
			return nil
		}
		addr, ok := backendAddress(rs, front)
		if !ok || !addr.Addr().IsGlobalUnicast() {
			c.notes.add(ToDo, rs.at, rs.String(),
				"A backend needs a port and an address that every host can reach, in the virtual server's family. Add it to the port's `backends`.")
			continue
		}
		b := backend{addr: addr, weight: c.number(rs.last("weight"), weight, 0, 65535)}
		servers = append(servers, realServer{b, rs})
	}
	return servers
}

// lvsMethod returns the way that the real servers use, or a list of them if they differ.
func lvsMethod(vs *node, servers []realServer) (string, Place) {
	methods := map[string]bool{}
	shared := cmp.Or(vs.last("lb_kind", "lvs_method"), &node{at: vs.at, words: []string{"lb_kind", "NAT"}})
	for _, s := range servers {
		methods[strings.ToUpper(cmp.Or(s.node.last("lb_kind", "lvs_method"), shared).arg(1))] = true
	}
	return some(slices.Sorted(maps.Keys(methods))), shared.at
}

// forwarding picks the way for a port on an address of g, which is nil in mode host.
func (c *converter) forwarding(method string, at Place, g *group, front, backend netip.Addr) forwarding {
	switch {
	case method == "DR" && g != nil:
		return direct
	case method != "NAT":
		// Such backends reply straight to the client, unless the source is rewritten.
		c.notes.add(ToDo, at, "forwarding by "+method,
			"A vipd port forwards one way, has no tunnels, and needs a virtual address for `direct`. "+
				"The YAML has nat: backends must listen on their own addresses, and do not see the client's.")
		return masqueraded
	case !c.isGateway(g, front, backend):
		c.notes.add(ToDo, at, "NAT forwarding",
			"As in keepalived, backends see the client's address, so their replies must go through the host that balances. "+
				"If they do not, or if you have SNAT rules for that, delete `masquerade: false`.")
	}
	return routedBack
}

// isGateway reports whether the group has an address on a backend's subnet, and
// the clients come to it on another.
func (c *converter) isGateway(g *group, front, backend netip.Addr) bool {
	for bits := range backend.BitLen() {
		if subnet := netip.PrefixFrom(backend, bits).Masked(); g != nil && c.subnets[subnet] == g && !subnet.Contains(front) {
			return true
		}
	}
	return false
}

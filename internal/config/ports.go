package config

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
)

// Schedulers are the IPVS schedulers that come with Linux.
var Schedulers = []string{"rr", "wrr", "lc", "wlc", "lblc", "lblcr", "sh", "mh", "dh", "fo", "ovf", "sed", "nq", "twos"}

type portKey struct {
	port     uint16
	protocol Protocol
}

func (k portKey) String() string { return fmt.Sprintf("%d/%s", k.port, k.protocol) }

func (p Port) key() portKey { return portKey{p.Port, p.Protocol} }

// PortAddrs returns those of the group's addresses that carry its ports. A link-local
// address does not, since its clients' packets cannot leave their link.
func (g Group) PortAddrs() []netip.Addr {
	var addrs []netip.Addr
	for _, a := range g.Addresses {
		if !a.Addr.IsLinkLocalUnicast() {
			addrs = append(addrs, a.Addr)
		}
	}
	return addrs
}

func (r *reader) ports(list *value, g Group) []Port {
	seen := map[portKey]*value{}
	if g.Mode == Host {
		seen = r.hostPorts // all such groups share the hosts' own addresses
	}
	var ports []Port
	for _, v := range list.entries() {
		p := r.readPort(v, g)
		switch first := seen[p.key()]; {
		case p.Port == 0:
		case first != nil:
			r.fail(v, "an address can balance each port once", "%s is already in %s, at %s", p.key(), first.path, first.from(v.position))
		case g.Mode == Host && p.Port == r.cfg.Cluster.Port:
			r.fail(v, "choose another port, or change cluster.port", "%d is the port that the hosts gossip on", p.Port)
		default:
			seen[p.key()] = v
			ports = append(ports, p)
		}
	}
	if len(ports) > 0 && len(g.Addresses) > 0 && len(g.PortAddrs()) == 0 {
		r.fail(list, "add another address, or delete the ports", "a link-local address cannot be balanced, and the group has no other")
	}
	return ports
}

func (r *reader) readPort(v *value, g Group) Port {
	f := fields{byKey: map[string]*value{"port": v}} // a bare number
	if v.kind == mapKind {
		f = r.fields(v, portShape)
	} else if strings.ContainsAny(v.text, "/:") {
		r.fail(v, "write it like {port: 514, protocol: udp, backends: {port: 5514}}", "%s is not a port", quote(v.text))
		return Port{}
	}
	if f.lacks("port") {
		r.fail(v, "write it like {port: 443}", "the entry has no port")
	}
	p := Port{
		Port:      r.port(f.get("port"), 0),
		Protocol:  keyword(&r.report, f.get("protocol"), TCP, TCP, UDP),
		Forward:   keyword(&r.report, f.get("forward"), NAT, NAT, Direct),
		Members:   g.Hosts,
		Scheduler: "rr",
	}
	p.MemberPort = p.Port
	if text, ok := r.text(f.get("scheduler")); ok {
		name := strings.TrimPrefix(strings.ToLower(text), modulePrefix)
		if r.validName(f.get("scheduler"), name, schedulerName, "give IPVS's short name, such as rr, wrr, lc or sh") {
			p.Scheduler = name
			if !slices.Contains(Schedulers, name) && !slices.Contains(r.cfg.Balancer.Modules, modulePrefix+name) {
				r.warn(f.get("scheduler"), "Linux has no scheduler %s, only %s; for one of your own, list it in balancer.modules", name, joinWords(Schedulers, "and"))
			}
		}
	}
	if v := f.get("persistence"); !isOff(v) {
		p.Persistence = r.seconds(v, 0, 0, 30*day)
	}
	switch check := f.get("check"); {
	case check == nil && p.Protocol == TCP, isWord(check, "tcp"):
		p.Check = new(defaultCheck())
	case check != nil && !isOff(check):
		if entries := check.entries(); len(entries) == 1 {
			check = entries[0]
		}
		p.Check = new(r.check(check, g, &p))
	}
	before := r.failures
	r.readBackends(f.get("backends"), &p, g)
	if v := f.get("masquerade"); v != nil {
		p.KeepsClient = r.keepsClient(v, p.Forward)
		if p.KeepsClient && r.failures == before {
			r.checkReplies(v, p, g)
		}
	}

	if p.Forward == Direct && g.Mode == Host {
		r.fail(f.get("forward"), "use nat", "direct needs a virtual address that the backends accept, and mode host has none")
	}
	if p.Forward == Direct && g.Quorum {
		r.fail(f.get("forward"), "use nat", "a group with quorum: true cannot forward direct, since the backends would answer from the address with no fence")
	}
	if r.cfg.Balancer.Engine == EngineNftables {
		if !slices.Contains([]string{"rr", "wrr", "sh"}, p.Scheduler) {
			r.fail(f.get("scheduler"), "use rr, wrr or sh, or set balancer.engine to ipvs", "the nftables engine has no scheduler %s", p.Scheduler)
		}
		if p.Forward == Direct {
			r.fail(f.get("forward"), "use nat, or set balancer.engine to ipvs", "the nftables engine cannot forward direct")
		}
	}
	return p
}

func (r *report) keepsClient(v *value, forward Forward) bool {
	masquerade := r.boolean(v)
	if masquerade && forward == Direct {
		r.fail(v, "delete it, or use forward: nat", "forward: direct always keeps the client's address")
	}
	return !masquerade && forward == NAT
}

// checkReplies looks for reasons why, with no masquerade, a backend's replies would
// miss the host that forwarded the connection.
func (r *reader) checkReplies(masquerade *value, p Port, g Group) {
	ownHosts := len(p.Backends) == 0 && p.Members.String() == g.Hosts.String()
	alone := len(r.cfg.Cluster.Peers) == 0 && !r.cfg.Cluster.Discover
	oneNamed := len(g.Hosts.Nodes) == 1 && !strings.ContainsAny(g.Hosts.Nodes[0], "*?[")
	switch {
	case alone || oneNamed:
	case g.Mode == Host && ownHosts:
		r.fail(masquerade, "delete it, or use a virtual address", "in mode host, the group's hosts cannot route their replies through each other")
	case g.Mode != Together:
		r.warn(masquerade, "in mode %s several hosts forward this port, and a backend must route each reply through the right one; use mode together", g.Mode)
	case ownHosts:
		r.warn(masquerade, "the backends are the group's own hosts, so each standby must route its replies through the holder; forward: direct needs no such route")
	}
}

func (r *reader) readBackends(v *value, p *Port, g Group) {
	isAddress := func(item *value) bool { return strings.EqualFold(item.key, "address") }
	switch {
	case v == nil:
	case v.kind == mapKind && !slices.ContainsFunc(v.items, isAddress):
		f := r.fields(v, membersShape)
		if h := r.hosts(f); len(h.Roles)+len(h.Nodes)+len(h.Selector) > 0 {
			p.Members = h
		}
		p.MemberPort = r.port(f.get("port"), p.Port)
		r.checkBackendPort(f.get("port"), p, p.MemberPort)
	case len(v.entries()) == 0:
		r.fail(v, "list some, or delete the line to use the group's own hosts", "is empty")
	default:
		r.readBackendList(v, p, g)
	}
}

func (r *reader) readBackendList(list *value, p *Port, g Group) {
	before := r.failures
	served := map[string]bool{}
	for _, a := range g.PortAddrs() {
		served[family(a)] = true
	}
	seen := map[netip.AddrPort]bool{}
	for _, v := range list.entries() {
		b, ok := r.backend(v, p.Port)
		addr := b.Addr.Addr()
		loopback := addr.IsLoopback() && !addr.Is4In6()
		switch {
		case !ok:
		case loopback && !b.Backup:
			r.fail(v, "give the address that other hosts reach it on; only for a backup does this mean the holder", "%s is %s", addr, unusable(addr))
		case !loopback && unusable(addr) != "":
			r.fail(v, "give the address that other hosts reach it on", "%s is %s", addr, unusable(addr))
		case seen[b.Addr]:
			r.fail(v, "list it once, with a weight", "%s is listed twice", b.Addr)
		case len(served) > 0 && !served[family(addr)]:
			r.fail(v, "the kernel forwards only within a family", "%s is %s, but the group has no %[2]s address that can be balanced", addr, family(addr))
		case r.claimed[addr].group == g.Name && b.Addr.Port() == p.Port:
			r.fail(v, "give the backend's own address", "%s is the balanced port itself", b.Addr)
		default:
			r.checkBackendPort(v, p, b.Addr.Port())
			seen[b.Addr] = true
			p.Backends = append(p.Backends, b)
		}
	}
	if r.failures == before {
		r.warnOfBackends(list, *p, served)
	}
}

// warnOfBackends looks for a valid list that does not do what it seems to. served
// is the families of the group's addresses.
func (r *report) warnOfBackends(list *value, p Port, served map[string]bool) {
	uneven := false
	for _, name := range []string{"IPv4", "IPv6"} {
		var regular, backups []Backend
		for _, b := range p.Backends {
			switch {
			case family(b.Addr.Addr()) != name:
			case b.Backup:
				backups = append(backups, b)
			default:
				regular = append(regular, b)
			}
		}
		switch {
		case len(regular) > 0:
		case len(backups) > 0:
			r.warn(list, "every %s backend is a backup, so port %d always uses them", name, p.Port)
		case served[name]:
			r.warn(list, "none is %s, so port %d refuses clients on the group's %[1]s addresses", name, p.Port)
		}
		uneven = uneven || weightsDiffer(regular) || weightsDiffer(backups)
	}
	if uneven && (p.Scheduler == "rr" || p.Scheduler == "lc") {
		r.warn(list, "scheduler %s ignores weights; use w%[1]s", p.Scheduler)
	}
}

// weightsDiffer leaves out weight 0, which every scheduler obeys.
func weightsDiffer(backends []Backend) bool {
	weights := map[int]bool{}
	for _, b := range backends {
		if b.Weight > 0 {
			weights[b.Weight] = true
		}
	}
	return len(weights) > 1
}

func (r *report) backend(v *value, defaultPort uint16) (Backend, bool) {
	const hint = "write it like 192.0.2.21:8080 or [2001:db8::21]:8080; to pick members, write backends: {role: worker}"
	f := fields{byKey: map[string]*value{"address": v}}
	if v.kind == mapKind {
		f = r.fields(v, backendShape)
	}
	if f.lacks("address") {
		r.fail(v, hint, "the entry has no address")
	}
	weight := r.integer(f.get("weight"), 1, 0, math.MaxUint16)
	port, backup := r.port(f.get("port"), 0), r.boolean(f.get("backup"))
	e, ok := r.endpoint(f.get("address"), hint)
	switch {
	case !ok:
	case !e.addr.IsValid():
		r.fail(v, hint, "%s is not an IP address", quote(f.get("address").text))
	case port != 0 && e.port != 0 && port != e.port:
		r.fail(v, "give the port once", "the entry has ports %d and %d", e.port, port)
	default:
		return Backend{Addr: netip.AddrPortFrom(e.addr, cmp.Or(port, e.port, defaultPort)), Weight: weight, Backup: backup}, true
	}
	return Backend{}, false
}

func (r *report) checkBackendPort(v *value, p *Port, port uint16) {
	if p.Forward == Direct && p.Port != 0 && port != p.Port {
		r.fail(v, "use the same port, or forward: nat", "forward: direct cannot change the port from %d to %d", p.Port, port)
	}
}

func family(addr netip.Addr) string {
	if addr.Is4() {
		return "IPv4"
	}
	return "IPv6"
}

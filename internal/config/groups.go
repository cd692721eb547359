package config

import (
	"math"
	"net/netip"
	"path"
	"slices"
	"strings"

	"vipd/internal/order"
)

const maxGroups = 1024

const noHolderInModeHost = "a group in mode host has no holder and no standby"

func (r *reader) readGroups(v *value) {
	if v != nil && v.null {
		r.err.starter = true
	}
	if !r.is(v, mapKind, `write each group as "name:", with its keys indented beneath`) {
		return
	}
	if len(v.items) > maxGroups {
		r.fail(v, "one group can have many addresses", "has %d groups, and the limit is %d", len(v.items), maxGroups)
		return
	}
	r.claimed, r.hostPorts = map[netip.Addr]claim{}, map[portKey]*value{}
	r.macs, r.routes = map[MAC][]macUse{}, map[routeKey]*value{}
	for _, item := range v.items {
		if item.kind != mapKind && slices.Contains(groupShape.keys, strings.ToLower(item.key)) {
			r.fail(item, "indent it beneath a group's name", "this key of a group stands where a group's name should")
			continue
		}
		r.cfg.Groups = append(r.cfg.Groups, r.readGroup(item))
	}
	order.Sort(r.cfg.Groups, func(a, b Group) int { return strings.Compare(a.Name, b.Name) })
	r.warnOfOwnAddresses()
}

func (r *reader) readGroup(v *value) Group {
	r.validName(v, v.key, groupName, "")
	if _, err := netip.ParseAddr(v.key); err == nil {
		r.fail(v, "name the group, and list the address under addresses", "a group's name cannot be an address")
	}
	f := r.fields(v, groupShape)
	pool, usualMode := r.boolean(f.get("kubernetes")), Together
	if pool {
		usualMode = Spread
	}
	before := r.failures
	mode := keyword(&r.report, f.get("mode"), usualMode, Together, Spread, PerNode, Host, Anycast)
	modeKnown := r.failures == before
	g := Group{
		Name:       v.key,
		Mode:       mode,
		Hosts:      r.hosts(f),
		Interface:  r.name(f.get("interface"), linkName),
		Priority:   r.priority(f.get("priority")),
		IfAllFail:  keyword(&r.report, f.get("if_all_fail"), Hold, Hold, Release),
		Egress:     r.boolean(f.get("egress")),
		User:       r.user(f.get("user")),
		Primary:    r.boolean(f.get("primary")),
		Quorum:     r.boolean(f.get("quorum")),
		Bulk:       r.boolean(f.get("bulk")),
		Kubernetes: pool,
		Routed:     r.boolean(f.get("routed")),
		BGP:        r.routeAttributes(f.get("bgp")),
	}
	mac := r.macChoice(f.get("mac"), macChoice{})
	g.MAC = mac.String()
	g.PriorityHosts = priorityHosts(f.get("priority"))
	if preempt := f.get("preempt"); isWord(preempt, "true", "yes", "on") {
		r.fail(preempt, "say how long a host must be eligible first, such as 30s, or 0 for at once", "needs a duration")
	} else if preempt != nil && !isOff(preempt) {
		g.Preempts, g.Preempt = true, r.duration(preempt, 0, 0, 365*day)
	}

	addresses := f.get("addresses")
	switch listed := len(addresses.entries()) > 0; {
	case g.Mode == Host && listed:
		r.fail(addresses, "delete them, or choose another mode", "a group in mode host serves on each host's own address, so it has no addresses")
	case listed:
		g.Addresses = r.addresses(addresses, g, mac)
	case g.Mode != Host && modeKnown && (addresses != nil || f.lacks("addresses")):
		r.fail(v, "add addresses: [192.0.2.10] or mode: host, and see whether the file is cut off", "has no addresses")
	}
	if g.Mode == Host && g.Egress {
		r.fail(f.get("egress"), "delete it, or choose another mode", "a group in mode host holds no address to send from")
	}

	for _, key := range []string{"mac", "routes", "rules", "on_standby"} {
		if g.Mode == Host && len(f.get(key).entries()) > 0 {
			r.fail(f.get(key), "delete it, or choose another mode", noHolderInModeHost)
		}
	}

	for _, item := range f.get("checks").entries() {
		g.Checks = append(g.Checks, r.check(item, g, nil))
	}
	g.OnAcquire, g.OnRelease, g.OnStandby = r.hooks(f.get("on_acquire")), r.hooks(f.get("on_release")), r.hooks(f.get("on_standby"))
	g.Routes = r.readRoutes(f.get("routes"), g)
	g.Rules = r.readRules(f.get("rules"), g.Routes)
	g.Ports = r.ports(f.get("ports"), g)
	g.Connections = r.connections(f.get("connections"), g)
	r.readRouted(&g, f)
	if g.Bulk {
		r.checkBulk(g, f)
	}
	if g.Quorum {
		r.checkQuorum(g, f)
	}
	if g.Primary {
		g.IfAllFail = Release
		r.checkPrimary(g, f)
	} else if pool {
		r.checkPool(g, f)
	}
	return g
}

// connections needs the group's mode and ports.
func (r *report) connections(v *value, g Group) Connections {
	choice := keyword(r, v, Reset, Reset, Keep, Leave)
	if choice != Keep {
		return choice
	}
	if g.Mode == Host {
		r.fail(v, "delete it, or choose another mode", "a group in mode host has no address that moves, so no other host can keep its connections")
	}
	for _, p := range g.Ports {
		if p.Forward == Direct {
			r.warn(v, "port %s has forward: direct, so a move resets its connections; only forward: nat can keep them", p.key())
		}
	}
	return choice
}

func (r *report) hosts(f fields) Hosts {
	for _, key := range []string{"role", "nodes", "selector"} {
		// An empty list more often comes from a broken template than it means every host.
		if v := f.get(key); v != nil && (v.kind == listKind || v.kind == mapKind) && len(v.items) == 0 {
			r.fail(v, "to allow any host, delete the line", "is empty")
		} else if isWord(v, "any") {
			r.warn(v, `"any" is taken as a name; to allow any host, delete the line`)
		}
	}
	h := Hosts{Roles: r.names(f.get("role"), roleName), Nodes: r.names(f.get("nodes"), hostGlob)}
	for _, glob := range h.Nodes {
		if _, err := path.Match(glob, ""); err != nil {
			r.fail(f.get("nodes"), "write it like lb-*, lb-? or 'lb-[1-3]'", "%s is not a valid glob", quote(glob))
		}
	}
	for _, v := range f.get("selector").entries() {
		h.Selector = append(h.Selector, r.selector(v)...)
	}
	h.Selector = h.Selector.sorted()
	return h
}

func (r *report) selector(v *value) Selector {
	const hint = "write it like {site: tor1} or site=tor1,pool in (a,b),!spare"
	if v.kind != mapKind {
		text, ok := r.text(v)
		if !ok {
			return nil
		}
		s, err := ParseSelector(text)
		if err != nil {
			r.fail(v, hint, "%v", err)
		}
		return s
	}
	var s Selector
	for _, label := range v.items {
		switch {
		case !r.validLabelKey(label):
		case label.kind == mapKind || label.key == "matchExpressions":
			r.fail(label, hint, "needs a label's value, or a list of them")
		case label.kind != brokenKind && label.text == "" && len(label.items) == 0:
			r.fail(label, "give the value that the label must have", "the selector's value is empty")
		default:
			var values []string
			for _, item := range label.entries() {
				values = append(values, r.labelValue(item))
			}
			s = append(s, Requirement{Key: label.key, Values: sortedSet(values)})
		}
	}
	return s
}

// priority returns this host's number.
func (r *reader) priority(v *value) int {
	read := func(v *value) int { return r.integer(v, 0, math.MinInt32, math.MaxInt32) }
	priority, near := byHost(r, v, "write it like {m1: 100, m2: 50}", read)
	if near != nil {
		r.warn(near, "this host's name is %s, so its priority is 0", r.cfg.Node.Name)
	}
	return priority
}

// byHost reads one value for all hosts, or a map by host name, and returns this host's.
// If the map lacks this host, near is an entry that differs from its name only by a domain.
func byHost[T any](r *reader, v *value, hint string, read func(*value) T) (own T, near *value) {
	if v == nil || v.kind != mapKind {
		return read(v), nil
	}
	name, listed := r.cfg.Node.Name, false
	for _, host := range v.items {
		if !r.validName(host, host.key, hostName, hint) {
			continue
		}
		entry := read(host)
		if strings.EqualFold(host.key, name) {
			own, listed = entry, true
		} else if differByDomain(host.key, name) {
			near = host
		}
	}
	if listed {
		return own, nil
	}
	return own, near
}

func priorityHosts(v *value) (names []string) {
	if v != nil && v.kind == mapKind {
		for _, host := range v.items {
			names = append(names, host.key)
		}
	}
	return names
}

// differByDomain reports whether one of two different names is the other without its domain.
func differByDomain(a, b string) bool {
	return strings.EqualFold(firstLabel(a), b) || strings.EqualFold(a, firstLabel(b))
}

func firstLabel(name string) string {
	first, _, _ := strings.Cut(name, ".")
	return first
}

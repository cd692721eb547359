package config

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
)

// maxRoutes is for all groups together. It applies to routes, and again to rules.
const maxRoutes = 4096

// firstRulePriority numbers the rules that give no priority, so that they keep the file's
// order. Even the last comes before the main table's rule, which is 32766.
const firstRulePriority = 28000

// The kernel's tables that have names.
const (
	defaultTable = 253
	MainTable    = 254
	localTable   = 255
)

// Route is a route that only a holder has. It has a Via, an Interface, or both.
type Route struct {
	To        netip.Prefix
	Via       netip.Addr
	Interface string
	Table     uint32
	Metric    uint32 // 0 puts it before the host's own routes
	Source    netip.Addr
}

// String writes the route as ip route does.
func (r Route) String() string {
	text := r.To.String()
	if r.Via.IsValid() {
		text += " via " + r.Via.String()
	}
	if r.Interface != "" {
		text += " dev " + r.Interface
	}
	if r.Source.IsValid() {
		text += " src " + r.Source.String()
	}
	if r.Metric != 0 {
		text += fmt.Sprintf(" metric %d", r.Metric)
	}
	if r.Table != MainTable {
		text += fmt.Sprintf(" table %d", r.Table)
	}
	return text
}

// Rule is a policy rule that only a holder has. From and To are both set, and of one family.
type Rule struct {
	From, To netip.Prefix
	Table    uint32
	Priority uint32
}

// String writes the rule as ip rule does.
func (r Rule) String() string {
	text := "from " + r.From.String()
	if r.To.Bits() > 0 {
		text += " to " + r.To.String()
	}
	return text + fmt.Sprintf(" table %d priority %d", r.Table, r.Priority)
}

// routeKey is what tells one route of a group from another.
type routeKey struct {
	group         string
	to            netip.Prefix
	table, metric uint32
}

func (r *reader) readRoutes(list *value, g Group) (routes []Route) {
	for _, v := range list.entries() {
		if len(r.routes) == maxRoutes {
			r.fail(v, "the limit is for all groups together", "goes past the limit of %d routes", maxRoutes)
			break
		}
		route, ok := r.route(v, g)
		key := routeKey{g.Name, route.To, route.Table, route.Metric}
		switch first := r.routes[key]; {
		case !ok:
		case first != nil:
			r.fail(v, "give one of them another metric", "the group already has a route to %s in this table, at %s", route.To, first.from(v.position))
		default:
			r.routes[key], routes = v, append(routes, route)
		}
	}
	return routes
}

func (r *report) route(v *value, g Group) (Route, bool) {
	const hint = "write it like {to: default, via: 203.0.113.1}"
	before := r.failures
	if !r.is(v, mapKind, hint) {
		return Route{}, false
	}
	f := r.fields(v, routeShape)
	route := Route{
		Via: r.hostAddr(f.get("via")), Source: r.hostAddr(f.get("source")), Interface: r.name(f.get("interface"), linkName),
		Table: r.table(f.get("table")), Metric: uint32(r.integer(f.get("metric"), 0, 0, math.MaxInt32)),
	}
	if route.To = r.network(f.get("to")); isWord(f.get("to"), "default") {
		route.To = everywhere(route.Via, route.Source)
	}
	isVia := func(a Address) bool {
		return a.Addr == route.Via && (!a.Addr.IsLinkLocalUnicast() || a.Interface == route.Interface)
	}
	switch {
	case r.failures > before || len(f.excused) > 0:
	case f.lacks("to"):
		r.fail(v, hint, `the route has no "to"`)
	case f.lacks("via") && f.lacks("interface"):
		r.fail(v, hint, "the route needs via, interface or both")
	case !sameFamily(route.To.Addr(), route.Via), !sameFamily(route.To.Addr(), route.Source):
		r.fail(v, "write one route for each family", "the route mixes IPv4 and IPv6")
	case route.Via.Is6() && route.Via.IsLinkLocalUnicast() && route.Interface == "":
		r.fail(f.get("via"), "name the link in the route's interface", "%s is a link-local address, so any link could have it", route.Via)
	case slices.ContainsFunc(g.Addresses, func(a Address) bool { return a.FromBlock && isVia(a) }):
		r.fail(f.get("via"), "for the lower address of a /31 or /127, write it with no length, and add a route to the router with only an interface",
			"%s is one of the group's addresses, since an entry with a network's first address is a whole block", route.Via)
	case slices.ContainsFunc(g.Addresses, isVia):
		r.fail(f.get("via"), "give the next router's address", "%s is the holder itself", route.Via)
	default:
		return route, true
	}
	return route, false
}

func (r *reader) readRules(list *value, routes []Route) (rules []Rule) {
	for _, v := range list.entries() {
		if r.ruleCount++; r.ruleCount > maxRoutes {
			r.fail(v, "the limit is for all groups together", "goes past the limit of %d rules", maxRoutes)
			break
		}
		switch rule, ok := r.rule(v); {
		case !ok:
		case slices.Contains(rules, rule):
			r.fail(v, "list each rule once", "the group already has this rule")
		default:
			rules = append(rules, rule)
			r.warnOfDivertedGossip(v, rule, routes)
		}
	}
	for i := range rules {
		rules[i].Priority = cmp.Or(rules[i].Priority, uint32(firstRulePriority+i))
	}
	return rules
}

// warnOfDivertedGossip finds a rule that sends what one peer says to another through a router.
func (r *reader) warnOfDivertedGossip(v *value, rule Rule, routes []Route) {
	const enough = 16 // hosts share a subnet or a few, and the work grows with the square
	peers := r.cfg.Cluster.Peers[:min(len(r.cfg.Cluster.Peers), enough)]
	for _, to := range peers {
		fromAnother := func(from Peer) bool { return from.Addr != to.Addr && rule.From.Contains(from.Addr) }
		if rule.Table == MainTable || !rule.To.Contains(to.Addr) || !slices.ContainsFunc(peers, fromAnother) {
			continue
		}
		var best Route
		for _, route := range routes {
			if route.Table == rule.Table && route.To.Contains(to.Addr) && route.To.Bits() > best.To.Bits() {
				best = route
			}
		}
		if best.Via.IsValid() {
			r.warn(v, "the holder would send its gossip for %s to %s; leave the hosts out of the rule, or give table %d a route to them", to.Addr, best.Via, rule.Table)
			return
		}
	}
}

func (r *report) rule(v *value) (Rule, bool) {
	const hint = "write it like {from: 192.0.2.0/24, table: 100}"
	before := r.failures
	if !r.is(v, mapKind, hint) {
		return Rule{}, false
	}
	f := r.fields(v, ruleShape)
	rule := Rule{
		From: r.network(f.get("from")), To: r.network(f.get("to")),
		Table: r.table(f.get("table")), Priority: uint32(r.integer(f.get("priority"), 0, 1, math.MaxInt32)),
	}
	all := everywhere(rule.From.Addr(), rule.To.Addr())
	switch {
	case r.failures > before || len(f.excused) > 0:
	case !rule.From.IsValid() && !rule.To.IsValid():
		r.fail(v, "for all traffic of a family, write from: 0.0.0.0/0 or from: ::/0", `the rule needs a network in "from" or "to"`)
	case f.lacks("table"):
		r.fail(v, hint, "the rule has no table")
	case !sameFamily(all.Addr(), rule.From.Addr()), !sameFamily(all.Addr(), rule.To.Addr()):
		r.fail(v, "write one rule for each family", "the rule mixes IPv4 and IPv6")
	default:
		rule.From, rule.To = cmp.Or(rule.From, all), cmp.Or(rule.To, all)
		return rule, true
	}
	return rule, false
}

// everywhere is ::/0 if any of the addresses is IPv6, and else 0.0.0.0/0.
func everywhere(addrs ...netip.Addr) netip.Prefix {
	if slices.ContainsFunc(addrs, netip.Addr.Is6) {
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
}

// sameFamily is true too where other is not set.
func sameFamily(addr, other netip.Addr) bool { return !other.IsValid() || other.Is4() == addr.Is4() }

// network reads a network or one address. The words default and all give the zero
// value, since they name no family.
func (r *report) network(v *value) netip.Prefix {
	const hint = "write it like 198.51.100.0/24, 198.51.100.7 or 2001:db8::/32"
	text, ok := r.text(v)
	if !ok || isWord(v, "default") || isWord(v, "all") && strings.EqualFold(v.key, "from") {
		return netip.Prefix{}
	}
	host, _, hasLength := strings.Cut(text, "/")
	addr, err := parseAddr(host)
	if err != nil {
		r.fail(v, hint, "%v", err)
		return netip.Prefix{}
	}
	if !hasLength {
		return netip.PrefixFrom(addr, addr.BitLen())
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		r.fail(v, hint, "%s is not a network", quote(text))
	} else if network != network.Masked() {
		r.fail(v, fmt.Sprintf("write %s for the network, or %s for one address", network.Masked(), addr), "%s has host bits set", network)
	}
	return network
}

// hostAddr reads an address that some machine could have.
func (r *report) hostAddr(v *value) netip.Addr {
	const hint = "give one address, with no prefix length"
	text, ok := r.text(v)
	if !ok {
		return netip.Addr{}
	}
	addr, err := parseAddr(text)
	if err != nil {
		r.fail(v, hint, "%v", err)
	} else if why := unusable(addr); why != "" && !addr.IsLinkLocalUnicast() {
		r.fail(v, "give a machine's address, or delete the key", "%s is %s", addr, why)
	}
	return addr
}

func (r *report) table(v *value) uint32 {
	switch {
	case isWord(v, "main"):
		return MainTable
	case isWord(v, "default"):
		return defaultTable
	case isWord(v, "local", fmt.Sprint(localTable)):
		r.fail(v, "use another table", "the local table is the kernel's own")
	case v != nil && v.kind == scalarKind && !v.null && !bareNumber.MatchString(v.text):
		r.fail(v, "give its number, which is in /etc/iproute2/rt_tables", "%s is not a table's number, or main", quote(v.text))
	default:
		return uint32(r.integer(v, MainTable, 1, math.MaxInt32))
	}
	return MainTable
}

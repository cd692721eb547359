package keepalived

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"vipd/internal/config"
)

// A view is a group as one host has it.
type view struct {
	*group
	host string
}

// merge makes one site of the hosts' own. Groups are matched by their addresses,
// since hosts need not agree on an instance's name.
func (im *importer) merge(sites []*site, others *site) *site {
	merged := &site{mail: im.mergeMail(append(slices.Clone(sites), others))}
	var sets [][]view
	setOf := map[netip.Addr]int{}
	addShared := func(s *site) {
		merged.peers = append(merged.peers, s.peers...)
		if merged.discovers() && merged.bind != s.bind {
			merged.bind = "" // each host finds its own
		} else if !merged.discovers() {
			merged.multicastAt, merged.bind = s.multicastAt, s.bind
		}
		merged.refresh, merged.rate = least(merged.refresh, s.refresh), least(merged.rate, s.rate)
	}
	if others != nil {
		addShared(others)
	}
	for _, s := range sites {
		addShared(s)
		for _, g := range s.groups {
			if i, ok := g.among(setOf); ok {
				sets[i] = append(sets[i], view{g, s.host})
				continue
			}
			for _, addr := range g.identity() {
				setOf[addr] = len(sets)
			}
			sets = append(sets, []view{{g, s.host}})
		}
	}
	merged.peers = sortedSet(merged.peers)

	unnamed := make([]*group, len(sets))
	if others != nil {
		for _, g := range others.groups {
			if i, ok := g.among(setOf); ok {
				unnamed[i] = g
			} else {
				im.notes.add(ToDo, g.at, g.origin, "Only hosts that no condition names have it, so it is left out. Name every host: `vipd import keepalived a=FILE b=FILE`.")
			}
		}
	}
	taken := map[string]bool{}
	for i, views := range sets {
		g := im.mergeGroup(views, unnamed[i], len(sites) > 1 || others != nil)
		if unnamed[i] == nil && len(g.priorities) > 0 && (len(sites) == 1 || len(views) < len(sites)) {
			for _, p := range g.priorities {
				g.nodes = append(g.nodes, p.host)
			}
		}
		if len(g.addresses) == 0 { // mode host has no holder to prefer
			g.priorities = nil
		}
		g.name = uniqueName(g.name, taken)
		merged.groups = append(merged.groups, g)
	}
	return merged
}

// identity returns the group's addresses. The zero address stands for mode host.
func (g *group) identity() []netip.Addr {
	addrs := make([]netip.Addr, max(1, len(g.addresses)))
	for i, a := range g.addresses {
		addrs[i] = a.addr
	}
	return addrs
}

func (g *group) among(setOf map[netip.Addr]int) (int, bool) {
	for _, addr := range g.identity() {
		if i, ok := setOf[addr]; ok {
			return i, true
		}
	}
	return 0, false
}

// mergeGroup follows the first host, and reports where others differ. unnamed is
// the group as the hosts that no condition names have it, or nil.
func (im *importer) mergeGroup(views []view, unnamed *group, byHost bool) *group {
	g := new(*views[0].group)
	if !byHost {
		if g.priorityAt.Line > 0 {
			im.notes.add(ToDo, g.priorityAt, "priority",
				"The number is this host's, and in a shared file it prefers nobody. Write `priority: {lb1: 150, lb2: 100}`, "+
					"or import every host's file at once: `vipd import keepalived lb1=FILE lb2=FILE`.")
		}
		return g
	}

	// Hosts outside a priority map get 0, so what they had becomes the zero. There
	// are such hosts if the file gives them a priority, or names only one host.
	zero, rivals := 0, slices.Clone(views)
	switch {
	case unnamed == nil || len(g.addresses) == 0:
	case unnamed.priorityAt.Line > 0 || len(views) == 1:
		zero, rivals = unnamed.priority, append(rivals, view{group: unnamed})
		im.notes.add(Changed, cmp.Or(unnamed.priorityAt, unnamed.at), "priority", "Hosts that the map does not name have 0, so the others are lowered by %d to keep their order.", zero)
	case slices.ContainsFunc(views, func(v view) bool { return v.priority < unnamed.priority }):
		im.notes.add(Changed, unnamed.at, "priority", "A host that no condition names had %d, and now has 0. If there is one, add it to the map.", unnamed.priority)
	}
	for _, v := range views {
		if !slices.ContainsFunc(g.priorities, func(p hostPriority) bool { return strings.EqualFold(p.host, v.host) }) {
			g.priorities = append(g.priorities, hostPriority{v.host, v.priority - zero})
		}
	}
	// Only the preferred host's setting decides whether an address comes back.
	best := slices.MaxFunc(rivals, func(a, b view) int { return cmp.Compare(a.priority, b.priority) })
	g.preempts, g.preemptDelay = best.preempts, best.preemptDelay
	g.priorityByHost = priorityByHost(views, rivals[len(rivals)-1].priority)

	if unnamed != nil && len(views) == 1 {
		views = append(views, view{unnamed, "other hosts"})
	}
	g.addresses = slices.Clone(g.addresses)
	for _, v := range views[1:] {
		links := map[netip.Addr]string{}
		for _, a := range v.addresses {
			links[a.addr] = a.link
		}
		for i, a := range g.addresses {
			switch link := links[a.addr]; {
			case link == "" || a.link == "" || link == a.link:
			case a.addr.IsLinkLocalUnicast():
				im.notes.add(ToDo, g.at, "the interface of "+a.addr.String(),
					"It differs between hosts, and a link-local address needs one. The YAML follows %s. Give each other host its own `addresses` in a drop-in.", views[0].host)
			default:
				g.addresses[i].link = ""
				im.notes.add(Changed, g.at, "interfaces of "+g.name,
					"They differ between hosts, so none is named and vipd finds the link on the address's subnet. If there is none, set `interface` in each host's drop-in.")
			}
		}
		if keys := differences(views[0].group, v.group); len(keys) > 0 {
			im.notes.add(ToDo, v.at, v.name+" on "+v.host,
				"It differs in %s, and the YAML follows %s. Choose one, or give the host a drop-in in /etc/vipd.d.", some(keys), views[0].host)
		}
	}
	return g
}

func differences(a, b *group) (keys []string) {
	macs := func(g *group) map[netip.Addr]config.MAC {
		all := map[netip.Addr]config.MAC{}
		for _, a := range g.addresses {
			all[a.addr] = a.mac
		}
		return all
	}
	samePort := func(x, y port) bool { return x.portSettings == y.portSettings && slices.Equal(x.backends, y.backends) }
	for key, same := range map[string]bool{
		"addresses":   maps.Equal(macs(a), macs(b)),
		"connections": a.keeps == b.keeps,
		"checks":      slices.Equal(a.checks, b.checks) && a.releaseOnFail == b.releaseOnFail,
		"on_acquire":  slices.EqualFunc(a.onAcquire, b.onAcquire, slices.Equal),
		"on_release":  slices.EqualFunc(a.onRelease, b.onRelease, slices.Equal),
		"on_standby":  slices.EqualFunc(a.onStandby, b.onStandby, slices.Equal),
		"routes":      slices.Equal(a.routes, b.routes),
		"rules":       slices.Equal(a.rules, b.rules),
		"ports":       slices.EqualFunc(a.ports, b.ports, samePort),
	} {
		if !same {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

var notInName = pattern(`[^A-Za-z0-9_.-]+`)

// uniqueName makes a valid group name that is not yet taken.
func uniqueName(name string, taken map[string]bool) string {
	name = notInName().ReplaceAllString(name, "-")
	name = cmp.Or(strings.Trim(name[:min(len(name), 54)], "-_."), "vip")
	if _, err := netip.ParseAddr(name); err == nil {
		name = "vip-" + name
	}
	unique := name
	for i := 2; taken[strings.ToLower(unique)]; i++ {
		unique = fmt.Sprintf("%s-%d", name, i)
	}
	taken[strings.ToLower(unique)] = true
	return unique
}

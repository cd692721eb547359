package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/netif"
	"vipd/internal/problem"
)

// macvlan is the link that this host would make for a virtual MAC, in one family.
type macvlan struct {
	election.Link // with only its name
	parent        election.Link
	example       netip.Addr
	// sends says that traffic leaves by it too, since its parent lacks the subnet.
	sends bool
}

// virtualMACs maps the file's addresses to their virtual MACs.
func (e *exam) virtualMACs() map[netip.Addr]election.MAC {
	macs := map[netip.Addr]election.MAC{}
	for _, g := range e.cfg.Groups {
		for _, a := range g.Addresses {
			if !a.MAC.IsZero() {
				macs[a.Addr] = election.MAC(a.MAC)
			}
		}
	}
	return macs
}

func (e *exam) macvlans() (all []macvlan) {
	macs := e.virtualMACs()
	for _, l := range e.usedLinks() {
		for _, a := range slices.Concat(l.v4, l.v6) {
			if macs[a].IsZero() {
				continue
			}
			name := netif.MacvlanName(l.Name, macs[a], netif.MarkFor(e.cfg.Cluster.Port))
			i := slices.IndexFunc(all, func(m macvlan) bool { return m.Name == name && m.example.Is4() == a.Is4() })
			if i < 0 {
				i, all = len(all), append(all, macvlan{Link: election.Link{Name: name, Index: -1}, parent: l.Link, example: a})
			}
			all[i].sends = all[i].sends || !covers(l.Link, a)
		}
	}
	return all
}

// checkVirtualMACs finds the host's settings that spoil them. A daemon says so only while it holds.
func (e *exam) checkVirtualMACs() {
	all := e.macvlans()
	told := e.status != nil && slices.ContainsFunc(e.status.Problems, func(p problem.Problem) bool { return p.Kind == problem.VirtualMACFailed })
	if err := netif.CheckHostWideARP(); err != nil && !told && slices.ContainsFunc(all, func(m macvlan) bool { return m.example.Is4() }) {
		e.add(Broken, Sysctl, fmt.Sprintf("A virtual MAC may not answer ARP: %v.", err), "Set it with sysctl -w, and keep that in /etc/sysctl.d.")
	}
	forwards := slices.ContainsFunc(e.ownGroups(), func(g config.Group) bool { return len(g.Routes)+len(g.Ports) > 0 })
	for key, v6 := range map[string]bool{"bridge-nf-call-iptables": false, "bridge-nf-call-ip6tables": true} {
		i := slices.IndexFunc(all, func(m macvlan) bool { return m.parent.Bridged && m.example.Is6() == v6 })
		if forwards && i >= 0 && read("/proc/sys/net/bridge/"+key) == "1" {
			e.badSysctl(Warning, setting{"net.bridge." + key, 1}, 0, "NAT and balanced ports do not work through a virtual MAC on the bridge "+all[i].parent.Name)
		}
	}
}

// traceVirtualMACs finds the chains that name a link, and so miss what passes its macvlan.
func (e *exam) traceVirtualMACs(set *ruleset) {
	type place struct{ chain, parent string }
	reported := map[place]bool{}
	for _, m := range e.macvlans() {
		ways := map[string][]expr.MetaKey{"arrives": {expr.MetaKeyIIF, expr.MetaKeyIIFNAME}}
		if m.sends {
			ways["leaves"] = []expr.MetaKey{expr.MetaKeyOIF, expr.MetaKeyOIFNAME}
		}
		for _, c := range set.ofFamily(m.example.Is6()) {
			at := place{describeChain(c), m.parent.Name}
			for _, way := range []string{"arrives", "leaves"} {
				if !reported[at] && set.singlesOut(c, m.parent, ways[way]...) && !set.singlesOut(c, m.Link, ways[way]...) {
					reported[at] = true
					e.add(Warning, Firewall,
						fmt.Sprintf("Traffic through %s %s by %s, the link of its virtual MAC. The rules for %s in %s do not match it.", m.example, way, m.Name, m.parent.Name, at.chain),
						"Name both links in those rules, whether they accept, drop or translate. vipd status lists the links of all virtual MACs.")
				}
			}
		}
	}
}

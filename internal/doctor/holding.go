package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"vipd/election"
	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/netif"
)

// This file looks at what a holder sets up beside its addresses: virtual MACs and routes.

// virtualAddress is an address that this host would put on a virtual MAC.
type virtualAddress struct {
	addr            netip.Addr
	parent, macvlan election.Link // the second has only its name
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

// virtualAddresses has the first of each link and family. The rest would give the same findings.
func (e *exam) virtualAddresses() (all []virtualAddress) {
	macs := e.virtualMACs()
	for _, l := range e.usedLinks() {
		for _, family := range [][]netip.Addr{l.v4, l.v6} {
			if i := slices.IndexFunc(family, func(a netip.Addr) bool { return !macs[a].IsZero() }); i >= 0 {
				name := netif.MacvlanName(l.Name, macs[family[i]], netif.MarkFor(e.cfg.Cluster.Port))
				all = append(all, virtualAddress{family[i], l.Link, election.Link{Name: name, Index: -1}})
			}
		}
	}
	return all
}

// checkHolding finds what would fail once this host holds. A daemon says so only then.
func (e *exam) checkHolding() {
	if err := netif.CheckHostWideARP(); err != nil && slices.ContainsFunc(e.virtualAddresses(), func(v virtualAddress) bool { return v.addr.Is4() }) {
		e.add(Broken, Sysctl, fmt.Sprintf("A virtual MAC may not answer ARP: %v.", err), "Set it with sysctl -w, and keep that in /etc/sysctl.d.")
	}
	for _, g := range e.ownGroups() {
		for _, r := range g.Routes {
			if _, exists := e.linkNamed(r.Interface); r.Interface != "" && !exists {
				e.add(Broken, Link, fmt.Sprintf("This host cannot add the route %s of group %s: it has no such link.", r, g.Name),
					"Create the link, or correct the route's interface.")
			}
		}
	}
}

// traceVirtualMACs finds rules that accept traffic on a link, and so miss it on the macvlan.
// Doctor does not know what the address serves, so it tries a few usual ports.
func (e *exam) traceVirtualMACs(set *ruleset) {
	for _, v := range e.virtualAddresses() {
		for _, hook := range []*nftables.ChainHook{nftables.ChainHookInput, nftables.ChainHookForward} {
			for _, c := range set.hooked(hook, v.addr.Is6()) {
				missed := func(port uint16) bool {
					p := packet{v6: v.addr.Is6(), protocol: rules.Number(config.TCP), to: v.addr, toPort: port, in: v.parent}
					onParent := set.fate(c, p)
					p.in = v.macvlan
					return onParent&accepted != 0 && set.fate(c, p) == dropped
				}
				if slices.ContainsFunc([]uint16{53, 80, 443, 6443}, missed) {
					e.add(Broken, Firewall, fmt.Sprintf("Traffic for %s arrives on %s, the link of its virtual MAC. This host's firewall accepts it on %s but not there, in %s.",
						v.addr, v.macvlan.Name, v.parent.Name, describeChain(c)),
						`Give the links "vipd*" the same rules. In iptables, ufw and firewalld, that is written vipd+.`)
				}
			}
		}
	}
}

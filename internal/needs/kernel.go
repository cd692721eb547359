package needs

import (
	"fmt"
	"slices"

	"vipd/internal/config"
)

// feature is something of the kernel's that some groups need.
type feature struct {
	usedBy  func(config.Group) bool
	missing func() bool
	breaks  bool
	// problem has a %s for the first group that needs it.
	problem, fix string
}

const installModules = "Install the kernel's extra modules, and see that /etc/modprobe.d does not disable it"

func (k kernel) features(cfg *config.Config) []feature {
	return []feature{{
		usedBy: holdsAddresses, missing: k.lacksAddressMetric, breaks: true,
		problem: "Group %s needs addresses with a metric, which this kernel lacks. vipd cannot tell its own addresses without that.",
		fix:     "Use Linux 4.18 or later.",
	}, {
		usedBy: hasIPv6, missing: lacksIPv6, breaks: true,
		problem: "Group %s has an IPv6 address, and this kernel has no IPv6.",
		fix:     "Take ipv6.disable=1 off the kernel's command line, or load the module ipv6.",
	}, {
		usedBy: hasVirtualMAC, missing: func() bool { return lacksLinkKind("macvlan") }, breaks: true,
		problem: "Group %s has a virtual MAC, and this kernel lacks the module macvlan.",
		fix:     installModules + ". Or delete mac from the group.",
	}, {
		usedBy: hasBulk(ipv4), missing: lacksBridge,
		problem: "Group %s has bulk IPv4 addresses, and this kernel lacks the module bridge. They will move more slowly.",
		fix:     installModules + ". Or delete bulk from the group.",
	}, {
		usedBy: hasBulk(ipv6), missing: func() bool { return lacksNetdevExpression("dup") },
		problem: "Group %s has bulk IPv6 addresses, and this kernel lacks nftables for links, or the module nft_dup_netdev. They will move more slowly.",
		fix:     installModules + ". Or delete bulk from the group.",
	}, {
		usedBy: isRouted, missing: lacksBridge, breaks: true,
		problem: "Group %s is routed, and this kernel lacks the module bridge, which the link for its addresses needs.",
		fix:     installModules + ".",
	}, {
		usedBy: usesOwnTable(cfg, ipv4), missing: func() bool { return k.lacksRules(ipv4) }, breaks: true,
		problem: "Group %s has routed IPv4 addresses, and this kernel lacks policy routing, so it has no table for their routes.",
		fix:     "Use a kernel with the option IP_MULTIPLE_TABLES, or set announce.table to main.",
	}, {
		usedBy: usesOwnTable(cfg, ipv6), missing: func() bool { return k.lacksRules(ipv6) }, breaks: true,
		problem: "Group %s has routed IPv6 addresses, and this kernel lacks policy routing, so it has no table for their routes.",
		fix:     "Use a kernel with the option IPV6_MULTIPLE_TABLES, or set announce.table to main.",
	}, {
		usedBy: hasRules(ipv4), missing: func() bool { return k.lacksRules(ipv4) }, breaks: true,
		problem: "Group %s has IPv4 rules, and this kernel lacks policy routing, or rules with a protocol.",
		fix:     "Use Linux 4.18 or later, with the option IP_MULTIPLE_TABLES.",
	}, {
		usedBy: hasRules(ipv6), missing: func() bool { return k.lacksRules(ipv6) }, breaks: true,
		problem: "Group %s has IPv6 rules, and this kernel lacks policy routing, or rules with a protocol.",
		fix:     "Use Linux 4.18 or later, with the option IPV6_MULTIPLE_TABLES.",
	}, {
		usedBy: editsConntrack, missing: lacksConntrack, breaks: true,
		problem: "Group %s has ports or keeps connections, and this kernel lacks the module nf_conntrack_netlink. vipd can neither end nor copy forwarded connections.",
		fix:     installModules + ".",
	}, {
		usedBy: resetsConnections, missing: lacksSocketList,
		problem: "Group %s resets connections at a move, and this kernel lacks the module tcp_diag. Clients of this host's programs will time out instead.",
		fix:     installModules + ". Or set connections: leave.",
	}, {
		usedBy: resetsConnections, missing: lacksSocketDestroy,
		problem: "Group %s resets connections at a move, and this kernel lacks the option INET_DIAG_DESTROY. Sockets on this host will time out instead.",
		fix:     "Use a kernel with that option, or set connections: leave.",
	}}
}

// Kernel returns what the kernel lacks for the groups that select this host. It needs CAP_NET_ADMIN.
func Kernel(cfg *config.Config) []Lack { return runningKernel().lacks(cfg) }

func (k kernel) lacks(cfg *config.Config) (lacks []Lack) {
	groups := slices.DeleteFunc(slices.Clone(cfg.Groups), func(g config.Group) bool { return !g.FileHosts().Match(cfg.Node) })
	for _, f := range k.features(cfg) {
		if i := slices.IndexFunc(groups, f.usedBy); i >= 0 && f.missing() {
			lacks = append(lacks, Lack{f.breaks, fmt.Sprintf(f.problem, groups[i].Name), f.fix})
		}
	}
	return lacks
}

func holdsAddresses(g config.Group) bool { return g.Mode != config.Host }

func hasIPv6(g config.Group) bool {
	return slices.ContainsFunc(g.Addresses, func(a config.Address) bool { return a.Addr.Is6() })
}

func hasVirtualMAC(g config.Group) bool {
	return slices.ContainsFunc(g.Addresses, func(a config.Address) bool { return a.MAC != config.MAC{} })
}

func hasFamily(g config.Group, f family) bool {
	return slices.ContainsFunc(g.Addresses, func(a config.Address) bool { return a.Addr.Is6() == (f == ipv6) })
}

func hasBulk(f family) func(config.Group) bool {
	return func(g config.Group) bool { return g.Bulk && hasFamily(g, f) }
}

func isRouted(g config.Group) bool { return g.Routed }

func usesOwnTable(cfg *config.Config, f family) func(config.Group) bool {
	return func(g config.Group) bool {
		return g.Routed && hasFamily(g, f) && cfg.Announce.Table != config.MainTable
	}
}

func hasRules(f family) func(config.Group) bool {
	return func(g config.Group) bool {
		return slices.ContainsFunc(g.Rules, func(r config.Rule) bool { return r.From.Addr().Is6() == (f == ipv6) })
	}
}

func editsConntrack(g config.Group) bool { return len(g.Ports) > 0 || g.Connections == config.Keep }

func resetsConnections(g config.Group) bool {
	return holdsAddresses(g) && g.Connections != config.Leave
}

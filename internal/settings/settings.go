// Package settings puts the file into the terms of the election, which knows
// nothing of the file.
package settings

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/kube"
)

// From is the file as the election needs it. Only pools depend on the Node.
func From(cfg *config.Config, release string, node kube.Node) election.Settings {
	s := election.Settings{
		Name: cfg.Node.Name, Roles: cfg.Node.Roles, Labels: cfg.Node.Labels, Release: release,
		Failover: cfg.Cluster.Failover, Lease: cfg.Cluster.Lease, Discover: cfg.Cluster.Discover,
		Refresh: cfg.Announce.Refresh, Rate: cfg.Announce.Rate, Speaker: cfg.BGP.InUse,
		Voters: cfg.Cluster.Voters, Fence: cfg.Cluster.Fence,
	}
	for _, g := range cfg.Groups {
		s.Groups = append(s.Groups, Group(g, cfg, node))
	}
	if len(s.Groups) > 0 {
		s.Groups[0].Terms[dnsTerm] = describeDNS(cfg.DNS)
	}
	return s
}

// Group is one group of the file, as it applies to a host.
func Group(g config.Group, cfg *config.Config, node kube.Node) election.Group {
	out := election.Group{
		Name: g.Name, Mode: election.Mode(g.Mode), Excluded: g.Hosts.Explain(cfg.Node),
		Priority: g.Priority, Preempts: g.Preempts, Preempt: g.Preempt,
		Release: g.IfAllFail == config.Release, Primary: g.Primary, Routed: g.Routed, Quorum: g.Quorum, Terms: terms(g),
	}
	if g.Kubernetes {
		out.Pool, out.Excluded = true, node.Excludes(g, cfg)
		out.Terms["kubernetes"], out.Terms[classTerm] = "true", shorten(cfg.Kubernetes.Class)
		out.Terms[nodeTerm] = cfg.Kubernetes.Node
	}
	out.Checked = out.Excluded == "" && len(g.Checks) > 0
	if out.Checked {
		out.Terms[checksTerm] = checkKinds(g.Checks)
		for _, c := range g.Checks {
			if c.Weight > 0 {
				out.WeighEvery = max(out.WeighEvery, c.Interval)
			}
			out.OnTrial, out.Grace = out.OnTrial || c.Holding, max(out.Grace, c.Grace)
		}
	}
	for _, a := range g.Addresses {
		out.Addresses = append(out.Addresses, election.Address{Addr: a.Addr, Bits: a.Bits, Interface: a.Interface, MAC: election.MAC(a.MAC), Bulk: g.Bulk})
	}
	out.Backends = append(memberBackends(g.Ports), listedBackends(g.Ports)...)
	return out
}

// memberBackends has one entry for each choice of members, however many ports share it.
func memberBackends(ports []config.Port) (sets []election.Backends) {
	places := map[string]int{}
	for _, p := range ports {
		if len(p.Backends) > 0 {
			continue
		}
		i, known := places[p.Members.String()]
		if !known {
			i, places[p.Members.String()] = len(sets), len(sets)
			sets = append(sets, election.Backends{Include: func(r *election.Record) bool {
				return p.Members.Match(config.Node{Name: r.Name, Roles: r.Roles, Labels: r.Labels})
			}})
		}
		if p.Protocol == config.TCP && sets[i].TCPPort == 0 {
			sets[i].TCPPort = p.MemberPort
		}
	}
	return sets
}

// listedBackends has one entry for all the addresses that ports list, since any may be a member's.
func listedBackends(ports []config.Port) []election.Backends {
	listed := map[netip.Addr]uint16{}
	for _, p := range ports {
		for _, b := range p.Backends {
			tcpPort := listed[b.Addr.Addr()]
			if p.Protocol == config.TCP && tcpPort == 0 {
				tcpPort = b.Addr.Port()
			}
			listed[b.Addr.Addr()] = tcpPort
		}
	}
	if len(listed) == 0 {
		return nil
	}
	isListed := func(own netip.Prefix) bool {
		_, found := listed[own.Addr()]
		return found
	}
	include := func(r *election.Record) bool {
		return slices.ContainsFunc(r.Links, func(l election.LinkRecord) bool { return slices.ContainsFunc(l.Addrs, isListed) })
	}
	return []election.Backends{{Include: include, Listed: listed}}
}

// terms are the settings of g that should be the same on all hosts, where they
// are not the default. Links, priorities and hooks may rightly differ.
// Hosts compare only the keys in TermKeys, so a later release can add others.
func terms(g config.Group) map[string]string {
	t := map[string]string{}
	if hosts := g.Hosts.String(); hosts != (config.Hosts{}).String() {
		t["hosts"] = shorten(hosts)
	}
	if g.Preempts {
		t["preempt"] = g.Preempt.String()
	}
	if g.IfAllFail == config.Release {
		t["if_all_fail"] = string(g.IfAllFail)
	}
	if g.Primary {
		t[primaryTerm] = "true"
	}
	if g.Routed {
		t["routed"] = "true"
	}
	if g.Egress {
		t["egress"] = "true"
	}
	if g.Connections == config.Keep || g.Connections == config.Leave {
		t[connectionsTerm] = string(g.Connections)
	}
	if macs := virtualMACs(g); macs != "" {
		t["mac"] = shorten(macs)
	}
	if len(g.Ports) > 0 {
		var ports []string
		for _, p := range g.Ports {
			ports = append(ports, fmt.Sprintf("%d/%s", p.Port, p.Protocol))
		}
		t["ports"] = shorten(strings.Join(ports, " "))
	}
	return t
}

// virtualMACs lists a group's, in an order that does not depend on the file's.
func virtualMACs(g config.Group) string {
	var macs []string
	for _, a := range g.Addresses {
		if !a.MAC.IsZero() {
			macs = append(macs, a.MAC.String())
		}
	}
	slices.Sort(macs)
	return strings.Join(slices.Compact(macs), " ")
}

// TermKeys are the keys of a group's Terms that this release compares.
var TermKeys = []string{"hosts", "preempt", "if_all_fail", "egress", "mac", "ports", connectionsTerm, "kubernetes", classTerm, "routed"}

const connectionsTerm, classTerm = "connections", "kubernetes.class"

// shorten keeps a long text comparable.
func shorten(text string) string {
	const keep = 80
	if runes := []rune(text); len(runes) > keep {
		sum := sha256.Sum256([]byte(text))
		return fmt.Sprintf("%s... (digest %x)", string(runes[:keep]), sum[:4])
	}
	return text
}

// Addresses are those of all groups.
func Addresses(cfg *config.Config) election.Set {
	var all []netip.Addr
	for _, g := range cfg.Groups {
		for _, a := range g.Addresses {
			all = append(all, a.Addr)
		}
	}
	return election.NewSet(all...)
}

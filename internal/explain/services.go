package explain

import (
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/kube"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// Companion is the state of this host's vipd-kube.
type Companion struct {
	Missing  bool
	Troubles []string
}

func (c Companion) problems(cfg *config.Config) (out []problem.Problem) {
	mayServe := func(g config.Group) bool { return g.Kubernetes && g.FileHosts().Match(cfg.Node) }
	if c.Missing && slices.ContainsFunc(cfg.Groups, mayServe) {
		out = append(out, problem.New(problem.CompanionMissing, "",
			"vipd-kube is not running on this host, so it learns of no change to its Node or to the Services."))
	}
	for _, text := range c.Troubles {
		out = append(out, problem.Problem{Kind: problem.CompanionTrouble, Text: prose.Sentence("vipd-kube: " + text)})
	}
	return out
}

// nameServices puts the Services on their addresses.
func nameServices(groups []control.Group, services []kube.Service) {
	names := map[netip.Addr][]string{}
	for _, s := range services {
		for _, a := range s.Addresses {
			names[a] = append(names[a], s.Name)
		}
	}
	for _, g := range groups {
		for i, a := range g.Addresses {
			g.Addresses[i].Services = names[a.Address]
		}
	}
}

// serviceProblems are about Services that lack an address, or whose address cannot work.
func serviceProblems(snap *snapshot.Snapshot) (out []problem.Problem) {
	// A full pool can leave thousands pending, with one cause.
	pending := map[string][]string{}
	var causes, dark []string
	unserved := withoutEndpoint(snap)
	for _, s := range snap.Services() {
		if s.Trouble != "" {
			if pending[s.Trouble] == nil {
				causes = append(causes, s.Trouble)
			}
			pending[s.Trouble] = append(pending[s.Trouble], s.Name)
		}
		if s.Local && slices.ContainsFunc(s.Addresses, unserved.Contains) {
			dark = append(dark, s.Name)
		}
	}
	for _, cause := range causes {
		out = append(out, problem.New(problem.ServicePending, problem.OfNames(pending[cause]), "%s: %s", servicePhrase(pending[cause]), cause))
	}
	if dark != nil {
		out = append(out, problem.New(problem.NoEndpoint, problem.OfNames(dark),
			"%s: externalTrafficPolicy is Local, and the holder of the address has no ready endpoint. See vipd why %s.", servicePhrase(dark), dark[0]))
	}
	return out
}

func servicePhrase(names []string) string {
	if len(names) == 1 {
		return "Service " + names[0]
	}
	return "Services " + prose.List(names)
}

// withoutEndpoint lists the pools' addresses that rest on a holder which names no endpoint for them.
func withoutEndpoint(snap *snapshot.Snapshot) election.Set {
	var addrs []netip.Addr
	for i, g := range snap.Groups {
		if !snap.Config.Groups[i].Kubernetes {
			continue
		}
		for _, a := range g.Addresses {
			lacksOne := func(member int) bool { return !hasEndpoint(snap.Members[member], g.Name, a.Addr) }
			if !a.Moving && slices.ContainsFunc(snapshot.Holders(a), lacksOne) {
				addrs = append(addrs, a.Addr)
			}
		}
	}
	return election.NewSet(addrs...)
}

func hasEndpoint(m election.MemberView, group string, a netip.Addr) bool {
	r := m.Record.Group(group)
	return r != nil && r.Endpoints.Contains(a)
}

// servicesOf lists the Services that a target is about.
func servicesOf(snap *snapshot.Snapshot, t snapshot.Target) []kube.Service {
	if t.Service != nil {
		return []kube.Service{*t.Service}
	}
	addrs := snap.ServiceAddrs(t.Group)
	if t.Addrs != nil {
		addrs = election.NewSet(t.Addrs...)
	}
	return slices.DeleteFunc(slices.Clone(snap.Services()), func(s kube.Service) bool { return !slices.ContainsFunc(s.Addresses, addrs.Contains) })
}

// StatusOf is Status with only the addresses and Services of a target.
func StatusOf(f Facts, target string) (control.Status, error) {
	t, err := f.Snapshot.Resolve(target)
	if err != nil {
		return control.Status{}, askElsewhere(f.Snapshot, target, err)
	}
	st := Status(f)
	st.Services, st.Quorum = servicesOf(f.Snapshot, t), quorumOf(f.Snapshot, t.Group)
	if t.Group == snapshot.NoGroup {
		st.Groups, st.Ports = []control.Group{}, []control.Port{}
		return st, nil
	}
	g := st.Groups[t.Group]
	g.Addresses = slices.DeleteFunc(g.Addresses, func(a control.Address) bool { return !t.Covers(a.Address) })
	st.Groups, st.Ports = []control.Group{g}, slices.DeleteFunc(st.Ports, func(p control.Port) bool { return p.Group != g.Name })
	return st, nil
}

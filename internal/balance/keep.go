package balance

import (
	"maps"
	"net/netip"
	"slices"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/problem"
)

// withSource picks the address that a backend sees under connections: keep. The backend's replies
// must find the next holder, so it is a virtual address that moves together with the client's.
func (p *planner) withSource(b rules.Backend, s side, port config.Port) rules.Backend {
	seesClientsHere := b.Local && port.KeepsClient
	if s.Connections != config.Keep || port.Forward == config.Direct || seesClientsHere {
		return b
	}
	subnet := subnetOf(b.Addr.Addr(), p.subnets)
	behindRouter := subnet.IsSingleIP()
	allNear := !slices.ContainsFunc(s.fronts, func(a netip.Addr) bool { return !subnet.Contains(a) })
	switch near := slices.IndexFunc(s.fronts, subnet.Contains); {
	case behindRouter || allNear || s.Routed: // every backend reaches a routed address by its router
		b.Movable = true
	case near >= 0 && s.Mode == config.Together:
		b.Movable, b.Source = true, s.fronts[near]
	case !b.SeesClients: // it may have no route to the addresses
		p.unmovable[s.Name] = b.Addr.Addr()
	}
	return b
}

func (p plan) unmovableProblems() (problems []problem.Problem) {
	for _, group := range slices.Sorted(maps.Keys(p.unmovable)) {
		problems = append(problems, problem.New(problem.BackendNotMovable, group,
			"Group %s cannot keep connections to backend %s: it needs mode together, and an address on that backend's subnet.", group, p.unmovable[group]))
	}
	return problems
}

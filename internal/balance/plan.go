package balance

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/health"
	"vipd/internal/order"
)

// checkKey names one check of one backend. Ports that ask the same share it.
type checkKey struct {
	check   string
	backend netip.AddrPort
}

// checkNames remembers the names of one file's checks. To make them is half the work of a plan.
type checkNames map[*config.Check]string

func nameChecks(cfg *config.Config) checkNames {
	names := checkNames{}
	for _, g := range cfg.Groups {
		for _, port := range g.Ports {
			names[port.Check] = names.of(port.Check)
		}
	}
	return names
}

// of gives equal checks the same name.
func (names checkNames) of(check *config.Check) string {
	if name, known := names[check]; known {
		return name
	}
	return fmt.Sprintf("%#v", check)
}

// facts is everything from which a plan follows.
type facts struct {
	Cluster
	active     map[netip.Addr]bool // group addresses that are here, or about to be
	inCluster  map[netip.Addr]bool // addresses with direct ports that some member holds
	verdicts   map[checkKey]health.Result
	wasLive    map[rules.Target]bool // decides while a check has no verdict
	legacy     rules.Legacy          // counts until the cluster has settled
	subnets    []netip.Prefix        // narrowest first; only if needsSubnets
	checkNames checkNames            // may be nil
}

// plan is what this host should forward and check, and how to describe it.
type plan struct {
	rules  rules.Set
	checks map[checkKey]*config.Check
	ports  []Port
	// undecided is the groups with a port that waits for its first live backend.
	undecided map[string]bool
	// unmovable is the groups with connections: keep, each with a backend for which that cannot work.
	unmovable map[string]netip.Addr
}

type planner struct {
	facts
	plan
	self  Member
	own   []netip.Addr
	names map[netip.Addr]string
	// onLostHost is true for the own addresses of members that are lost.
	onLostHost map[netip.Addr]bool
	// serving is the ports on this host's own addresses that are backends.
	serving map[endpoint]bool
	// balanced is the ports that groups in mode host have on the members' own addresses.
	balanced map[endpoint]bool
	kept     map[rules.ID][]netip.AddrPort
}

type endpoint struct {
	addr     netip.AddrPort
	protocol config.Protocol
}

// makePlan is a pure function.
func makePlan(f facts) plan {
	p := planner{
		facts: f,
		plan:  plan{checks: map[checkKey]*config.Check{}, undecided: map[string]bool{}, unmovable: map[string]netip.Addr{}},
		names: map[netip.Addr]string{}, onLostHost: map[netip.Addr]bool{}, serving: map[endpoint]bool{},
		balanced: map[endpoint]bool{}, kept: map[rules.ID][]netip.AddrPort{},
	}
	p.rules.CheckPriority = health.Priority
	p.Members = order.Sorted(slices.Values(f.Members), func(a, b Member) int { return cmp.Compare(a.Node.Name, b.Node.Name) })
	for _, m := range p.Members {
		if m.Self {
			p.self, p.own = m, m.Own()
		}
		for _, a := range m.Own() {
			// An address may have passed from a lost host to a live one.
			if p.names[a] == "" || m.Alive {
				p.names[a], p.onLostHost[a] = m.Node.Name, m.Lost
			}
		}
	}
	if !f.Settled {
		for _, t := range f.legacy.Live {
			p.kept[t.Service] = append(p.kept[t.Service], t.Backend)
		}
	}
	p.findServing()
	p.findBalanced()
	for _, g := range f.Config.Groups {
		if len(g.Ports) > 0 {
			p.addGroup(g)
		}
	}
	p.addBalancers()
	return p.plan
}

func (p *planner) findServing() {
	for _, g := range p.Config.Groups {
		for _, port := range g.Ports {
			for _, b := range port.Backends {
				p.serving[endpoint{b.Addr, port.Protocol}] = true
			}
			if len(port.Backends) == 0 && port.Members.Match(p.Config.Node) {
				for _, a := range p.own {
					p.serving[endpoint{netip.AddrPortFrom(a, port.MemberPort), port.Protocol}] = true
				}
			}
		}
	}
}

func (p *planner) findBalanced() {
	for _, g := range p.Config.Groups {
		for _, m := range p.Members {
			if g.Mode != config.Host || !g.Hosts.Match(m.Node) {
				continue
			}
			for _, a := range m.Own() {
				for _, port := range g.Ports {
					p.balanced[endpoint{netip.AddrPortFrom(a, port.Port), port.Protocol}] = true
				}
			}
		}
	}
}

// A side is a group in one address family.
type side struct {
	config.Group
	is6      bool
	selected bool
	// fronts carry the ports here, and active are those among them that are here now.
	fronts, active []netip.Addr
	addressOf      map[string]netip.Addr // by member
}

func (p *planner) sides(g config.Group) []side {
	fronts := g.PortAddrs()
	vips := fronts
	if g.Mode == config.Host {
		// A group's address is among them only while another program has it.
		fronts = slices.DeleteFunc(slices.Clone(p.own), func(a netip.Addr) bool { return isVirtual(p.Config, a) })
	}
	var sides []side
	for _, is6 := range []bool{false, true} {
		s := side{
			Group: g, is6: is6, selected: g.Hosts.Match(p.Config.Node),
			fronts: ofFamily(fronts, is6), addressOf: map[string]netip.Addr{},
		}
		for _, a := range s.fronts {
			if here := g.Mode == config.Host || p.active[a]; here && !p.inVRF(a) {
				s.active = append(s.active, a)
			}
		}
		for _, m := range p.Members {
			if a, ok := m.address(is6, vips); ok {
				s.addressOf[m.Node.Name] = a
			}
		}
		if len(s.fronts) > 0 {
			sides = append(sides, s)
		}
	}
	return sides
}

func (p *planner) addGroup(g config.Group) {
	sides := p.sides(g)
	for _, port := range g.Ports {
		shown := Port{Group: g.Name, Port: port.Port, Protocol: port.Protocol, Scheduler: port.Scheduler, Forward: port.Forward, KeepsClient: port.KeepsClient, Role: Elsewhere}
		if g.Hosts.Match(p.Config.Node) {
			shown.Role = Standby
		}
		for _, s := range sides {
			id := rules.ID{Group: g.Name, Protocol: port.Protocol, Port: port.Port, IPv6: s.is6}
			backends := p.backends(s, port, id)
			if port.Forward == config.Direct {
				p.addLandings(s, port, backends)
			}
			if s.selected {
				backends = p.findHolder(s, port.Protocol, backends)
				if isRoutedAndDirect(g, port) {
					p.avoidLoops(s, backends)
				}
				p.judge(id, port.Check, backends)
				p.addService(s, port, id, backends)
				if len(s.active) > 0 {
					shown.Role, shown.Addrs = Serving, append(shown.Addrs, s.active...)
				}
			}
			shown.Backends = append(shown.Backends, backends...)
		}
		p.ports = append(p.ports, shown)
	}
}

// backends lists a port's backends. Those that gossip does not rule out are
// Unchecked.
func (p *planner) backends(s side, port config.Port, id rules.ID) []Backend {
	var all []Backend
	for _, b := range port.Backends {
		if b.Addr.Addr().Is6() == s.is6 {
			backend := Backend{Addr: b.Addr, Node: p.names[b.Addr.Addr()], Weight: b.Weight, Backup: b.Backup, State: Unchecked}
			switch backend.hostLost = p.onLostHost[b.Addr.Addr()]; {
			case b.Weight == 0:
				backend.State, backend.Detail = Drained, "its weight is 0"
			case backend.hostLost:
				backend.State, backend.Detail = Lost, "its host does not answer"
			}
			all = append(all, backend)
		}
	}
	if len(port.Backends) > 0 {
		return all
	}

	// A group's checks speak for its own hosts. While they fail everywhere and the
	// group holds on, the port's check alone decides: a first API server must be
	// reachable before it is ready.
	groupDecides := port.Members.String() == s.Hosts.String()
	if port.Check != nil && s.IfAllFail == config.Hold &&
		!slices.ContainsFunc(p.Members, func(m Member) bool { return m.Alive && (m.Serves[s.Name] || m.Unsure[s.Name]) }) {
		groupDecides = false
	}
	add := func(b Backend) {
		i := slices.IndexFunc(all, func(other Backend) bool { return other.Addr == b.Addr })
		if i < 0 {
			all = append(all, b)
		} else if all[i].State == Lost {
			all[i] = b
		}
	}
	for _, m := range p.Members {
		addr, ok := s.addressOf[m.Node.Name]
		if !ok || !port.Members.Match(m.Node) {
			continue
		}
		b := Backend{Addr: netip.AddrPortFrom(addr, port.MemberPort), Node: m.Node.Name, Weight: 1, State: Unchecked, hostLost: m.Lost}
		switch {
		case m.Lost:
			b.State, b.Detail = Lost, "its host does not answer"
		case m.Drained:
			b.State = Drained
		case slices.Contains(p.kept[id], b.Addr):
		case !m.Alive && (!m.Silent || port.Check == nil): // a check knows better than silence
			b.State = Lost
		case !groupDecides || m.Serves[s.Name]:
		case !m.Unsure[s.Name]:
			b.State, b.Detail = Down, "its host is not fit for the group; see vipd why "+s.Name
		case !p.wasLive[rules.Target{Service: id, Backend: b.Addr}]:
			b.State = Checking
		}
		add(b)
	}
	for _, addr := range p.kept[id] {
		if addr.Port() == port.MemberPort {
			add(Backend{Addr: addr, Node: p.names[addr.Addr()], Weight: 1, State: Unchecked})
		}
	}
	// The same order on every host and at every start, which hashing depends on.
	order.Sort(all, func(a, b Backend) int { return a.Addr.Compare(b.Addr) })
	return all
}

// judge applies the port's check to the backends, and asks for it to be run.
func (p *planner) judge(id rules.ID, check *config.Check, backends []Backend) {
	name, pending := p.checkNames.of(check), false
	for i := range backends {
		b := &backends[i]
		if b.State != Unchecked {
			continue
		}
		key := checkKey{name, cmp.Or(b.checkAt, b.Addr)}
		verdict, known := p.verdicts[key]
		switch {
		case check == nil:
			b.live = true
		case !known:
			b.State, b.live, pending = Checking, p.wasLive[rules.Target{Service: id, Backend: b.Addr}], true
		case verdict.Healthy:
			b.State, b.live, b.overdue = Up, true, verdict.Overdue
		default:
			b.State, b.Detail = Down, verdict.Detail
		}
		if check != nil {
			p.checks[key] = check
		}
	}
	spareOverdue(backends)
	p.reserveBackups(id, backends)
	if pending && !slices.ContainsFunc(backends, func(b Backend) bool { return b.live }) {
		p.undecided[id.Group] = true
	}
}

func (p *planner) addService(s side, port config.Port, id rules.ID, backends []Backend) {
	service := rules.Service{
		ID: id, Addrs: s.fronts, Active: s.active, Undecided: undecided(backends),
		Scheduler: port.Scheduler, Persistence: port.Persistence, Direct: port.Forward == config.Direct,
	}
	service.Shared = s.Mode == config.Host && slices.ContainsFunc(s.fronts, func(a netip.Addr) bool {
		return p.serving[endpoint{netip.AddrPortFrom(a, port.Port), port.Protocol}]
	})
	for _, b := range backends {
		rule := rules.Backend{Addr: b.Addr, Weight: b.Weight, Live: b.live, Backup: b.Backup, Lost: b.hostLost}
		rule.Local = b.isHolder || slices.Contains(p.own, b.Addr.Addr())
		// A balancer knows by its source that a connection has been balanced already.
		balancesToo := p.balanced[endpoint{b.Addr, port.Protocol}]
		if port.KeepsClient && !rule.Local && !balancesToo {
			rule.SeesClients, rule.Subnet = true, subnetOf(b.Addr.Addr(), p.subnets)
		}
		service.Backends = append(service.Backends, p.withSource(rule, s, port))
	}
	p.rules.Services = append(p.rules.Services, service)
}

func undecided(backends []Backend) bool {
	return slices.ContainsFunc(backends, func(b Backend) bool { return b.State == Checking }) &&
		!slices.ContainsFunc(backends, func(b Backend) bool { return b.live })
}

func (p *planner) addLandings(s side, port config.Port, backends []Backend) {
	i := slices.IndexFunc(backends, func(b Backend) bool { return slices.Contains(p.own, b.Addr.Addr()) })
	if i < 0 {
		return
	}
	to := backends[i].Addr.Addr()
	for _, front := range s.fronts {
		if p.inCluster[front] {
			p.rules.Landings = append(p.rules.Landings, rules.Landing{Front: netip.AddrPortFrom(front, port.Port), Protocol: port.Protocol, To: to})
		}
	}
}

// addBalancers lists the sources whose traffic has been balanced already, or is
// a check. A lost member stays on it: it may only be its gossip that is cut.
func (p *planner) addBalancers() {
	all := slices.Clone(p.own)
	// A host that gossip has not introduced may be a balancer too.
	stranger := func(a netip.Addr) {
		if a.IsValid() && p.names[a] == "" {
			all = append(all, a)
		}
	}
	for _, peer := range p.Config.Cluster.Peers {
		stranger(peer.Addr)
	}
	if !p.Settled {
		for _, a := range p.legacy.Balancers {
			stranger(a)
		}
	}
	for _, s := range p.rules.Services {
		for _, b := range s.Backends {
			if s.Shared && b.Addr.Port() == s.Port {
				stranger(b.Addr.Addr())
			}
		}
	}
	for _, g := range p.Config.Groups {
		if g.Egress || g.Connections == config.Keep { // its holder's checks or connections come from the group's address
			for _, a := range g.Addresses {
				all = append(all, a.Addr)
			}
		}
		for _, m := range p.Members {
			if len(g.Ports) > 0 && g.Hosts.Match(m.Node) {
				all = append(all, m.Own()...)
			}
		}
	}
	slices.SortFunc(all, netip.Addr.Compare)
	p.rules.Balancers = slices.Compact(all)
}

func liveTargets(services []rules.Service) map[rules.Target]bool {
	live := map[rules.Target]bool{}
	for _, s := range services {
		for _, b := range s.Live() {
			live[rules.Target{Service: s.ID, Backend: b.Addr}] = true
		}
	}
	return live
}

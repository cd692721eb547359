package daemon

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"vipd/election"
	"vipd/internal/balance"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/dns"
)

// ports feeds the balancer and the name server from the loop's pictures.
type ports struct {
	balancer *balance.Balancer
	dns      *dns.Server

	mu     sync.Mutex
	newest time.Time
	listed map[listing]bool
}

func newPorts(d *daemon) *ports { return &ports{balancer: balance.New(d.log), dns: dns.New(d.log)} }

func (ps *ports) run(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return ps.balancer.Run(ctx) })
	tasks.Go(func() error { return ps.dns.Run(ctx) })
	return tasks.Wait()
}

func (ps *ports) close() error { return ps.balancer.Close() }

func (ps *ports) update(p *picture) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p.at.Before(ps.newest) {
		return
	}
	ps.newest = p.at
	cluster := balance.Cluster{Config: p.cfg, Settled: p.self().Phase != election.Starting}
	if hasPorts(p.cfg) || p.cfg.DNS.Listen != "" {
		cluster.Members, cluster.Held = portMembers(p), map[netip.Addr]bool{}
		for a := range p.all() {
			if a.Local >= election.Adding {
				cluster.Held[a.Addr] = true
			}
		}
	}
	ps.balancer.Update(cluster)
	ps.dns.Update(ps.zone(p, cluster.Members))
}

func hasPorts(cfg *config.Config) bool {
	return slices.ContainsFunc(cfg.Groups, func(g config.Group) bool { return len(g.Ports) > 0 })
}

func portMembers(p *picture) []balance.Member {
	var members []balance.Member
	for i, m := range p.Members {
		if m.Record == nil {
			continue
		}
		member := balance.Member{
			Node: config.Node{Name: m.Record.Name, Roles: m.Record.Roles, Labels: m.Record.Labels},
			Self: i == 0, Gossip: m.ID.Addr(), Drained: m.Record.Drained,
			Alive:  m.State == election.Alive || m.State == election.Silent && m.OnWire,
			Silent: m.State == election.Silent,
			Serves: map[string]bool{}, Unsure: map[string]bool{},
		}
		for _, l := range m.Record.Links {
			member.Addrs = append(member.Addrs, l.Addrs...)
		}
		for _, g := range p.cfg.Groups {
			r := m.Record.Group(g.Name)
			if r == nil || len(g.Ports) == 0 && g.Mode != config.Host {
				continue
			}
			switch r.Reason.Code {
			case election.ChecksPending, election.Connecting:
				member.Unsure[g.Name] = true
			case election.NoLinkOnSubnet, election.NoSuchLink:
				// It cannot hold the address, but can be a backend. The reason hides its health.
				member.Serves[g.Name] = len(g.Checks) == 0
			default:
				member.Serves[g.Name] = r.Tier <= election.Flapped || r.Reason.Code == election.CannotAdd
			}
		}
		members = append(members, member)
	}
	return members
}

// listing is the place of a host, or of a group's address, in the DNS answers.
type listing struct {
	addr  netip.Addr
	group string
}

// zone works out the DNS answers. A host that is restarting, or an address that
// is moving, stays as it was.
func (ps *ports) zone(p *picture, members []balance.Member) dns.Data {
	data := dns.Data{Settings: p.cfg.DNS}
	was := ps.listed
	if ps.listed = nil; data.Settings.Listen == "" {
		return data
	}
	data.Groups, data.Unsure, ps.listed = map[string][]netip.Addr{}, map[string]bool{}, map[listing]bool{}
	listen, _ := netip.ParseAddrPort(data.Settings.Listen)
	for _, m := range members {
		if m.Alive {
			data.Servers = append(data.Servers, m.Primary()...)
		}
	}
	for _, g := range p.Groups {
		var live []netip.Addr
		unsure := p.self().Phase == election.Starting
		for _, a := range g.Addresses {
			if key := (listing{a.Addr, g.Name}); a.Holder >= 0 || a.Moving && was[key] {
				live, ps.listed[key] = append(live, a.Addr), true
			}
			unsure = unsure || a.Moving
			if a.Addr == listen.Addr() {
				data.Servers = []netip.Addr{a.Addr}
			}
		}
		for _, m := range members {
			key := listing{m.Gossip, g.Name}
			if g.Mode == election.OwnHost && m.Alive && (m.Serves[g.Name] || m.Unsure[g.Name] && was[key]) {
				live, ps.listed[key] = append(live, m.Primary()...), true
			}
			unsure = unsure || m.Alive && m.Unsure[g.Name]
		}
		data.Groups[g.Name], data.Unsure[g.Name] = live, unsure
	}
	return data
}

// prepare returns once the ports of addresses that are about to be added are in place.
func (ps *ports) prepare(ctx context.Context, s *session, addrs []netip.Addr) error {
	if !hasPorts(s.cfg.Load()) {
		return nil
	}
	var p *picture
	if err := s.call(ctx, func() { p = s.snapshot() }); err != nil {
		return err
	}
	ps.update(p)
	return ps.balancer.Prepare(ctx, addrs)
}

func (ps *ports) status(st *control.Status) {
	now := ps.balancer.Status()
	st.Warnings = append(st.Warnings, slices.Concat(now.Warnings, ps.dns.Warnings())...)
	st.Engine, st.Ports = now.Engine, []control.Port{}
	for _, p := range now.Ports {
		port := control.Port{
			Group: p.Group, Port: p.Port, Protocol: p.Protocol, Scheduler: p.Scheduler, Forward: p.Forward,
			Role: string(p.Role), Addresses: append([]netip.Addr{}, p.Addrs...), Backends: []control.Backend{},
		}
		for _, b := range p.Backends {
			port.Backends = append(port.Backends, control.Backend{
				Address: b.Addr, Node: b.Node, Weight: b.Weight, State: string(b.State), Detail: b.Detail, Open: b.Open, Total: b.Total,
			})
		}
		st.Ports = append(st.Ports, port)
	}
}

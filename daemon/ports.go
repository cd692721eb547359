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
	cluster := balance.Cluster{Config: p.cfg, Held: map[netip.Addr]bool{}, Settled: p.self().Phase != election.Starting}
	data := dns.Data{Settings: p.cfg.DNS, Groups: map[string][]netip.Addr{}}
	for i, m := range p.Members {
		if m.Record == nil {
			continue
		}
		member := balance.Member{
			Node: config.Node{Name: m.Record.Name, Roles: m.Record.Roles, Labels: m.Record.Labels},
			Self: i == 0, Gossip: m.ID.Addr(), Alive: m.State == election.Alive, Drained: m.Record.Drained, Serves: map[string]bool{},
		}
		for _, l := range m.Record.Links {
			member.Addrs = append(member.Addrs, l.Addrs...)
		}
		for _, g := range p.Groups {
			if member.Serves[g.Name] = p.serves(i, g.Name); member.Serves[g.Name] && g.Mode == election.OwnHost {
				data.Groups[g.Name] = append(data.Groups[g.Name], member.Own()...)
			}
		}
		if member.Alive {
			data.Servers = append(data.Servers, member.Gossip)
		}
		cluster.Members = append(cluster.Members, member)
	}
	for _, g := range p.Groups {
		live := data.Groups[g.Name]
		for _, a := range g.Addresses {
			if a.Holder >= 0 {
				live = append(live, a.Addr)
			}
			if a.Local >= election.Adding {
				cluster.Held[a.Addr] = true
			}
		}
		data.Groups[g.Name] = live
	}
	ps.balancer.Update(cluster)
	ps.dns.Update(data)
}

// prepare returns once the ports of addresses that are about to be added are in place.
func (ps *ports) prepare(ctx context.Context, s *session, addrs []netip.Addr) error {
	if !slices.ContainsFunc(s.cfg.Load().Groups, func(g config.Group) bool { return len(g.Ports) > 0 }) {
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
	st.Warnings = slices.Concat(st.Warnings, ps.balancer.Status().Warnings, ps.dns.Warnings())
	st.Warnings = append([]string{}, st.Warnings...)
}

package daemon

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"vipd/election"
	"vipd/internal/balance"
	"vipd/internal/control"
	"vipd/internal/health"
	"vipd/internal/metrics"
)

// configureMetrics is first called before any task runs.
func (d *daemon) configureMetrics() {
	if d.metrics == nil {
		d.metrics = metrics.New(metrics.Source{
			State: d.measure, Alive: d.alive,
			Trouble: func(err error) { d.notes.set(noteMetrics, err) },
		})
	}
	d.metrics.Configure(d.cfg.Load().Metrics.Listen)
}

func (d *daemon) startMetrics(ctx context.Context, tasks *errgroup.Group) {
	d.journal.observe = d.metrics.Observe
	tasks.Go(func() error { return d.metrics.Run(ctx) })
}

// alive returns nil once the loop has turned.
func (d *daemon) alive(ctx context.Context) error {
	s := d.session.Load()
	if s == nil {
		return cmp.Or(d.notes.get(noteBind), errStarting)
	}
	return s.call(ctx, func() {})
}

func (d *daemon) measure(ctx context.Context) (metrics.State, error) {
	s, p, err := d.current(ctx)
	if err != nil {
		return metrics.State{}, err
	}
	st, err := d.status(ctx)
	if err != nil {
		return metrics.State{}, err
	}
	state := metrics.State{
		Cluster: st.Cluster, Node: st.Node, Version: d.Release, Drained: p.self().Drained,
		ReloadFailed: d.notes.get(noteReload) != nil, Warnings: len(st.Warnings), Counts: p.counts,
		Members: map[election.MemberState]int{}, GossipDropped: map[string]uint64{}, Ports: measurePorts(st.Ports),
	}
	for _, m := range p.Members {
		if m.Record != nil || m.Listed {
			state.Members[m.State]++
		}
	}
	holds := make([]int, len(p.Members))
	for i := range p.Groups {
		state.Groups = append(state.Groups, d.measureGroup(p, i, groupStatus(p, i, holds)))
	}
	if s != nil {
		state.FramesDropped = s.wire.Dropped()
		for reason, n := range s.gossip.Dropped() {
			state.GossipDropped[string(reason)] = n
		}
	}
	return state, nil
}

func (d *daemon) measureGroup(p *picture, index int, g control.Group) metrics.Group {
	d.verdictMu.Lock()
	verdict := d.verdicts[g.Name].Verdict
	d.verdictMu.Unlock()
	out := metrics.Group{
		Name: g.Name, Addresses: len(g.Addresses),
		Candidates: len(g.Candidates), Candidate: slices.Contains(g.Candidates, p.self().Name),
		Checked: verdict == health.Passing || verdict == health.Failing, Passing: verdict == health.Passing,
	}
	for _, a := range p.addresses(index) {
		if a.Holder < 0 {
			out.Unheld++
		} else if a.Holder == 0 {
			out.Held = append(out.Held, a.Addr)
		}
	}
	if g.Mode == election.PerNode {
		out.Unheld = min(out.Unheld, len(g.Waiting))
	}
	return out
}

func measurePorts(ports []control.Port) []metrics.Port {
	var out []metrics.Port
	for _, p := range ports {
		role := balance.Role(p.Role)
		if role == balance.Elsewhere {
			continue
		}
		port := metrics.Port{Group: p.Group, Port: p.Port, Protocol: p.Protocol, Serving: role == balance.Serving}
		for _, b := range p.Backends {
			state := balance.State(b.State)
			port.Backends = append(port.Backends, metrics.Backend{
				Addr: b.Address, Up: state == balance.Up || state == balance.Unchecked, Open: b.Open, Total: b.Total,
			})
		}
		out = append(out, port)
	}
	return out
}

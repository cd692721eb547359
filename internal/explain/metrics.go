package explain

import (
	"slices"

	"vipd/election"
	"vipd/internal/balance"
	"vipd/internal/control"
	"vipd/internal/gossip"
	"vipd/internal/health"
	"vipd/internal/metrics"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

// Readings are what metrics show beyond the Facts.
type Readings struct {
	Verdicts      map[string]health.State
	GossipDropped map[gossip.Drop]uint64
	FramesDropped uint64
}

// Measure gives the values of the metrics, which agree with Status.
func Measure(f Facts, r Readings) metrics.State {
	snap, st := f.Snapshot, Status(f)
	state := metrics.State{
		Cluster: st.Cluster, Node: st.Node, Version: snap.Self().Release, Drained: snap.Self().Drained,
		ReloadFailed: slices.ContainsFunc(f.Host, func(p problem.Problem) bool { return p.Kind == problem.ReloadFailed }),
		Warnings:     len(st.Warnings), Counts: snap.Counts, FramesDropped: r.FramesDropped,
		Members: map[election.MemberState]int{}, GossipDropped: map[string]uint64{}, Ports: measurePorts(f.Balancer.Ports),
	}
	state.Failover = metrics.Failover{InEffect: st.Failover.Seconds, Configured: st.Failover.ConfiguredSeconds, RoundTrip: st.Failover.RoundTripSeconds}
	state.Speaker, state.Quorum = measureSpeaker(st.BGP), measureQuorum(st.Quorum)
	state.Problems = map[problem.Kind]int{}
	for _, p := range st.Problems {
		state.Problems[p.Kind]++
	}
	for _, m := range snap.Members {
		if m.Record != nil || m.Listed {
			state.Members[m.State]++
		}
	}
	for i, g := range st.Groups {
		group := measureGroup(snap, i, g, r.Verdicts[g.Name])
		group.Copy = ownCopy(f.Connections.Copies[g.Name])
		state.Groups = append(state.Groups, group)
	}
	for _, counts := range f.Notify.Targets {
		state.Targets = append(state.Targets, metrics.Target(counts))
	}
	for reason, n := range r.GossipDropped {
		state.GossipDropped[string(reason)] = n
	}
	return state
}

func measureGroup(snap *snapshot.Snapshot, index int, g control.Group, checks health.State) metrics.Group {
	out := metrics.Group{
		Name: g.Name, Pool: snap.Config.Groups[index].Kubernetes, Addresses: len(g.Addresses),
		Candidates: len(g.Candidates), Candidate: slices.Contains(g.Candidates, snap.Self().Name),
		Checked: checks.Verdict != health.Pending, Passing: checks.Verdict == health.Passing && checks.Service.Verdict != health.Failing,
	}
	out.Routed, out.Quorum = g.Routed, g.Quorum
	if g.Mode == election.Anycast {
		out.Anycast, out.Holders = true, fewestHolders(snap.Addresses(index))
	}
	if g.Primary != nil {
		out.Primary, out.Primaries = true, len(g.Primary.Passing)
	}
	for _, c := range snap.Config.Groups[index].Checks {
		out.Weighted, out.OnTrial = out.Weighted || c.Weight > 0, out.OnTrial || c.Holding
	}
	if r := snap.Self().Group(g.Name); r != nil {
		out.Priority, out.BackingOff = r.Priority, r.Reason.Code == election.BackingOff
	}
	for _, a := range snap.Addresses(index) {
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

func measurePorts(ports []balance.Port) []metrics.Port {
	var out []metrics.Port
	for _, p := range ports {
		if p.Role == balance.Elsewhere {
			continue
		}
		port := metrics.Port{Group: p.Group, Port: p.Port, Protocol: p.Protocol, Serving: p.Role == balance.Serving}
		for _, b := range p.Backends {
			port.Backends = append(port.Backends, metrics.Backend{
				Addr: b.Addr, Up: b.State == balance.Up || b.State == balance.Unchecked, Open: b.Open, Total: b.Total,
			})
		}
		out = append(out, port)
	}
	return out
}

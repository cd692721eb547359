package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/problem"
)

// checkCluster is about what only a member can know.
func (e *exam) checkCluster() {
	if e.status == nil {
		e.skip("Whether the hosts' files differ, and how many candidates each group has: that needs a running daemon.")
		switch {
		case e.cfg == nil:
		case e.cfg.Cluster.Discover:
			e.checkDiscovery()
		case len(e.cfg.Cluster.Peers) == 0:
			e.checkAlone()
		}
		return
	}
	if e.cfg != nil {
		if what := e.unapplied(); what != "" {
			e.add(Warning, NotReloaded, fmt.Sprintf("The running daemon and %s differ in %s.", e.Config, what),
				"See the difference with vipd reload --dry-run, and apply it with vipd reload.")
		}
	}
	for _, g := range e.status.Groups {
		fix := fmt.Sprintf("Run vipd why %s to see what rules each host out. ", g.Name)
		switch {
		case e.hasProblem(problem.NoPrimary, g.Name), e.heldUpByQuorum(g): // that is relayed below
		case len(g.Candidates) == 0:
			e.add(Broken, NoCandidate, fmt.Sprintf("Group %s has no candidate, so no host serves it.", g.Name),
				fix+"Fix that, or change the group's role, nodes or selector.")
		case g.Primary != nil && len(g.Primary.Standbys) > 0:
		case len(g.Candidates) == 1:
			e.add(Warning, OneCandidate, fmt.Sprintf("Group %s has only one candidate, %s, so it cannot fail over.", g.Name, g.Candidates[0]),
				fix+"Make a second host eligible.")
		}
	}
	for _, p := range e.status.Problems {
		if p.Kind == problem.DiscoveryFailed {
			e.relayDiscovery(p)
		} else {
			e.relay(p)
		}
	}
}

func (e *exam) hasProblem(kind problem.Kind, subject string) bool {
	return slices.ContainsFunc(e.status.Problems, func(p problem.Problem) bool { return p.Kind == kind && p.Subject == subject })
}

// checkAlone only warns, because hosts that list this one may still join it.
func (e *exam) checkAlone() {
	for _, g := range e.cfg.Groups {
		if why := g.FileHosts().Explain(e.cfg.Node); why != "" {
			e.add(Warning, NoCandidate, fmt.Sprintf("Group %s does not select this host (%s), and the file lists no peers.", g.Name, why),
				"Set node.role or node.labels to match, or list the group's hosts in cluster.peers.")
		}
	}
}

// unapplied names a difference between the file and what status shows. Asking the
// daemon for a dry run would be exact, but could make it load kernel modules.
func (e *exam) unapplied() string {
	st := e.status
	if st.Node != e.cfg.Node.Name {
		return "node.name"
	}
	if !slices.ContainsFunc(st.Members, func(m control.Member) bool { return m.Name == st.Node && slices.Equal(m.Roles, e.cfg.Node.Roles) }) {
		return "node.role"
	}
	if !slices.EqualFunc(st.Groups, e.cfg.Groups, func(a control.Group, b config.Group) bool { return a.Name == b.Name }) {
		return "their groups"
	}
	if e.cfg.NeedsSpeaker() && st.BGP == nil {
		return "bgp.peers"
	}
	if !slices.Equal(runningVoters(st), e.cfg.Cluster.Voters) {
		return "cluster.voters"
	}
	for i, g := range e.cfg.Groups {
		running := map[netip.Addr]bool{}
		for _, a := range st.Groups[i].Addresses {
			running[a.Address] = true
		}
		same := string(g.Mode) == string(st.Groups[i].Mode) && g.Routed == st.Groups[i].Routed && g.Quorum == st.Groups[i].Quorum
		for _, a := range g.Addresses {
			same = same && (running[a.Addr] || a.FromBlock) // a block loses its first and last
			delete(running, a.Addr)
		}
		if !same || len(running) > 0 {
			return "group " + g.Name
		}
	}
	return ""
}

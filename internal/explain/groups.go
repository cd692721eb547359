package explain

import (
	"fmt"
	"slices"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// faultKinds are the reasons against a host that are problems. An operator asked
// for the others, or they pass by themselves in a moment.
var faultKinds = map[election.Code]problem.Kind{
	election.NoLinkOnSubnet: problem.NoLinkOnSubnet,
	election.NoSuchLink:     problem.NoSuchLink,
	election.LinkDown:       problem.LinkDown,
	election.Disconnected:   problem.Disconnected,
	election.NoSession:      problem.NoSession,
	election.Unhealthy:      problem.Unhealthy,
	election.HeldBack:       problem.HeldBack,
	election.CannotAdd:      problem.CannotAdd,
	election.BackingOff:     problem.BackingOff,
	election.NoQuorum:       problem.TooFewVotes,
}

// groupFault is the first problem that keeps a selected host from serving a group.
func groupFault(r *election.GroupRecord) election.Reason {
	if faultKinds[r.Reason.Code] != "" {
		return r.Reason
	}
	for _, o := range r.Offers {
		if faultKinds[o.Reason.Code] != "" {
			return o.Reason
		}
	}
	return election.Reason{}
}

// describeLowering is a phrase about a host whose weighted checks fail.
func describeLowering(r *election.GroupRecord) string {
	return fmt.Sprintf("priority lowered from %d to %d: %s", r.Priority+r.Lowered, r.Priority, r.LoweredFor)
}

// groupProblems are about the hosts of one group. g is its status.
func groupProblems(snap *snapshot.Snapshot, index int, g control.Group) []problem.Problem {
	var out []problem.Problem
	anySelected, anyHealthy, anyUnhealthyCandidate := false, false, false
	told := toldByQuorum(snap, index)
	for i, m := range snap.Members {
		if m.Record == nil {
			continue
		}
		r := m.Record.Group(g.Name)
		if r == nil || r.Reason.Code == election.NotSelected {
			continue
		}
		anySelected = true
		if m.State != election.Alive {
			continue
		}
		anyHealthy = anyHealthy || r.Tier < election.Unfit
		failsChecks := r.Reason.Code == election.Unhealthy || r.Reason.Code == election.BackingOff
		anyUnhealthyCandidate = anyUnhealthyCandidate || r.Tier < election.Barred && failsChecks
		why := groupFault(r)
		standsBy := g.Primary != nil && why.Code == election.Unhealthy
		if repeats := told && why.Code == election.NoQuorum; !why.IsZero() && !standsBy && !repeats {
			out = append(out, problem.Problem{Kind: faultKinds[why.Code], Subject: problem.OfGroupOn(g.Name, snap.Name(i)),
				Text: prose.Sentence(fmt.Sprintf("Group %s on %s: %v", g.Name, snap.Name(i), why))})
		}
		if r.Lowered > 0 {
			out = append(out, problem.Problem{Kind: problem.PriorityLowered, Subject: problem.OfGroupOn(g.Name, snap.Name(i)),
				Text: prose.Sentence(fmt.Sprintf("Group %s on %s: %s", g.Name, snap.Name(i), describeLowering(r)))})
		}
	}
	isFree := func(a election.AddressView) bool {
		_, blocked := obstacleTo(snap, a)
		return a.Holder < 0 && !blocked
	}
	switch {
	case !anySelected && snap.Config.Groups[index].Kubernetes: // the file is not all that counts
		out = append(out, problem.New(problem.NoHostSelected, g.Name, "Group %s matches no host (%s).", g.Name, noHost(snap, index)))
	case !anySelected:
		out = append(out, problem.New(problem.NoHostSelected, g.Name, "Group %s matches no host (it wants %v). See vipd why %[1]s.", g.Name, snap.Config.Groups[index].Hosts))
	case told && len(g.Candidates) == 0:
	case g.Primary != nil && len(g.Primary.Passing) == 0: // see primaryProblems
	case g.Primary != nil && len(g.Candidates) == 0:
		out = append(out, problem.New(problem.NoHostEligible, g.Name, "Group %s has no eligible host: its primary, %s, cannot hold it. See vipd why %[1]s.",
			g.Name, prose.List(g.Primary.Passing)))
	case len(g.Candidates) == 0:
		out = append(out, problem.New(problem.NoHostEligible, g.Name, "Group %s has no eligible host. See vipd why %[1]s.", g.Name))
	case !anyHealthy && !anyUnhealthyCandidate:
		// With addresses on a dead link, the problem that names them says more.
		if _, stranded := unheld(snap, snap.Groups[index], placingTime(snap)); stranded == nil {
			out = append(out, problem.New(problem.NoHostHealthy, g.Name, "Group %s has no host that can take all of its addresses. See vipd why %[1]s.", g.Name))
		}
	case !anyHealthy && g.Mode == election.Anycast:
		out = append(out, problem.New(problem.NoHostHealthy, g.Name, "Group %s has no healthy host, so unhealthy ones hold it (if_all_fail: hold).", g.Name))
	case !anyHealthy:
		out = append(out, problem.New(problem.NoHostHealthy, g.Name, "Group %s has no healthy host, so an unhealthy one holds it (if_all_fail: hold).", g.Name))
	case len(g.Waiting) > 0 && !slices.ContainsFunc(snap.Addresses(index), isFree):
		out = append(out, problem.New(problem.TooFewAddresses, g.Name, "Group %s has too few addresses. Waiting for one: %s.", g.Name, prose.List(g.Waiting)))
	}
	return out
}

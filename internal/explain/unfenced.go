package explain

import (
	"fmt"
	"slices"

	"vipd/election"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// unfenced is a member beside which this host refuses to serve.
type unfenced struct {
	member int
	why    election.Flaw
}

func unfencedIn(snap *snapshot.Snapshot, group string) (out []unfenced) {
	for _, u := range snap.Quorum.Unfenced {
		if i, known := snap.MemberIndex(u.Host); known && u.Group == group {
			out = append(out, unfenced{i, u.Why})
		}
	}
	return out
}

func isUnfenced(snap *snapshot.Snapshot, member int) bool {
	return slices.ContainsFunc(snap.Quorum.Unfenced, func(u election.Unfenced) bool { return u.Host == snap.Members[member].ID })
}

// refusers lists the members that refuse to serve a group, and gives the reason of one.
func refusers(snap *snapshot.Snapshot, group string) (members []int, why election.Reason) {
	for i := range snap.Members {
		if r := snap.Standing(i, group); r != nil && r.Reason.Code == election.UnfencedHost {
			members, why = append(members, i), r.Reason
		}
	}
	return members, why
}

func refusesService(snap *snapshot.Snapshot, group string) bool {
	members, _ := refusers(snap, group)
	return members != nil || unfencedIn(snap, group) != nil
}

// unfencedProblems have the group as their subject, so that every host gives the same.
func unfencedProblems(snap *snapshot.Snapshot) []problem.Problem {
	out := ownFlaws(snap)
	for _, group := range snap.QuorumGroups() {
		found := unfencedIn(snap, group)
		for _, u := range found {
			out = append(out, problem.New(problem.UnfencedHost, group, "Hosts refuse to serve group %s beside %s, which could serve it without their votes: %s. %s",
				group, snap.Name(u.member), describeFlaw(snap, u), cureFor(snap, u)))
		}
		// A witness without the group has only the members' word.
		if members, why := refusers(snap, group); found == nil && members != nil {
			hosts := snap.Names(members)
			out = append(out, problem.New(problem.UnfencedHost, group, "Group %s on %s: %v. See vipd status on %s.", group, prose.List(hosts), why, hosts[0]))
		}
	}
	return out
}

func describeFlaw(snap *snapshot.Snapshot, u unfenced) string {
	switch r := snap.Members[u.member].Record; {
	case u.why == election.OldRelease:
		return fmt.Sprintf("its release (%s) has no quorum", r.Release)
	case u.why == election.OtherVoters && r.Voting != nil:
		return "its cluster.voters " + describeOtherList(snap.Config.Cluster.Voters, r.Voting.Voters)
	}
	return "its file lacks quorum: true"
}

func cureFor(snap *snapshot.Snapshot, u unfenced) string {
	name := snap.Name(u.member)
	cure := fmt.Sprintf("Give %s the same file and reload", name)
	if u.why == election.OldRelease {
		cure = fmt.Sprintf("Upgrade %s and give it the same file", name)
	}
	if u.why == election.OtherVoters { // the mistake may be in this host's file
		cure = "Correct whichever file is wrong, and reload"
	}
	if snap.Members[u.member].State == election.Alive {
		return fmt.Sprintf("%s, or drain or stop vipd on %s.", cure, name)
	}
	return fmt.Sprintf("%s. %s does not answer: if it is gone for good, run vipd forget %[2]s.", cure, name)
}

// ownFlaws tells this host that it is the one that cannot be fenced.
func ownFlaws(snap *snapshot.Snapshot) (out []problem.Problem) {
	for i := range snap.Self().Groups {
		ours := &snap.Self().Groups[i]
		if others := fencedElsewhere(snap, ours); others != nil {
			out = append(out, problem.New(problem.UnfencedHost, ours.Name,
				"Group %s has quorum: true on %s, and not in this host's file. This host could serve it without votes, so no other will. Give it the same file and reload, or drain it.",
				ours.Name, prose.List(snap.Names(others))))
		}
	}
	return out
}

// fencedElsewhere lists the members that have a quorum for addresses which this host could serve without one.
func fencedElsewhere(snap *snapshot.Snapshot, ours *election.GroupRecord) (members []int) {
	if ours.Quorum || ours.Reason.Code == election.NotSelected || snap.Self().Drained {
		return nil
	}
	shares := func(g election.GroupRecord) bool { return g.Quorum && g.Addresses().Overlaps(ours.Addresses()) }
	for i, m := range snap.Members {
		if i > 0 && m.State == election.Alive && slices.ContainsFunc(m.Record.Groups, shares) {
			members = append(members, i)
		}
	}
	return members
}

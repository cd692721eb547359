package explain

import (
	"maps"
	"slices"
	"strings"

	"vipd/election"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// voterProblems are about entries of cluster.voters that cannot vote until a file changes.
func voterProblems(snap *snapshot.Snapshot) (out []problem.Problem) {
	for _, v := range snap.Quorum.Voters {
		member, known := snap.MemberIndex(v.Host)
		switch {
		case v.State == election.VoterUnknown && heardEveryone(snap):
			out = append(out, problem.New(problem.VoterUnknown, v.Name,
				"cluster.voters has %s, and no member has that name or gossip address. Is it a typing mistake?", v.Name))
		case v.State == election.VoterAmbiguous:
			out = append(out, problem.New(problem.VoterAmbiguous, v.Name,
				"Voter %s does not count: it fits several members, or a member that cluster.voters lists twice.", v.Name))
		case v.State == election.VoterNotVoting && known && !isUnfenced(snap, member):
			out = append(out, problem.New(problem.VoterNotVoting, v.Name,
				"Voter %s does not vote: its file has no cluster.voters, or its release (%s) is too old.", v.Name, snap.Members[member].Record.Release))
		}
	}
	return append(out, ownVoteMissing(snap)...)
}

// ownVoteMissing tells a host with no voters in its file that others count on it.
func ownVoteMissing(snap *snapshot.Snapshot) []problem.Problem {
	if len(snap.Quorum.Voters) > 0 {
		return nil
	}
	var entry string
	var listers []int
	for i, m := range snap.Members {
		if m.State != election.Alive || m.Record.Voting == nil {
			continue
		}
		if e, found := snapshot.VoterEntry(m.Record.Voting.Voters, snap.Name(0), snap.Members[0].ID); found {
			entry, listers = e, append(listers, i)
		}
	}
	if listers == nil || ownFlaws(snap) != nil {
		return nil
	}
	return []problem.Problem{problem.New(problem.VoterNotVoting, entry,
		"This host does not vote, though the file on %s lists it as a voter: its own has no cluster.voters.", prose.List(snap.Names(listers)))}
}

// differingVoters has one problem for each other list of voters.
func differingVoters(snap *snapshot.Snapshot) (out []problem.Problem) {
	here := snap.Config.Cluster.Voters
	if len(here) == 0 {
		return nil
	}
	lists := map[string][]int{}
	for i, m := range snap.Members {
		if i > 0 && m.State == election.Alive && m.Record.Voting != nil && !isUnfenced(snap, i) {
			if there := m.Record.Voting.Voters; !slices.Equal(here, there) {
				lists[problem.OfNames(there)] = append(lists[problem.OfNames(there)], i)
			}
		}
	}
	for _, list := range slices.Sorted(maps.Keys(lists)) {
		there, hosts := strings.Split(list, ","), snap.Names(lists[list])
		outcome := "Lists that differ by more than one voter give each other no votes."
		if len(without(here, there))+len(without(there, here)) == 1 {
			outcome = "They work together, so finish this change before the next."
		}
		out = append(out, problem.New(problem.VotersDiffer, problem.OfNames(hosts),
			"cluster.voters on %s %s, unlike the list on %s. %s", prose.List(hosts), describeOtherList(here, there), snap.Name(0), outcome))
	}
	return out
}

// describeOtherList is a phrase whose subject is the other host's list.
func describeOtherList(here, there []string) string {
	var parts []string
	if extra := without(there, here); len(extra) > 0 {
		parts = append(parts, "has "+prose.List(extra))
	}
	if lacking := without(here, there); len(lacking) > 0 {
		parts = append(parts, "lacks "+prose.List(lacking))
	}
	return strings.Join(parts, " but ")
}

// mayLack reports whether a member's file may rightly lack a group. A witness needs none.
func mayLack(snap *snapshot.Snapshot, member int, g *election.GroupRecord) bool {
	return snap.IsVoter(member) && (g.Quorum || len(snap.Members[member].Record.Groups) == 0)
}

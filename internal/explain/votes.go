package explain

import (
	"fmt"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// quorumProblems are all that is wrong with the votes, the worst first.
func quorumProblems(snap *snapshot.Snapshot) []problem.Problem {
	return slices.Concat(unfencedProblems(snap), shortages(snap), holderShortages(snap), voterProblems(snap), differingVoters(snap))
}

// lacksQuorum reports whether this host reaches too few voters, and knows no holder that reaches more.
func lacksQuorum(snap *snapshot.Snapshot) bool {
	if snap.SpareVotes() >= 0 {
		return false
	}
	for _, group := range snap.QuorumGroups() {
		for i, m := range snap.Members {
			if i > 0 && snap.ServesWithVotes(i, group) && len(m.Record.Voting.Backers) >= snapshot.Majority(len(m.Record.Voting.Voters)) {
				return false
			}
		}
	}
	return true
}

// awaitsVoters reports whether there will be a majority once the voters that have just started vote.
func awaitsVoters(snap *snapshot.Snapshot) bool {
	return snap.SpareVotes() >= 0 && len(votersThatAre(snap, election.VoterReady)) < snap.Quorum.Needed
}

// missingVoters gives their entries, and the same with each one's state.
func missingVoters(snap *snapshot.Snapshot) (names, withStates []string) {
	for _, v := range snap.Quorum.Voters {
		if !snapshot.Present(v) {
			names, withStates = append(names, v.Name), append(withStates, fmt.Sprintf("%s (%s)", v.Name, v.State))
		}
	}
	return names, withStates
}

func describeShortage(snap *snapshot.Snapshot) string {
	_, missing := missingVoters(snap)
	return fmt.Sprintf("a holder needs %d of %d votes, and there is none from %s", snap.Quorum.Needed, len(snap.Quorum.Voters), prose.List(missing))
}

// shortages are about voters that this host misses. A list of one or two never has a vote to
// spare. That is the file's choice, of which vipd check warns, so it is no problem while all vote.
func shortages(snap *snapshot.Snapshot) []problem.Problem {
	groups := snap.QuorumGroups()
	missing, _ := missingVoters(snap)
	served := slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return refusesService(snap, group) })
	switch {
	case snap.Starting() || groups == nil || missing == nil:
	case lacksQuorum(snap):
		return []problem.Problem{problem.New(problem.NoQuorum, "",
			"No quorum: %s. No host serves %s, unless on the other side of a split.", describeShortage(snap), nameGroups(groups))}
	case snap.SpareVotes() == 0 && len(served) > 0:
		return []problem.Problem{problem.New(problem.NoSpareVote, problem.OfNames(missing),
			"The loss of one more voter would stop %s: %s.", nameGroups(served), describeShortage(snap))}
	}
	return nil
}

// holderShortages are about holders that miss voters which this host reaches.
func holderShortages(snap *snapshot.Snapshot) (out []problem.Problem) {
	groups := snap.QuorumGroups()
	if groups == nil || snap.Starting() || shortages(snap) != nil {
		return nil
	}
	for i, m := range snap.Members {
		held := slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return !hasSettled(snap, i, group) })
		if len(held) == 0 {
			continue
		}
		voting := m.Record.Voting
		missing := without(without(voting.Voters, voting.Backers), votersThatAre(snap, election.VoterWaiting))
		if needed := snapshot.Majority(len(voting.Voters)); len(missing) > 0 && len(voting.Voters)-len(missing) == needed {
			out = append(out, problem.New(problem.NoSpareVote, problem.OfNames(missing),
				"The loss of one more voter would stop %s on %s: it needs %d of %d votes, and gets none from %s.",
				nameGroups(held), snap.Name(i), needed, len(voting.Voters), prose.List(missing)))
		}
	}
	return out
}

// hasSettled reports whether a member serves a group, and has had time to collect every vote. It
// begins with the first majority, while other voters may still keep a promise to the last holder.
func hasSettled(snap *snapshot.Snapshot, member int, group string) bool {
	if !snap.ServesWithVotes(member, group) {
		return false
	}
	settling := snap.Members[member].Record.Voting.Fence + time.Second
	for a := range snap.AllAddresses() {
		if a.Holder == member && a.Age < settling {
			return false
		}
	}
	return true
}

// toldByQuorum reports whether quorumProblems explains why a group's hosts are not eligible, or that passes in seconds.
func toldByQuorum(snap *snapshot.Snapshot, index int) bool {
	g := snap.Config.Groups[index]
	return g.Quorum && (lacksQuorum(snap) || awaitsVoters(snap) || refusesService(snap, g.Name))
}

package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/metrics"
	"vipd/internal/order"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// This file shows the votes. votes.go, voters.go and unfenced.go have the problems.

// quorumStatus is nil unless the file has voters. It has the votes of the given groups.
func quorumStatus(snap *snapshot.Snapshot, groups []string) *control.Quorum {
	if len(snap.Quorum.Voters) == 0 {
		return nil
	}
	q := &control.Quorum{
		Needed: snap.Quorum.Needed, Spare: snap.SpareVotes(), FenceSeconds: snap.Config.Cluster.Fence.Seconds(),
		Votes: []control.Votes{}, Unfenced: []control.Unfenced{},
	}
	for _, v := range snap.Quorum.Voters {
		voter := control.Voter{Name: v.Name, State: v.State}
		if i, known := snap.MemberIndex(v.Host); known && v.Host.IsValid() {
			voter.Member = control.NameOrNull(snap.Name(i))
		}
		q.Voters = append(q.Voters, voter)
	}
	for _, group := range groups {
		q.Votes = append(q.Votes, votesOf(snap, group)...)
		for _, u := range unfencedIn(snap, group) {
			q.Unfenced = append(q.Unfenced, control.Unfenced{Group: group, Host: snap.Name(u.member), Why: u.why})
		}
	}
	return q
}

// quorumOf is quorumStatus for one group of the file, or nil if that has no quorum.
func quorumOf(snap *snapshot.Snapshot, group int) *control.Quorum {
	if group == snapshot.NoGroup || !snap.Config.Groups[group].Quorum {
		return nil
	}
	return quorumStatus(snap, []string{snap.Groups[group].Name})
}

func votesOf(snap *snapshot.Snapshot, group string) (out []control.Votes) {
	for i, m := range snap.Members {
		switch withVotes, unfenced := snap.Served(i, group); {
		case unfenced > 0:
			out = append(out, control.Votes{Group: group, Holder: control.NameOrNull(snap.Name(i)), From: []string{}, Needed: snap.Quorum.Needed})
		case withVotes > 0:
			out = append(out, control.Votes{Group: group, Holder: control.NameOrNull(snap.Name(i)),
				From: append([]string{}, m.Record.Voting.Backers...), Needed: snapshot.Majority(len(m.Record.Voting.Voters))})
		}
	}
	if out == nil {
		return []control.Votes{{Group: group, From: votersThatAre(snap, election.VoterReady), Needed: snap.Quorum.Needed}}
	}
	order.Stable(out, func(a, b control.Votes) int { return cmp.Compare(*a.Holder, *b.Holder) })
	return out
}

// heldElsewhere counts a member's addresses in the groups with a quorum that this host's file lacks.
func heldElsewhere(snap *snapshot.Snapshot, member int, groups []string) (n int) {
	for _, group := range groups {
		if _, ours := snap.GroupIndex(group); !ours {
			withVotes, unfenced := snap.Served(member, group)
			n += withVotes + unfenced
		}
	}
	return n
}

// votersThatAre never returns nil.
func votersThatAre(snap *snapshot.Snapshot, state election.VoterState) []string {
	names := []string{}
	for _, v := range snap.Quorum.Voters {
		if v.State == state {
			names = append(names, v.Name)
		}
	}
	return names
}

// describeRefusal says why no host may take an address of a group with a quorum, or returns "".
func describeRefusal(snap *snapshot.Snapshot, group string) string {
	var unfenced []int
	for _, u := range unfencedIn(snap, group) {
		unfenced = append(unfenced, u.member)
	}
	switch {
	case unfenced != nil:
		return fmt.Sprintf("the hosts refuse to serve beside %s, which cannot be fenced", prose.List(snap.Names(unfenced)))
	case lacksQuorum(snap) && !snap.Starting():
		return "no quorum: " + describeShortage(snap)
	case awaitsVoters(snap):
		return fmt.Sprintf("too few voters are ready; those that have just started vote within %v: %s",
			election.LongestFence, prose.List(votersThatAre(snap, election.VoterWaiting)))
	}
	return ""
}

// onlyWitnesses reports whether a member votes for a group that it never holds.
func onlyWitnesses(snap *snapshot.Snapshot, member int, reason election.Code) bool {
	return snap.IsVoter(member) && (reason == election.NotSelected || reason == election.NotConfigured)
}

// askElsewhere adds advice to the error about a target that only other hosts' files have, as on a witness.
func askElsewhere(snap *snapshot.Snapshot, target string, err error) error {
	addr, _ := netip.ParseAddr(target)
	var hosts []int
	for _, group := range snap.QuorumGroups() {
		for i := range snap.Members {
			if r := snap.Standing(i, group); r != nil && (group == target || addr.IsValid() && r.Offer(addr) != nil) {
				hosts = append(hosts, i)
			}
		}
	}
	if hosts == nil {
		return err
	}
	return fmt.Errorf("%w\n  The file on %s has it, so ask there. vipd status shows its votes here too", err, prose.List(snap.Names(hosts)))
}

func measureQuorum(q *control.Quorum) *metrics.Quorum {
	if q == nil {
		return nil
	}
	out := &metrics.Quorum{Needed: q.Needed, Voters: map[election.VoterState]int{}, Votes: map[string]int{}}
	for _, v := range q.Voters {
		out.Voters[v.State]++
	}
	for _, v := range q.Votes {
		if fewest, found := out.Votes[v.Group]; !found || len(v.From) < fewest {
			out.Votes[v.Group] = len(v.From)
		}
	}
	return out
}

func nameGroups(groups []string) string {
	if len(groups) == 1 {
		return "group " + groups[0]
	}
	return "groups " + prose.List(groups)
}

// without returns the names that are not among others.
func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

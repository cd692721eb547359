package operate

import (
	"fmt"

	"vipd/election"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// awaitsSuccessor reports whether an address that has left a draining host is yet to reach another.
// With a quorum, the successor gets its votes only after the holder has let go.
func awaitsSuccessor(snap *snapshot.Snapshot, a election.AddressView, force bool) bool {
	if !snap.Config.HasQuorum() || isHeld(a) {
		return false
	}
	t, err := snap.Resolve(a.Addr.String())
	if err != nil || !snap.Config.Groups[t.Group].Quorum {
		return false
	}
	mayStayFree := force || snap.Groups[t.Group].Mode == election.PerNode
	return a.Moving || !mayStayFree
}

// voteWarnings are for a drain, which often comes before a stop or a reboot.
func voteWarnings(snap *snapshot.Snapshot) []string {
	groups := snap.QuorumGroups()
	if groups == nil || !snap.IsVoter(0) || snap.SpareVotes() != 0 {
		return nil
	}
	return []string{fmt.Sprintf("This host still votes, and there is no vote to spare. If vipd stops here, no host serves %s.", prose.List(groups))}
}

// forgottenVoterWarnings say that forgetting a voter does not make the majority smaller.
func forgottenVoterWarnings(snap *snapshot.Snapshot, host goneHost) []string {
	if _, listed := snapshot.VoterEntry(snap.Config.Cluster.Voters, host.name, host.id); !listed {
		return nil
	}
	return []string{fmt.Sprintf("%s is still in cluster.voters, and counts as a missing vote. Unless a new host takes its place, take it out on every host, and run vipd reload.", host)}
}

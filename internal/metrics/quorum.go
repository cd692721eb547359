package metrics

import "vipd/election"

// Quorum is the voters, as this host sees them.
type Quorum struct {
	Voters map[election.VoterState]int
	Needed int
	// Votes has, for each group, the fewest that one of its holders has. With no holder, it has the voters that are ready.
	Votes map[string]int
}

var voterStates = []election.VoterState{
	election.VoterReady, election.VoterWaiting, election.VoterAbsent, election.VoterUnknown,
	election.VoterAmbiguous, election.VoterNotVoting, election.VoterOtherList,
}

func (s *series) quorum(out page) {
	if s.Quorum == nil {
		return
	}
	voters := out.gauge("vipd_voters", "Entries of cluster.voters, as this host sees them.", "state")
	for _, state := range voterStates {
		voters(float64(s.Quorum.Voters[state]), string(state))
	}
	out.gauge("vipd_votes_needed", "A majority of cluster.voters.")(float64(s.Quorum.Needed))
	votes := out.gauge("vipd_group_votes", "The fewest votes that a holder of the group has or, with no holder, the voters that are ready.", "group")
	for group, n := range s.Quorum.Votes {
		votes(float64(n), group)
	}
}

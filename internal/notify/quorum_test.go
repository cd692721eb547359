package notify

import (
	"testing"

	"vipd/election"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

func TestAVoterThatMayBeBootingGetsMoreTimeThanALostOne(t *testing.T) {
	snap := &snapshot.Snapshot{}
	snap.Members = []election.MemberView{{State: election.Alive, Record: &election.Record{Name: "a"}}}
	snap.Quorum.Voters = []election.VoterView{{Name: "a", State: election.VoterReady}, {Name: "b", State: election.VoterUnknown}}
	p := problem.Problem{Kind: problem.NoQuorum}
	if got := patienceFor(snap, nil, p); got != rolloutAfter {
		t.Errorf("with a voter that has never answered: %v", got)
	}
	snap.Members = append(snap.Members, election.MemberView{State: election.Departed, Record: &election.Record{Name: "b"}})
	snap.Quorum.Voters[1].State = election.VoterAbsent
	if got := patienceFor(snap, nil, p); got != problemAfter {
		t.Errorf("with a voter that has left: %v", got)
	}
}

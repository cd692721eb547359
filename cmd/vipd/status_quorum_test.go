package main

import (
	"strings"
	"testing"

	"vipd/election"
	"vipd/internal/control"
)

func TestStatusShowsTheVotes(t *testing.T) {
	page := &screen{width: 80}
	showQuorum(page, &control.Quorum{
		Needed: 2, FenceSeconds: 0.3,
		Voters: []control.Voter{
			{Name: "192.0.2.3", Member: new("w"), State: election.VoterReady},
			{Name: "a", Member: new("A"), State: election.VoterReady},
			{Name: "b", State: "from-a-later-release"},
		},
		Votes: []control.Votes{{Group: "db", Holder: new("A"), From: []string{"192.0.2.3", "a"}, Needed: 2}, {Group: "nfs", Needed: 2}},
	})
	want := "VOTER STATE 192.0.2.3 (w) ready a ready b from-a-later-release " +
		"GROUP HOLDER VOTES NEEDED FROM db A 2 2 192.0.2.3 a nfs (nobody) 0 2 - Quorum 2 of 3, none to spare; fence 300ms"
	if got := strings.Join(strings.Fields(page.String()), " "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

package explain_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/explain"
	"vipd/internal/snapshot"
)

// voting has the hosts a, b and c, which can all hold db. The voters are ready, and nobody holds.
func voting(voters ...string) *fixture {
	f := newFixture("", "a b c", "  db: {addresses: 192.0.2.100}")
	f.cfg.Cluster.Voters, f.cfg.Cluster.Fence, f.cfg.Groups[0].Quorum = voters, time.Second, true
	for _, m := range f.view.Members {
		m.Record.Voting, m.Record.Groups[0].Quorum = &election.Voting{Voters: voters, Fence: time.Second}, true
	}
	f.view.Quorum.Needed = snapshot.Majority(len(voters))
	for _, name := range voters {
		v := election.VoterView{Name: name, State: election.VoterUnknown}
		if f.index(name) >= 0 {
			v.Host, v.State = f.member(name).ID, election.VoterReady
		}
		f.view.Quorum.Voters = append(f.view.Quorum.Voters, v)
	}
	return f
}

func (f *fixture) holdWithVotes(host string, backers ...string) *fixture {
	f.hold(host, 100)
	r := f.member(host).Record
	r.Claims, r.Voting.Backers = []election.Claim{{Addrs: election.NewSet(ip(100)), State: election.Held, Fenced: true}}, backers
	return f
}

func (f *fixture) voter(name string, state election.VoterState) {
	f.view.Quorum.Voters[slices.Index(f.cfg.Cluster.Voters, name)].State = state
}

func (f *fixture) stopVoter(name string) {
	f.voter(name, election.VoterAbsent)
	f.member(name).State = election.Departed
}

// becomeWitness takes the groups out of a's file.
func (f *fixture) becomeWitness() *fixture {
	f.cfg.Groups, f.view.Groups, f.member("a").Record.Groups = []config.Group{}, nil, nil
	return f
}

// unfence takes the quorum out of c's file, or leaves that to the caller.
func (f *fixture) unfence(why election.Flaw) *fixture {
	if why != election.OtherVoters {
		f.member("c").Record.Voting, f.standing("c", "db").Quorum = nil, false
		f.voter("c", election.VoterNotVoting)
	}
	f.view.Quorum.Unfenced = []election.Unfenced{{Group: "db", Host: f.member("c").ID, Why: why}}
	f.rank("a", "db", election.Barred, election.UnfencedHost, "c, for some reason")
	f.rank("b", "db", election.Barred, election.UnfencedHost, "c, for some reason")
	return f
}

func wantVotes(t *testing.T, q *control.Quorum, want string) {
	t.Helper()
	got := fmt.Sprintf("spare %d", q.Spare)
	for _, v := range q.Votes {
		holder := "nobody"
		if v.Holder != nil {
			holder = *v.Holder
		}
		got += fmt.Sprintf("; %s on %s has %v and needs %d", v.Group, holder, v.From, v.Needed)
	}
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheHoldersOwnVotesAreShown(t *testing.T) {
	f := voting("a", "b", "c").holdWithVotes("b", "a", "b", "c")
	const want = "spare 1; db on b has [a b c] and needs 2"
	wantVotes(t, wantProblems(t, f).Quorum, want)
	wantVotes(t, whyOf(t, f, "192.0.2.100").Quorum, want)
	wantWords(t, scrape(t, explain.Measure(f.facts(), explain.Readings{})), `vipd_voters{state="ready"} 3`, `vipd_voters{state="absent"} 0`,
		"vipd_votes_needed 2\n", `vipd_group_votes{group="db"} 3`, `vipd_moves_total{cause="no-quorum"} 0`, `vipd_moves_total{cause="unfenced-host"} 0`)

	f.member("b").State = election.Silent
	f.voter("b", election.VoterAbsent)
	wantVotes(t, explain.Status(f.facts()).Quorum, "spare 0; db on nobody has [a c] and needs 2")
}

func TestAWitnessNeedsNoGroup(t *testing.T) {
	f := voting("a", "b", "c").holdWithVotes("b", "a", "b", "c")
	f.member("c").Record.Groups = nil
	wantProblems(t, f)
	wantWords(t, whyOf(t, f, "db").Hosts[2].Text, "only votes")

	wantVotes(t, wantProblems(t, f.becomeWitness()).Quorum, "spare 1; db on b has [a b c] and needs 2")
	if b := explain.Status(f.facts()).Members[1]; b.Holds != 1 {
		t.Errorf("the witness gives %+v", b)
	}
	_, err := explain.Why(f.facts().Snapshot, "db")
	wantWords(t, fmt.Sprint(err), "The file on b has it")

	noVoter := voting("a", "b").holdWithVotes("b", "a", "b")
	noVoter.member("c").Record.Groups = nil
	wantProblems(t, noVoter, "files-differ c")
}

func TestTheLastVoteIsAProblem(t *testing.T) {
	f := voting("a", "b", "c").holdWithVotes("b", "a", "b")
	wantWords(t, wantProblems(t, f, "no-spare-vote c").Warnings[0], "group db on b", "none from c")
	f.address(100).Age = time.Second // c may still keep its promise to the last holder
	wantProblems(t, f)

	f.stopVoter("c")
	wantWords(t, wantProblems(t, f, "no-spare-vote c").Warnings[0], "2 of 3", "c (absent)")
	wantWords(t, logOf(f), "WARN", "one more voter")
	wantProblems(t, f.becomeWitness(), "no-spare-vote c")
}

func TestAShortListIsNoProblemWhileAllVote(t *testing.T) {
	wantVotes(t, wantProblems(t, voting("a").holdWithVotes("b", "a")).Quorum, "spare 0; db on b has [a] and needs 1")
	wantVotes(t, wantProblems(t, voting("a", "b").holdWithVotes("b", "a", "b")).Quorum, "spare 0; db on b has [a b] and needs 2")
}

func TestVotersThatStartAreNoProblem(t *testing.T) {
	f := voting("a", "b", "c").holdWithVotes("b", "a", "b")
	f.voter("c", election.VoterWaiting)
	wantProblems(t, f)

	f = voting("a", "b", "c")
	f.voter("b", election.VoterWaiting)
	f.voter("c", election.VoterWaiting)
	f.address(100).Vacant = time.Minute
	wantProblems(t, f)
	wantWords(t, whyOf(t, f, "db").Holdings[0].Text, "just started", "b and c")
	f.member("a").Record.Phase = election.Starting
	wantWords(t, whyOf(t, f, "db").Holdings[0].Text, "just started")
}

func TestAnAddressWithAQuorumMayWaitLongerForAHolder(t *testing.T) {
	f := voting("a", "b", "c")
	f.address(100).Vacant = 7 * time.Second
	wantProblems(t, f)
	f.address(100).Vacant = 11 * time.Second
	wantProblems(t, f, "no-holder 100")
}

func TestNoQuorumIsSaidOnce(t *testing.T) {
	f := voting("a", "b", "c")
	f.stopVoter("b")
	f.stopVoter("c")
	f.rank("a", "db", election.Barred, election.NoQuorum, "it reaches 1 of 3 voters, and needs 2")
	f.address(100).Vacant = time.Minute
	st := wantProblems(t, f, "no-quorum ")
	wantWords(t, st.Warnings[0], "group db", "b (absent) and c (absent)")
	wantVotes(t, st.Quorum, "spare -1; db on nobody has [a] and needs 2")
	wantWords(t, whyOf(t, f, "db").Holdings[0].Text, "no quorum", "2 of 3")
	wantWords(t, explain.StatusLine(f.facts().Snapshot), "No quorum.")
	wantProblems(t, f.becomeWitness(), "no-quorum ")
}

func TestAHostThatMissesVotersBesideAHolderThatHasThem(t *testing.T) {
	f := voting("b", "x", "y").holdWithVotes("b", "b", "x", "y")
	f.voter("x", election.VoterAbsent)
	f.voter("y", election.VoterAbsent)
	f.rank("a", "db", election.Barred, election.NoQuorum, "it reaches 1 of 3 voters, and needs 2")
	wantProblems(t, f, "too-few-votes db/a")
}

func TestAnUnfencedHostIsNamedOnceWithItsCure(t *testing.T) {
	old := voting("a", "b", "c").unfence(election.OldRelease)
	st := wantProblems(t, old, "unfenced-host db")
	wantWords(t, st.Warnings[0], "beside c", fixtureRelease, "Upgrade c", "drain")
	if want := []control.Unfenced{{Group: "db", Host: "c", Why: election.OldRelease}}; !slices.Equal(st.Quorum.Unfenced, want) {
		t.Errorf("got %v", st.Quorum.Unfenced)
	}

	old.hold("c", 100)
	old.member("c").Record.Claims = []election.Claim{{Addrs: election.NewSet(ip(100)), State: election.Held}}
	wantVotes(t, wantProblems(t, old, "unfenced-host db").Quorum, "spare 0; db on c has [] and needs 2")

	dead := voting("a", "b", "c").unfence(election.NoQuorumKey)
	dead.member("c").State = election.Dead
	wantWords(t, wantProblems(t, dead, "unfenced-host db", "peer-unreachable 3").Warnings[0], "lacks quorum: true", "vipd forget c")
	wantWords(t, whyOf(t, dead, "db").Holdings[0].Text, "refuse to serve beside c")

	other := voting("a", "b", "c").unfence(election.OtherVoters)
	other.member("c").Record.Voting = &election.Voting{Voters: []string{"a", "c", "d"}}
	other.voter("c", election.VoterOtherList)
	wantWords(t, wantProblems(t, other, "unfenced-host db").Warnings[0], "has d but lacks b")

	witness := voting("a", "b", "c").unfence(election.NoQuorumKey).becomeWitness()
	witness.view.Quorum.Unfenced = nil
	wantWords(t, wantProblems(t, witness, "unfenced-host db", "voter-not-voting c").Warnings[0], "on b: refuses to serve beside c")
}

func TestTheHostWithoutTheKeyIsToldThatOthersHaveIt(t *testing.T) {
	f := voting("a", "b", "c")
	f.cfg.Cluster.Voters, f.cfg.Groups[0].Quorum, f.view.Quorum = nil, false, election.QuorumView{}
	f.member("a").Record.Voting, f.standing("a", "db").Quorum = nil, false
	st := wantProblems(t, f, "unfenced-host db")
	wantWords(t, st.Warnings[0], "quorum: true on b and c")
	if text := asJSON(t, st); strings.Contains(text, `"quorum"`) {
		t.Errorf("a file without voters gives %s", text)
	}

	f.member("a").Record.Drained = true
	st = wantProblems(t, f, "voter-not-voting a", "files-differ b,c")
	wantWords(t, st.Warnings[1], "quorum true there and false here")
}

func TestVotersThatCannotVote(t *testing.T) {
	typo := voting("a", "b", "d").holdWithVotes("b", "a", "b")
	wantProblems(t, typo, "no-spare-vote d", "voter-unknown d")
	typo.view.Unresolved = 1 // that may be d
	wantProblems(t, typo, "no-spare-vote d", "peers-unresolved ")

	f := voting("a", "b", "c").holdWithVotes("b", "a", "b")
	f.voter("c", election.VoterAmbiguous)
	wantProblems(t, f, "no-spare-vote c", "voter-ambiguous c")
}

func TestAChangeOfVotersIsNamed(t *testing.T) {
	f := voting("a", "b", "c").holdWithVotes("b", "a", "b", "c")
	f.member("c").Record.Voting = &election.Voting{Voters: []string{"a", "b", "c", "d"}}
	wantWords(t, wantProblems(t, f, "voters-differ c").Warnings[0], "on c has d,", "work together")
	f.member("c").Record.Voting.Voters = []string{"a", "c", "d"}
	wantWords(t, wantProblems(t, f, "voters-differ c").Warnings[0], "has d but lacks b", "no votes")
}

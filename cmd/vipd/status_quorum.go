package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"vipd/election"
	"vipd/internal/control"
)

var voterStates = map[election.VoterState]string{
	election.VoterWaiting:   "waiting: it has just started, and votes within " + election.LongestFence.String(),
	election.VoterAbsent:    "absent: it has left, or does not answer",
	election.VoterUnknown:   "unknown: no member has that name or address",
	election.VoterAmbiguous: "ambiguous: it fits several members, or one that is listed twice",
	election.VoterNotVoting: "not-voting: its file has no voters, or its release is too old",
	election.VoterOtherList: "other-list: its voters differ by more than one",
}

// showQuorum prints nothing for a file without voters.
func showQuorum(w io.Writer, q *control.Quorum) {
	if q == nil {
		return
	}
	voters := newTable("VOTER", "STATE")
	for _, v := range q.Voters {
		name := v.Name
		if v.Member != nil && !strings.EqualFold(*v.Member, name) {
			name += " (" + *v.Member + ")"
		}
		voters.add(name, cmp.Or(voterStates[v.State], string(v.State)))
	}
	fmt.Fprintln(w)
	voters.print(w)
	showVotes(w, q.Votes)
	fmt.Fprintln(w)
	paragraph(w, "", describeQuorum(*q))
}

func showVotes(w io.Writer, all []control.Votes) {
	if len(all) == 0 {
		return
	}
	votes := newTable("GROUP", "HOLDER", "VOTES", "NEEDED", "FROM")
	for _, v := range all {
		holder := "(nobody)"
		if v.Holder != nil {
			holder = *v.Holder
		}
		votes.add(v.Group, holder, strconv.Itoa(len(v.From)), strconv.Itoa(v.Needed), cmp.Or(strings.Join(v.From, " "), "-"))
	}
	fmt.Fprintln(w)
	votes.print(w)
}

func describeQuorum(q control.Quorum) string {
	margin := fmt.Sprintf("%d to spare", q.Spare)
	switch {
	case q.Spare < 0:
		margin = fmt.Sprintf("%d too few", -q.Spare)
	case q.Spare == 0:
		margin = "none to spare"
	}
	fence := time.Duration(q.FenceSeconds * float64(time.Second)).Round(time.Millisecond)
	return fmt.Sprintf("Quorum %d of %d, %s; fence %v", q.Needed, len(q.Voters), margin, fence)
}

package explain_test

import (
	"testing"

	"vipd/election"
)

func TestALoweredPriorityAndABackOffAreShown(t *testing.T) {
	f := webOn("a b")
	a, b := &f.member("a").Record.Groups[0], &f.member("b").Record.Groups[0]
	a.Priority, a.Lowered, a.LoweredFor = 80, 20, "link eth1: no carrier"
	b.Tier, b.Reason = election.Unfit, election.Reason{Code: election.BackingOff, Detail: "20s: tcp :80: connection refused"}
	st := wantProblems(t, f, "priority-lowered web/a", "backing-off web/b")
	wantWords(t, st.Warnings[0], "from 100 to 80", "no carrier")
	wantWords(t, logOf(f), "priority lowered", "now=80", "no carrier")
	if hosts := whyOf(t, f, "web").Hosts; hosts[0].Priority != 80 || hosts[0].Lowered != 20 || hosts[1].Reason != election.BackingOff {
		t.Errorf("why gives %+v", hosts)
	}
}

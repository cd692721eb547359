package segment

import (
	"slices"
	"testing"
	"time"

	"vipd/election/internal/record"
)

// conflictWith has another machine announce vip, which this host holds.
func conflictWith(t *testing.T, rival machine) *host {
	h := holding(t)
	rival.hasVIP = true
	h.plugIn(rival).send(Announcement, vip)
	h.run(failover)
	return h
}

func TestAProbeIsDefendedOnlyWhileTheKernelIsToHaveTheAddress(t *testing.T) {
	for state, defences := range map[record.ClaimState]int{
		record.Blocked: 0, record.Adding: 1, record.Held: 1, record.Leaving: 1, record.Removing: 0,
	} {
		h := newHost(t)
		h.open(h.entry(), state)
		h.plugIn(machine{n: 9}).send(Probe, vip)
		h.step()
		if got := h.count(Defence, mac(9)); got != defences {
			t.Errorf("in state %d it sent %d defences, want %d", state, got, defences)
		}
	}
}

func TestTheLowerMACWinsAConflictAndAnnouncesAgain(t *testing.T) {
	h := conflictWith(t, machine{n: 9, defends: true})
	want(t, "the state", h.state(), record.Held)
	want(t, "reported as kept", len(h.claims.kept), 1)
	want(t, "announced", h.count(Announcement, everyone) > 0, true)
	want(t, "conflicts", h.Conflicts(), 1)
	want(t, "intruders", len(h.Intruders()), 0)
}

func TestTheHigherMACYieldsToARivalThatDefends(t *testing.T) {
	h := conflictWith(t, machine{n: 2, defends: true})
	want(t, "the state", h.state(), record.Removing)
	want(t, "announcements", h.count(Announcement, everyone), 0)
	want(t, "defences, so that the winner announces", h.count(Defence, mac(2)), 1)
}

func TestARivalThatDoesNotDefendIsAnIntruderForThirtySeconds(t *testing.T) {
	h := conflictWith(t, machine{n: 2})
	want(t, "the state", h.state(), record.Held)
	want(t, "reported as kept", len(h.claims.kept), 0)
	want(t, "announced", h.count(Announcement, everyone) > 0, true)
	h.run(29 * time.Second)
	if got := h.Intruders(); !slices.Equal(got, []Intruder{{vip, mac(2)}}) {
		t.Errorf("the intruders are %v", got)
	}
	h.run(time.Second)
	want(t, "intruders later", len(h.Intruders()), 0)
}

func TestARivalThatKeepsAnnouncingIsAnsweredOnceASecond(t *testing.T) {
	h := holding(t)
	rival := h.plugIn(machine{n: 9})
	for range 50 {
		rival.send(Announcement, vip)
		h.run(50 * ms)
	}
	want(t, "conflicts in 2.5s", h.Conflicts(), 3)
}

func TestAConflictWithAMemberThatAnswersIsLeftToTheCounters(t *testing.T) {
	for _, outranked := range []bool{false, true} {
		h := newHost(t)
		b := h.join(2)
		h.open(h.entry(), record.Held)
		h.claims.outranked, b.hasVIP, b.defends = outranked, true, true
		b.send(Defence, vip)
		h.run(failover)
		want(t, "the state", h.state(), record.Held)
		want(t, "probes", len(h.framesOf(Probe)), 0)
		want(t, "announced", h.count(Announcement, everyone) > 0, !outranked)
	}
}

func TestALateDefenceDoesNotOverruleTheCounters(t *testing.T) {
	h := newHost(t)
	b := h.join(2)
	h.open(h.entry(), record.Held)
	b.daemonDown = true
	b.send(Announcement, vip)
	h.until(func() bool { return h.count(Probe, mac(2)) > 0 })
	b.daemonDown = false
	h.until(func() bool { return !b.member().OwesAnswer() })
	b.send(Defence, vip)
	h.run(ms)
	want(t, "the state", h.state(), record.Held)
}

func TestAHostsOwnFramesAreNoConflict(t *testing.T) {
	want(t, "frames", len(conflictWith(t, machine{n: 5}).sent), 0)
}

func TestAHolderLooksForASecondOneOnlyWhileAMemberIsOutOfTouch(t *testing.T) {
	h := holding(t)
	h.run(2 * time.Second)
	want(t, "probes with all in touch", h.count(Probe, everyone), 0)
	h.Peers.List(nil, 1)
	h.run(2500 * ms)
	want(t, "probes in 2.5s", h.count(Probe, everyone), 3)

	h.plugIn(machine{n: 2, hasVIP: true, defends: true})
	h.run(time.Second)
	want(t, "the state once a lower MAC has defended", h.state(), record.Removing)
}

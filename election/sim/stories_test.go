package sim

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// These stories need what a scenario cannot say: strangers, refusals, mistyped files.

func story(t *testing.T, cluster string, prepare func(*node)) *world {
	t.Helper()
	s, err := parse("seed 1 " + cluster)
	if err != nil {
		t.Fatal(err)
	}
	w := newWorld(s, intact, nil)
	for _, h := range w.hostNodes() {
		if prepare != nil {
			prepare(h)
		}
	}
	return w
}

const usual = " failover 300ms lease 10s gateway true preempt false\n"

func (w *world) wait(d time.Duration) {
	for end := w.now + d; w.now < end; {
		w.advance()
	}
}

func (w *world) holder(t *testing.T, a netip.Addr) *node {
	t.Helper()
	holders := w.holders(a)
	if len(holders) != 1 {
		t.Fatalf("at %v, %s has %d holders", w.now, a, len(holders))
	}
	return holders[0]
}

func (w *world) reload(h *node, edit func(*election.Settings)) {
	h.file = w.file(h.index, 0)
	edit(&h.file)
	w.deliver(h, election.Configured{Settings: h.file})
}

func TestAGroupThatNoHostCanTakeWholeComesToRest(t *testing.T) {
	w := story(t, "hosts 3 addresses 3 mode together"+usual, func(h *node) { h.noIPv6 = true })
	w.wait(10 * time.Second)
	before, holder := w.acquisitions, w.holder(t, vip(0))
	if w.wait(5 * time.Minute); w.acquisitions != before || w.holder(t, vip(1)) != holder {
		t.Errorf("%d more moves", w.acquisitions-before)
	}
}

func TestAMistypedLinkLeavesTheOtherAddressesServed(t *testing.T) {
	w := story(t, "hosts 3 addresses 2 mode together"+usual, nil)
	w.wait(4 * time.Second)
	mistype := func(s *election.Settings) { s.Groups[1].Addresses[1].Interface = "eth9" }
	first := w.holder(t, vip(0))
	w.reload(first, mistype)
	if w.wait(time.Second); w.holder(t, vip(0)) == first || w.holder(t, vip(0)) != w.holder(t, vip(1)) {
		t.Fatal("the group did not move whole to a host that can take it")
	}
	for _, h := range w.hostNodes() {
		w.reload(h, mistype)
	}
	w.wait(10 * time.Second)
	w.holder(t, vip(0))
}

func TestADeadHostsClaimDoesNotBlockPlannedMoves(t *testing.T) {
	w := story(t, "hosts 3 addresses 1 mode together"+usual, nil)
	w.wait(4 * time.Second)
	dead := w.holder(t, vip(0))
	spare := w.nodes[(dead.index+1)%3]
	w.deliver(spare, election.Drain{On: true})
	w.schedule(&fault{at: time.Second, lasts: forever, kind: "power", a: dead.index})
	w.wait(6 * time.Second)
	heir := w.holder(t, vip(0))
	w.deliver(spare, election.Drain{})
	for _, to := range []*node{spare, heir} {
		w.wait(10 * time.Second)
		transfers, err := spare.daemon.PlanMove("main", netip.Addr{}, to.file.Name)
		if err != nil {
			t.Fatal(err)
		}
		w.deliver(spare, election.Requested{Transfers: transfers})
		if w.wait(time.Second); w.holder(t, vip(0)) != to {
			t.Fatalf("it did not move to h%d", to.index)
		}
	}
}

func TestAStrangerInAPerNodePoolCostsNoHostItsAddress(t *testing.T) {
	for taken := range 5 {
		w := story(t, "hosts 2 addresses 5 mode per-node"+usual, nil)
		w.clients()[0].kernel[vip(taken)] = forever
		for _, strangerStays := range []bool{true, false} {
			w.wait(10 * time.Second)
			var holders []*node
			for i := range 5 {
				holders = append(holders, w.holders(vip(i))...)
			}
			if len(holders) != 2 || holders[0] == holders[1] || strangerStays && w.holders(vip(taken)) != nil {
				t.Errorf("with a stranger on %s, %d addresses are held", vip(taken), len(holders))
			}
			clear(w.clients()[0].kernel)
		}
	}
}

func TestAnotherProgramsAddressOnAMemberWithAnOlderFileIsLeftAlone(t *testing.T) {
	w := story(t, "hosts 2 addresses 2 mode spread"+usual, nil)
	for _, h := range w.hostNodes() {
		h.file = w.file(h.index, 2)
	}
	w.wait(4 * time.Second)
	w.nodes[1].kernel[vip(0)] = forever
	w.reload(w.nodes[0], func(*election.Settings) {})
	if w.wait(30 * time.Second); w.holder(t, vip(0)) != w.nodes[1] {
		t.Error("it was taken")
	}
}

func TestARateLimitedConflictEndsWithoutGossip(t *testing.T) {
	w := story(t, "hosts 2 addresses 17 mode together failover 300ms lease 10s gateway false preempt false\n"+
		"0s firewall 1h 0 0\n0s split 40s 0 0\n", func(h *node) { h.file.Rate = 10 })
	if w.wait(39 * time.Second); len(w.holders(vip(0))) != 2 {
		t.Fatal("the split did not make two holders")
	}
	w.wait(30 * time.Second)
	for _, a := range w.vips {
		w.holder(t, a)
	}
}

func TestARateLimitedStartTakesAddressesInAFewMoves(t *testing.T) {
	w := story(t, "hosts 2 addresses 17 mode together"+usual, func(h *node) { h.file.Rate = 10 })
	w.wait(20 * time.Second)
	if slices.ContainsFunc(w.vips, func(a netip.Addr) bool { return len(w.holders(a)) != 1 }) || w.acquisitions > 4 {
		t.Errorf("%s after %d moves", w.wrong(), w.acquisitions)
	}
}

func TestALinkThatStopsSpeakingARPDuringAConflictIsGivenUp(t *testing.T) {
	w := story(t, "hosts 2 addresses 1 mode together"+usual, nil)
	w.wait(4 * time.Second)
	old := w.holder(t, vip(0))
	w.deliver(old, election.Heard{Frame: election.Frame{Kind: election.Announcement, Link: 2, Addr: vip(0), Peer: election.MAC{2, 9}}})
	links := w.links(old)
	links[0].MACs = nil
	w.deliver(old, election.LinksChanged{Links: links})
	if w.wait(2 * time.Second); w.holder(t, vip(0)) == old {
		t.Error("it stayed")
	}
}

func TestALaterPendingCheckDoesNotEndAnAdoptedLease(t *testing.T) {
	w := story(t, "hosts 1 addresses 1 mode together"+usual+"2s restart 1ms 0 0\n", nil)
	w.wait(4 * time.Second)
	w.deliver(w.nodes[0], election.Checked{Group: "main", Verdict: election.Pending})
	if w.wait(30 * time.Second); w.acquisitions != 1 || w.holders(vip(0)) == nil {
		t.Error("the address lapsed")
	}
}

func TestLosingTheHolderAndAnyOneOtherCostsLittleMore(t *testing.T) {
	for other := 1; other <= 2; other++ {
		w := story(t, "hosts 3 addresses 1 mode together"+usual, nil)
		w.wait(5 * time.Second)
		old := w.holder(t, vip(0))
		for _, lost := range []int{old.index, (old.index + other) % 3} {
			w.schedule(&fault{lasts: forever, kind: "power", a: lost})
		}
		w.wait(w.failover * 3 / 2)
		w.holder(t, vip(0))
	}
}

func TestAHostThatWasOnlyHeardOfIsForgottenWhenItDies(t *testing.T) {
	w := story(t, "hosts 1 addresses 1 mode together"+usual, nil)
	w.wait(time.Second)
	h, ghost := w.nodes[0], w.clients()[0].id()
	w.deliver(h, election.Discovered{Host: ghost})
	if w.deliver(h, election.Died{Host: ghost}); len(h.daemon.View().Members) != 1 {
		t.Error("it is still a member")
	}
}

func TestAResumedHostGetsItsAddressBackWhileAnotherStarts(t *testing.T) {
	w := story(t, "hosts 2 addresses 6 mode per-node"+usual+"4s drain 500ms 0 0\n4.3s restart 1ms 1 0\n", nil)
	w.wait(3 * time.Second)
	last := w.nodes[0].memory.Last[0]
	if w.wait(5 * time.Second); w.holder(t, last) != w.nodes[0] {
		t.Error("another host has it")
	}
}

func TestACrowdThatMissesAHostKeepsItsBroadcastsFew(t *testing.T) {
	w := story(t, "hosts 20 addresses 150 mode spread"+usual+"8s power 1h 0 0\n", nil)
	w.wait(15 * time.Second)
	before := w.broadcasts
	if w.wait(time.Minute); w.broadcasts-before > 50*60 || w.wrong() != "" {
		t.Errorf("%d broadcasts in a minute; %s", w.broadcasts-before, w.wrong())
	}
}

func TestACrowdWaitsForAMemberThatIsSlowToAnswer(t *testing.T) {
	w := story(t, "hosts 20 addresses 30 mode spread"+usual+"1ms pause 4s 18 0\n", nil)
	w.wait(500 * time.Millisecond)
	for _, h := range w.hostNodes() {
		w.deliver(h, election.Discovered{Host: w.nodes[18].id()})
	}
	if w.wait(10 * time.Second); len(w.nodes[18].kernel) != 2 {
		t.Errorf("it has %d addresses, not its share", len(w.nodes[18].kernel))
	}
}

func TestAHostThatStallsWhileItTakesAnAddressDoesNotAddItLate(t *testing.T) {
	for at := time.Duration(0); at < 300*time.Millisecond; at += 4 * time.Millisecond {
		for _, c := range []struct {
			others string
			from   time.Duration
		}{{"", time.Second}, {"5s power 1h 0 0\n", 5 * time.Second}} {
			for stalled := 1; stalled <= 2; stalled++ {
				w := story(t, fmt.Sprintf("hosts 3 addresses 3 mode spread%s%s%v pause 2s %d 0\n", usual, c.others, c.from+at, stalled), nil)
				if violation := w.run(); violation != "" {
					t.Fatalf("%s\n%s", violation, w.scenario)
				}
			}
		}
	}
}

func TestAHostThatWasJustCutOffStillWatches(t *testing.T) {
	for lasts := 100 * time.Millisecond; lasts < 3*time.Second; lasts += 170 * time.Millisecond {
		for pair := range 25 {
			if first, second := pair/5, pair%5; first != second {
				loss := fault{at: 5200*time.Millisecond + lasts, lasts: time.Second, a: second}
				w := story(t, fmt.Sprintf("hosts 5 addresses 6 mode spread%s4s cut %v %d 0\n%v cut 1s %d 0\n", usual, lasts, first, loss.at, second), nil)
				w.wait(loss.at - 50*time.Millisecond)
				if outage := w.worstOutage(loss); outage > w.failover {
					t.Fatalf("an outage of %v in\n%s", outage, w.scenario)
				}
			}
		}
	}
}

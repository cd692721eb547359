package quorum

import (
	"slices"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestTwoHostsAndAWitnessOutliveOneLossButNotTwo(t *testing.T) {
	l := dual(t)
	s := newSite(t, l, 2)
	observer := l.Observe(s.addrs...)
	first := s.start()
	second, witness, stream := s.other(first), s.witnesses[0], s.stream()
	first.PowerOff()
	stream.waitServedBy(second)

	witness.Stop()
	s.waitFenced(second)
	wantHooks(t, second, "acquire", "release no-quorum")
	s.wantNobodyServes()

	witness.Start()
	stream.waitServedBy(second)
	wantHooks(t, second, "acquire", "release no-quorum", "acquire")
	if holding := observer.Stop(); slices.ContainsFunc(holding.Changes, func(c lab.Change) bool { return c.Host == witness }) {
		t.Errorf("the witness had the address: %v", holding)
	}
}

func TestOnlyTheMajorityOfASplitIsServed(t *testing.T) {
	l := dual(t)
	s := newSite(t, l, 2)
	s.gossipFrom = (*lab.Host).Addr6
	first := s.start()
	second, stream := s.other(first), s.stream()
	s.splitOff(first)
	deadline := s.waitFenced(first)
	stream.waitServedBy(second)
	wantHooks(t, first, "acquire", "release no-quorum")
	lab.Consistently(t, 3*s.fence/2, "the minority has no address", func() bool { return len(first.Held()) == 0 })
	s.wantSilentSince(first, deadline)

	// The sides change places, with no heal between.
	s.splitOff(second)
	s.waitFenced(second)
	stream.waitServedBy(first)
	s.waitNoneStuck(s.loyal[first])

	l.Heal()
	s.hosts().WaitJoined()
	s.waitServedBy(first)
}

func TestAStandbyInTheMinorityTakesNothing(t *testing.T) {
	l := dual(t)
	s := newSite(t, l, 2)
	s.fence = longFence
	standby := s.other(s.start())
	steady := s.watch()
	s.splitOff(standby)
	lab.Consistently(t, s.fence+time.Second, "the standby has no address", func() bool { return len(standby.Held()) == 0 })
	l.Heal()
	s.hosts().WaitJoined()
	steady.wantNothingLost("a split and its heal")
}

func TestASpreadGroupLosesOnlyTheAddressesOfTheMinority(t *testing.T) {
	l := dual(t)
	s := newSite(t, l, 3)
	s.addrs, s.groupKeys = slices.Concat(addrsOf(l, 100), addrsOf(l, 101), addrsOf(l, 102)), "    mode: spread\n"
	s.launch()
	lost := s.candidates[0]
	evenOut := func() {
		t.Helper()
		lab.Eventually(t, "a rebalance to give each host two addresses", func() bool {
			return lost.Vipd("rebalance").Code == 0 && !slices.ContainsFunc(s.candidates, func(h *lab.Host) bool { return len(h.Held()) != 2 })
		})
		s.wantAllAnswered()
	}
	evenOut()
	for _, addr := range lost.Held() {
		s.store.WaitWritten(s.loyal[lost], addr)
	}
	observer := l.Observe(slices.Concat(s.candidates[1].Held(), s.candidates[2].Held())...)

	s.splitOff(lost)
	s.waitFenced(lost)
	lab.Eventually(t, "the majority to serve all", func() bool { return len(lost.Held()) == 0 && len(s.serving()) == len(s.addrs) })
	s.wantAllAnswered()
	if holding := observer.Stop(); len(holding.Changes) > 0 {
		t.Errorf("want the majority to keep its own addresses: %v", holding)
	}

	l.Heal()
	s.hosts().WaitJoined()
	evenOut()
}

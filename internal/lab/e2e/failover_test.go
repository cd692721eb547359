package e2e

import (
	"slices"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestHolderLosesPower(t *testing.T) { testHolderLost(t, (*lab.Host).PowerOff) }

func TestHoldersSwitchPortStopsForwarding(t *testing.T) { testHolderLost(t, (*lab.Host).Cut) }

func testHolderLost(t *testing.T, lose func(*lab.Host)) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)

		lose(s.holder)
		next := stream.WaitServedBy(s.standbys()...)
		time.Sleep(quietPeriod)

		wantOutageUnder(t, stream.Stop(), looseFailover)
		wantOneCleanMove(t, observer.Stop())
		if !s.client.PointsAt(s.vip, next) {
			t.Errorf("the client's cache has %v, want the MAC of %s", s.client.Neighbours()[s.vip], next)
		}
		if lines := next.LogLines("acquired", "cause=", "took="); len(lines) != 1 {
			t.Errorf("want one log line for the move, got %q", lines)
		}
	})
}

func TestHolderLosesCarrier(t *testing.T) {
	testHolderLost(t, func(h *lab.Host) { h.Link(0).Unplug() })
}

func TestHolderLosesCarrierWhileGossipUsesAnotherLink(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		front := l.Segment()
		hosts := lab.Hosts{l.Host("a", l.LAN, front), l.Host("b", l.LAN, front), l.Host("c", l.LAN, front)}
		vip, client := front.Addr(10), l.Client(front)
		hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vip)})
		hosts.Start()
		old := waitAgreed(hosts, vip)[vip]
		stream := client.StreamEvery(vip, gentleRate)

		old.Link(1).Unplug()
		next := stream.WaitServedBy(hosts.Without(old)...)
		lab.Eventually(t, "the old holder to let go", func() bool { return !old.Holds(vip) })
		hosts.WaitJoined()
		wantOutageUnder(t, stream.Lap(), looseFailover)

		observer := l.Observe(vip)
		old.Heal()
		time.Sleep(quietPeriod)
		stream.WaitServedBy(next)
		wantNoLoss(t, stream.Stop())
		wantNoChange(t, observer.Stop())
	})
}

func TestDaemonStallsForTwoSeconds(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		stream, observer := s.client.Stream(s.vip), l.Observe(s.vip)

		for _, h := range (lab.Hosts{s.holder, s.standbys()[0]}) {
			h.Freeze()
			time.Sleep(2 * time.Second)
			h.Thaw()
			time.Sleep(2 * time.Second)
		}

		wantNoLoss(t, stream.Stop())
		wantNoChange(t, observer.Stop())
	})
}

func TestDaemonIsKilled(t *testing.T) { testDaemonGone(t, (*lab.Host).Kill) }

func TestDaemonIsFrozenForGood(t *testing.T) { testDaemonGone(t, (*lab.Host).Freeze) }

// The lease is the default one, so that memberlist's verdict comes before its end.
func testDaemonGone(t *testing.T, end func(*lab.Host)) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)

		end(s.holder)
		next := stream.WaitServedBy(s.standbys()...)
		time.Sleep(time.Second)

		wantOutageUnder(t, stream.Stop(), 500*time.Millisecond)
		wantOneCleanMove(t, observer.Stop())
		if holders := l.Holders(s.vip); !slices.Equal(holders, lab.Hosts{next}) {
			t.Errorf("the holders are %v, want only %s", holders, next)
		}
	})
}

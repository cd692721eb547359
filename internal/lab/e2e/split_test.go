package e2e

import (
	"testing"
	"time"

	"vipd/internal/lab"
)

// healLimit is how soon after a heal there is one holder, and caches are right.
const healLimit = 1500 * time.Millisecond

func TestSplitHealsAfterTwoMinutesIPv4(t *testing.T) { testLongSplit(t, lab.IPv4) }

func TestSplitHealsAfterTwoMinutesIPv6(t *testing.T) { testLongSplit(t, lab.IPv6) }

// The split begins before t.Parallel, so its minutes pass while other tests run.
func testLongSplit(t *testing.T, family lab.Family) {
	s := splitInHalves(t, lab.New(t, family))
	t.Parallel()
	s.healAfter(t, 2*time.Minute)
}

func TestSplitHealsAfterOneSecond(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) { splitInHalves(t, l).healAfter(t, time.Second) })
}

func TestLoneHolderReturnsAfterOneSecond(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := splitSite{site: startSite(l, lab.Config{}), nearClient: l.Client()}
		s.splitOff(t, s.holder)
		s.healAfter(t, time.Second)
	})
}

// splitSite has a client on each side of a split, each with a holder of its own.
type splitSite struct {
	*site
	nearClient *lab.Host // on the side of the first holder
	since      time.Time
}

func splitInHalves(t *testing.T, l *lab.Lab) *splitSite {
	s := &splitSite{site: newSite(l, lab.Config{}, "a", "b", "c", "d").start(), nearClient: l.Client()}
	s.splitOff(t, s.holder, s.standbys()[0])
	return s
}

func (s *splitSite) splitOff(t *testing.T, near ...*lab.Host) {
	s.nearClient.WaitServed(s.vip)
	s.holder.Lab().Split(append(near, s.nearClient))
	s.since = time.Now()
	if server := s.client.WaitServed(s.vip); server == s.holder {
		t.Fatalf("%s answered across the split", server)
	}
}

func (s *splitSite) healAfter(t *testing.T, length time.Duration) {
	l := s.holder.Lab()
	time.Sleep(time.Until(s.since.Add(length)))
	// Linux drops idle cache entries, and announcements make no new ones, so the
	// clients ask once more. After that only an announcement can correct a cache.
	s.client.WaitServed(s.vip)
	s.nearClient.WaitServed(s.vip)
	observer := l.Observe(s.vip)
	l.Heal()
	healed := func() bool {
		holders := l.Holders(s.vip)
		return len(holders) == 1 && s.client.PointsAt(s.vip, holders[0]) && s.nearClient.PointsAt(s.vip, holders[0])
	}
	lab.Within(t, healLimit, "one holder, with both clients pointing at it", healed)
	t.Log(observer.Lap())

	waitAgreed(s.hosts, s.vip)
	lab.Consistently(t, 2*time.Second, "both clients point at the one holder", healed)
	wantNoChange(t, observer.Stop())
}

func TestFirewallClosesGossipAfterTheStart(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{Lease: 3 * time.Second})
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)

		s.hosts.BlockGossip()
		s.outlastFirewall()

		wantNoLoss(t, stream.Stop())
		wantNoChange(t, observer.Stop())
	})
}

func TestFirewallClosesGossipBeforeTheStart(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		s := newSite(l, lab.Config{Lease: 3 * time.Second}, "a", "b", "c")
		s.hosts.BlockGossip()
		first := l.Observe(s.vip)
		s.hosts.Start()
		s.client.WaitServed(s.vip)
		// Hosts that start together and cannot talk may claim together.
		time.Sleep(healLimit)
		if holding := first.Stop(); holding.LongestOverlap > healLimit || len(l.Holders(s.vip)) != 1 {
			t.Fatalf("want one holder: %v", holding)
		}
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)

		s.outlastFirewall()

		wantNoLoss(t, stream.Stop())
		wantNoChange(t, observer.Stop())
	})
}

// outlastFirewall waits past the lease and memberlist's verdict, expects a
// warning on each host, and opens the port again.
func (s *site) outlastFirewall() {
	time.Sleep(12 * time.Second)
	for _, h := range s.hosts {
		h.WaitStatus("a warning", func(status lab.Status) bool { return len(status.Warnings) > 0 })
	}
	s.hosts.Unblock()
	waitAgreed(s.hosts, s.vip)
	for _, h := range s.hosts {
		h.WaitStatus("no warning", func(status lab.Status) bool { return len(status.Warnings) == 0 })
	}
}

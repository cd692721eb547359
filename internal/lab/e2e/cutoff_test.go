package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"vipd/internal/lab"
)

// letGoLimit is how soon a holder that nobody answers gives its addresses up.
const letGoLimit = 3 * time.Second

func TestLinkWorksOneWay(t *testing.T) {
	t.Parallel()
	// One of a pair with no gateway cannot tell its own fault from the other's.
	for _, names := range [][]string{{"a", "b", "c"}, {"a", "b"}} {
		for _, victim := range []string{"Holder", "Standby"} {
			for way, damage := range map[string]func(*lab.Host){"Deaf": (*lab.Host).Deafen, "Mute": (*lab.Host).Mute} {
				t.Run(fmt.Sprint(way, victim, "Of", len(names)), func(t *testing.T) {
					lab.EachFamily(t, func(t *testing.T, l *lab.Lab) { testOneWay(t, l, names, victim == "Holder", damage) })
				})
			}
		}
	}
}

func testOneWay(t *testing.T, l *lab.Lab, names []string, holder bool, damage func(*lab.Host)) {
	s := newSite(l, lab.Config{}, names...)
	s.hosts.Configure(lab.Config{Peers: s.hosts, Body: lab.Group("web", s.vip) + "announce:\n  refresh: 1s"})
	victim := s.start().holder
	if !holder {
		victim = s.standbys()[0]
	}
	stream := s.client.StreamEvery(s.vip, 2*gentleRate)

	damage(victim)
	time.Sleep(quietPeriod)
	server := stream.WaitServedBy(s.hosts.Without(victim)...)
	wantOutageUnder(t, stream.Lap(), looseFailover)

	time.Sleep(quietPeriod)
	traffic := stream.Stop()
	wantNoLoss(t, traffic)
	if !slices.Equal(traffic.Servers, lab.Hosts{server}) || !holder && server != s.holder {
		t.Errorf("want the client to stay on a host that works (%s was the holder): %v", s.holder, traffic)
	}
}

func TestSegmentIsDeadWhileGossipWorks(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newFrontSite(l, "").start()
		stream := s.client.StreamEvery(s.vip, gentleRate)
		stream.WaitServedBy(s.hosts[0])

		s.hosts[0].Link(1).Cut()
		stream.WaitServedBy(s.hosts[1])
		lab.Eventually(t, "the old holder to let go", func() bool { return !s.hosts[0].Holds(s.vip) })

		wantOutageUnder(t, stream.Stop(), letGoLimit)
		s.hosts[1].WaitStatus("both alive, and why a is out", func(s lab.Status) bool {
			return s.Alive() == 2 && s.Warns("on a", "nobody answers on eth1")
		})
	})
}

func TestHolderThatIsCutOffLetsGo(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*lab.Lab) *site{
		"Three":           func(l *lab.Lab) *site { return newSite(l, lab.Config{}, "a", "b", "c").start() },
		"PairWithGateway": func(l *lab.Lab) *site { l.Gateway(); return newSite(l, lab.Config{}, "a", "b").start() },
	} {
		t.Run(name, func(t *testing.T) {
			lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
				s := start(l)
				began := time.Now()
				s.holder.Cut()
				lab.Within(t, letGoLimit, "the holder to let go", func() bool { return !s.holder.Holds(s.vip) })
				t.Logf("let go after %v", since(began))
				lab.Consistently(t, 2*time.Second, "it stays away", func() bool { return !s.holder.Holds(s.vip) })
			})
		})
	}
}

func TestHolderOfAPairWithNoGatewayKeepsItsAddressWhenCutOff(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(l, lab.Config{}, "a", "b").start()
		s.holder.Cut()
		lab.Consistently(t, letGoLimit+time.Second, "the holder keeps it", func() bool { return s.holder.Holds(s.vip) })

		began := time.Now()
		s.holder.Heal()
		s.waitHealed(t, s.client)
		t.Logf("one holder, and the cache right, %v after the heal", since(began))
	})
}

// With no gateway, only the client can show the survivor that its link works.
func TestLastSurvivorServes(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"Holder", "Standby"} {
		t.Run(role, func(t *testing.T) {
			lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
				s := newSite(l, lab.Config{}, "a", "b", "c").start()
				survivor := s.holder
				if role == "Standby" {
					survivor = s.standbys()[0]
				}
				s.client.FlushNeighbours() // so that it asks by broadcast, as a new client does
				stream := s.client.StreamEvery(s.vip, gentleRate)

				for _, h := range s.hosts.Without(survivor) {
					h.Cut()
				}
				stream.WaitServedBy(survivor)
				wantOutageUnder(t, stream.Lap(), looseFailover)

				time.Sleep(letGoLimit + 2*time.Second)
				wantNoLoss(t, stream.Stop())
			})
		})
	}
}

// A paused machine is silent and its daemon stands still. Then both continue.
func TestPausedMachineDoesNotTakeTheAddressBack(t *testing.T) {
	t.Parallel()
	for name, lease := range map[string]time.Duration{"LeaseLasts": 10 * time.Second, "LeaseEnds": 3 * time.Second} {
		t.Run(name, func(t *testing.T) {
			lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
				s := startSite(l, lab.Config{Lease: lease})
				stream := s.client.StreamEvery(s.vip, gentleRate)
				s.holder.Freeze()
				s.holder.Cut()
				time.Sleep(5 * time.Second)
				next := stream.WaitServedBy(s.standbys()...)
				wantOutageUnder(t, stream.Lap(), looseFailover)

				observer := l.Observe(s.vip)
				s.holder.Heal()
				s.holder.Thaw()
				time.Sleep(quietPeriod)

				holding, traffic := observer.Stop(), stream.Stop()
				t.Logf("after the pause: two holders for %v; %v", holding.TwoHolders.Round(time.Millisecond), traffic)
				wantNoLoss(t, traffic)
				taken := slices.ContainsFunc(holding.Changes, func(c lab.Change) bool { return c.Added || c.Host != s.holder })
				if taken || s.holder.Holds(s.vip) || holding.LongestOverlap > healLimit || !slices.Equal(traffic.Servers, lab.Hosts{next}) {
					t.Errorf("want the address and the client to stay on %s: %v", next, holding)
				}
			})
		})
	}
}

// waitHealed waits, no longer than a heal may take, for one holder at which the clients point.
func (s *site) waitHealed(t *testing.T, clients ...*lab.Host) {
	t.Helper()
	lab.Within(t, healLimit, "one holder, with the clients pointing at it", func() bool { return s.isMended(clients...) })
}

func (s *site) isMended(clients ...*lab.Host) bool {
	holders := s.client.Lab().Holders(s.vip)
	return len(holders) == 1 && !slices.ContainsFunc(clients, func(c *lab.Host) bool { return !c.PointsAt(s.vip, holders[0]) })
}

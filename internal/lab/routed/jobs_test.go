//go:build bgp

package routed

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

func TestRecipesSurviveFaults(t *testing.T) {
	trials := append(againstBoth(masters, anycast, ownBIRD, ownFRR),
		trial{ownBIRD.with("anycast", "mode: anycast"), lab.FRR}, trial{ownFRR.with("anycast", "mode: anycast"), lab.BIRD})
	each(t, trials, func(s *bgpSite) {
		s.begin()
		s.cutAndReturn(func(h *lab.Host) {
			if up := s.routing.Established(); up != sessions {
				s.t.Fatalf("the router has only %d sessions, so it did not need vipd to find the cut", up)
			}
			s.waitAlone(h)
		})
		s.leaveAndReturn("a failed check", s.stopService, s.startService)
		s.leaveAndReturn("a drain", drain, resume)
		// The kernel serves until the lease ends. So no loss means that the route was gone or beaten by then.
		s.leaveAndReturn("a killed daemon", (*lab.Host).Kill, func(h *lab.Host) {
			if s.exporter != lab.FRR { // the kernel drops an IPv4 route silently, and FRR never looks again
				s.waitAnnounces(h, s.addrs[0], false)
			}
			h.Start()
		})
		s.waitNoStaleRoutes()
		s.loseSessions()
	})
}

func TestAHostReturnsFromACutThatEndedItsSessions(t *testing.T) {
	each(t, againstBoth(masters, anycast), func(s *bgpSite) {
		s.begin()
		s.cutAndReturn(func(h *lab.Host) {
			s.waitReleased(h)
			s.waitSays(h, []string{"status"}, "no BGP session")
		})
	})
}

func TestAddressesComeBackWithTheOnlyRouter(t *testing.T) {
	each(t, againstBoth(masters, anycast), func(s *bgpSite) {
		s.begin()
		observer := s.lab.Observe(s.addrs...)
		s.step("the router closes all sessions")
		s.setSessions(false, s.Hosts...)
		for _, h := range s.Hosts {
			s.waitReleased(h)
		}
		s.step("the router allows them again")
		s.setSessions(true, s.Hosts...)
		s.waitCandidates()
		s.settle()
		s.flow()
		// The sessions end one after another, so each host may get a turn. None may get two.
		const goneAndBack = 2
		holding := observer.Stop()
		if len(holding.Changes) > goneAndBack*len(s.addrs)*len(s.Hosts) {
			s.t.Errorf("the addresses went to and fro: %v", holding)
		}
	})
}

func (s *bgpSite) loseSessions() {
	s.t.Helper()
	h := s.takeOut("the router closes its sessions", func(h *lab.Host) { s.setSessions(false, h) })
	s.waitReleased(h)
	s.lap()
	reason := "no BGP session"
	if s.exporter != "" {
		reason = "unhealthy"
	}
	s.waitSays(h, []string{"status"}, reason)
	s.waitSays(s.servers[0], []string{"why", s.addrs[0].String()}, reason)
	s.bringBack(h, func(h *lab.Host) { s.setSessions(true, h) })
}

func TestMaintenanceLosesNoPacket(t *testing.T) {
	next := lab.NextBinary(t)
	each(t, append(againstBoth(masters, anycast), trial{ownBIRD, lab.FRR}, trial{ownFRR, lab.BIRD}), func(s *bgpSite) {
		s.begin()
		if !s.anycast {
			s.move()
		}
		s.leaveAndReturn("a stop", (*lab.Host).Stop, (*lab.Host).Start)

		h := s.servers[0]
		s.undisturbed("a restart", handover, h.Restart)
		s.undisturbed("an upgrade of every host", handover, func() {
			for _, h := range s.Hosts {
				h.Binary = next
				h.Restart()
				s.waitCandidates()
			}
		})
		if s.exporter != "" {
			return
		}
		s.undisturbed("a restart of vipd-bgp", handover, func() {
			s.speakers[h].Signal(unix.SIGUSR2)
			s.speakers[h].Wait()
			s.restartSpeaker(h)
		})
		s.undisturbed("a crash of vipd-bgp", handover, func() {
			s.killSpeaker(h)
			s.restartSpeaker(h)
		})
		// The router keeps the routes for a while, and the host must leave before that ends.
		s.leaveAndReturn("a vipd-bgp that stays dead", s.killSpeaker, func(h *lab.Host) {
			s.waitSays(h, []string{"status"}, "no BGP session", "vipd-bgp")
			s.startSpeaker(h)
		})
	})
}

func (s *bgpSite) move() {
	s.t.Helper()
	old := s.servers[0]
	to := s.Hosts.Without(old)[1]
	s.step("move to %s", to)
	old.MustVipd("move", s.addrs[0].String(), "--to", to.Name)
	s.waitServer(to)
	s.expectNoLoss("a move")
}

// waitServer waits until only that host has the addresses and the traffic.
func (s *bgpSite) waitServer(h *lab.Host) {
	s.t.Helper()
	s.WaitNextHops(s.addrs[0], h)
	s.settle()
}

func (s *bgpSite) killSpeaker(h *lab.Host) {
	s.speakers[h].Signal(unix.SIGKILL)
	s.speakers[h].Wait()
}

// restartSpeaker starts one that has just ended, and waits until its sessions are back.
func (s *bgpSite) restartSpeaker(h *lab.Host) {
	s.t.Helper()
	lab.Eventually(s.t, "the router to lose two sessions", func() bool { return s.routing.Established() == sessions-2 })
	s.startSpeaker(h)
	lab.Eventually(s.t, "the router to have all its sessions", func() bool { return s.routing.Established() == sessions })
}

func TestAStallOrAClosedGossipPortMovesNothing(t *testing.T) {
	const lease = 10 * time.Second // the default
	each(t, againstBoth(masters, anycast), func(s *bgpSite) {
		s.begin()
		h := s.servers[0]
		s.undisturbed("a stalled daemon", handover, func() {
			h.Freeze()
			time.Sleep(lease * 4 / 10)
			h.Thaw()
		})
		s.undisturbed("a closed gossip port", lease+handover, s.Hosts.BlockGossip)
		s.undisturbed("a restart behind the closed port", lease, s.Hosts.Without(h)[0].Restart)
		s.undisturbed("an open port again", handover, func() {
			s.Hosts.Unblock()
			s.waitCandidates()
		})
	})
}

func TestPrioritiesAndSelectorsChooseTheHost(t *testing.T) {
	choosy := masters.with("choosy", "selector: tier=front", "priority: {a: 200, b: 100, c: 150}", "preempt: 1s")
	each(t, againstBoth(choosy), func(s *bgpSite) {
		a, b, c := s.Hosts[0], s.Hosts[1], s.Hosts[2]
		for _, h := range s.Hosts.Without(a) {
			h.WriteFile("vipd.d/node.yaml", "node: {labels: {tier: front}}\n")
		}
		s.out = lab.Hosts{a}
		s.begin()
		s.waitServer(c)
		s.expectNoLoss("the start")

		s.takeOut("a failed check", s.stopService)
		if s.servers[0] != b || len(a.Held()) > 0 {
			s.t.Fatalf("%v serves and a has %v, but only b has the label and is healthy", s.servers, a.Held())
		}
		s.waitReleased(c)
		s.step("c: return, and pre-empt")
		s.startService(c)
		s.out = s.out.Without(c)
		s.waitServer(c)
		s.expectNoLoss("a failed check and pre-emption")
	})
}

func TestRoutersAcceptOnlyTheVirtualAddresses(t *testing.T) {
	each(t, againstBoth(masters), func(s *bgpSite) {
		const ours, more = `addresses: [`, `addresses: [10.101.0.1, "2001:db8:101::1", `
		for _, h := range s.Hosts {
			h.WriteConfig(edit(s.t, s.file(s.t), ours, more))
		}
		s.begin()
		if held := s.servers[0].Held(); len(held) != 4 {
			s.t.Fatalf("the holder has %v, and not all four addresses", held)
		}
		lab.Consistently(s.t, time.Second, "the router had routes only to the virtual addresses", func() bool {
			for addr := range s.AllNextHops() {
				if !slices.Contains(s.addrs, addr) {
					return false
				}
			}
			return true
		})
	})
}

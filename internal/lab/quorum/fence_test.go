package quorum

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/nftables"

	"vipd/internal/lab"
)

// The survey covers datagrams, ARP and NDP. The store's clients have an open connection,
// and try new ones once that is stuck.
func TestTheKernelFencesAFrozenHolder(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l, 2)
		frozen := s.start()
		s.addWriter(frozen)
		s.waitWritten(frozen)
		stream := s.stream()
		wantHooks(t, frozen, "acquire")

		frozen.Freeze()
		deadline := s.waitFenced(frozen)
		if len(frozen.Held()) == 0 {
			t.Fatal("the address has expired, so this shows nothing about the fence")
		}
		stream.waitServedBy(s.other(frozen))
		clients := lab.Hosts{s.loyal[frozen], frozen}
		for _, client := range clients {
			s.waitStuck(client)
			if server := client.Ask(s.addrs[0]); server == frozen.Name {
				t.Errorf("%s is still answered by the frozen host", client)
			}
		}

		frozen.Thaw()
		wantHooks(t, frozen, "acquire", "release no-quorum")
		s.waitWritten(frozen) // now to the new holder
		s.wantSilentSince(frozen, deadline)
		for _, client := range clients {
			for _, c := range s.store.Connections(client) {
				if c.Server == frozen && c.Delivered.After(deadline) || c.Server == nil && client != frozen && c.Opened.After(deadline) {
					t.Errorf("a connection passed the fence: %v", c)
				}
			}
		}
	})
}

func TestAKilledHolderIsFencedAndItsNextProcessRunsOnRelease(t *testing.T) {
	l := dual(t)
	s := newSite(t, l, 2)
	s.gossipFrom = (*lab.Host).Addr6
	killed := s.start()
	wantHooks(t, killed, "acquire")
	killed.Kill()
	deadline := s.waitFenced(killed)
	s.waitServedBy(s.other(killed))

	killed.Start()
	wantHooks(t, killed, "acquire", "release")
	s.hosts().WaitJoined()
	lab.Eventually(t, "the old holder to have no address", func() bool { return len(killed.Held()) == 0 })
	s.wantSilentSince(killed, deadline)
}

func TestNoOldWriteArrivesWhenTheSameHostServesAgain(t *testing.T) {
	l := dual(t)
	s := newSite(t, l, 1)
	holder := s.start()
	s.addWriter(holder)
	s.fenceInEachWay(holder, s.loyal[holder], holder)
}

// A connection from before the quorum has no gate that could end it later.
func TestTurningTheQuorumOnEndsTheOpenConnections(t *testing.T) {
	t.Parallel()
	for way, apply := range map[string]func(*lab.Host){
		"by a reload":  func(h *lab.Host) { h.MustVipd("reload") },
		"by a restart": (*lab.Host).Restart,
	} {
		t.Run(way, func(t *testing.T) {
			s := newSite(t, dual(t), 1)
			s.unfenced = true
			holder := s.start()
			client := s.loyal[holder]
			s.unfenced = false
			holder.Configure(s.config(holder))
			before := time.Now()
			apply(holder)
			lab.Eventually(t, "the old connections to end", func() bool {
				return !slices.ContainsFunc(s.store.Connections(client), func(c lab.Connection) bool { return c.Opened.Before(before) && !c.Ended })
			})
			s.waitServedBy(holder)
		})
	}
}

// The backend's socket outlives the fence, and is out of the holder's reach.
func TestNoOldWriteArrivesThroughABalancedPort(t *testing.T) {
	l := dual(t)
	s, backend := newSite(t, l, 1), l.Host("backend")
	s.store = lab.Hosts{backend}.Store(storePort)
	s.groupKeys = fmt.Sprintf("    ports: [{port: %d, backends: %s}]\n", storePort, lab.List(backend.Addr4(), backend.Addr6()))
	holder := s.start()
	s.fenceInEachWay(holder, s.loyal[holder])
}

// fenceInEachWay fences the only candidate, and lets it serve again while the clients' kernels repeat old writes.
func (s *site) fenceInEachWay(holder *lab.Host, clients ...*lab.Host) {
	for _, way := range []struct {
		name       string
		begin, end func()
	}{
		{"a split", func() { s.splitOff(holder) }, s.Heal},
		{"a freeze", holder.Freeze, holder.Thaw},
		{"a kill", holder.Kill, holder.Start},
	} {
		for _, client := range clients {
			s.waitWritten(client)
		}
		way.begin()
		s.waitFenced(holder)
		for _, client := range clients {
			s.waitStuck(client)
		}
		way.end()
		s.waitServedBy(holder)
		for _, client := range clients {
			s.waitNoneStuck(client)
			if late := s.survey.Service().Late(holder, s.store.Connections(client)); len(late) > 0 {
				s.t.Fatalf("after %s, old writes arrived: %v", way.name, late)
			}
		}
	}
}

func TestTheFenceStillWorksAfterAFlushOfTheRuleset(t *testing.T) {
	l := dual(t)
	s := newSite(t, l, 2)
	holder := s.start()
	before := countChains(t, holder)
	for _, h := range s.hosts() {
		h.FlushRuleset()
	}
	// Linux 6.9 and later leave the fence in place. On older kernels, vipd must write it again.
	lab.Eventually(t, "the holder's chains", func() bool {
		holder = s.waitServedBy(s.candidates...)
		return countChains(t, holder) >= before
	})
	holder.Freeze()
	s.waitFenced(holder)
	s.waitServedBy(s.other(holder))
}

func countChains(t *testing.T, h *lab.Host) (n int) {
	t.Helper()
	h.Nftables(func(conn *nftables.Conn) {
		chains, err := conn.ListChains()
		if err != nil {
			t.Fatal(err)
		}
		n = len(slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return c.Hooknum == nil }))
	})
	return n
}

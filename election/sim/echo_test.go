package sim

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// echoKinds are the faults of ICMP alone.
var echoKinds = []string{
	"no-echo",    // host a drops all echo requests
	"few-echoes", // it answers five a second
	"false-echo", // another machine answers those for host a, whatever becomes of a
}

// echoCounts is what a host has been asked.
type echoCounts struct {
	echoes, pings int
	carrierChecks int
	nextEchoAt    time.Duration // under few-echoes
}

// withEchoFaults gives a quarter of all scenarios one of them.
func withEchoFaults(s scenario) scenario {
	r := rand.New(rand.NewPCG(s.seed, 17))
	if r.IntN(4) == 0 {
		s.faults = append(s.faults, fault{
			at: time.Duration(r.IntN(2)*r.IntN(5000)) * time.Millisecond, lasts: forever,
			kind: echoKinds[r.IntN(len(echoKinds))], a: r.IntN(s.hosts),
		})
	}
	return s
}

func (w *world) echo(from *node, e election.Echo) {
	seg, daemon := w.segments[e.Link-firstLink], from.daemon
	i := slices.IndexFunc(w.hostNodes(), func(h *node) bool { return w.ownAddress(seg, h) == e.To })
	if i < 0 {
		w.violate("h%d sends an echo to %s, which is no host's own address", from.index, e.To)
		return
	}
	to := w.nodes[i]
	if w.suffers(to, "false-echo") {
		to = w.clients()[0]
	}
	w.carry(seg, from, to, func() {
		to.echoes++
		if w.suffers(to, "no-echo") || to.dropsIP || w.now < to.nextEchoAt {
			return
		}
		if w.suffers(to, "few-echoes") {
			to.nextEchoAt = w.now + time.Second/5
		}
		w.carry(seg, to, from, func() {
			if from.daemon == daemon {
				w.deliver(from, election.EchoAnswered{From: e.To, Serial: e.Serial})
			}
		})
	})
}

// askedIn counts the echoes and pings that h gets each second, in the time to come.
func (w *world) askedIn(h *node, d time.Duration) (echoes, pings float64) {
	h.echoes, h.pings = 0, 0
	w.wait(d)
	return float64(h.echoes) / d.Seconds(), float64(h.pings) / d.Seconds()
}

func (w *world) wantQuickFailover(t *testing.T, holder *node) {
	t.Helper()
	if outage := w.outageAfter(fault{kind: "cut", a: holder.index}); outage > w.failover*5/6+15*time.Millisecond {
		t.Errorf("an outage of %v", outage)
	}
}

func TestAHoldersKernelAnswersItsHeartbeats(t *testing.T) {
	for _, layout := range []string{"", " second main", " second odd", " wiring bridge"} {
		eachCluster(t, []int{2, 3, 5}, withGateway+layout, func(w *world, holder *node) {
			if echoes, pings := w.askedIn(holder, 10*time.Second); echoes < 12 || pings > 4 {
				t.Errorf("the holder gets %.1f echoes and %.1f pings a second", echoes, pings)
			}
			w.wantQuickFailover(t, holder)
		})
	}
}

func TestHeartbeatsGoByGossipWhereEchoesFail(t *testing.T) {
	for _, kind := range []string{"no-echo", "few-echoes"} {
		eachCluster(t, []int{2, 3}, withGateway, func(w *world, holder *node) {
			w.begin(fault{kind: kind, a: holder.index})
			if moves := w.movesIn(40 * time.Second); moves > 0 {
				t.Errorf("%s: %d moves", kind, moves)
			}
			if echoes, pings := w.askedIn(holder, 20*time.Second); echoes > 0.5 || pings < 12 {
				t.Errorf("%s: the holder gets %.1f echoes and %.1f pings a second", kind, echoes, pings)
			}
			w.wantQuickFailover(t, holder)
		})
	}
}

func TestEchoesReturnWhenTheFirewallOpens(t *testing.T) {
	eachCluster(t, []int{3}, withGateway, func(w *world, holder *node) {
		w.begin(fault{kind: "no-echo", a: holder.index, lasts: 5 * time.Second})
		w.wait(10 * time.Second)
		if _, pings := w.askedIn(holder, 5*time.Second); pings > 4 {
			t.Errorf("the holder gets %.1f pings a second", pings)
		}
	})
}

func TestALinkWithNoOwnAddressIsWatchedByGossip(t *testing.T) {
	eachCluster(t, []int{3}, withGateway+" second odd wiring bare", func(w *world, holder *node) {
		if _, pings := w.askedIn(holder, 5*time.Second); pings < 24 {
			t.Errorf("the holder gets %.1f pings a second", pings)
		}
	})
}

func TestAFalseEchoDelaysAFailoverByASecondAtMost(t *testing.T) {
	eachCluster(t, []int{2, 3, 5}, withGateway, func(w *world, holder *node) {
		w.begin(fault{kind: "false-echo", a: holder.index})
		w.wait(time.Second)
		if outage := w.outageAfter(fault{kind: "cut", a: holder.index}); outage > 900*time.Millisecond+w.failover {
			t.Errorf("an outage of %v", outage)
		}
	})
}

func TestADeadDaemonIsMissedBeforeTheShortestLeaseEnds(t *testing.T) {
	for at := 6 * time.Second; at < 8*time.Second; at += 37 * time.Millisecond {
		w := story(t, "hosts 2 addresses 1 mode together failover 300ms lease 2s "+withGateway+"\n", nil)
		w.wait(at)
		holder := w.holder(t, vip(0))
		w.begin(fault{kind: "crash", a: holder.index})
		w.wait(4 * time.Second)
		if m := w.standbyOf(holder).lastMove(t, election.Acquired); m.Cause != election.LeaseEnded {
			t.Fatalf("after a crash at %v, the move is %+v", at, m)
		}
	}
}

func TestAMoveCountsFromTheLastEcho(t *testing.T) {
	eachCluster(t, []int{2}, withGateway, func(w *world, holder *node) {
		w.outageAfter(fault{kind: "power", a: holder.index})
		wantAbout(t, "the time", w.standbyOf(holder).lastMove(t, election.Acquired).Took, 250*time.Millisecond)
	})
}

func TestAHolderChecksItsCarriersOnlyWhenItsWatchersMissIt(t *testing.T) {
	eachCluster(t, []int{2, 3, 5}, withGateway+" second main", func(w *world, holder *node) {
		holder.carrierChecks = 0
		if w.wait(10 * time.Second); holder.carrierChecks > 0 {
			t.Errorf("%d checks at rest", holder.carrierChecks)
		}
		w.begin(fault{kind: "cut", a: holder.index, link: 2})
		if w.wait(w.failover * 2 / 3); holder.carrierChecks == 0 {
			t.Error("no check in time for a handover")
		}
	})
}

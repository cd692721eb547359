package sim

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// eachCluster runs a test on settled clusters of the given sizes, with several seeds each.
// The main group's holder is at hand, and nothing has gone wrong yet.
func eachCluster(t *testing.T, sizes []int, rest string, test func(w *world, holder *node)) {
	t.Helper()
	for _, hosts := range sizes {
		for seed := range max(*seeds/200, 3) {
			s, err := parse(fmt.Sprintf("seed %d hosts %d addresses 3 mode together failover 300ms lease 10s %s", seed, hosts, rest))
			if err != nil {
				t.Fatal(err)
			}
			var trace bytes.Buffer
			w := newWorld(s, intact, nil)
			if *traced {
				w.trace = &trace
			}
			w.calmAt = forever // the test says when things must be in order
			w.wait(6*time.Second + w.upTo(time.Second))
			if test(w, w.holder(t, w.vips[0])); w.violation != "" {
				t.Error(w.violation)
			}
			if t.Failed() {
				t.Fatalf("in\n%s%s", w.scenario, &trace)
			}
		}
	}
}

// begin starts a fault now. It lasts for ever, unless it says otherwise.
func (w *world) begin(f fault) fault {
	if f.lasts == 0 {
		f.lasts = forever
	}
	scheduled := f
	w.schedule(&scheduled)
	scheduled.at, f.at = w.now, w.now
	w.faults = append(w.faults, f)
	return f
}

// movesIn counts the main group's moves in the time to come.
func (w *world) movesIn(d time.Duration) int {
	before := w.acquisitions
	w.wait(d)
	return w.acquisitions - before
}

// outageAfter begins a fault, and returns the worst outage in the next 10 s.
func (w *world) outageAfter(f fault) time.Duration {
	f = w.begin(f)
	f.lasts = 10 * time.Second
	return w.worstOutage(f)
}

const withGateway, withoutGateway = "gateway true preempt false", "gateway false preempt false"

func TestASlowNetworkCostsAtMostOneMove(t *testing.T) {
	for name, c := range map[string]struct {
		fault
		mostMoves int
	}{
		"a queue that fills in a second": {fault{kind: "queue", b: 0}, 0},
		"a queue that fills quickly":     {fault{kind: "queue", b: 1}, 0},
		"a queue that is full at once":   {fault{kind: "queue", b: 2}, 1},
		"distance":                       {fault{kind: "distance"}, 1},
		"bursts of loss":                 {fault{kind: "bursts"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			eachCluster(t, []int{2, 3, 5}, withGateway, func(w *world, holder *node) {
				// The load follows the address.
				clear(w.adds)
				for range 60 {
					if now := w.holders(w.vips[0]); w.active == nil || len(now) == 1 && now[0] != holder {
						holder, w.active = now[0], nil
						w.begin(fault{kind: c.kind, a: holder.index, b: c.b})
					}
					w.wait(time.Second)
				}
				for a, moves := range w.adds {
					if moves > c.mostMoves {
						t.Errorf("%d moves of %s", moves, a)
					}
				}
				if outage := w.outageAfter(fault{kind: "power", a: w.holder(t, w.vips[0]).index}); outage > 2*time.Second {
					t.Errorf("a real loss costs %v", outage)
				}
			})
		})
	}
}

func TestAQueueThatGrowsToSecondsCostsAtMostOneMove(t *testing.T) {
	eachCluster(t, []int{2, 3, 5}, withGateway, func(w *world, holder *node) {
		w.begin(fault{kind: "queue", a: holder.index})
		moves := w.movesIn(time.Second)
		for ; w.queueDepth < 2*time.Second; w.queueDepth += 100 * time.Millisecond {
			moves += w.movesIn(250 * time.Millisecond)
		}
		if moves += w.movesIn(time.Minute); moves > 1 {
			t.Errorf("%d moves", moves)
		}
	})
}

// VRRP takes 3.6 s at its defaults. A drained host costs only what a lost candidate would.
func TestASlowStandbyDelaysAFailoverOnlySoFar(t *testing.T) {
	for name, c := range map[string]struct {
		drained bool
		limit   time.Duration
	}{"in service": {false, 3600 * time.Millisecond}, "drained": {true, 400 * time.Millisecond}} {
		t.Run(name, func(t *testing.T) {
			eachCluster(t, []int{3}, withGateway, func(w *world, holder *node) {
				slow := w.standbyOf(holder)
				w.queueDepth = 2 * time.Second
				w.begin(fault{kind: "queue", a: slow.index})
				if w.wait(10 * time.Second); c.drained {
					w.begin(fault{kind: "drain", a: slow.index})
				}
				w.wait(10 * time.Second)
				w.vips = w.vips[:w.addresses] // the other group may have no other host
				if outage := w.outageAfter(fault{kind: "power", a: w.holder(t, w.vips[0]).index}); outage > c.limit {
					t.Errorf("an outage of %v", outage)
				}
			})
		})
	}
}

// Each delay is over before it could be measured. Only the needless move can teach.
func TestANeedlessMoveIsNotMadeTwice(t *testing.T) {
	eachCluster(t, []int{2, 3}, withGateway, func(w *world, _ *node) {
		moves := 0
		for range 10 {
			w.begin(fault{kind: "hiccup", lasts: 400 * time.Millisecond, a: w.holder(t, w.vips[0]).index})
			moves += w.movesIn(5 * time.Second)
		}
		if moves != 1 {
			t.Errorf("%d moves, want one", moves)
		}
	})
}

func TestPatienceEndsWhenTheNetworkIsGoodAgain(t *testing.T) {
	eachCluster(t, []int{3}, withGateway, func(w *world, holder *node) {
		w.begin(fault{kind: "queue", lasts: 10 * time.Second, a: holder.index})
		w.wait(10 * time.Second)
		for _, h := range w.hostNodes() {
			if pace := h.daemon.View().Members[0].Record.Pace; pace.InEffect < 4*fullQueue {
				t.Errorf("h%d says %+v", h.index, pace)
			}
		}
		w.wait(5 * time.Minute)
		if outage := w.outageAfter(fault{kind: "power", a: holder.index}); outage > w.failover {
			t.Errorf("a loss still costs %v", outage)
		}
	})
}

func TestAStalledDaemonDoesNotSlowTheNextFailover(t *testing.T) {
	eachCluster(t, []int{2, 3}, withGateway, func(w *world, holder *node) {
		for _, h := range w.hostNodes() {
			for _, lasts := range []time.Duration{150 * time.Millisecond, 700 * time.Millisecond, 2 * time.Second} {
				w.begin(fault{kind: "pause", lasts: lasts, a: h.index})
				w.wait(lasts + 2*time.Second)
			}
		}
		if w.stretched != 0 || w.holder(t, w.vips[0]) != holder {
			t.Errorf("the failover time became %v", w.stretched)
		}
	})
}

// The holder's daemon runs for only a moment in every 150 ms. Its kernel is as quick as ever.
func TestADaemonThatIsShortOfCPUDoesNotSlowFailover(t *testing.T) {
	eachCluster(t, []int{2, 3}, withGateway, func(w *world, holder *node) {
		for range 40 {
			holder.paused = true
			w.wait(150 * time.Millisecond)
			oldest := slices.Clone(holder.inbox[:len(holder.inbox)/2])
			holder.paused, holder.inbox = false, holder.inbox[len(oldest):]
			w.deliver(holder, oldest...)
		}
		if w.stretched != 0 || w.holder(t, w.vips[0]) != holder {
			t.Errorf("the failover time became %v", w.stretched)
		}
	})
}

// Gossip has a quick link of its own. While the holder's daemon stalls, only probes tell.
func TestASlowLinkCountsThoughGossipIsQuick(t *testing.T) {
	eachCluster(t, []int{2, 3}, withGateway+" second main", func(w *world, holder *node) {
		w.begin(fault{kind: "queue", a: holder.index, link: 2})
		// A link gives one sample a second, and a lost packet spoils three.
		for limit := w.now + 30*time.Second; w.stretched < 3*fullQueue && w.now < limit; {
			w.advance()
		}
		w.begin(fault{kind: "pause", lasts: 3 * time.Second, a: holder.index})
		if moves := w.movesIn(10 * time.Second); moves != 0 {
			t.Errorf("%d moves", moves)
		}
	})
}

func TestASlowReplyGivesTheNextAnswerMoreTime(t *testing.T) {
	eachCluster(t, []int{2}, withGateway, func(w *world, holder *node) {
		w.queueDepth = 130 * time.Millisecond
		w.begin(fault{kind: "queue", a: holder.index, b: 2})
		w.wait(200 * time.Millisecond) // for one slow reply, and too little for patience to grow
		w.begin(fault{kind: "hiccup", a: holder.index, lasts: 170 * time.Millisecond})
		if moves := w.movesIn(2 * time.Second); moves > 0 {
			t.Errorf("%d moves", moves)
		}
	})
}

func TestNoHolderIsLostWhilePatienceIsGrowing(t *testing.T) {
	for after := time.Duration(0); after < 400*time.Millisecond; after += 20 * time.Millisecond {
		w := story(t, "hosts 3 addresses 1 mode together"+usual, nil)
		w.wait(6 * time.Second)
		holder := w.holder(t, vip(0))
		w.queueDepth = 130 * time.Millisecond
		w.begin(fault{kind: "queue", a: w.standbyOf(holder).index, b: 2})
		var grewAt time.Duration
		w.after(after, func() { w.begin(fault{kind: "power", a: holder.index}) })
		for !slices.ContainsFunc(w.hostNodes(), countsOneLost) {
			was := w.stretched
			if w.advance(); w.stretched > was {
				grewAt = w.now
			}
		}
		// A growth in the last moment is still on its way to the other watcher.
		if since := w.now - grewAt; 10*time.Millisecond < since && since < w.failover {
			t.Fatalf("the holder was lost %v after patience grew, in\n%s", since, w.scenario)
		}
	}
}

func countsOneLost(h *node) bool {
	return h.daemon != nil && slices.ContainsFunc(h.daemon.View().Members, func(m election.MemberView) bool { return m.State == election.Dead })
}

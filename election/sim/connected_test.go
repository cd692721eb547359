package sim

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"
)

// standbyOf is another host that the main group selects.
func (w *world) standbyOf(holder *node) *node { return w.nodes[(holder.index+1)%min(w.hosts, 3)] }

// mainGroupOn reports whether h has all of the main group, and no other host any of it.
func (w *world) mainGroupOn(h *node) bool {
	return !slices.ContainsFunc(w.vips[:w.addresses], func(a netip.Addr) bool {
		return !slices.Equal(w.holders(a), []*node{h})
	})
}

func TestASurvivorServesThoughItsGatewayIsGoneToo(t *testing.T) {
	for name, rest := range map[string]string{"lost with the holder": " talks true", "the virtual address": " wiring router"} {
		t.Run(name, func(t *testing.T) {
			eachCluster(t, []int{2}, withGateway+rest, func(w *world, holder *node) {
				// This standby starts late and serves nothing, so it meets no client.
				standby := w.standbyOf(holder)
				standby.file.Groups[0].Excluded = "its role"
				w.begin(fault{kind: "power", lasts: time.Second, a: standby.index})
				clear(standby.acquired)
				w.wait(time.Millisecond)
				w.vips = w.vips[:w.addresses] // a client would ask for the other group's
				w.wait(5 * time.Second)
				w.begin(fault{kind: "no-gateway"})
				if outage := w.outageAfter(fault{kind: "power", a: holder.index}); outage > w.failover {
					t.Errorf("an outage of %v", outage)
				}
			})
		})
	}
}

func TestAGuestIsNoProofThatTheUplinkWorks(t *testing.T) {
	const hypervisors = " second main wiring bridge talks true"
	for name, gateway := range map[string]string{"with a gateway": withGateway, "with none": withoutGateway} {
		t.Run(name, func(t *testing.T) {
			eachCluster(t, []int{2, 3}, gateway+hypervisors, func(w *world, holder *node) {
				if outage := w.outageAfter(fault{kind: "cut", a: holder.index, link: 2}); outage > 2600*time.Millisecond {
					t.Errorf("an outage of %v", outage)
				}
			})
			eachCluster(t, []int{2, 3}, gateway+hypervisors, func(w *world, holder *node) {
				if outage := w.outageAfter(fault{kind: "carrier", a: holder.index, link: 2}); outage > w.failover/10 {
					t.Errorf("with the cable out, an outage of %v", outage)
				}
			})
			// The standby is cut off from gossip too, and must not take the holder for lost.
			eachCluster(t, []int{3}, gateway+hypervisors, func(w *world, holder *node) {
				w.begin(fault{kind: "cut", a: w.standbyOf(holder).index})
				if moves := w.movesIn(10 * time.Second); moves != 0 {
					t.Errorf("%d moves while a standby is cut off", moves)
				}
			})
		})
	}
}

// One host is the other's guest, or a cable joins their bridges.
func TestAHostServesWhenTheMemberBehindAnotherPortIsLost(t *testing.T) {
	for _, second := range []string{"", " second main"} {
		for lost, limit := range map[string]time.Duration{"standby": 0, "holder": 300 * time.Millisecond} {
			t.Run(lost+second, func(t *testing.T) {
				eachCluster(t, []int{2}, withGateway+" wiring bridge talks true"+second, func(w *world, h *node) {
					w.directLinks = w.hostNodes()
					w.wait(15 * time.Second)
					if lost == "standby" {
						h = w.standbyOf(h)
					}
					if outage := w.outageAfter(fault{kind: "power", a: h.index}); outage > limit || !w.mainGroupOn(w.standbyOf(h)) {
						t.Errorf("an outage of %v", outage)
					}
				})
			})
		}
	}
}

// The holder keeps a client on its side, as behind a small switch whose uplink is out.
func TestAHolderThatReachesNoAnchorGivesWayToOneThatDoes(t *testing.T) {
	eachCluster(t, []int{2, 3}, withGateway+" second main talks true", func(w *world, _ *node) {
		w.begin(fault{kind: "move", lasts: time.Second, b: 0})
		w.wait(5 * time.Second)
		w.begin(fault{kind: "split", lasts: 10 * time.Second, a: 0, b: 1, link: 2})
		if w.wait(3 * time.Second); w.holder(t, w.vips[0]) == w.nodes[0] {
			t.Error("it stayed")
		}
		if w.wait(8500 * time.Millisecond); w.wrong() != "" {
			t.Errorf("after the heal, %s", w.wrong())
		}
	})
}

// The holder and a standby share a switch, and its uplink is out. Gossip has another way.
func TestTheGatewaysSideOfASplitGetsTheAddress(t *testing.T) {
	eachCluster(t, []int{3, 5}, withGateway+" second main", func(w *world, _ *node) {
		w.begin(fault{kind: "move", lasts: time.Second, b: 0})
		w.wait(5 * time.Second)
		w.begin(fault{kind: "split", a: 1, b: 1, link: 2})
		if w.wait(3 * time.Second); w.holder(t, w.vips[0]).index <= 1 {
			t.Error("it stayed")
		}
		if moves := w.movesIn(30 * time.Second); moves != 0 {
			t.Errorf("%d more moves", moves)
		}
	})
}

func TestAGatewayThatComesAndGoesMovesNothing(t *testing.T) {
	eachCluster(t, []int{2, 3, 5}, withGateway+" second main", func(w *world, _ *node) {
		for range 10 {
			f := w.begin(fault{kind: "no-gateway", lasts: time.Millisecond + w.upTo(6*time.Second)})
			if moves := w.movesIn(f.lasts + w.upTo(3*time.Second)); moves != 0 {
				t.Fatalf("%d moves, in\n%s", moves, w.scenario)
			}
		}
	})
}

func TestAHostWhoseGuestIsTheGatewayKeepsServing(t *testing.T) {
	eachCluster(t, []int{3}, withGateway+" wiring bridge second main", func(w *world, holder *node) {
		w.directLinks = []*node{holder}
		if moves := w.movesIn(30 * time.Second); moves != 0 {
			t.Errorf("%d moves", moves)
		}
	})
}

// Each reaches the gateway and the clients, and so neither does better.
func TestTwoBridgesKeepAHolderWhenTheCableBetweenThemIsCut(t *testing.T) {
	eachCluster(t, []int{2}, withGateway+" wiring bridge talks true second main", func(w *world, _ *node) {
		w.directLinks = w.hostNodes()
		w.wait(15 * time.Second)
		w.begin(fault{kind: "partial", a: 0, b: 1, link: 2})
		w.watch(t, 30*time.Second, 1, 1)
	})
}

func TestAPairKeepsItsHolderWhileTheStandbyIsCutOff(t *testing.T) {
	for name, c := range map[string]struct {
		rest     string
		link     int
		firewall bool
	}{
		"from everything":              {},
		"and gossip does not heal":     {firewall: true},
		"on a link with no gossip":     {rest: " second main", link: 2},
		"and the holder knows clients": {rest: " second main talks true", link: 2},
	} {
		t.Run(name, func(t *testing.T) {
			eachCluster(t, []int{2}, withoutGateway+c.rest, func(w *world, holder *node) {
				since := holder.acquired[w.vips[0]]
				w.begin(fault{kind: "cut", lasts: 5 * time.Second, a: w.standbyOf(holder).index, link: c.link})
				if c.firewall {
					w.begin(fault{kind: "firewall"})
				}
				if w.wait(15 * time.Second); !w.mainGroupOn(holder) || holder.acquired[w.vips[0]] != since {
					t.Error("the holder has lost the group")
				}
			})
		})
	}
}

func TestAHostWithTwoLinksOnOneSubnetDoesNotServeByTheSpare(t *testing.T) {
	eachCluster(t, []int{2, 3}, withGateway+" wiring twin", func(w *world, holder *node) {
		if outage := w.outageAfter(fault{kind: "carrier", a: holder.index}); outage > w.failover {
			t.Errorf("an outage of %v", outage)
		}
	})
}

// eachDeadLink runs a test for each way in which one link of a together group can fail.
func eachDeadLink(t *testing.T, test func(t *testing.T, w *world, holder *node, f fault)) {
	for _, network := range []string{withGateway, withoutGateway, withoutGateway + " wiring bare"} {
		for _, f := range []fault{{kind: "cut", link: 1}, {kind: "cut", link: 2}, {kind: "carrier", link: 1}, {kind: "carrier", link: 2}} {
			t.Run(fmt.Sprintf("%s on link %d with %s", f.kind, f.link, network), func(t *testing.T) {
				eachCluster(t, []int{2, 3}, network+" second odd talks true", func(w *world, holder *node) { test(t, w, holder, f) })
			})
		}
	}
}

func TestATogetherGroupLeavesADeadLinkWhole(t *testing.T) {
	eachDeadLink(t, func(t *testing.T, w *world, holder *node, f fault) {
		f.a = holder.index
		w.begin(f)
		w.wait(3 * time.Second)
		successor := w.holders(w.vips[1])
		if len(successor) != 1 || successor[0] == holder || !w.mainGroupOn(successor[0]) {
			t.Fatalf("after 3 s the group is not whole on another host, in\n%s", w.scenario)
		}
		if moves := w.movesIn(30 * time.Second); moves != 0 {
			t.Errorf("%d more moves", moves)
		}
	})
}

func TestAStandbysDeadLinkTakesNothingFromATogetherGroup(t *testing.T) {
	eachDeadLink(t, func(t *testing.T, w *world, holder *node, f fault) {
		f.a = w.standbyOf(holder).index
		w.begin(f)
		if moves := w.movesIn(30 * time.Second); moves != 0 || !w.mainGroupOn(holder) {
			t.Errorf("%d moves", moves)
		}
	})
}

func TestTheLastHostKeepsWhatItCanServe(t *testing.T) {
	eachDeadLink(t, func(t *testing.T, w *world, holder *node, f fault) {
		for _, h := range w.hostNodes() {
			if h != holder {
				w.begin(fault{kind: "power", a: h.index})
			}
		}
		w.wait(5 * time.Second)
		f.a = holder.index
		w.begin(f)
		onTheOtherLink := w.vips[2-f.link]
		since := holder.acquired[onTheOtherLink]
		if w.wait(30 * time.Second); w.holders(onTheOtherLink) == nil || holder.acquired[onTheOtherLink] != since {
			t.Errorf("it has let go of %s", onTheOtherLink)
		}
	})
}

// The switch that carries gossip has died. No host can serve the whole group.
func TestHostsWithTheSameDeadLinkLeaveTheRestWhereItIs(t *testing.T) {
	for _, kind := range []string{"cut", "carrier"} {
		eachCluster(t, []int{2, 3}, withGateway+" second odd talks true", func(w *world, holder *node) {
			since := holder.acquired[w.vips[1]]
			for _, h := range w.hostNodes() {
				w.begin(fault{kind: kind, a: h.index, link: 1})
			}
			if w.wait(30 * time.Second); w.holder(t, w.vips[1]) != holder || holder.acquired[w.vips[1]] != since {
				t.Errorf("%s has moved", w.vips[1])
			}
		})
	}
}

func TestAHolderThatHasLongSoughtASuccessorStillHandsOverAtAStop(t *testing.T) {
	eachCluster(t, []int{2}, withGateway, func(w *world, holder *node) {
		w.begin(fault{kind: "unhealthy", a: w.standbyOf(holder).index})
		w.wait(time.Second)
		w.begin(fault{kind: "unhealthy", a: holder.index})
		w.wait(10 * time.Second)
		w.begin(fault{kind: "stop", a: holder.index})
		w.watch(t, 5*time.Second, 1, 2)
	})
}

// The link is mended, but nobody is left on it who could show that.
func TestABidEndsWithTheBidder(t *testing.T) {
	eachCluster(t, []int{2}, withoutGateway+" second odd", func(w *world, first *node) {
		w.begin(fault{kind: "cut", lasts: 10 * time.Second, a: first.index, link: 1})
		w.wait(5 * time.Second)
		w.begin(fault{kind: "power", a: w.standbyOf(first).index})
		for _, c := range w.clients() {
			w.begin(fault{kind: "cut", a: c.index, link: 1})
		}
		if w.wait(10 * time.Second); !w.mainGroupOn(first) {
			t.Error("the last host does not serve the group")
		}
	})
}

func TestAHolderHandsOverToAHostWithTheSameDeadLink(t *testing.T) {
	for _, kind := range []string{"drain", "unhealthy", "stop"} {
		t.Run(kind, func(t *testing.T) {
			eachCluster(t, []int{2}, withGateway+" second odd", func(w *world, _ *node) {
				for _, h := range w.hostNodes() {
					w.begin(fault{kind: "carrier", a: h.index, link: 2})
				}
				w.wait(10 * time.Second)
				holder := w.holder(t, w.vips[0])
				w.begin(fault{kind: kind, a: holder.index})
				if w.watch(t, 5*time.Second, 1, 2); w.holder(t, w.vips[0]) == holder {
					t.Error("it stayed")
				}
			})
		})
	}
}

package sim

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

var routedModes = []election.Mode{election.Together, election.Anycast}

// racks starts a routed cluster whose router never drops a route by itself. It returns a host
// that serves the first address.
func racks(t *testing.T, hosts, addresses int, mode election.Mode, gateway bool) (*world, *node) {
	t.Helper()
	w := story(t, fmt.Sprintf("hosts %d addresses %d mode %s failover 300ms lease 10s gateway %t preempt false routed true\n", hosts, addresses, mode, gateway), nil)
	t.Cleanup(func() {
		if w.violation != "" {
			t.Error(w.violation)
		}
	})
	w.holdTime = forever
	w.wait(6 * time.Second)
	w.inOrder(t)
	return w, w.holders(vip(0))[0]
}

func (w *world) inOrder(t *testing.T) {
	t.Helper()
	if wrong := w.wrongRoutes(); wrong != "" || !w.served(vip(0)) {
		t.Fatalf("at %v, the first address is not served as it should be: %s", w.now, wrong)
	}
}

// staysServed fails if, at any moment, a client of the main group would reach no holder.
func (w *world) staysServed(t *testing.T, d time.Duration) {
	t.Helper()
	for end := w.now + d; w.now < end; w.advance() {
		for _, a := range w.vips[:w.addresses] {
			if !w.served(a) {
				t.Fatalf("at %v, the router sends %s to %v, and %v have it", w.now, a, indexes(w.nextHops(a)), indexes(w.holders(a)))
			}
		}
	}
}

// staysPut fails if the router ever sends a client of the main group elsewhere.
func (w *world) staysPut(t *testing.T, d time.Duration) {
	t.Helper()
	before := map[netip.Addr][]*node{}
	for _, a := range w.vips[:w.addresses] {
		before[a] = w.nextHops(a)
	}
	for end := w.now + d; w.now < end; w.advance() {
		for a, was := range before {
			if hops := w.nextHops(a); !slices.Equal(hops, was) || !slices.Equal(w.holders(a), was) {
				t.Fatalf("at %v, %s goes to %v and is on %v, not %v", w.now, a, indexes(hops), indexes(w.holders(a)), indexes(was))
			}
		}
	}
}

func (w *world) otherThan(hosts ...*node) *node {
	return w.nodes[slices.IndexFunc(w.nodes, func(h *node) bool { return !slices.Contains(hosts, h) })]
}

// strikeNow begins a fault that has two hosts.
func (w *world) strikeNow(kind string, a, b *node, lasts time.Duration) {
	w.schedule(&fault{kind: kind, a: a.index, b: b.index, lasts: lasts})
	w.calmAt = max(w.calmAt, w.now+lasts)
}

func TestALostHoldersRouteIsBeatenWithinTheFailoverTime(t *testing.T) {
	for _, mode := range routedModes {
		for _, hosts := range []int{2, 3, 11} {
			w, _ := racks(t, hosts, 3, mode, true)
			for range min(hosts-1, 4) {
				w.befall(w.nextHops(vip(0))[0], "power", forever)
				w.wait(w.failover)
				w.staysServed(t, 2*time.Second+w.upTo(time.Second))
				if hops := w.nextHops(vip(0)); !slices.Equal(hops, w.holders(vip(0))) {
					t.Fatalf("%s: clients go to %v only, of %v", mode, indexes(hops), indexes(w.holders(vip(0))))
				}
			}
		}
	}
}

func TestAPairWithNoGatewayFailsOverAndTheCutOffHostYields(t *testing.T) {
	w, holder := racks(t, 2, 1, election.Together, false)
	w.befall(w.otherThan(holder), "cut", 3*time.Second)
	w.wait(4 * time.Second)
	if w.inOrder(t); w.holder(t, vip(0)) != holder {
		t.Error("the host that was cut off has kept the address")
	}
	w.befall(holder, "power", forever)
	w.wait(2 * w.failover)
	w.staysServed(t, time.Second)
}

func TestAStandbyThatIsCutOffTakesNoRoutedAddress(t *testing.T) {
	for _, hosts := range []int{2, 3} {
		w, holder := racks(t, hosts, 1, election.Together, true)
		w.befall(w.otherThan(holder), "cut", 12*time.Second)
		w.staysPut(t, 20*time.Second)
	}
}

func TestPlannedChangesOfRoutedAddressesLoseNoClient(t *testing.T) {
	for _, mode := range routedModes {
		for _, kind := range []string{"drain", "stop", "restart", "unhealthy"} {
			w, holder := racks(t, 3, 3, mode, true)
			w.befall(holder, kind, 4*time.Second)
			w.staysServed(t, 3*time.Second)
			if _, has := holder.kernel[vip(0)]; has != (kind == "restart") {
				t.Errorf("%s, %s: has the address: %t", mode, kind, has)
			}
			w.staysServed(t, 6*time.Second)
			w.inOrder(t)
		}
	}
}

// Here a router needs most of a second to act on an update.
func TestAHandoverWaitsForSlowRouters(t *testing.T) {
	for _, mode := range routedModes {
		w, holder := racks(t, 3, 1, mode, true)
		for _, h := range w.hostNodes() {
			h.slowBy = 800 * time.Millisecond
		}
		if mode != election.Anycast {
			holder.slowBy = 0
		}
		w.befall(holder, "drain", forever)
		if w.staysServed(t, 4*time.Second); len(holder.kernel) > 0 {
			t.Errorf("%s: it keeps %v", mode, holder.kernel)
		}
	}
}

func TestADeadDaemonsRouteIsBeatenBeforeItsAddressExpires(t *testing.T) {
	for _, mode := range routedModes {
		for phase := range 7 {
			w, holder := racks(t, 6, 3, mode, true)
			w.wait(time.Duration(phase) * w.lease / 20)
			holder.slowBy = forever // as with a BGP daemon that never hears of the expiry
			w.befall(holder, "crash", forever)
			w.staysServed(t, 2*w.lease)
		}
	}
}

func TestAStalledDaemonOrAClosedPortMovesNoRoutedAddress(t *testing.T) {
	for _, mode := range []election.Mode{election.Together, election.Spread, election.Anycast} {
		w, holder := racks(t, 3, 3, mode, true)
		w.befall(holder, "pause", w.lease/2)
		w.staysPut(t, w.lease)
		w.befall(holder, "firewall", 6*w.lease)
		w.staysPut(t, 3*w.lease)
		w.befall(w.otherThan(holder), "restart", time.Second)
		w.staysPut(t, 4*w.lease)
	}
}

func TestAHostBehindAClosedPortTakesOverWhenItsBlockerIsLost(t *testing.T) {
	w, holder := racks(t, 2, 1, election.Together, true)
	standby := w.otherThan(holder)
	w.befall(standby, "firewall", forever)
	w.befall(standby, "restart", time.Second)
	w.staysPut(t, 8*time.Second)
	if a := standby.daemon.View().Groups[1].Addresses[0]; a.DefendedBy != holder.id() {
		t.Errorf("the standby's view is %+v", a)
	}
	w.befall(holder, "power", forever)
	w.wait(time.Second)
	w.staysServed(t, time.Second)
}

func TestAHostBehindAClosedPortLeavesWhatTheOthersHandOver(t *testing.T) {
	w, holder := racks(t, 3, 1, election.Together, true)
	w.befall(w.otherThan(holder), "firewall", forever)
	w.wait(2 * time.Second)
	w.befall(holder, "drain", forever)
	w.wait(3 * time.Second)
	w.staysPut(t, 3*w.lease)
}

func TestAMemberVouchesForAHolderThatAnotherCannotReach(t *testing.T) {
	for _, mode := range routedModes {
		w, holder := racks(t, 3, 1, mode, true)
		w.strikeNow("partial", holder, w.otherThan(holder), 2*w.lease)
		w.staysPut(t, 3*w.lease)
	}
}

func TestAHostWithNoSessionGivesUpAndItsRouteIsBeaten(t *testing.T) {
	for _, mode := range routedModes {
		w, holder := racks(t, 3, 3, mode, true)
		w.befall(holder, noSession, 5*time.Second)
		w.staysServed(t, 3*time.Second)
		if len(holder.kernel) > 0 {
			t.Errorf("%s: it keeps %v", mode, holder.kernel)
		}
		w.staysServed(t, 4*time.Second)
		w.inOrder(t)
	}
}

func TestTheLastGenerationOutlastsARestart(t *testing.T) {
	w, holder := racks(t, 2, 1, election.Together, true)
	standby := w.otherThan(holder)
	for _, h := range []*node{holder, standby} {
		w.befall(h, "drain", 3*time.Second)
		w.wait(4 * time.Second)
	}
	w.befall(standby, "crash", time.Second)
	w.befall(holder, "power", forever)
	w.wait(6 * time.Second)
	w.staysServed(t, time.Second)
}

// Each side of a split has taken the address. The side with the higher generation loses, and its
// route stays at the router.
func TestTheWinnerOfAConflictBeatsItsRivalsRoute(t *testing.T) {
	w, holder := racks(t, 2, 1, election.Together, false)
	rival := w.otherThan(holder)
	w.strikeNow("partial", holder, rival, 2*time.Second)
	w.wait(time.Second)
	if hops := w.nextHops(vip(0)); !slices.Equal(hops, []*node{rival}) {
		t.Fatalf("clients go to %v", indexes(hops))
	}
	rival.slowBy = forever
	w.wait(2 * time.Second)
	w.staysServed(t, time.Second)
}

func TestAnycastHostsThatLeaveTogetherKeepTheAddressServed(t *testing.T) {
	for _, kind := range []string{"drain", "unhealthy"} {
		w, _ := racks(t, 3, 1, election.Anycast, true)
		for _, h := range w.hostNodes() {
			w.befall(h, kind, forever)
		}
		w.wait(50 * time.Millisecond)
		before := w.nodes[0].sent
		if w.staysPut(t, 5*time.Second); len(w.holders(vip(0))) != 3 || w.nodes[0].sent-before > 500 {
			t.Errorf("%s: %v have it, after %d messages from h0", kind, indexes(w.holders(vip(0))), w.nodes[0].sent-before)
		}
	}
}

func TestAnAnycastAddressLeavesOneFileWithNoLoss(t *testing.T) {
	w, _ := racks(t, 3, 2, election.Anycast, true)
	for _, h := range w.hostNodes()[:2] {
		w.reload(h, func(s *election.Settings) { s.Groups[1].Addresses = s.Groups[1].Addresses[1:] })
		w.staysServed(t, 2*time.Second)
	}
	w.holder(t, vip(0))
}

func TestEachHostObservesAnAnycastJoinOnce(t *testing.T) {
	w, h := racks(t, 3, 2, election.Anycast, true)
	witness := w.otherThan(h)
	witness.moves = nil
	w.befall(h, "drain", 3*time.Second)
	w.wait(5 * time.Second)
	w.befall(h, "cut", 2*time.Second)
	w.wait(5 * time.Second)
	joins := slices.DeleteFunc(witness.moves, func(m election.Move) bool { return m.Group != "main" })
	if len(joins) != 1 || joins[0].Kind != election.Observed || joins[0].To != h.file.Name || joins[0].Addrs.Len() != 2 {
		t.Errorf("it saw %+v", joins)
	}
	if a := witness.daemon.View().Groups[1].Addresses[0]; len(a.Holders.All()) != 3 || a.Holder != 0 || a.Metric != h.atRouter[vip(0)] {
		t.Errorf("its view is %+v", a)
	}
	if _, err := witness.daemon.PlanMove("main", netip.Addr{}, h.file.Name); err == nil {
		t.Error("a move was planned")
	}
}

func TestAQuietRoutedClusterAsksNothing(t *testing.T) {
	w, _ := racks(t, 6, 3, election.Anycast, true)
	for _, h := range w.hostNodes() {
		h.knocks, h.questions = 0, 0
	}
	w.staysPut(t, 20*time.Second)
	for _, h := range w.hostNodes() {
		if h.knocks+h.questions > 0 {
			t.Errorf("h%d sent %d knocks and %d questions", h.index, h.knocks, h.questions)
		}
	}
}

package sim

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// In these clusters the files list the first three hosts.
func settledCluster(t *testing.T) *world {
	w := story(t, "hosts 5 addresses 5 mode spread"+usual, nil)
	w.wait(4 * time.Second)
	return w
}

// suffer gives h a fault, and waits until the others have noticed.
func (w *world) suffer(h *node, kind string, lasts time.Duration) {
	w.schedule(&fault{kind: kind, a: h.index, lasts: lasts})
	w.wait(3 * time.Second)
}

func (w *world) forget(by, gone *node) {
	w.deliver(by, election.Forget{Host: gone.id()})
	w.wait(2 * time.Second)
}

func memberOf(h *node, id election.HostID) (election.MemberView, bool) {
	members := h.daemon.View().Members
	if i := slices.IndexFunc(members, func(m election.MemberView) bool { return m.ID == id }); i >= 0 {
		return members[i], true
	}
	return election.MemberView{}, false
}

func storesAsGone(h *node, id election.HostID) bool {
	return slices.ContainsFunc(h.memory.Tombstones, func(t election.Tombstone) bool { return t.Host == id && !t.Back })
}

// wantForgotten checks every host that runs.
func (w *world) wantForgotten(t *testing.T, gone *node) {
	t.Helper()
	for _, h := range w.hostNodes() {
		if h.daemon == nil {
			continue
		}
		if m, known := memberOf(h, gone.id()); known || !storesAsGone(h, gone.id()) {
			t.Fatalf("at %v, h%d has h%d as %q, and stores %v", w.now, h.index, gone.index, m.State, h.memory.Tombstones)
		}
	}
	if w.violation != "" {
		t.Fatal(w.violation)
	}
}

// wantMember checks every other host that runs.
func (w *world) wantMember(t *testing.T, p *node, state election.MemberState) {
	t.Helper()
	for _, h := range w.hostNodes() {
		if h.daemon == nil || h == p {
			continue
		}
		m, _ := memberOf(h, p.id())
		if listed := p.index < 3; m.State != state || m.Listed != listed || storesAsGone(h, p.id()) {
			t.Fatalf("at %v, h%d has h%d as %q, listed: %v, and stores %v", w.now, h.index, p.index, m.State, m.Listed, h.memory.Tombstones)
		}
	}
}

func TestAForgottenHostLeavesEveryViewAndMovesNothing(t *testing.T) {
	for _, kind := range []string{"power", "stop"} {
		for _, index := range []int{1, 4} {
			w := settledCluster(t)
			gone := w.nodes[index]
			w.suffer(gone, kind, forever)
			before := w.acquisitions
			w.forget(w.nodes[3], gone)
			w.wantForgotten(t, gone)
			if w.wait(10 * time.Second); w.acquisitions != before {
				t.Errorf("%d addresses moved", w.acquisitions-before)
			}
			for _, m := range w.nodes[0].daemon.View().Members {
				if m.Record.Tombstones != nil {
					t.Errorf("%s still sends its tombstones, which every member has", m.Record.Name)
				}
			}
		}
	}
}

func TestAMemberThatWasAbsentForgetsWhenItReturns(t *testing.T) {
	for _, kind := range []string{"power", "crash", "cut", "pause", "firewall"} {
		t.Run(kind, func(t *testing.T) {
			w := settledCluster(t)
			asked, gone, absent := w.nodes[0], w.nodes[1], w.nodes[2]
			// It last saw the host alive.
			w.schedule(&fault{kind: kind, a: absent.index, b: 1, lasts: 20 * time.Second})
			w.wait(time.Millisecond)
			w.suffer(gone, "power", forever)
			w.forget(asked, gone)
			w.suffer(asked, "power", forever)
			w.wait(18 * time.Second)
			w.wantForgotten(t, gone)
		})
	}
}

func TestAForgottenHostStaysSoThroughRestartsAndOldGossip(t *testing.T) {
	w := settledCluster(t)
	gone := w.nodes[1]
	w.suffer(gone, "power", forever)
	w.forget(w.nodes[0], gone)
	for _, h := range w.hostNodes() {
		w.schedule(&fault{kind: "power", a: h.index, lasts: time.Second})
	}
	w.wait(5 * time.Second)
	w.wantForgotten(t, gone)

	h := w.nodes[0]
	if listed := h.daemon.View().ForgottenPeers; len(listed) != 1 || listed[0].Name != gone.file.Name {
		t.Errorf("the forgotten peers of the file are %v", listed)
	}
	w.deliver(h, election.Discovered{Host: gone.id()})
	w.wantForgotten(t, gone)
}

func TestAForgottenHostMayJoinAndDieAgain(t *testing.T) {
	for _, kind := range []string{"power", "cut"} {
		w := settledCluster(t)
		gone, absent := w.nodes[1], w.nodes[4]
		w.suffer(gone, kind, 10*time.Second)
		w.forget(w.nodes[0], gone)
		// This one comes back with a tombstone that is out of date.
		w.suffer(absent, "power", 20*time.Second)
		w.wait(6 * time.Second)
		w.wantMember(t, gone, election.Alive)

		w.suffer(gone, "power", forever)
		w.wait(15 * time.Second)
		if m, _ := memberOf(absent, gone.id()); !m.Listed {
			t.Errorf("%s: the host that was absent does not expect h%d", kind, gone.index)
		}
		w.suffer(absent, "power", forever)
		w.wantMember(t, gone, election.Dead)
		w.forget(w.nodes[2], gone)
		w.wantForgotten(t, gone)
	}
}

func TestAForgottenPeerOfTheFileIsFoundThoughItKnowsNobody(t *testing.T) {
	w := settledCluster(t)
	gone := w.nodes[1]
	w.suffer(gone, "power", forever)
	w.forget(w.nodes[0], gone)

	w.active, gone.off, gone.firewalled = nil, false, true
	w.start(gone)
	w.deliver(gone, election.PeersListed{})
	gone.firewalled = false
	for i := range gone.seen {
		gone.seen[i] = w.now // so memberlist tells it of nobody
	}
	w.wait(5 * time.Second)
	w.wantMember(t, gone, election.Alive)
}

func TestAHostThatIsCutOffCannotHaveALiveOneForgotten(t *testing.T) {
	w := settledCluster(t)
	cutOff, live, witness := w.nodes[0], w.nodes[1], w.nodes[2]
	w.suffer(cutOff, "cut", 6*time.Second)
	w.forget(cutOff, live)
	before := w.acquisitions
	for end := w.now + 5*time.Second; w.now < end; w.advance() {
		if m, _ := memberOf(witness, live.id()); m.State != election.Alive {
			t.Fatalf("at %v, a host that hears it has it as %q", w.now, m.State)
		}
	}
	w.wantMember(t, live, election.Alive)
	if w.acquisitions != before || w.violation != "" {
		t.Errorf("%d addresses moved %s", w.acquisitions-before, w.violation)
	}
}

func TestAHostIsForgottenAtEachOfItsListedAddresses(t *testing.T) {
	w := story(t, "hosts 2 addresses 1 mode together failover 300ms lease 10s gateway true preempt false second main\n", nil)
	w.tellAtStart(w.listedOnEachLink)
	w.wait(4 * time.Second)
	h, gone := w.nodes[0], w.nodes[1]
	w.suffer(gone, "power", 8*time.Second)
	w.forget(h, gone)
	if view := h.daemon.View(); len(view.Members) != 1 || len(view.ForgottenPeers) != 2 {
		t.Errorf("the members are %v, and the forgotten peers %v", view.Members, view.ForgottenPeers)
	}
	w.wait(6 * time.Second)
	if view := h.daemon.View(); len(view.Members) != 2 || len(view.ForgottenPeers) != 0 {
		t.Errorf("after its return the members are %v, and the forgotten peers %v", view.Members, view.ForgottenPeers)
	}
}

func TestAHostThatReturnsIsBackAtAddressesThatNoFileListedThen(t *testing.T) {
	w := story(t, "hosts 2 addresses 1 mode together failover 300ms lease 10s gateway true preempt false second main\n", nil)
	w.tellAtStart(w.listedOnEachLink)
	w.wait(4 * time.Second)
	h, gone := w.nodes[0], w.nodes[1]
	w.suffer(gone, "power", 8*time.Second)
	w.forget(h, gone)
	w.deliver(h, election.PeersListed{})
	w.wait(6 * time.Second)
	w.deliver(h, w.listedOnEachLink(h)...)
	w.wait(time.Second)
	if view := h.daemon.View(); len(view.Members) != 2 || len(view.ForgottenPeers) != 0 {
		t.Errorf("the members are %v, and the forgotten peers %v", view.Members, view.ForgottenPeers)
	}
}

// The command refuses a host that holds. So each member must see the claim end, even with no successor.
func TestADeadHolderCanBeForgottenOnAnyMember(t *testing.T) {
	w := story(t, "hosts 4 addresses 1 mode together"+usual, nil)
	w.wait(4 * time.Second)
	gone := w.holder(t, vip(0))
	rest := slices.DeleteFunc(slices.Clone(w.hostNodes()), func(h *node) bool { return h == gone })
	for _, h := range rest {
		w.deliver(h, election.Drain{On: true})
	}
	w.wait(time.Second)
	w.suffer(gone, "power", forever)
	for _, h := range rest {
		for _, g := range h.daemon.View().Groups {
			if g.Name == "main" && g.Addresses[0].Holder >= 0 {
				t.Errorf("h%d still has it as the holder", h.index)
			}
		}
	}
	w.forget(rest[0], gone)
	w.wantForgotten(t, gone)
}

func TestSidesOfASplitAgreeOnTheNewestTombstones(t *testing.T) {
	w := settledCluster(t)
	w.schedule(&fault{kind: "split", a: 1, lasts: 5 * time.Second})
	w.wait(2 * time.Second)
	for i := range 200 {
		id := netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(i)}), 7947)
		w.deliver(w.nodes[i%2*4], election.Forget{Host: id})
	}
	w.wait(8 * time.Second)
	want := w.nodes[0].memory.Tombstones
	if len(want) != 64 || want[0].Host.Addr().As4()[3] < 198 {
		t.Fatalf("h0 stores %v", want)
	}
	for _, h := range w.hostNodes() {
		if !slices.Equal(h.memory.Tombstones, want) {
			t.Errorf("h%d stores %v, and h0 %v", h.index, h.memory.Tombstones, want)
		}
	}
}

// forgetUnlessHolder does what vipd forget --force would, if its search missed every sign of life.
func (w *world) forgetUnlessHolder(by, gone *node) {
	if by.daemon == nil || by.paused || by == gone {
		return
	}
	view := by.daemon.View()
	for _, g := range view.Groups {
		for _, a := range g.Addresses {
			if a.Holder >= 0 && view.Members[a.Holder].ID == gone.id() {
				return
			}
		}
	}
	w.deliver(by, election.Forget{Host: gone.id()})
}

func TestWrongTombstonesAmongOtherFaultsDoNoHarmAndComeToRest(t *testing.T) {
	for seed := *first + 1; seed <= *first+*seeds/100; seed++ {
		s, r := draw(seed), rand.New(rand.NewPCG(seed, 7))
		w := newWorld(s, intact, nil)
		var lastFault time.Duration
		for _, f := range s.faults {
			lastFault = max(lastFault, f.at)
		}
		for range 3 {
			by, gone := w.nodes[r.IntN(s.hosts)], w.nodes[r.IntN(s.hosts)]
			at := 3*time.Second + time.Duration(r.Int64N(int64(lastFault+3*time.Second)))
			w.after(at, func() { w.forgetUnlessHolder(by, gone) })
		}
		if violation := w.run(); violation != "" {
			t.Fatalf("seed %d: %s", seed, violation)
		}
		for _, h := range w.hostNodes() {
			if h.daemon == nil {
				continue
			}
			for _, m := range h.daemon.View().Members {
				if m.State == election.Alive && (storesAsGone(h, m.ID) || m.Record.Tombstones != nil) {
					t.Errorf("seed %d: h%d stores %v, and %v sends %v", seed, h.index, h.memory.Tombstones, m.ID, m.Record.Tombstones)
				}
			}
		}
	}
}

// search returns the members that have had each sign of life from sought.
func (w *world) search(by, sought *node) (daemon, kernel []string) {
	for lasted := time.Duration(0); lasted <= time.Second; lasted += 100 * time.Millisecond {
		w.deliver(by, election.Sought{Search: election.Search{Host: sought.id(), For: lasted}})
		w.wait(100 * time.Millisecond)
	}
	for _, m := range by.daemon.View().Members {
		if m.Sighting.Daemon {
			daemon = append(daemon, m.Record.Name)
		}
		if m.Sighting.Kernel {
			kernel = append(kernel, m.Record.Name)
		}
	}
	return daemon, kernel
}

func TestASearchFindsWhatAnyMemberHears(t *testing.T) {
	for _, c := range []struct {
		fault            string
		daemons, kernels int
	}{{"partial", 3, 3}, {"crash", 0, 4}, {"power", 0, 0}} {
		w := settledCluster(t)
		by, sought := w.nodes[0], w.nodes[4]
		w.suffer(sought, "drain", forever) // so that nobody watches it
		w.schedule(&fault{kind: c.fault, a: sought.index, b: by.index, lasts: forever})
		w.wait(10 * time.Millisecond)
		if daemon, kernel := w.search(by, sought); len(daemon) != c.daemons || len(kernel) != c.kernels {
			t.Errorf("%s: its daemon answers %v, and its kernel %v", c.fault, daemon, kernel)
		}
	}
}

// Without its address a host uses no link, so the last record of its former self names no MAC.
func TestARenumberedHostReplacesItsFormerSelf(t *testing.T) {
	w := settledCluster(t)
	h := w.nodes[4]
	former, bare := h.id(), w.links(h)
	for i := range bare {
		bare[i].Addrs = nil
	}
	w.deliver(h, election.LinksChanged{Links: bare})
	w.wait(100 * time.Millisecond)

	w.schedule(&fault{kind: "crash", a: h.index, lasts: time.Second})
	w.wait(100 * time.Millisecond)
	h.addr = netip.AddrFrom4([4]byte{192, 0, 2, former.Addr().As4()[3] + renumbering})
	w.wait(15 * time.Second)
	w.wantMember(t, h, election.Alive)
	for _, other := range w.hostNodes() {
		if m, known := memberOf(other, former); known {
			t.Errorf("h%d still has the former self as %q", other.index, m.State)
		}
	}
	if w.violation != "" {
		t.Error(w.violation)
	}
}

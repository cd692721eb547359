package sim

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

var everyHost = []election.Backends{{Include: func(*election.Record) bool { return true }, TCPPort: 80}}

// withPorts gives some scenarios a port.
func withPorts(s scenario) scenario {
	s.ports = s.hosts <= 12 && rand.New(rand.NewPCG(s.seed, 19)).IntN(8) == 0
	return s
}

// backendWatch is one host's part in watching backends.
type backendWatch struct {
	contacts map[*node]election.Contact // as of its daemon's last change
	// Only stories change these.
	dropsIP      bool          // its firewall drops every knock
	cannotKnock  bool          // its daemon has no descriptors
	resolvesFrom time.Duration // until then its kernel lacks the MACs of those in unresolved
	unresolved   []*node
	heirListens  netip.AddrPort // a machine with no vipd has this address of the host's, and answers only there
	knocks, sent int            // how many it has sent of those, and of messages
}

// followBackends sends a plan's knocks, and judges what h has found.
func (w *world) followBackends(h *node, plan *election.Plan) {
	if h.knocks, h.sent = h.knocks+len(plan.Knocks), h.sent+len(plan.Send); !w.ports && !w.routed {
		return
	}
	for _, k := range plan.Knocks {
		w.knock(h, k)
	}
	if !plan.Changed || !w.ports {
		return
	}
	was := h.contacts
	h.contacts = map[*node]election.Contact{}
	for _, m := range h.daemon.View().Members[1:] {
		p := w.hostAt(m.ID)
		if h.contacts[p] = m.Contact; m.Contact == was[p] {
			continue
		}
		w.logf("h%d finds %d of h%d", h.index, m.Contact, p.index)
		if m.Contact == election.HostLost && !w.mayBeLost(p) {
			w.violate("h%d resets the clients of h%d, which is not lost", h.index, p.index)
		}
	}
}

func (w *world) knock(h *node, k election.Knock) {
	to, daemon, until := w.hostAt(k.Host), h.daemon, w.now+k.Wait
	if h.cannotKnock {
		w.later(h, time.Millisecond, election.KnockNotSent{Host: k.Host}, nil)
		return
	}
	if slices.Contains(k.Connect, to.heirListens) {
		w.later(h, time.Millisecond, election.KnockAnswered{Host: k.Host}, nil)
		return
	}
	if to.dropsIP || w.lacksMAC(h, to) {
		return
	}
	w.carry(w.segments[0], h, to, func() {
		w.carry(w.segments[0], to, h, func() {
			if h.daemon == daemon && w.now <= until {
				w.deliver(h, election.KnockAnswered{Host: k.Host})
			}
		})
	})
}

func (w *world) lacksMAC(from, to *node) bool {
	return w.now < from.resolvesFrom && slices.Contains(from.unresolved, to)
}

// mayBeLost reports whether a fault has lately kept p's kernel from some host that is
// not cut off itself. No fault of p's daemon does, and no fault of another host's link.
func (w *world) mayBeLost(p *node) bool {
	return slices.ContainsFunc(w.faults, func(f fault) bool {
		if lately := f.at <= w.now && w.now < f.at+f.lasts+2*w.inEffect(); !lately {
			return false
		}
		switch f.kind {
		case "power", "cut", "carrier", "deaf", "mute", "queue", "bursts", "hiccup":
			return f.a == p.index
		case "split", "partial", "loss", "distance":
			return true
		}
		return false
	})
}

// wrongBackends says what a holder has wrong about the backends, once the faults are over.
func (w *world) wrongBackends() string {
	for _, h := range w.hostNodes() {
		if !w.ports || h.daemon == nil || !w.balances(h) {
			continue
		}
		for _, m := range h.daemon.View().Members[1:] {
			p := w.hostAt(m.ID)
			watched := m.Record != nil && m.State != election.Departed
			if missed := m.Contact >= election.Unreachable; watched && missed != p.off {
				return fmt.Sprintf("h%d finds %d of backend h%d", h.index, m.Contact, p.index)
			}
		}
	}
	return ""
}

func (w *world) balances(h *node) bool {
	return slices.ContainsFunc(h.file.Groups[1].Addresses, func(a election.Address) bool {
		_, has := h.kernel[a.Addr]
		return has
	})
}

// balanced starts a cluster in which one holder balances over all hosts.
func balanced(t *testing.T, hosts int, gateway bool) (w *world, holder *node, others []*node) {
	t.Helper()
	w = story(t, fmt.Sprintf("hosts %d addresses 1 mode together failover 300ms lease 10s gateway %t preempt false ports true\n", hosts, gateway), nil)
	t.Cleanup(func() {
		if w.violation != "" {
			t.Error(w.violation)
		}
	})
	w.wait(15 * time.Second)
	holder = w.holder(t, vip(0))
	return w, holder, slices.DeleteFunc(slices.Clone(w.hostNodes()), func(h *node) bool { return h == holder })
}

// befall begins a fault now.
func (w *world) befall(h *node, kind string, lasts time.Duration) {
	f := fault{kind: kind, a: h.index, b: 1, lasts: lasts}
	w.schedule(&f)
	w.calmAt = max(w.calmAt, w.now+lasts)
	w.faults = append(w.faults, fault{at: w.now, kind: kind, a: h.index, lasts: lasts})
}

// always fails unless h's finding on p stays within bounds for a time.
func (w *world) always(t *testing.T, d time.Duration, h, p *node, least, most election.Contact) {
	t.Helper()
	for end := w.now + d; w.now < end; w.advance() {
		if c := h.contacts[p]; c < least || c > most {
			t.Fatalf("%v before the end, h%d finds %d of h%d, want %d to %d", end-w.now, h.index, c, p.index, least, most)
		}
	}
}

func TestALostBackendIsFoundWithinTheFailoverTime(t *testing.T) {
	for _, hosts := range []int{2, 3, 8, 40} {
		w, holder, others := balanced(t, hosts, true)
		for _, p := range others[:min(len(others), 6)] {
			w.befall(p, "power", forever)
			w.wait(w.failover)
			w.always(t, 3*time.Second+w.upTo(time.Second), holder, p, election.HostLost, election.HostLost)
		}
	}
}

// When two hosts meet, each one's first answers also ask, so they do not time the way.
func TestABackendThatIsLostAsItJoinsIsFoundInTime(t *testing.T) {
	for after := time.Duration(0); after < 100*time.Millisecond; after += 10 * time.Millisecond {
		for balancer := range 2 {
			w := story(t, "hosts 2 addresses 1 mode together"+usual[:len(usual)-1]+" ports true\n", func(h *node) {
				h.file.Groups = []election.Group{{Name: "extra", Mode: election.OwnHost}, {Name: "main", Mode: election.OwnHost, Backends: everyHost}}
			})
			h, p := w.nodes[balancer], w.nodes[1-balancer]
			for h.daemon == nil || !slices.ContainsFunc(h.daemon.View().Members[1:], func(m election.MemberView) bool { return m.State == election.Alive }) {
				w.advance()
			}
			w.wait(after)
			w.befall(p, "power", forever)
			w.wait(w.failover)
			w.always(t, time.Second, h, p, election.HostLost, election.HostLost)
		}
	}
}

// Another program moves a listed address from a lost member to a machine that answers only on the listed port.
func TestABackendIsNotLostWhileItsListedAddressAnswers(t *testing.T) {
	const port = 8080
	listed := map[netip.Addr]uint16{}
	w := story(t, "hosts 3 addresses 1 mode together"+usual[:len(usual)-1]+" ports true\n", func(h *node) {
		listed[h.addr] = port
		backends := []election.Backends{{Include: everyHost[0].Include, Listed: listed}}
		h.file.Groups = []election.Group{{Name: "extra", Mode: election.OwnHost}, {Name: "main", Mode: election.OwnHost, Backends: backends}}
	})
	h, p := w.nodes[0], w.nodes[1]
	w.wait(5 * time.Second)
	w.befall(p, "power", forever)
	w.wait(w.failover)
	w.always(t, time.Second, h, p, election.HostLost, election.HostLost)

	p.heirListens = netip.AddrPortFrom(p.addr, port)
	w.wait(6 * time.Second)
	w.always(t, 10*time.Second, h, p, election.KernelAnswers, election.OnlyKernel)
}

func TestABackendWhoseKernelAnswersStaysForItsLease(t *testing.T) {
	for _, kind := range []string{"pause", "crash", "firewall"} {
		for _, dropsIP := range []bool{false, true} {
			w, holder, others := balanced(t, 4, false)
			p := others[0]
			p.dropsIP = dropsIP
			w.befall(p, kind, time.Minute)
			w.always(t, w.failover, holder, p, election.NoFinding, election.KernelAnswers)
			w.always(t, w.lease-time.Second, holder, p, election.KernelAnswers, election.KernelAnswers)
			w.wait(2 * time.Second)
			w.always(t, 5*time.Second, holder, p, election.OnlyKernel, election.OnlyKernel)
		}
	}
}

func TestAHostThatStoppedVipdIsNotLost(t *testing.T) {
	w, holder, others := balanced(t, 3, true)
	w.befall(others[0], "stop", forever)
	w.wait(time.Second)
	w.befall(others[0], "power", forever)
	w.always(t, 5*time.Second, holder, others[0], election.NoFinding, election.NoFinding)
}

func TestABalancerThatIsCutOffResetsNobody(t *testing.T) {
	for _, hosts := range []int{2, 4} {
		for _, kind := range []string{"cut", "deaf", "mute"} {
			for lasts := 100 * time.Millisecond; lasts < 2*time.Second; lasts += 130 * time.Millisecond {
				w, holder, others := balanced(t, hosts, hosts == 2)
				w.befall(holder, kind, lasts)
				w.always(t, 3*time.Second, holder, others[0], election.NoFinding, election.Unreachable)
			}
		}
	}
}

// The backend is on no link of the balancer's, so only IP reaches it.
func routedBackend(t *testing.T) (w *world, balancer, backend *node) {
	t.Helper()
	w = story(t, "hosts 3 addresses 1 mode together"+usual[:len(usual)-1]+" ports true\n", func(h *node) {
		h.file.Groups = []election.Group{{Name: "extra", Mode: election.OwnHost}, {Name: "main", Mode: election.OwnHost, Backends: everyHost}}
	})
	balancer, backend = w.nodes[0], w.nodes[1]
	w.routedHosts = []*node{backend}
	w.wait(5 * time.Second)
	return w, balancer, backend
}

func TestABalancerThatIsBackWaitsForItsNeighbourCache(t *testing.T) {
	w, h, p := routedBackend(t)
	w.befall(h, "cut", 3*time.Second)
	h.unresolved, h.resolvesFrom = []*node{p}, w.now+4*time.Second
	w.always(t, 4*time.Second, h, p, election.NoFinding, election.Unreachable)
	w.wait(500 * time.Millisecond)
	w.always(t, time.Second, h, p, election.NoFinding, election.NoFinding)
}

func TestKnocksThatWereNotSentProveNothing(t *testing.T) {
	w, h, p := routedBackend(t)
	h.cannotKnock = true
	w.befall(p, "pause", time.Minute)
	w.always(t, 5*time.Second, h, p, election.NoFinding, election.NoFinding)
	h.cannotKnock = false
	w.wait(1500 * time.Millisecond)
	w.always(t, time.Second, h, p, election.KernelAnswers, election.KernelAnswers)
}

func TestADistantBackendGetsTimeToAnswer(t *testing.T) {
	w := story(t, "hosts 3 addresses 1 mode together"+usual[:len(usual)-1]+" ports true\n0s distance 1m 0 0\n", func(h *node) {
		main := election.Group{Name: "main", Mode: election.OwnHost, Backends: everyHost}
		if h.index > 0 { // so no shared group stretches the failover time
			main.Excluded = "its role"
		}
		h.file.Groups = []election.Group{{Name: "extra", Mode: election.OwnHost, Excluded: "its role"}, main}
	})
	h, p := w.nodes[0], w.nodes[1]
	w.always(t, 10*time.Second, h, p, election.NoFinding, election.KernelAnswers)
	w.befall(p, "pause", 3*time.Second)
	w.always(t, 5*time.Second, h, p, election.NoFinding, election.KernelAnswers)
	w.befall(p, "power", forever)
	w.wait(2 * time.Second)
	w.always(t, 2*time.Second, h, p, election.Unreachable, election.HostLost)
	w.always(t, time.Second, h, p, election.HostLost, election.HostLost) // by a second round
}

func TestWatchingBackendsCostsEachHostAFewPings(t *testing.T) {
	w, _, _ := balanced(t, 40, true)
	for _, h := range w.hostNodes() {
		h.sent, h.knocks = 0, 0
	}
	w.wait(10 * time.Second)
	// A holder pings four backends, and answers two watchers in each of its two roles.
	most := 8*int(10*time.Second/(w.failover/4)) + 50
	for _, h := range w.hostNodes() {
		if h.sent > most || h.knocks > 0 {
			t.Errorf("h%d sent %d messages and %d knocks in 10 s, want at most %d and none", h.index, h.sent, h.knocks, most)
		}
	}
}

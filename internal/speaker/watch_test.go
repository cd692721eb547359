package speaker

import (
	"net/netip"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/bgp"
	"vipd/internal/config"
)

var (
	gateway = config.BGP{InUse: true, Peers: []config.BGPPeer{{Gateway: true}}}

	up         = bgp.Session{Peer: "10.0.1.1", IPv4: true, Up: true}
	connecting = bgp.Session{Peer: "10.0.1.1", IPv4: true, Fault: bgp.Connecting}
	wrongAS    = bgp.Session{Peer: "10.0.1.1", IPv4: true, Fault: bgp.WrongAS, Detail: "it has 65009"}
)

// host has a watch, a clock, and a vipd-bgp that has run for an hour.
type host struct {
	Watch
	t              *testing.T
	clock, started time.Duration
}

func newHost(t *testing.T) *host {
	h := &host{t: t, clock: time.Hour}
	h.Configure(gateway)
	return h
}

func serving(t *testing.T) *host {
	h := newHost(t)
	h.call(up)
	h.want("up")
	return h
}

func (h *host) restartSpeaker() { h.started = h.clock }

func (h *host) call(sessions ...bgp.Session) {
	h.Hear(bgp.Report{Sent: h.clock, Uptime: h.clock - h.started, Sessions: sessions})
}

// run lets time pass, and wants one verdict all along. With no sessions there are no calls.
func (h *host) run(d time.Duration, verdict string, sessions ...bgp.Session) {
	h.t.Helper()
	for range d / Tick {
		h.clock += Tick
		if h.Advance(Tick); sessions != nil {
			h.call(sessions...)
		}
		h.want(verdict)
	}
}

func (h *host) stall(d time.Duration) {
	h.clock += d
	h.Advance(d)
}

func words(s election.Sessions) string {
	return map[election.SessionState]string{election.SessionsUnknown: "unknown", election.SessionsUp: "up"}[s.State] + s.Detail
}

// want takes up, unknown, or why IPv4 is down.
func (h *host) want(verdict string) {
	h.t.Helper()
	if got := words(h.Verdict().IPv4); got != verdict {
		h.t.Fatalf("at %v the verdict is %q, want %q", h.clock-time.Hour, got, verdict)
	}
}

func TestTheLossOfTheLastSessionCountsAtOnce(t *testing.T) {
	h := serving(t)
	h.run(time.Minute, "up", wrongAS, bgp.Session{Peer: "eth1", IPv4: true, IPv6: true, Up: true})
	h.call(wrongAS)
	h.want("10.0.1.1: wrong AS")
	h.call(up)
	h.want("up")
	h.call()
	h.want("vipd-bgp has none for IPv4")
}

func TestARestartOfTheSpeakerChangesNothing(t *testing.T) {
	h := serving(t)
	h.run(5*time.Second, "up")
	h.restartSpeaker()
	h.run(4*time.Second, "up", connecting)
	h.run(5*time.Second, "up", bgp.Session{Peer: "10.0.1.1", IPv4: true, Fault: bgp.Refused})
	h.run(time.Minute, "up", up)
}

func TestASessionThatHasBeenUpSinceTheRestartGetsNoGrace(t *testing.T) {
	h := serving(t)
	h.run(time.Second, "up")
	h.restartSpeaker()
	h.run(time.Second, "up", up)
	h.run(Tick, "10.0.1.1: wrong AS", wrongAS)
}

func TestASpeakerThatStaysAway(t *testing.T) {
	h := serving(t)
	h.run(patience, "up")
	if s := h.State(); !s.Running || s.Missing || len(s.Sessions) != 1 {
		t.Errorf("within its patience the state is %+v", s)
	}
	h.run(Grace-patience-Tick, "up")
	if s := h.State(); s.Running || !s.Missing || s.Sessions != nil {
		t.Errorf("later the state is %+v", s)
	}
	h.run(time.Minute, "vipd-bgp does not run")
	h.restartSpeaker()
	h.run(time.Second, "10.0.1.1: connecting", connecting)
	h.run(Tick, "up", up)
}

func TestASpeakerThatCrashesInALoopHasOneGrace(t *testing.T) {
	h := serving(t)
	h.run(Tick, "up")
	for range 14 {
		h.restartSpeaker()
		h.run(time.Second, "up", connecting)
	}
	h.restartSpeaker()
	h.run(time.Second, "10.0.1.1: connecting", connecting)
}

func TestANewDaemon(t *testing.T) {
	h := newHost(t)
	if s := h.State(); s.Running || s.Missing {
		t.Errorf("at first the state is %+v", s)
	}
	h.run(Grace-Tick, "unknown")
	h.run(Tick, "vipd-bgp does not run")

	h = newHost(t)
	h.run(Tick, "10.0.1.1: wrong AS", wrongAS)

	h = newHost(t)
	h.restartSpeaker()
	h.run(Grace-Tick, "unknown", wrongAS)
	h.run(Tick, "10.0.1.1: wrong AS", wrongAS)
}

func TestFirstPeersAreGivenTimeToBeReadAndTried(t *testing.T) {
	h := serving(t)
	h.Configure(config.BGP{})
	h.stall(time.Hour)
	h.Configure(gateway)
	h.call()
	h.want("unknown")
	h.run(5*time.Second, "unknown", connecting)
	h.run(Tick, "up", up)
	h.Configure(gateway)
	h.want("up")
}

func TestEachFamilyHasItsOwnVerdict(t *testing.T) {
	h := newHost(t)
	h.call(up, bgp.Session{Peer: "2001:db8::1", IPv6: true, Fault: bgp.NoAnswer})
	for _, c := range []struct {
		peers      []config.BGPPeer
		ipv4, ipv6 string
	}{
		{gateway.Peers, "up", "2001:db8::1: no answer"},
		{[]config.BGPPeer{{Address: netip.MustParseAddr("10.0.1.1")}}, "up", "bgp.peers has none for IPv6"},
		{nil, "bgp.peers has none for this host", "bgp.peers has none for this host"},
	} {
		h.Configure(config.BGP{InUse: true, Peers: c.peers})
		if v := h.Verdict(); words(v.IPv4) != c.ipv4 || words(v.IPv6) != c.ipv6 {
			t.Errorf("with the peers %v, got %+v", c.peers, v)
		}
	}
}

func TestAStallOfTheDaemonIsNotHeldAgainstTheSpeaker(t *testing.T) {
	h := serving(t)
	before := h.clock
	h.stall(time.Minute)
	if h.want("up"); h.State().Missing {
		t.Error("vipd-bgp counts as missing")
	}
	// Calls that have waited come in any order, and some tell of a fault that is long over.
	h.Hear(bgp.Report{Sent: before + time.Second, Uptime: before + time.Second, Sessions: []bgp.Session{wrongAS}})
	h.want("up")
	h.call(up)
	h.Hear(bgp.Report{Sent: before + 2*time.Second, Uptime: before + 2*time.Second, Sessions: []bgp.Session{wrongAS}})
	h.run(2*time.Second, "up")

	h.stall(time.Minute)
	h.run(Tick, "up", wrongAS)
	h.run(Tick, "10.0.1.1: wrong AS", wrongAS)
}

func TestOneCallFromTheFutureDoesNotShutOutTheRest(t *testing.T) {
	h := serving(t)
	h.Hear(bgp.Report{Sent: 1000 * time.Hour, Uptime: 1000 * time.Hour, Sessions: []bgp.Session{up}})
	h.run(time.Minute, "up", up)
}

func TestTheDetailIsShortAndHasAFixedOrder(t *testing.T) {
	h := serving(t)
	h.call(bgp.Session{Peer: "c", IPv4: true}, bgp.Session{Peer: "b", IPv4: true, Fault: "from-a-later-release"}, wrongAS)
	h.want("10.0.1.1: wrong AS, b: from a later release and 1 more")
}

func TestRangesAreWrittenOutWithinBounds(t *testing.T) {
	for ends, want := range map[[2]string]int{
		{"10.0.0.255", "10.0.1.1"}: 3, {"10.0.0.2", "10.0.0.1"}: 0, {"255.255.255.255", "::1"}: 1, {"::", "ffff::"}: 1 << 16,
	} {
		s := bgp.Session{Advertised: []bgp.Range{{}, {First: netip.MustParseAddr(ends[0]), Last: netip.MustParseAddr(ends[1])}}}
		if got := len(Advertised(s)); got != want {
			t.Errorf("%v has %d addresses, want %d", ends, got, want)
		}
	}
}

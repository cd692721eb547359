package segment

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/life"
	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/settings"
	"vipd/election/internal/timing"
)

const (
	ms = time.Millisecond
	// With this failover, a round of 12 probes takes 120 ms.
	failover = 360 * ms
	latency  = ms / 10
)

// Machine n has the address ip(n) and the MAC mac(n). This host is machine 5.
func ip(n byte) netip.Addr  { return netip.AddrFrom4([4]byte{192, 0, 2, n}) }
func mac(n byte) record.MAC { return record.MAC{2, 0, 0, 0, 0, n} }

var vip = ip(100)

func ethernet(index int, name string, addrs ...string) Link {
	l := Link{Index: index, Name: name, Up: true, MACs: []record.MAC{{2, 0, 0, 0, byte(index - 1), 5}}}
	for _, a := range addrs {
		l.Addrs = append(l.Addrs, netip.MustParsePrefix(a))
	}
	return l
}

func eth0() Link { return ethernet(1, "eth0", "192.0.2.5/24") }

// host is a segment on eth0 whose file has vip, with the other machines on that link.
type host struct {
	*Segment
	t      *testing.T
	now    time.Duration
	claims *fakeClaims

	machines []*machine
	frames   []Frame // on their way to this host
	messages []record.Message

	locations medium.Locations
	sent      []sentFrame
}

type sentFrame struct {
	Frame
	at time.Duration
}

func newHost(t *testing.T) *host {
	h := &host{t: t}
	h.claims = &fakeClaims{host: h, states: map[*catalog.Entry]record.ClaimState{}}
	clock := timing.NewClock(0)
	clock.Configure(failover, 3*time.Second)
	table := peers.New(clock, netip.AddrPortFrom(ip(5), 7947), 1, func(n peers.News) { h.Hear(n) })
	h.Segment = New(medium.Host{
		Clock: clock, Catalog: &catalog.Catalog{}, Peers: table, Life: life.New(clock, table),
		Claims: h.claims, Reports: h.claims, Reach: h.claims, Patience: h.claims,
	})
	h.configure(settings.Settings{}, settings.Address{Addr: vip})
	h.SetLinks([]Link{eth0()})
	h.run(ms)
	return h
}

func (h *host) configure(s settings.Settings, addrs ...settings.Address) {
	s.Groups = []settings.Group{{Name: "web", Addresses: addrs}}
	h.Catalog.Configure(s)
	h.Catalog.DropOrphans(func(*catalog.Entry) bool { return false })
	h.Configured()
	h.claims.Reassess()
}

// step calls the parts in the order that election.Machine does.
func (h *host) step() {
	if stall := h.Clock.Advance(h.now); stall > 0 {
		h.Peers.Stalled(stall)
		h.Stalled(stall)
	}
	for _, msg := range h.messages {
		h.Peers.Receive(&msg)
	}
	for _, f := range h.frames {
		h.Heard(f)
	}
	h.messages, h.frames = nil, nil
	h.Life.Tick()
	h.Peers.Tick()
	h.Observe()
	h.claims.decide()
	h.Act()
	h.claims.decide()

	for _, e := range h.Peers.Flush() {
		for _, m := range h.machines {
			m.receive(e)
		}
	}
	for _, f := range h.Flush().Frames {
		h.sent = append(h.sent, sentFrame{f, h.now})
		for _, m := range h.machines {
			m.hear(f)
		}
	}
}

// runUntil steps only when a part has asked for it, or something arrives. It returns
// the time that has passed, to the millisecond.
func (h *host) runUntil(limit time.Duration, done func() bool) time.Duration {
	began := h.now
	for h.step(); !done() && h.now < began+limit; h.step() {
		sleep := min(h.Clock.Sleep(), began+limit-h.now)
		if len(h.frames)+len(h.messages) > 0 {
			sleep = min(sleep, latency)
		}
		h.now += max(sleep, time.Microsecond)
	}
	return (h.now - began).Round(ms)
}

func (h *host) run(d time.Duration) { h.runUntil(d, func() bool { return false }) }

// until returns how long something takes to happen.
func (h *host) until(done func() bool) time.Duration {
	h.t.Helper()
	took := h.runUntil(10*time.Second, done)
	if !done() {
		h.t.Fatal("it did not happen within 10s")
	}
	return took
}

func (h *host) entry() *catalog.Entry    { return h.Catalog.Find(vip) }
func (h *host) state() record.ClaimState { return h.claims.State(h.entry()) }
func (h *host) trouble() record.Code     { return h.locations[h.entry()].Trouble.Code }

func (h *host) open(e *catalog.Entry, state record.ClaimState) {
	h.claims.states[e] = state
	h.Open(e, h.locations[e].Site)
}

// holding is a host that holds vip, and has sent nothing about it.
func holding(t *testing.T) *host {
	h := newHost(t)
	h.open(h.entry(), record.Held)
	return h
}

// framesOf lists the frames of the given kinds that were sent so far.
func (h *host) framesOf(kinds ...FrameKind) []sentFrame {
	return slices.DeleteFunc(slices.Clone(h.sent), func(f sentFrame) bool { return !slices.Contains(kinds, f.Kind) })
}

// count is how many frames of a kind went to one receiver.
func (h *host) count(kind FrameKind, to record.MAC) int {
	return len(slices.DeleteFunc(h.framesOf(kind), func(f sentFrame) bool { return f.Peer != to }))
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// fakeClaims is medium.Claims, Reports, Reach and Patience. It moves a claim on as each report says.
type fakeClaims struct {
	host         *host
	states       map[*catalog.Entry]record.ClaimState
	watchlist    medium.Watchlist
	outranked    bool
	reassess     bool
	unproven     bool
	answeredLate time.Duration
	slowPath     time.Duration

	blocker      medium.Blocker
	unblocked    []medium.Unblocked
	kept         []*catalog.Entry
	sitesChanged int
}

func (c *fakeClaims) decide() {
	if h := c.host; c.reassess {
		c.reassess, h.locations = false, medium.Locations{}
		h.Locate(h.Catalog.Groups(), h.locations)
	}
	c.host.Watch(c.watchlist)
}

func (c *fakeClaims) State(e *catalog.Entry) record.ClaimState         { return c.states[e] }
func (c *fakeClaims) Counter(*catalog.Entry) uint64                    { return 1 }
func (c *fakeClaims) Outranked(*catalog.Entry) bool                    { return c.outranked }
func (c *fakeClaims) Unproven(*catalog.Entry) bool                     { return c.unproven }
func (c *fakeClaims) Proven([]*catalog.Entry)                          { c.unproven = false }
func (c *fakeClaims) SlowPath(_ *peers.Member, d time.Duration)        { c.slowPath = d }
func (c *fakeClaims) AnsweredLate(_ *peers.Member, _, d time.Duration) { c.answeredLate = d }
func (c *fakeClaims) Undecided() bool                                  { return false }
func (c *fakeClaims) Reconsider()                                      {}
func (c *fakeClaims) CandidatesChanged()                               {}
func (c *fakeClaims) Drained() bool                                    { return false }
func (c *fakeClaims) Reassess()                                        { c.reassess = true }
func (c *fakeClaims) SiteChanged(medium.Site)                          { c.sitesChanged++ }
func (c *fakeClaims) Advertised(e *catalog.Entry)                      { c.states[e] = record.Held }

func (c *fakeClaims) Holding() (n int) {
	for _, state := range c.states {
		if record.Firm(state) {
			n++
		}
	}
	return n
}

func (c *fakeClaims) Free(entries []*catalog.Entry) {
	for _, e := range entries {
		c.states[e] = record.Adding
	}
}

func (c *fakeClaims) Blocked(e *catalog.Entry, by medium.Blocker) {
	c.states[e], c.blocker = record.Blocked, by
}

func (c *fakeClaims) Unblocked(addrs []medium.Unblocked) {
	c.unblocked = append(c.unblocked, addrs...)
	for _, u := range addrs {
		c.states[u.Entry] = record.Probing
		c.host.Check(u.Entry, nil)
	}
}

func (c *fakeClaims) Yield(e *catalog.Entry) {
	c.states[e] = record.Removing
	c.host.Withdraw(e)
}

func (c *fakeClaims) Kept(entries []*catalog.Entry, _ string, _ timing.Instant) {
	c.kept = append(c.kept, entries...)
}

// machine is another machine on eth0.
type machine struct {
	host *host
	n    byte

	off           bool // it answers nothing
	hasVIP        bool
	defends       bool
	broadcastOnly bool // like a switch that answers from its cache

	// These are for a member.
	record     *record.Record
	daemonDown bool
	last       record.Message // from this host
	stamp      time.Duration
	suspects   []record.Hint // that it was sent
	vouches    []record.Hint
}

func (h *host) plugIn(m machine) *machine {
	m.host = h
	h.machines = append(h.machines, &m)
	return &m
}

// gateway gives eth0 a gateway that answers.
func (h *host) gateway() *machine {
	l := eth0()
	l.Gateways = []netip.Addr{ip(1)}
	h.SetLinks([]Link{l})
	return h.plugIn(machine{n: 1})
}

// join adds a member that is a candidate for vip.
func (h *host) join(n byte) *machine {
	m := h.plugIn(machine{n: n, record: &record.Record{
		Name: "member", Lease: 3 * time.Second,
		Links:  []record.LinkRecord{{Name: "eth0", MACs: []record.MAC{mac(n)}, Addrs: []netip.Prefix{netip.PrefixFrom(ip(n), 24)}}},
		Groups: []record.GroupRecord{{Name: "web", Offers: []record.Offer{{Addrs: record.NewSet(vip), Link: "eth0"}}}},
	}})
	h.Peers.Discover(m.id())
	h.run(5 * ms)
	return m
}

func (m *machine) id() record.HostID     { return netip.AddrPortFrom(ip(m.n), 7947) }
func (m *machine) member() *peers.Member { return m.host.Peers.Find(m.id()) }

func (m *machine) hear(f Frame) {
	addressed := f.Peer == everyone || f.Peer == mac(m.n) && !m.broadcastOnly
	if m.off || !addressed {
		return
	}
	if f.Kind == Query && f.Addr == ip(m.n) {
		m.send(Answer, f.Addr)
	}
	if f.Kind == Probe && f.Addr == vip && m.hasVIP {
		m.send(Answer, vip)
		if m.defends {
			m.send(Defence, vip)
		}
	}
}

func (m *machine) send(kind FrameKind, about netip.Addr) {
	m.host.frames = append(m.host.frames, Frame{Kind: kind, Link: 1, Addr: about, Peer: mac(m.n)})
}

func (m *machine) receive(e peers.Envelope) {
	if e.To != m.id() || m.record == nil || m.off || m.daemonDown {
		return
	}
	m.last = e.Message
	m.suspects, m.vouches = append(m.suspects, m.last.Suspects...), append(m.vouches, m.last.Vouches...)
	if m.last.Ask {
		m.say(record.Message{})
	}
}

// say sends a message with its current record.
func (m *machine) say(msg record.Message) {
	m.stamp++
	r := *m.record
	msg.From, msg.Instance, msg.Stamp, msg.Echo, msg.EchoOf = m.id(), 2, m.stamp, m.last.Stamp, 1
	msg.Version, msg.Record = uint64(m.stamp), &r
	m.host.messages = append(m.host.messages, msg)
}

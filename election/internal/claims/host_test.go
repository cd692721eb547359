package claims

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
	"vipd/election/internal/life"
	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/settings"
	"vipd/election/internal/standing"
	"vipd/election/internal/timing"
)

const (
	ms       = time.Millisecond
	failover = 240 * ms
	leaseFor = 9 * time.Second
)

var vip, otherVIP = netip.MustParseAddr("192.0.2.100"), netip.MustParseAddr("192.0.2.101")

func only(a netip.Addr) []netip.Addr { return []netip.Addr{a} }

func binding(a netip.Addr) lease.Binding { return lease.Binding{Prefix: netip.PrefixFrom(a, 32)} }

func groupOf(name string, addrs ...netip.Addr) settings.Group {
	g := settings.Group{Name: name, Mode: record.Together, Priority: 10}
	for _, a := range addrs {
		g.Addresses = append(g.Addresses, settings.Address{Addr: a})
	}
	return g
}

// host is the claims of host "a", whose file has group web with vip. The test plays
// the kernel, the media and the members. Group "routed" has a medium of its own.
type host struct {
	*Claims
	t   *testing.T
	now time.Duration

	wire, routes *fakeMedium
	shut         bool // the gate
	members      []*member
	inbox        []record.Message

	// What the steps have put out so far.
	orders lease.Orders
	moves  []Move
}

func (h *host) Allows(Act, *catalog.Entry) bool { return !h.shut }

// newHost has taken no step yet.
func newHost(t *testing.T) *host {
	h := &host{t: t, wire: newMedium(t, "wire"), routes: newMedium(t, "routes")}
	clock, cat := timing.NewClock(0), &catalog.Catalog{}
	clock.Configure(failover, leaseFor)
	table := peers.New(clock, idOf("a"), 1, func(n peers.News) { h.Hear(n) })
	table.Configured("a")
	l := life.New(clock, table)
	media := &medium.Media{All: []medium.Medium{h.wire, h.routes}, For: func(g *catalog.Group) medium.Medium {
		if g != nil && g.Name == "routed" {
			return h.routes
		}
		return h.wire
	}}
	h.Claims = New(Parts{
		Clock: clock, Catalog: cat, Peers: table, Life: l, Media: media, Gate: h,
		Standing: standing.New(clock, cat, l, standing.Memory{}), Leases: lease.New(clock),
	})
	h.configure(groupOf("web", vip))
	return h
}

func (h *host) configure(groups ...settings.Group) {
	h.Catalog.Configure(settings.Settings{Groups: groups})
	h.Configured()
	h.Standing.Configured()
}

// step calls the parts in the order that election.Machine does.
func (h *host) step() {
	if stall := h.Clock.Advance(h.now); stall > 0 {
		h.Stalled(stall)
	}
	for _, msg := range h.inbox {
		h.Peers.Receive(&msg)
	}
	h.inbox = nil
	if h.Life.Tick() {
		h.Standing.Reassess()
	}
	h.Peers.Tick()
	if h.Standing.Due() {
		if h.Standing.Assess(h.Media.Locate(h.Catalog.Groups())) {
			h.CandidatesChanged()
		}
		h.Reconsider()
	}
	if h.Due() {
		h.Decide()
		h.Leases.Counted(h.Count())
		h.Peers.Publish(&record.Record{Claims: h.Records()})
	}
	h.Leases.Renew(h.Claims)

	o := h.Leases.Flush()
	h.orders = lease.Orders{
		Remove: append(h.orders.Remove, o.Remove...), Add: append(h.orders.Add, o.Add...), Renew: append(h.orders.Renew, o.Renew...),
	}
	if len(o.Renew) > 0 {
		h.Leases.Renewed(0)
	}
	h.moves = append(h.moves, h.Flush()...)
	for _, e := range h.Peers.Flush() {
		for _, m := range h.members {
			m.receive(e)
		}
	}
}

// run takes a step now, and one after each millisecond.
func (h *host) run(d time.Duration) {
	h.step()
	for end := h.now + d; h.now < end; h.step() {
		h.now += ms
	}
}

// settle runs until the start is over, and the candidates are calm.
func (h *host) settle() { h.run(time.Second + 2*failover) }

// forget clears what has been put out so far.
func (h *host) forget() {
	h.orders, h.moves, h.wire.calls, h.routes.calls = lease.Orders{}, nil, nil, nil
}

func (h *host) entry() *catalog.Entry { return h.Catalog.Find(vip) }

// These are the answers of the medium and the kernel about vip, each with its step.

func (h *host) free()       { h.Free([]*catalog.Entry{h.entry()}); h.step() }
func (h *host) blocked()    { h.Blocked(h.entry(), medium.Blocker{Defended: true}); h.step() }
func (h *host) added()      { h.Added(only(vip)); h.step() }
func (h *host) advertised() { h.Advertised(h.entry()); h.step() }
func (h *host) removed()    { h.Removed(only(vip)); h.step() }
func (h *host) missing()    { h.Missing(only(vip)); h.step() }
func (h *host) refused()    { h.Refused(only(vip), "no memory"); h.step() }

func (h *host) unblocked() {
	h.Unblocked([]medium.Unblocked{{Entry: h.entry(), Loss: medium.Loss{Cause: record.StrangerLeft}}})
	h.step()
}

func (h *host) drain()  { h.Standing.Drain(true, false); h.step() }
func (h *host) resume() { h.Standing.Drain(false, false); h.step() }
func (h *host) stop()   { h.Life.Stop(); h.Standing.Reassess(); h.step() }

func (h *host) openGate() { h.shut = false; h.Reconsider(); h.step() }

func (h *host) adopt() {
	h.Adopt([]lease.Lease{{Binding: binding(vip), Left: 5 * time.Second}}, nil)
	h.step()
}

// lose has the medium find that m no longer has its addresses.
func (h *host) lose(m *member, certain bool) {
	m.dead = true
	h.wire.losses[h.Peers.Find(m.id)] = medium.Loss{Cause: record.HolderLost, From: m.record.Name, Certain: certain}
	h.Reconsider()
	h.step()
}

// probing is a host that probes for vip, beside a standby.
func probing(t *testing.T) (h *host, b *member) {
	h = newHost(t)
	b = h.join("b")
	h.settle()
	h.wantState(record.Probing)
	return h, b
}

// holding is a host that holds vip, beside a standby.
func holding(t *testing.T) (h *host, b *member) {
	h, b = probing(t)
	h.free()
	h.added()
	h.advertised()
	h.wantState(record.Held)
	h.forget()
	return h, b
}

// standby is a host that is first in rank for vip, which b holds. c is another standby.
func standby(t *testing.T) (h *host, b, c *member) {
	h = newHost(t)
	b, c = h.join("b", claimOn(vip, record.Held, 5)), h.join("c")
	h.settle()
	h.wantState(record.Unclaimed)
	h.forget()
	return h, b, c
}

func (h *host) wantState(want record.ClaimState) {
	h.t.Helper()
	if got := h.State(h.entry()); got != want {
		h.t.Fatalf("at %v the claim is in state %d, want %d", h.now, got, want)
	}
}

// wantStateFor checks that the claim stays in one state for just so long, and then has another.
func (h *host) wantStateFor(d time.Duration, during, after record.ClaimState) {
	h.t.Helper()
	h.run(d - ms)
	h.wantState(during)
	h.run(ms)
	h.wantState(after)
}

func (h *host) wantMove(kind MoveKind, from, to string, cause record.Cause) {
	h.t.Helper()
	same := func(m Move) bool { return m.Kind == kind && m.From == from && m.To == to && m.Cause == cause }
	if len(h.moves) != 1 || !same(h.moves[0]) {
		h.t.Errorf("the moves are %+v, want one of kind %d from %q to %q for %s", h.moves, kind, from, to, cause)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// member answers every ping, and says what the test has it say.
type member struct {
	host          *host
	id            record.HostID
	record        record.Record
	version, have uint64
	stamp, echo   time.Duration
	dead          bool // it hears nothing, so it speaks only when told to
}

func idOf(name string) record.HostID {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, name[0]}), 7947)
}

func claimOn(a netip.Addr, state record.ClaimState, counter uint64) record.Claim {
	return record.Claim{Addrs: record.NewSet(a), State: state, Counter: counter}
}

func leavingTo(name string) record.Claim {
	c := claimOn(vip, record.Leaving, 5)
	c.To, c.Why = idOf(name), record.Moved
	return c
}

// join adds a member with the same file as this host, and a lower priority.
func (h *host) join(name string, claims ...record.Claim) *member {
	m := &member{host: h, id: idOf(name), version: 1, record: record.Record{Name: name, Claims: claims}}
	for _, g := range h.Catalog.Groups() {
		m.record.Groups = append(m.record.Groups, record.GroupRecord{Name: g.Name, Mode: g.Mode, Offers: []record.Offer{{Addrs: g.Addrs}}})
	}
	h.members = append(h.members, m)
	h.Peers.Discover(m.id)
	return m
}

func (m *member) receive(e peers.Envelope) {
	if e.To == m.id && !m.dead && e.Message.Ask {
		m.echo, m.have = e.Message.Stamp, e.Message.Version
		m.send()
	}
}

func (m *member) send() {
	m.stamp++
	r := m.record
	m.host.inbox = append(m.host.inbox, record.Message{
		From: m.id, Instance: 2, Stamp: m.stamp, Echo: m.echo, EchoOf: 1, Version: m.version, Have: m.have, Record: &r,
	})
}

// publish sends a new record, which the host reads in one step.
func (m *member) publish() {
	m.version++
	m.send()
	m.host.step()
}

func (m *member) claims(claims ...record.Claim) {
	m.record.Claims = claims
	m.publish()
}

// stands changes its standing in its first group.
func (m *member) stands(change func(*record.GroupRecord)) {
	m.record.Groups = slices.Clone(m.record.Groups)
	change(&m.record.Groups[0])
	m.publish()
}

func (m *member) fallSilent() {
	m.dead = true
	m.host.Peers.Find(m.id).Ping()
	m.host.run(failover/4 + ms)
}

// fakeMedium writes down what it is told, and is its own one site. In every test it
// checks that each claim begins with one Open, and that nothing follows its Withdraw.
type fakeMedium struct {
	unproven       bool
	medium.Stepper // the claims never call it
	t              *testing.T
	name           string

	open      map[*catalog.Entry]bool
	calls     []string
	watched   []netip.Addr
	losses    map[*peers.Member]medium.Loss
	disproved bool
}

func newMedium(t *testing.T, name string) *fakeMedium {
	return &fakeMedium{t: t, name: name, open: map[*catalog.Entry]bool{}, losses: map[*peers.Member]medium.Loss{}}
}

func (m *fakeMedium) Name() string                     { return m.name }
func (m *fakeMedium) Up() bool                         { return true }
func (m *fakeMedium) Gone() bool                       { return false }
func (m *fakeMedium) SiteOf(lease.Binding) medium.Site { return m }

func (m *fakeMedium) Locate(groups []*catalog.Group, into medium.Locations) {
	for _, g := range groups {
		for _, e := range g.Entries {
			into[e] = medium.Location{Site: m, Binding: binding(e.Addr)}
		}
	}
}

func (m *fakeMedium) Open(e *catalog.Entry, at medium.Site) {
	if m.open[e] || at != medium.Site(m) {
		m.t.Errorf("%s: Open of %v at %s, while open is %v", m.name, e.Addr, at.Name(), m.open[e])
	}
	m.open[e] = true
	m.note("Open", e)
}

func (m *fakeMedium) Check(e *catalog.Entry, _ *peers.Member) { m.note("Check", e) }
func (m *fakeMedium) Unproven(*catalog.Entry) bool            { return m.unproven }
func (m *fakeMedium) Recheck(*catalog.Entry)                  {}
func (m *fakeMedium) Disproved(*catalog.Entry) bool           { return m.disproved }
func (m *fakeMedium) Advertise(e *catalog.Entry)              { m.note("Advertise", e) }
func (m *fakeMedium) Acquired(entries []*catalog.Entry)       { m.note("Acquired", entries...) }
func (m *fakeMedium) Readvertise(entries []*catalog.Entry)    { m.note("Readvertise", entries...) }

func (m *fakeMedium) Prepare(*catalog.Entry)                {}
func (m *fakeMedium) Generation(*catalog.Entry) uint64      { return 0 }
func (m *fakeMedium) Overlap() time.Duration                { return timing.Linger }
func (m *fakeMedium) Retreat(*catalog.Entry) timing.Instant { return timing.Never }

func (m *fakeMedium) Withdraw(e *catalog.Entry) {
	m.note("Withdraw", e)
	delete(m.open, e)
}

func (m *fakeMedium) Watch(w medium.Watchlist) {
	m.watched = nil
	for _, c := range w.InTheWay {
		m.watched = append(m.watched, c.Entry.Addr)
	}
}

func (m *fakeMedium) Lost(p *peers.Member) bool {
	_, lost := m.losses[p]
	return lost
}

func (m *fakeMedium) Loss(p *peers.Member, _ *catalog.Entry) (medium.Loss, bool) {
	return m.losses[p], m.Lost(p)
}

// note names the address only if it is not vip.
func (m *fakeMedium) note(call string, entries ...*catalog.Entry) {
	for _, e := range entries {
		if !m.open[e] {
			m.t.Errorf("%s: %s of %v, which has no claim here", m.name, call, e.Addr)
		}
		if e.Addr == vip {
			m.calls = append(m.calls, call)
		} else {
			m.calls = append(m.calls, fmt.Sprintf("%s(%v)", call, e.Addr))
		}
	}
}

func (m *fakeMedium) wantCalls(want string) {
	m.t.Helper()
	if got := strings.Join(m.calls, " "); got != want {
		m.t.Errorf("%s got the calls %q, want %q", m.name, got, want)
	}
}

package sim

import (
	"container/heap"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

// sabotage takes one of the election's safeguards away, to show that the checks notice.
type sabotage int

const (
	intact sabotage = iota
	noProbe
	noAnnouncementAfterHeal
	noLease
	noRateLimit
	noRelease
	noRequest
	timerAfterVotes
)

// world is the hosts, then two clients, and perhaps a gateway. All of them are on
// each of its one or two segments.
type world struct {
	scenario
	broken sabotage
	trace  io.Writer
	rand   *rand.Rand
	now    time.Duration
	agenda agenda
	serial int

	nodes    []*node
	vips     []netip.Addr
	active   []*fault
	segments []*segment // gossip uses the first
	judge
	voting

	// Only stories change these.
	queueDepth  time.Duration
	routedHosts []*node // no ARP or NDP reaches them
	holdTime    time.Duration
	directLinks []*node // on their bridges, the other hosts are behind a port of their own
	recabled    []*node // the uplink of their second bridge is now the spare port
}

// node is a host or, with only the first fields in use, a client or gateway.
type node struct {
	index int
	mac   election.MAC // on the first segment, as is addr
	addr  netip.Addr
	cache map[netip.Addr]*node // a client's; it is never refreshed, as by the worst of them

	off, firewalled, noIPv6 bool
	kernel                  map[netip.Addr]time.Duration // when each address expires
	acquired                map[netip.Addr]time.Duration

	daemon       *election.Machine
	keeper       keeper
	transport    transport
	born         time.Duration
	wakeAt       time.Duration
	paused       bool
	inbox        []election.Event
	file         election.Settings
	variant      int
	unhealthy    bool
	checksHang   bool // only in stories
	unjudgedRuns int  // what its next daemon finds on disk
	reloaded     bool // and the new file's checks have not run yet
	memory       election.Memory
	introduced   []string        // for its next daemon, as after a change of gossip address
	moves        []election.Move // all that its hooks were told
	seen         []time.Duration // when memberlist last heard each host; 0 once given up
	furtherChecks
	backendWatch
	echoCounts
	routing
	fence
	votingHost
}

func (n *node) id() election.HostID { return netip.AddrPortFrom(n.addr, 7947) }

type item struct {
	at     time.Duration
	serial int
	do     func()
}

type agenda []item

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].serial < a[j].serial
}

// Items are added and taken in place, which spares an allocation for each.
func (*agenda) Push(any) {}
func (*agenda) Pop() any { return nil }

func (w *world) after(d time.Duration, do func()) {
	w.serial++
	w.agenda = append(w.agenda, item{w.now + d, w.serial, do})
	heap.Fix(&w.agenda, len(w.agenda)-1)
}

func (w *world) advance() {
	next, last := w.agenda[0], len(w.agenda)-1
	w.agenda[0] = w.agenda[last]
	w.agenda = w.agenda[:last]
	if last > 0 {
		heap.Fix(&w.agenda, 0)
	}
	w.now = next.at
	next.do()
}

func (w *world) logf(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%9.4f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.rand.Int64N(int64(d) + 1))
}

func newWorld(s scenario, broken sabotage, trace io.Writer) *world {
	w := &world{scenario: s, queueDepth: fullQueue, holdTime: usualHoldTime, broken: broken, trace: trace, rand: rand.New(rand.NewPCG(s.seed, 2))}
	w.offered, w.allowed = map[netip.Addr]time.Duration{}, map[holding]time.Duration{}
	w.addedLate = map[holding]bool{}
	w.nextFrameAt, w.adds = make([]time.Duration, s.hosts), map[netip.Addr]int{}
	count := s.hosts + 2
	if s.gateway {
		count++
	}
	for i := range count {
		w.nodes = append(w.nodes, &node{
			index: i, mac: election.MAC{2, byte(w.rand.IntN(256)), 0, 0, 0, byte(i)}, addr: netip.AddrFrom4([4]byte{192, 0, 2, byte(1 + i)}),
			cache: map[netip.Addr]*node{}, kernel: map[netip.Addr]time.Duration{}, acquired: map[netip.Addr]time.Duration{},
			file: s.file(i, 0), fence: fence{gates: map[netip.Addr]time.Duration{}},
		})
	}
	for i := range s.segmentCount() {
		w.segments = append(w.segments, newSegment(i, count))
	}
	for i := range s.addresses + 1 {
		w.vips = append(w.vips, s.address(i))
	}
	w.prepareVoters()
	for _, h := range w.hostNodes() {
		w.after(w.upTo(200*time.Millisecond), func() { w.start(h) })
	}
	for i := range s.faults {
		w.schedule(&s.faults[i])
	}
	w.after(0, w.tick)
	return w
}

// listedHosts is how many of them cluster.peers has.
const listedHosts = 3

func (w *world) hostNodes() []*node { return w.nodes[:w.hosts] }
func (w *world) clients() []*node   { return w.nodes[w.hosts : w.hosts+2] }

// start runs a daemon on h, unless a fault keeps it down.
func (w *world) start(h *node) {
	if h.daemon != nil || w.suffers(h, "power", "crash", "stop") {
		return
	}
	s := election.Start{Self: h.id(), Instance: w.rand.Uint64() | 1, Settings: w.settings(h), Memory: h.memory, Links: w.links(h), Introduced: h.introduced}
	for _, p := range w.hostNodes()[:min(listedHosts, w.hosts)] {
		if p != h {
			s.Peers.Peers = append(s.Peers.Peers, p.id())
		}
	}
	for _, a := range w.vips {
		if expiry, ok := h.kernel[a]; ok {
			s.Leases = append(s.Leases, election.Lease{Left: max(expiry-w.now, 0).Truncate(time.Second),
				Binding: w.binding(a)})
		}
	}
	w.inheritFence(h, &s)
	w.logf("h%d starts", h.index)
	h.daemon, h.born, h.inbox, h.seen = election.New(0, s), w.now, nil, make([]time.Duration, w.hosts)
	h.keeper, h.transport, h.trial = keeper{}, transport{}, 0
	w.started(h)
	w.deliver(h, election.ChecksBegun{UnjudgedRuns: h.unjudgedRuns}, election.Drain{On: w.suffers(h, "drain")}, w.endpoints(h))
	w.later(h, w.upTo(50*time.Millisecond), nil, func() { w.check(h) })
	w.later(h, 5*time.Millisecond, nil, func() { w.gossipTick(h) })
	w.startRouting(h)
}

func (w *world) binding(a netip.Addr) election.Binding {
	b := election.Binding{Prefix: netip.PrefixFrom(a, a.BitLen()), Routed: w.routed}
	if !w.routed {
		b.Link, b.MAC = w.segmentOf(a).link(), w.virtualMAC(a)
	}
	return b
}

// settings is h's file as its daemon gets it.
func (w *world) settings(h *node) election.Settings {
	s := h.file
	if w.wiring == bare {
		s = w.nameBareLinks(s)
	}
	if w.macs {
		s = w.giveMACs(s)
	}
	if w.voters > 0 {
		s = w.giveQuorum(h, s)
	}
	switch w.broken {
	case noRateLimit:
		s.Rate = 0
	case noRelease:
		s.Groups = slices.Clone(s.Groups)
		s.Groups[1].Release = false
	}
	return s
}

func (w *world) check(h *node) {
	if h.checksHang {
		return
	}
	h.reloaded = false
	e := election.Checked{Group: h.file.Groups[1].Name, Verdict: election.Passing}
	if h.unhealthy {
		e.Verdict = election.Failing
	}
	w.deliver(h, e, w.weighed(h))
}

// later gives h's daemon an event, or runs do, unless that daemon has ended by then.
func (w *world) later(h *node, d time.Duration, e election.Event, do func()) {
	daemon := h.daemon
	w.after(d, func() {
		if h.daemon == daemon && daemon != nil {
			if do != nil {
				do()
			}
			if e != nil {
				w.deliver(h, e)
			}
		}
	})
}

func (w *world) deliver(h *node, events ...election.Event) {
	if h.daemon == nil {
		return
	}
	if h.paused {
		h.inbox = append(h.inbox, events...)
		return
	}
	plan := h.daemon.Step(h.reading(w.now-h.born), events...)
	w.stepped(h, &plan)
	if w.stumble(h); h.paused {
		daemon, plan := h.daemon, plan
		h.heldPlan = func() {
			if h.daemon == daemon {
				w.carryOut(h, &plan)
			}
		}
		return
	}
	w.carryOut(h, &plan)
}

func (w *world) carryOut(h *node, plan *election.Plan) {
	h.orders = append(h.orders, plan.Gates...)
	w.workOnGates(h)
	for _, e := range plan.Send {
		w.send(h, e)
	}
	for _, f := range plan.Frames {
		w.transmit(h, f)
	}
	if plan.CheckCarriers {
		h.carrierChecks++
	}
	for _, e := range plan.Echoes {
		w.echo(h, e)
	}
	w.followBackends(h, plan)
	w.order(h, *plan)
	w.followRoutes(h, plan)
	w.followTrials(h, plan.Trials)
	w.listNeighbours(h, plan.ListNeighbours)
	if plan.Changed {
		h.memory = h.daemon.Memory()
	}
	if plan.Done {
		w.logf("h%d exits", h.index)
		h.ledger, h.daemon = new(h.daemon.Ledger()), nil
		w.after(20*time.Millisecond+w.upTo(300*time.Millisecond), func() { w.start(h) })
		return
	}
	// Timers fire up to a millisecond late, as Go's do.
	if at := w.now + h.truly(plan.Sleep); h.wakeAt <= w.now || at+time.Millisecond < h.wakeAt {
		wakeAt := at + 10*time.Microsecond + w.upTo(min(plan.Sleep, 900*time.Microsecond))
		h.wakeAt = wakeAt
		w.after(wakeAt-w.now, func() {
			if h.wakeAt == wakeAt {
				w.deliver(h)
			}
		})
	}
}

const tickEvery = 250 * time.Millisecond

// tick runs memberlist, the clients and the judge.
func (w *world) tick() {
	w.after(tickEvery, w.tick)
	for _, h := range w.hostNodes() {
		w.gossipTick(h)
	}
	// A client asks again only for an address that no host has at all.
	if w.now%time.Second == 0 && !w.routed {
		for _, c := range w.clients() {
			if i := slices.IndexFunc(w.vips, func(a netip.Addr) bool { return w.holders(a) == nil }); i >= 0 {
				w.transmit(c, election.Frame{Kind: election.Query, Link: w.segmentOf(w.vips[i]).link(), Addr: w.vips[i]})
			}
		}
	}
	if w.talks && w.now%(2*time.Second) == 0 {
		w.talk()
	}
	w.judgeTick()
}

func (w *world) holders(a netip.Addr) (hosts []*node) {
	for _, h := range w.hostNodes() {
		if _, ok := h.kernel[a]; ok {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

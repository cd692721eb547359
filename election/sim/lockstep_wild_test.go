//go:build lockstep

package sim

import (
	"flag"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"vipd/election"
)

// Equality needs no judge, so wild seeds do what no promise covers. A wild host
// stands between the world and the pair, and changes what passes either way.

var (
	wildSeeds = flag.Uint64("wild", 1000, "how many wild seeds to run")

	wilds sync.Map // from *world to *wild
)

func wildOf(w *world) (*wild, bool) {
	found, _ := wilds.Load(w)
	wild, ok := found.(*wild)
	return wild, ok
}

func TestWild(t *testing.T) {
	var next, steps atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *wildSeeds; i = next.Add(1) - 1 {
				steps.Add(runWild(*first + i))
			}
		})
	}
	if workers.Wait(); steps.Load() == 0 {
		t.Error("no step was compared")
	}
	t.Logf("%d wild seeds, %d steps", *wildSeeds, steps.Load())
}

// wild is a world, and what is odd about it.
type wild struct {
	*world
	r        *rand.Rand
	quirks   []*quirks    // of each host
	bulk     []netip.Addr // a third group
	bulkMode election.Mode
	steps    uint64
	endsAt   time.Duration
}

// quirks outlast a host's daemon. The edits are applied in order.
type quirks struct {
	*node
	editSettings edits[election.Settings]
	editLinks    edits[[]election.Link]
	editStart    edits[election.Start]
	editPlan     edits[election.Plan]
	editEvent    edits[election.Event] // to nil, to drop it

	port       uint16
	linkOffset int // a multiple of ten, added to the world's link indexes
	batches    bool
	clock      clock
	sent       []election.Message // a sample, to replay
}

type edits[T any] []*func(*T)

func (es *edits[T]) add(edit func(*T)) (undo func()) {
	*es = append(*es, &edit)
	return func() { *es = slices.DeleteFunc(*es, func(e *func(*T)) bool { return e == &edit }) }
}

func (es edits[T]) apply(v T) T {
	if len(es) == 0 {
		return v
	}
	edited := v
	for _, edit := range es {
		(*edit)(&edited)
	}
	return edited
}

// The world's timers are always late. The other clocks find a < that should be a <=.
type clock int

const (
	lateClock clock = iota
	exactClock
	coarseClock
)

func runWild(seed uint64) (steps uint64) {
	r := rand.New(rand.NewPCG(seed, 4))
	s := withOptions(generatePlain(seed))
	s.hosts = min(s.hosts, 12)
	s.addresses = min(s.addresses, 20)
	s.preempt = s.preempt || r.IntN(8) == 0
	if r.IntN(4) == 0 {
		s.second = pick(r, secondLinks...)
	}
	lasts, strikes, bulk := time.Duration(8+r.IntN(12))*time.Second, 1+r.IntN(10), 0
	switch n := seed % 400; {
	case n == 0:
		// The fourth host is no listed peer, so it is forgotten.
		s.hosts, s.failover, s.lease = 4, 3*time.Second, 30*time.Second
		s.faults = append(s.faults, fault{at: time.Minute, lasts: 2 * forever, kind: pick(r, "power", "stop"), a: 3})
		lasts, strikes = 70*time.Minute, pick(r, 3, 40)
	case n == 1:
		s.hosts, bulk, lasts = min(s.hosts, 3), 1000+r.IntN(2000), 7*time.Second
	case n < 4:
		s.hosts, bulk = min(s.hosts, 2), 300+r.IntN(300)
	case n < 8:
		s.hosts, s.failover, bulk, lasts = 17+r.IntN(8), max(s.failover, 300*time.Millisecond), r.IntN(2)*70, 10*time.Second
	case n < 20:
		s.hosts, bulk = min(s.hosts, 4), 30+r.IntN(100)
	case n < 32:
		s.hosts, s.failover = min(s.hosts, 4), max(s.failover, 300*time.Millisecond)
		lasts, strikes = time.Duration(40+r.IntN(60))*time.Second, 12
	}
	for i := range s.faults {
		f := &s.faults[i]
		f.a, f.b, f.address = f.a%s.hosts, f.b%s.hosts, f.address%s.addresses
	}

	w := &wild{world: newWorld(s, intact, nil), r: r, endsAt: lasts, bulkMode: pick(r, election.Together, election.Spread, election.Spread)}
	wilds.Store(w.world, w)
	defer wilds.Delete(w.world)
	w.calmAt = 3 * forever // the judge rests
	next := pick(r, netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("2001:db8::2:0"))
	for range bulk {
		w.bulk, next = append(w.bulk, next), next.Next()
	}
	w.vips = append(w.vips, w.bulk...)
	for _, h := range w.hostNodes() {
		w.quirks = append(w.quirks, &quirks{node: h, port: h.id().Port(), batches: bulk > 200 || r.IntN(5) == 0, clock: clock(r.IntN(3))})
	}
	if bulk > 200 { // only then can slow renewals stretch the lease
		slowRenewals(w, w.quirks[0], 2*time.Second)
	}
	for range strikes {
		w.plot(lasts)
	}
	// Some mischief makes the hosts spin.
	for turns := 0; w.now < w.endsAt && turns < 2_000_000; turns++ {
		w.advance()
	}
	return w.steps
}

// plot has some mischief strike one host or all, for a while or for good.
func (w *wild) plot(within time.Duration) {
	at := time.Duration(w.r.Int64N(int64(within * 2 / 3)))
	if w.r.IntN(5) == 0 {
		at = 0
	}
	victims := w.quirks
	if w.r.IntN(3) > 0 {
		victims = []*quirks{pick(w.r, w.quirks...)}
	}
	strike, seed := pick(w.r, mischiefs...), w.r.Uint64()
	lasts := time.Duration(w.r.Int64N(int64(pick(w.r, 300*time.Millisecond, 2*time.Second, 6*time.Second, within))))
	for _, q := range victims {
		w.after(at, func() {
			// All victims draw alike, so that their files agree.
			if undo := strike(w, q, rand.New(rand.NewPCG(seed, 5))); undo != nil {
				w.after(lasts, undo)
			}
		})
	}
}

func (w *wild) settingsOf(q *quirks) election.Settings {
	s := deepCopy(q.file)
	if len(w.bulk) > 0 {
		g := election.Group{Name: "wide", Mode: w.bulkMode}
		for _, a := range w.bulk {
			g.Addresses = append(g.Addresses, election.Address{Addr: a, Interface: "eth0"})
		}
		s.Groups = append(s.Groups, g)
	}
	return q.editSettings.apply(s)
}

func (w *wild) linksOf(q *quirks) []election.Link {
	links := q.editLinks.apply(w.links(q.node))
	for i := range links {
		if links[i].Index += q.linkOffset; links[i].Parent != 0 {
			links[i].Parent += q.linkOffset
		}
	}
	return links
}

// idOf gives a host's gossip address as it is now.
func (w *wild) idOf(id election.HostID) election.HostID {
	if q := w.hostAt(id); q != nil {
		return netip.AddrPortFrom(id.Addr(), q.port)
	}
	return id
}

func (w *wild) hostAt(id election.HostID) *quirks {
	if i := slices.IndexFunc(w.quirks, func(q *quirks) bool { return q.addr == id.Addr() }); i >= 0 {
		return w.quirks[i]
	}
	return nil
}

// wildHost is one run of a daemon in a wild world.
type wildHost struct {
	*pair
	*quirks
	wild   *wild
	uptime time.Duration // its clock as it started
	due    time.Duration
	queue  []election.Event
}

func (w *wild) newHost(h *node, s election.Start) *wildHost {
	q := w.quirks[h.index]
	s.Self, s.Settings, s.Links = w.idOf(s.Self), w.settingsOf(q), w.linksOf(q)
	for i := range s.Leases {
		s.Leases[i].Link += q.linkOffset
	}
	uptime := pick(w.r, 0, time.Second, 1000*time.Hour)
	return &wildHost{pair: newPair(w.world, h, uptime, q.editStart.apply(s)), quirks: q, wild: w, uptime: uptime}
}

func (h *wildHost) Step(now time.Duration, events ...election.Event) election.Plan {
	for _, e := range events {
		if e = h.editEvent.apply(h.translate(e)); e != nil {
			h.queue = append(h.queue, e)
		}
	}
	if h.batches && len(events) > 0 && h.due != 0 {
		return election.Plan{Sleep: time.Millisecond}
	}
	now = h.read(now + h.uptime)
	plan := h.pair.Step(now, h.queue...)
	h.queue, h.due = nil, now+plan.Sleep
	h.wild.steps++

	plan.Frames, plan.ListNeighbours = slices.Clone(plan.Frames), slices.Clone(plan.ListNeighbours)
	for i := range plan.Frames {
		plan.Frames[i].Link = h.worldLink(plan.Frames[i].Link)
	}
	for i, link := range plan.ListNeighbours {
		plan.ListNeighbours[i] = h.worldLink(link)
	}
	plan.Send = slices.DeleteFunc(slices.Clone(plan.Send), func(e election.Envelope) bool {
		q := h.wild.hostAt(e.To)
		return q == nil || q.port != e.To.Port()
	})
	if len(plan.Send) > 0 && h.wild.r.IntN(16) == 0 {
		h.sent = append(h.sent, plan.Send[0].Message)
	}
	return h.editPlan.apply(plan)
}

func (h *wildHost) read(now time.Duration) time.Duration {
	justDue := now > h.due && now-h.due < 2*time.Millisecond
	switch {
	case h.clock == exactClock && justDue:
		return h.due - pick[time.Duration](h.wild.r, 0, 0, 0, 0, 0, 0, 0, 1)
	case h.clock == coarseClock:
		return now.Truncate(time.Millisecond) + time.Millisecond
	}
	return now
}

// worldLink puts the frames of a link that the world lacks on the first segment.
func (h *wildHost) worldLink(index int) int {
	if index %= 10; index < firstLink+len(h.wild.segments) {
		return index
	}
	return firstLink
}

// translate turns the world's event into this host's.
func (h *wildHost) translate(event election.Event) election.Event {
	switch e := event.(type) {
	case election.Configured:
		return election.Configured{Settings: h.wild.settingsOf(h.quirks)}
	case election.LinksChanged:
		return election.LinksChanged{Links: h.wild.linksOf(h.quirks)}
	case election.Discovered:
		return election.Discovered{Host: h.wild.idOf(e.Host)}
	case election.Heard:
		e.Frame.Link += h.linkOffset
		return e
	case election.NeighboursListed:
		e.Link += h.linkOffset
		return e
	}
	return event
}

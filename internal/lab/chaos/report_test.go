//go:build soak

package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"vipd/internal/lab"
)

const (
	clock = "15:04:05.000"
	// healLimit is the promise. handoverLimit is loose: a handover takes milliseconds.
	healLimit     = 1500 * time.Millisecond
	handoverLimit = 500 * time.Millisecond
)

// overlap is a time in which two kernels had one address, connected or not.
type overlap struct {
	addr          netip.Addr
	first, second *lab.Host // in the order in which they got it
	from, to      time.Time
	secondStayed  bool
}

func overlaps(before map[netip.Addr]lab.Hosts, changes []lab.Change) []*overlap {
	var all []*overlap
	holders := maps.Clone(before)
	for _, c := range changes {
		if c.Added {
			for _, h := range holders[c.Addr].Without(c.Host) {
				all = append(all, &overlap{addr: c.Addr, first: h, second: c.Host, from: c.At})
			}
			holders[c.Addr] = append(holders[c.Addr].Without(c.Host), c.Host)
			continue
		}
		holders[c.Addr] = holders[c.Addr].Without(c.Host)
		for _, o := range all {
			if o.addr == c.Addr && o.to.IsZero() && (o.first == c.Host || o.second == c.Host) {
				o.to, o.secondStayed = c.At, o.first == c.Host
			}
		}
	}
	for _, o := range all {
		if o.to.IsZero() {
			o.to = time.Now()
		}
	}
	return all
}

type verdict string

const (
	handover  verdict = "handover"
	heal      verdict = "heal"
	violation verdict = "violation"
)

// judge says what an overlap was, and how long it lasted once nothing kept the
// two hosts from ending it.
func (e *episode) judge(o *overlap) (verdict, time.Duration) {
	free, wasSplit, handoverExpected := o.from, false, false
	for _, f := range e.faults {
		if f.began.After(o.to) {
			continue
		}
		// Half a lease after a stall or a kill, addresses may begin to expire one by one.
		handoverExpected = handoverExpected || f.is(causesHandovers) || f.is(onDaemon) && f.ended.Sub(f.began) > lease/2
		if !f.between(o.first, o.second) {
			continue
		}
		// A claim that was decided on just before the heal may land just after it.
		wasSplit = wasSplit || f.is(disconnects) && o.from.Before(f.ended.Add(handoverLimit))
		if f.is(disconnects|slows) && f.ended.After(free) {
			free = f.ended
		}
	}
	switch took := max(o.to.Sub(free), 0); {
	case wasSplit && took <= healLimit:
		return heal, took
	case handoverExpected && o.secondStayed && took <= handoverLimit:
		return handover, took
	default:
		return violation, o.to.Sub(o.from)
	}
}

// worst is the longest of some times, and how many there were.
type worst struct {
	count   int
	longest time.Duration
	in      *episode
}

func (w *worst) add(d time.Duration, e *episode) {
	if w.count++; d >= w.longest {
		w.longest, w.in = d, e
	}
}

func (w worst) String() string {
	if w.in == nil {
		return "none"
	}
	return fmt.Sprintf("%v (%v)", w.longest.Round(time.Millisecond), w.in)
}

type report struct {
	began                time.Time
	faults, moves        int
	twoHolders, noHolder time.Duration
	gap, recovery        worst
	verdicts             map[verdict]*worst
	growth               string

	// A stream's lap waits for late answers, so it is taken in the background.
	laps       sync.WaitGroup
	mu         sync.Mutex
	sent, lost int
	stall      time.Duration
	outage     worst
	outages    map[string]*worst // by the kind of a lone fault
}

func newReport() *report {
	return &report{began: time.Now(), verdicts: map[verdict]*worst{handover: {}, heal: {}, violation: {}}, outages: map[string]*worst{}}
}

// add counts an episode, and returns its violations.
func (r *report) add(e *episode, holding lab.Holding, streams []*lab.Stream) (violations []string) {
	r.moves += holding.Moves
	r.twoHolders += holding.TwoHolders
	r.noHolder += holding.NoHolder
	r.gap.add(holding.LongestGap, e)
	r.recovery.add(e.recovery, e)
	for _, o := range overlaps(e.before, holding.Changes) {
		v, took := e.judge(o)
		if r.verdicts[v].add(took, e); v == violation {
			violations = append(violations, fmt.Sprintf("%s and %s both held %s for %v from %s", o.first, o.second, o.addr, took, o.from.Format(clock)))
		}
	}
	name := "several at once"
	if len(e.faults) == 1 {
		name = e.faults[0].name
	}
	for _, stream := range streams {
		r.laps.Go(func() {
			traffic := stream.Lap()
			r.mu.Lock()
			defer r.mu.Unlock()
			r.sent, r.lost, r.stall = r.sent+traffic.Sent, r.lost+traffic.Lost, max(r.stall, traffic.Stall)
			r.outage.add(traffic.Outage, e)
			r.outages[name] = cmp.Or(r.outages[name], &worst{})
			r.outages[name].add(traffic.Outage, e)
		})
	}
	return violations
}

func (r *report) print(t *testing.T) {
	r.laps.Wait()
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "faults\t%d in %v, with %d moves\n", r.faults, time.Since(r.began).Round(time.Second), r.moves)
	fmt.Fprintf(w, "two holders\t%v, summed over the addresses, one-way paths included\n", r.twoHolders.Round(time.Millisecond))
	for _, v := range []verdict{handover, heal, violation} {
		fmt.Fprintf(w, "  %ss\t%d; longest %v\n", v, r.verdicts[v].count, r.verdicts[v])
	}
	fmt.Fprintf(w, "no holder\t%v, summed over the addresses; longest %v\n", r.noHolder.Round(time.Millisecond), r.gap)
	fmt.Fprintf(w, "slowest recovery\t%v\n", r.recovery)
	fmt.Fprintf(w, "packets lost\t%d of %d; the lab's longest stall was %v\n", r.lost, r.sent, r.stall.Round(time.Millisecond))
	fmt.Fprintf(w, "worst outage\t%v\n", r.outage)
	for _, name := range slices.Sorted(maps.Keys(r.outages)) {
		fmt.Fprintf(w, "  %s\t%v\n", name, r.outages[name])
	}
	fmt.Fprintf(w, "growth\t%s\n", cmp.Or(r.growth, "not measured"))
	_ = w.Flush() // into memory
	t.Logf("\n%s", &text)
}

func TestJudge(t *testing.T) {
	a, b, c, vip := &lab.Host{Name: "a"}, &lab.Host{Name: "b"}, &lab.Host{Name: "c"}, netip.MustParseAddr("192.0.2.10")
	at := func(ms int) time.Time { return time.UnixMilli(int64(ms)) }
	// Each fault lasts from 0 to 900 ms. Host a has the address, and b adds it at 300 ms.
	for _, story := range []struct {
		fault      string
		on, yields *lab.Host
		when       int
		want       verdict
	}{
		{"cut", a, a, 1000, heal},
		{"cut", a, a, 2500, violation},
		{"cut", c, a, 1000, violation},
		{drain, a, a, 310, handover},
		{drain, a, a, 1000, violation},
		{drain, a, b, 310, violation},
		{"stall", a, a, 310, violation},
		{"20% loss", a, a, 310, violation},
		{firewallAll, c, a, 1000, violation},
	} {
		k := kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.name == story.fault })]
		e := episode{faults: []*fault{{kind: k, host: story.on, began: at(0), ended: at(900)}}}
		found := overlaps(map[netip.Addr]lab.Hosts{vip: {a}}, []lab.Change{
			{At: at(300), Host: b, Addr: vip, Added: true}, {At: at(story.when), Host: story.yields, Addr: vip},
		})
		if got, _ := e.judge(found[0]); len(found) != 1 || got != story.want {
			t.Errorf("%v, and %s lets go at %d ms: got a %s, want a %s", e.faults, story.yields, story.when, got, story.want)
		}
	}
}

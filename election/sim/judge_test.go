package sim

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

const (
	// Two hosts that can gossip end an overlap within this, plus twice failover.
	overlapBound = 1500 * time.Millisecond
	// After the last fault, all is in order within this, plus the lease and five
	// times failover. Pre-emption may come later, when a hold-back ends.
	settleBound = 5 * time.Second
	// And then nothing moves for this long, which covers a lease and every retry.
	quietFor = 3500 * time.Millisecond
)

// judge watches the kernels and the clients. It takes a daemon's word only for
// when that daemon offered a handover, for the failover time in effect, and for whether it is waiting to pre-empt
// or to be a candidate again.
type judge struct {
	violation    string
	done         bool
	acquisitions int // in the main group
	adds         map[netip.Addr]int
	broadcasts   int
	stretched    time.Duration // the longest failover time that any host has used

	calmAt   time.Duration // when the last fault ends
	changed  time.Duration // when a kernel last gained or lost an address
	wrongAt  time.Duration
	waitedAt time.Duration // when a host was last waiting to pre-empt, or after its failures

	offered  map[netip.Addr]time.Duration
	overlaps map[[2]int]time.Duration
	allowed  map[holding]time.Duration // when a host was last eligible, or could not act

	addedLate map[holding]bool // by a kernel that was held up

	nextFrameAt []time.Duration // when the rate limit allows each host its next frame
}

type holding struct {
	host int
	addr netip.Addr
}

func (w *world) violate(format string, args ...any) {
	if w.violation == "" {
		w.violation = fmt.Sprintf("at %v: %s", w.now.Round(time.Millisecond), fmt.Sprintf(format, args...))
		w.logf("VIOLATION %s", w.violation)
	}
	w.done = true
}

func (w *world) run() string {
	for steps, at := 0, time.Duration(0); !w.done; steps++ {
		if w.advance(); w.now-at > 10*time.Millisecond {
			steps, at = 0, w.now
		}
		if steps > 500+w.hosts*w.hosts*(200+10*w.addresses) {
			w.violate("the hosts spin")
		}
	}
	return w.violation
}

func selects(file election.Settings, a netip.Addr) bool {
	return slices.ContainsFunc(file.Groups, func(g election.Group) bool {
		return g.Excluded == "" && slices.Contains(g.Addresses, election.Address{Addr: a})
	})
}

// eligible is selects, except that if_all_fail: release rules out an unhealthy host.
func (h *node) eligible(a netip.Addr) bool {
	return selects(h.file, a) && !h.mustRelease(a) && !h.noSession
}

func (h *node) mustRelease(a netip.Addr) bool {
	return h.unhealthy && slices.ContainsFunc(h.file.Groups, func(g election.Group) bool {
		return g.Release && g.Checked && slices.Contains(g.Addresses, election.Address{Addr: a})
	})
}

// inEffect is the failover time that the bounds allow for.
func (w *world) inEffect() time.Duration { return max(w.failover, w.stretched) }

// paced is what a rate limit adds to every bound: the time for one host to send
// the probes and announcements of all addresses.
func (w *world) paced() time.Duration {
	const framesPerAddress = 4 + 2
	if w.rate == 0 {
		return 0
	}
	return time.Duration(framesPerAddress*len(w.vips)) * time.Second / time.Duration(w.rate)
}

// started sees every new daemon, which knows nothing of what the last one sent.
func (w *world) started(h *node) { w.nextFrameAt[h.index] = 0 }

// judgeRate holds announcements and broadcast probes to the rate limit.
func (w *world) judgeRate(h *node, f election.Frame) {
	const timerSlack = 2 * time.Millisecond
	limited := announces(f) || f.Kind == election.Probe && f.Peer.IsZero()
	if w.rate == 0 || !limited {
		return
	}
	next, now := &w.nextFrameAt[h.index], h.reading(w.now-h.born)
	if now < *next-timerSlack {
		w.violate("h%d sends more than %d frames a second", h.index, w.rate)
	}
	*next = max(*next, now) + time.Second/time.Duration(w.rate)
}

// judgeAdd allows a host that is not eligible only to put back what was removed.
func (w *world) judgeAdd(h *node, a netip.Addr) {
	_, hadIt := h.acquired[a]
	justRemoved := w.suffers(h, "remove") || w.now-w.changed <= 5*time.Millisecond
	switch {
	case hadIt && justRemoved:
	case !selects(h.file, a):
		w.violate("h%d adds %s, and is not selected", h.index, a)
	case h.mustRelease(a) && !h.reloaded:
		w.violate("h%d adds %s, and is unhealthy", h.index, a)
	}
}

// stepped sees every plan.
func (w *world) stepped(h *node, plan *election.Plan) {
	for _, b := range plan.Add {
		w.judgeAdd(h, b.Prefix.Addr())
	}
	for _, m := range plan.Moves {
		if m.Kind == election.Acquired && m.Group == "main" {
			w.acquisitions++
		}
		if h.moves = append(h.moves, m); m.Kind == election.StoodBy {
			w.judgeStandby(h, m)
		}
	}
	for _, f := range plan.Frames {
		if f.Peer.IsZero() {
			w.broadcasts++
		}
		w.judgeRate(h, f)
	}
	var last *election.Record
	for _, e := range plan.Send {
		if r := e.Message.Record; r != nil && r != last {
			last, w.stretched = r, max(w.stretched, r.Pace.InEffect)
			for _, c := range r.Claims {
				if c.State == election.Leaving {
					for a := range c.Addrs.All() {
						w.offered[a] = w.now
					}
				}
			}
			if w.trace != nil {
				w.logf("h%d sends v%d: %s", h.index, e.Message.Version, describe(r))
			}
		}
	}
	if w.trace != nil {
		for _, m := range plan.Moves {
			if m.Kind != election.Observed {
				w.logf("h%d move %+v", h.index, m)
			}
		}
	}
}

func describe(r *election.Record) string {
	text := fmt.Sprintf("phase %d", r.Phase)
	if r.Pace.InEffect != 0 {
		text += fmt.Sprintf(" %+v", r.Pace)
	}
	for _, l := range r.Links {
		text += fmt.Sprintf(" %s(company %t, anchored %t, routed %t, %d neighbours)", l.Name, l.Company, l.Anchored, l.Routed, len(l.Neighbours))
	}
	for _, g := range r.Groups {
		text += fmt.Sprintf(" %s=%d%s", g.Name, g.Tier, g.Reason.Code)
	}
	for _, c := range r.Claims {
		text += fmt.Sprintf(" [%s state %d #%d %s", c.Addrs, c.State, c.Counter, c.Cause)
		if c.Generation != 0 {
			text += fmt.Sprintf(" generation %d", c.Generation)
		}
		if c.To.IsValid() {
			text += fmt.Sprintf(" to h%d", c.To.Addr().As4()[3]-1)
		}
		text += "]"
	}
	return text
}

// adding sees every address that enters a kernel, and so the start of every overlap.
func (w *world) adding(h *node, a netip.Addr) {
	if _, has := h.kernel[a]; has {
		return
	}
	w.logf("h%d: %s is added", h.index, a)
	w.changed, h.acquired[a] = w.now, w.now
	w.adds[a]++
	delete(w.addedLate, holding{h.index, a})
	w.allowed[holding{h.index, a}] = w.now
	offered, ok := w.offered[a]
	handover := ok && w.now-offered < time.Second+2*w.inEffect()+w.routesSpread()
	seg := w.segmentOf(a)
	healing := !seg.whole() || seg.healedAt > 0 && w.now-seg.healedAt < overlapBound
	others := slices.DeleteFunc(w.holders(a), func(o *node) bool { return w.addedLate[holding{o.index, a}] || w.shutOut(o, a) })
	if w.routed {
		others = slices.DeleteFunc(others, func(o *node) bool { return w.mayBeJoined(o, h, a) })
	}
	if len(others) > 0 && !handover && !healing && !w.shutOut(h, a) {
		w.violate("h%d adds %s, which h%d has, with no handover or heal", h.index, a, others[0].index)
	}
}

func (w *world) judgeTick() {
	for _, h := range w.hostNodes() {
		for a := range h.kernel {
			if key := (holding{h.index, a}); h.eligible(a) || h.daemon == nil || h.paused || !w.obeys(h) {
				w.allowed[key] = w.now
			} else if w.now-w.allowed[key] > 6*time.Second+w.paced()+w.routesSpread() {
				w.violate("h%d keeps an address for which it is not eligible", h.index)
			}
		}
	}
	w.judgeOverlaps()
	if w.now < w.calmAt {
		return
	}
	wrong := cmp.Or(w.wrong(), w.wrongBackends(), w.wrongRoutes())
	if wrong != "" {
		w.wrongAt = w.now
	}
	if w.preempt && w.waitingToPreempt() || w.checks && w.waitingAfterFailures() {
		w.waitedAt = w.now
	}
	bound := max(w.calmAt, w.waitedAt) + settleBound + w.lease + 5*w.inEffect() + w.paced() + w.routesSpread() + w.votersWait()
	switch {
	case wrong != "" && w.now > bound:
		w.violate("%s", wrong)
	case w.changed > bound:
		w.violate("addresses still move")
	case w.now > w.calmAt+time.Minute:
		w.violate("a host is held back for ever")
	case w.now-max(w.calmAt, w.changed, w.wrongAt, w.waitedAt) > quietFor:
		w.done = true
	}
}

func (w *world) waitingToPreempt() bool {
	return slices.ContainsFunc(w.hostNodes(), func(h *node) bool {
		if h.daemon == nil {
			return false
		}
		g := h.daemon.View().Members[0].Record.Group("main")
		return g != nil && g.Tier <= election.Flapped && !g.Ripe
	})
}

// judgeOverlaps times each overlap, for as long as nothing keeps the two daemons
// from ending it.
func (w *world) judgeOverlaps() {
	now := map[[2]int]time.Duration{}
	for _, a := range w.vips {
		holders := w.holders(a)
		for i, x := range holders {
			for _, y := range holders[:i] {
				able := func(h *node) bool { return h.daemon != nil && !h.paused && w.gossips(h) && w.obeys(h) }
				if key := [2]int{x.index, y.index}; able(x) && able(y) && w.joined(x, y) && !x.shares(a) && !y.shares(a) {
					since, ok := w.overlaps[key]
					if !ok || max(x.acquired[a], y.acquired[a], x.born, y.born) > since {
						since = w.now
					}
					if now[key] = since; w.now-since > overlapBound+2*w.inEffect()+w.paced()+w.routesSpread() {
						w.violate("h%d and h%d both keep %s", x.index, y.index, a)
					}
				}
			}
		}
	}
	w.overlaps = now
}

// wrong says what is not yet in order.
func (w *world) wrong() string {
	var running []*node
	for _, h := range w.hostNodes() {
		if h.daemon != nil {
			running = append(running, h)
		}
	}
	if !w.hasQuorum() || w.mayRefuse() {
		return w.servedWithoutQuorum()
	}
	count := map[*node]int{}
	for i, a := range w.vips {
		holders := w.holders(a)
		wanted := slices.ContainsFunc(running, func(h *node) bool { return h.eligible(a) })
		switch {
		case w.mode == election.Anycast && i < w.addresses:
			continue // see wrongSharers
		case len(holders) > 1:
			return fmt.Sprintf("%s has %d holders", a, len(holders))
		case len(holders) == 0 && wanted && (w.mode != election.PerNode || i == w.addresses):
			return fmt.Sprintf("%s has no holder", a)
		case len(holders) == 0:
			continue
		case holders[0].daemon == nil || !holders[0].eligible(a):
			return fmt.Sprintf("%s is on h%d, which has no daemon or is not eligible", a, holders[0].index)
		case i < w.addresses:
			count[holders[0]]++
		}
		for _, c := range w.clients() {
			if at := c.cache[a]; at != nil && at != holders[0] {
				wrong := fmt.Sprintf("client %d looks for %s on h%d, not h%d", c.index-w.hosts, a, at.index, holders[0].index)
				// Only if that host is gone may this wait for a periodic announcement.
				if at.daemon != nil && w.now-max(w.calmAt, w.changed, at.born) > overlapBound+2*w.inEffect()+w.paced() {
					w.violate("%s", wrong)
				}
				return wrong
			}
		}
	}
	candidates, total := 0, 0
	for _, h := range running {
		if total += count[h]; h.eligible(w.vips[0]) {
			candidates++
		}
	}
	switch {
	case w.mode == election.Together && len(count) > 1:
		return "a together group is on several hosts"
	case w.mode == election.PerNode && (total != len(count) || total != min(candidates, w.addresses)):
		return fmt.Sprintf("%d of %d hosts have %d per-node addresses", len(count), candidates, total)
	}
	return cmp.Or(w.offItsPods(), w.outranked())
}

// gossips reports whether no fault of h's own keeps messages from it.
func (w *world) gossips(h *node) bool { return !h.firewalled && !w.suffers(h, "hiccup") }

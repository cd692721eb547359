package segment

import (
	"slices"
	"time"

	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

const (
	// With many addresses at once, or a limit on the rate, each gets only this many broadcasts.
	fewProbes = 4
	// A machine that probes for ever keeps us waiting for only so many of its frames.
	maxGaveWay = 20 * roundProbes
	// After so many false answers, the next is believed.
	maxRefuted = 8
	// A batch whose probes so many stalls have spoiled may never be free all at once.
	maxSpoiled = 8
)

// probes ask the wire about addresses before this host takes them.
type probes struct {
	*shared
	senders   *senders
	links     *links
	announcer *announcer

	active []*address // may have some that have ended
	sorted bool
}

// addressProbe asks about one address: by broadcast, and then by unicast to confirm
// any answer.
type addressProbe struct {
	// wordSince is how new a member's word must be to disprove an answer from its MAC.
	wordSince   timing.Instant
	began, next timing.Instant
	broadcasts  int
	lastHolder  record.MAC
	free        bool // as of the last tick

	suspect  record.MAC // it answered a broadcast
	unicasts int        // to the suspect
	refuted  []record.MAC
	gaveWay  int
	spoiled  int // by stalls
}

func (ps *probes) begin(a *address) {
	c, now := a.claim, ps.Clock.Now()
	wordSince := c.probe.wordSince
	if wordSince == timing.Never {
		wordSince = now
	}
	c.probe = addressProbe{wordSince: wordSince, began: now, lastHolder: c.lastHolder}
	c.lastHolder, c.blocker = record.MAC{}, medium.Blocker{}
	ps.active, ps.sorted = append(ps.active, a), false
}

// tidy leaves in active, in order, just the addresses that are being probed for.
func (ps *probes) tidy() {
	if !ps.sorted {
		slices.SortFunc(ps.active, func(a, b *address) int { return a.Addr.Compare(b.Addr) })
	}
	ps.active = slices.DeleteFunc(ps.active, func(a *address) bool { return ps.state(a) != record.Probing })
	ps.active, ps.sorted = slices.Compact(ps.active), true
}

// stalled follows a stall in which another host could have taken an address that we
// had found free. Half the probes stand, so that a busy host still gets done.
func (ps *probes) stalled(stall time.Duration) {
	if stall <= ps.Clock.StallSpoilsProbes() {
		return
	}
	ps.tidy()
	for _, a := range ps.active {
		a.claim.probe.broadcasts /= 2
		a.claim.probe.spoiled++
	}
}

func (ps *probes) tick() {
	ps.tidy()
	needed := roundProbes
	if len(ps.active) > timing.ManyAddresses || ps.Catalog.Settings().Rate > 0 {
		needed = fewProbes
	}
	var free []*address
	for _, a := range ps.active {
		p := &a.claim.probe
		if p.free = ps.advance(a, needed); p.free {
			free = append(free, a)
		}
	}
	if len(free) > 0 {
		free = ps.waitForBatches(free)
	}
	for _, a := range free {
		a.claim.link.actOnSilence(a.claim.probe.began)
	}
	if len(free) > 0 {
		ps.Reports.Free(entriesOf(free))
	}
}

// advance sends a's next probe, if one is due. It reports whether the needed number of
// broadcasts have gone unanswered.
func (ps *probes) advance(a *address, needed int) (free bool) {
	p, l := &a.claim.probe, a.claim.link
	if l.hosts > 0 && !l.repliedSince(p.began) {
		ps.links.ask(l, ps.Clock.AskWhileProbing(ps.Clock.Since(p.began)))
	}
	if !l.trustedSince(p.began) {
		return false
	}
	if !ps.Clock.Reached(p.next) {
		ps.Clock.WakeAt(p.next)
		return false
	}
	if p.unicasts >= roundProbes {
		p.refuted = append(p.refuted, p.suspect)
		p.suspect, p.unicasts, p.broadcasts = record.MAC{}, 0, 0
	}
	if p.suspect.IsZero() && p.broadcasts >= needed {
		return true
	}
	if ps.announcer.busy() {
		return false
	}
	if reserved := ps.announcer.reserve(); !reserved {
		return false
	}

	to, gap := p.suspect, ps.Clock.ProbeWindow()/roundProbes
	if p.suspect.IsZero() {
		gap = ps.Clock.ProbeWindow() / time.Duration(needed)
		// Every third goes to the last holder, in case broadcasts do not reach it.
		if p.broadcasts++; p.broadcasts%3 == 0 && !slices.Contains(p.refuted, p.lastHolder) {
			to = p.lastHolder
		}
	} else {
		p.unicasts++
	}
	ps.send(Probe, l, a.Addr, ps.senders.reach(a, to))
	p.next = ps.Clock.After(gap)
	ps.Clock.WakeAt(p.next)
	return false
}

// waitForBatches holds back the free addresses whose batch is about to be free too. A
// batch is then taken in one move, unless a limit on the rate would make it wait for long.
func (ps *probes) waitForBatches(free []*address) []*address {
	if ps.Catalog.Settings().Rate > 0 {
		limit := free[0].claim.probe.next.Add(timing.FreeGoodFor)
		if ps.Clock.Reached(limit) {
			return free
		}
		ps.Clock.WakeAt(limit)
	}
	unfinished := map[uint64]bool{}
	for _, a := range ps.active {
		p := &a.claim.probe
		if !p.free && p.undisturbed() && a.claim.link.trustedSince(p.began) {
			unfinished[ps.Claims.Counter(a.Entry)] = true
		}
	}
	return slices.DeleteFunc(free, func(a *address) bool { return unfinished[ps.Claims.Counter(a.Entry)] })
}

func (p *addressProbe) undisturbed() bool {
	return p.suspect.IsZero() && len(p.refuted) == 0 && p.gaveWay == 0 && p.spoiled < maxSpoiled
}

// heard takes a frame about an address that we are probing for.
func (ps *probes) heard(a *address, f Frame) {
	p := &a.claim.probe
	switch {
	case f.Kind == Probe:
		// Another host is probing for it too, and gossip may not tell us.
		if wins(f.Peer, a.claim.link.mac()) && p.gaveWay < maxGaveWay {
			p.gaveWay, p.broadcasts, p.next = p.gaveWay+1, 0, ps.Clock.After(ps.Clock.GiveWay())
		}
	case f.Kind == Defence:
		ps.block(a, medium.Blocker{MAC: f.Peer, Defended: true}, ps.Clock.Now())
	case !slices.Contains(p.refuted, f.Peer):
		ps.answered(a, f.Peer)
	}
}

func (ps *probes) answered(a *address, from record.MAC) {
	p := &a.claim.probe
	ps.consultOwner(a, from)
	switch confirmed := from == p.suspect && p.unicasts > 0; {
	case ps.isFalse(a, from):
	case confirmed || len(p.refuted) >= maxRefuted:
		ps.block(a, medium.Blocker{MAC: from}, p.began)
	case p.suspect.IsZero():
		p.suspect = from
	}
}

// block ends a probe. Only a member's word that is newer than since can disprove the block.
func (ps *probes) block(a *address, by medium.Blocker, since timing.Instant) {
	a.claim.blocker, a.claim.probe.wordSince = by, since
	ps.Reports.Blocked(a.Entry, by)
}

// isFalse reports whether an answer for a from mac is known to be false: it comes from
// a member that says it does not hold a, or whose lease must be over.
func (ps *probes) isFalse(a *address, mac record.MAC) bool {
	p := ps.ownerWhoKnows(a, mac)
	if p == nil {
		return false
	}
	if ps.senders.pastLease(p) {
		return true
	}
	return p.RepliedSince(a.claim.probe.wordSince) && !p.Silent() && !holds(p, a)
}

// holds reports whether p's record has a firm claim on a.
func holds(p *peers.Member, a *address) bool {
	return slices.ContainsFunc(p.Record().Claims, func(c record.Claim) bool {
		return record.Firm(c.State) && c.Addrs.Contains(a.Addr)
	})
}

// consultOwner asks for the word that isFalse needs.
func (ps *probes) consultOwner(a *address, mac record.MAC) {
	if p := ps.ownerWhoKnows(a, mac); p != nil && !ps.senders.pastLease(p) {
		p.Consult(a.claim.probe.wordSince)
	}
}

// ownerWhoKnows is the member that uses mac, if its claims tell whether its kernel has a.
func (ps *probes) ownerWhoKnows(a *address, mac record.MAC) *peers.Member {
	p := ps.senders.owner(mac)
	if p == nil || p.Left() {
		return nil
	}
	// A member whose file lacks the address does not look for it in its kernel.
	if g := p.Record().Lists(a.Addr); g == nil || record.BarsEveryone(g.Offer(a.Addr).Reason.Code) {
		return nil
	}
	return p
}

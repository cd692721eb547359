package election

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// With a fifth of all packets lost, 12 probes all fail once in 200,000 rounds.
	roundProbes = 12
	// So many of them must follow the proof that our own link works.
	provenProbes = 8
	// Timers are good to about a millisecond, so short rounds send a few at once.
	probesAtOnce = 3
	// Switches police ARP, often at 15 packets a second. Rounds that are answered
	// stay under probeRate on each link.
	probeRate  = 8
	probeBurst = 16
	// The kernel removes an address up to a second after its lease.
	expirySlack = 2 * time.Second
	// answersFor is how long an answer on the wire counts as current.
	answersFor = 5 * time.Second
)

// watchKey is a watch's target: a silent member, or a stranger that blocks us.
// Families are watched apart, because the kernel expires them apart.
type watchKey struct {
	host *member
	mac  MAC
	link *link
	v6   bool
}

// watch asks the wire whether its target still has addresses. It probes one of
// them at a time, by unicast: broadcasts get false answers from fabrics that
// suppress ARP, and from hosts that have the address on another link.
type watch struct {
	watchKey
	theirs *LinkRecord
	slots  []*slot
	needed bool
	turn   int

	round    *round
	rest     instant
	answered instant
	// mute says that its kernel has answered while its daemon did not. partial says
	// that the loss of one address may not be the loss of all, or that a host we
	// cannot gossip with may be acting on it too.
	mute, partial bool
	lost          instant
}

type round struct {
	addr          netip.Addr
	began, last   instant
	window        time.Duration
	sent, proven  int // probes in all, and since our link was proven
	frames        int
	hinted, extra bool
	askers        []*member // who told us to look
}

// bucket is a token bucket, kept as the time at which it will be full again.
type bucket instant

func (b *bucket) spend(now instant, n int) {
	*b = bucket(max(instant(*b), now) + time.Duration(n)*time.Second/probeRate)
}

func (b bucket) has(n int) instant {
	return instant(b) - time.Duration(probeBurst-n)*time.Second/probeRate
}

func (m *Machine) watchFor(key watchKey) *watch {
	among := m.watches
	if key.host != nil {
		among = key.host.watches
	}
	for _, w := range among {
		if w.watchKey == key {
			return w
		}
	}
	w := &watch{watchKey: key}
	if key.host == nil {
		w.answered, w.rest = m.now, m.now+m.restFor(w)
	} else {
		key.host.watches = append(key.host.watches, w)
	}
	m.watches = append(m.watches, w)
	m.due(m.now + time.Millisecond)
	return w
}

func (w *watch) target() MAC {
	if w.theirs != nil && len(w.theirs.MACs) > 0 {
		return w.theirs.MACs[0]
	}
	return w.mac
}

func (w *watch) isTarget(mac MAC) bool {
	return mac == w.mac || w.host != nil && w.host.rec.HasMAC(mac)
}

func (w *watch) lastSign() instant {
	if w.host == nil {
		return w.answered
	}
	return max(w.answered, w.host.confirmed)
}

func (w *watch) budget() *bucket {
	if w.v6 {
		return &w.link.budget[1]
	}
	return &w.link.budget[0]
}

func (m *Machine) restFor(w *watch) time.Duration {
	if w.host != nil && !w.host.watched {
		return max(m.set.Failover, time.Second)
	}
	return max(m.set.Failover/2, time.Second/probeRate)
}

func (m *Machine) tickWatches() {
	for _, w := range m.watches {
		if w.lost != 0 || len(w.slots) == 0 {
			w.round = nil
			continue
		}
		if w.round == nil && (w.host == nil || w.host.silent) {
			// A new silence may dig deeper into the budget than a known one.
			need := 1
			if w.answered != 0 {
				need = probeBurst / 2
			}
			if m.due(max(w.rest, w.budget().has(need))) && m.longestWaiting(w) {
				w.turn++
				w.round = &round{addr: w.slots[w.turn%len(w.slots)].Addr, began: m.now, window: m.set.Failover / 3}
			}
		}
		if w.round != nil {
			m.probe(w)
		}
	}
}

// longestWaiting shares the budget fairly among targets that keep answering.
func (m *Machine) longestWaiting(w *watch) bool {
	if w.answered == 0 || !slices.ContainsFunc(m.watches, func(o *watch) bool {
		return o.budget() == w.budget() && o.rest < w.rest && o.answered != 0 && o.round == nil && o.lost == 0 &&
			len(o.slots) > 0 && (o.host == nil || o.host.silent)
	}) {
		return true
	}
	m.due(m.now + time.Second/probeRate)
	return false
}

func (m *Machine) probe(w *watch) {
	r := w.round
	gap := r.window / roundProbes
	proven := w.link.proven(r.began)
	if r.sent >= roundProbes && !proven {
		// The silence may be our own deafness. Wait for company, then start afresh.
		r.proven, r.extra = -1, false
		m.seekCompany(w.link, askAloneEvery)
		return
	}
	if r.proven < 0 {
		*r = round{addr: r.addr, began: min(m.now, w.link.answered), window: m.set.Failover / 3}
		r.last, w.partial = m.now-gap, true
	}
	if r.sent >= roundProbes && r.proven >= provenProbes {
		end := max(r.began+r.window, r.last+gap)
		if !m.due(end) {
			return
		}
		// If we overslept, an answer may be waiting to be read.
		if m.now-end > max(gap, 2*time.Millisecond) && !r.extra {
			r.extra, r.last = true, m.now
			m.due(m.now + gap)
			return
		}
		m.lose(w)
		return
	}
	if !m.due(max(r.began+time.Duration(r.sent)*gap, r.last+gap/2)) {
		return
	}
	before := r.sent
	behind := int((m.now-r.began)/gap) + 1 - r.sent
	if before == 0 || before >= roundProbes {
		behind = 1
	}
	sent := len(m.plan.Frames)
	for range min(behind, probesAtOnce, max(roundProbes-r.sent, 1)) {
		m.plan.Frames = append(m.plan.Frames, Frame{Kind: Probe, Link: w.link.Index, Addr: r.addr, Peer: w.target()})
		r.sent++
		if proven {
			r.proven++
		}
	}
	r.last = m.now
	m.due(max(r.began+time.Duration(r.sent)*gap, r.last+gap/2))
	if r.sent >= 2 && !proven {
		m.seekCompany(w.link, gap)
	}
	reached := func(n int) bool { return before < n && r.sent >= n }
	if w.host != nil && (reached(3) || reached(7)) {
		m.askSilent(w)
		if !r.hinted {
			m.tell(Hint{w.host.id, r.addr, w.partial}, func(p *member) bool { return concerns(p, w) })
		}
	}
	r.frames += len(m.plan.Frames) - sent
	// Frames that were sent while nobody at all answered are not charged. The link
	// was most likely dead, and the debt would keep us from watching once it is back.
	if !proven && r.sent > roundProbes/2 {
		r.frames = 0
	}
}

func concerns(p *member, w *watch) bool {
	var last *group
	for _, s := range w.slots {
		if s.group != last && s.group != nil {
			last = s.group
			if r := p.standing(last); r != nil && r.Tier < Barred {
				return true
			}
		}
	}
	return false
}

// askSilent asks the holder's kernel, and a few other absent members', for their
// own addresses. An answer shows that more is going on than the loss of a host.
func (m *Machine) askSilent(w *watch) {
	others := 2
	for _, p := range w.link.peers {
		n, ok := p.neighbour()
		if ok && p.member == w.host {
			m.query(w.link, n)
		} else if ok && p.away && others > 0 && concerns(p.member, w) {
			others--
			m.query(w.link, n)
		}
	}
}

func (m *Machine) lose(w *watch) {
	w.round, m.dirty = nil, true
	if p := w.host; p != nil {
		w.lost = m.now
		p.silent, p.told = true, p.told || !p.watched
		if p.awaiting == 0 {
			p.awaiting, p.excused = m.now, 0
		}
		for _, o := range m.watches {
			if o.host != p && o.lost != 0 && m.now-o.lost < m.set.Failover {
				m.stirred = m.now // hosts may have seen the two losses in either order
			}
		}
		return
	}
	takes := takes{m: m}
	for _, s := range w.slots {
		if c := s.claim; c != nil && c.state == Blocked && s.group != nil {
			cause := StrangerLeft
			if c.defended || m.owner(w.mac) != nil {
				cause = HolderLost
			}
			c.take = takes.get(s.group, cause, w.mac.String(), w.answered)
			m.unblock(s, w.mac)
		}
	}
}

func (m *Machine) watchHeard(l *link, f Frame) {
	for _, w := range m.watches {
		r := w.round
		switch {
		case w.link != l || w.lost != 0:
		case w.isTarget(f.Peer) && r != nil && f.Addr == r.addr:
			m.spare(w)
			if p := m.owner(f.Peer); p != nil && m.lapsed(p) {
				m.dirty = true
				if w.host != nil {
					w.lost = m.now
				}
			}
		case w.isTarget(f.Peer) && f.Kind == Defence && w.host == nil:
			for _, s := range w.slots {
				if c := s.claim; c != nil && c.state == Blocked && !c.defended {
					c.defended, m.dirty = true, true
				}
			}
		case w.host == nil || !w.host.silent:
		case r != nil && f.Kind == Answer:
			if p := m.owner(f.Peer); p != nil && (p == w.host || p.away) {
				w.partial = true
			}
		}
	}
}

// lapsed reports whether p's kernel has seemed to answer, without its daemon, for
// longer than its lease allows. Then a proxy is answering, or another of its links.
func (m *Machine) lapsed(p *member) bool {
	return p.silent && p.undefended != 0 && m.now-p.undefended > p.rec.Lease+expirySlack
}

// spare ends a round that was answered.
func (m *Machine) spare(w *watch) {
	m.endRound(w)
	w.answered, w.rest = m.now, m.now+m.restFor(w)
	if w.host != nil && w.host.silent {
		w.mute, w.partial = true, true
	}
}

func (m *Machine) endRound(w *watch) {
	if r := w.round; r != nil {
		w.budget().spend(m.now, r.frames)
		for _, p := range r.askers {
			if len(p.vouches) < maxHints {
				p.vouches = append(p.vouches, Hint{Host: w.host.id, Addr: r.addr})
			}
		}
	}
	w.round = nil
}

// answeredByGossip calls off the watches on a member whose daemon has answered.
// A holder that lives finds out for itself when its link is dead.
func (m *Machine) answeredByGossip(p *member) {
	if p.silent {
		return
	}
	for _, w := range p.watches {
		if w.round != nil && w.round.hinted && p.confirmed < w.round.began {
			continue
		}
		m.endRound(w)
		m.dirty = m.dirty || w.lost != 0
		w.rest, w.answered, w.lost, w.mute, w.partial = 0, 0, 0, false, false
	}
}

// suspected looks for ourselves at a host that a member misses. We take nobody's
// word for a loss: the member may be the one that is cut off.
func (m *Machine) suspected(by *member, h Hint) {
	if h.Host == m.self.id {
		m.reannounceSoon()
	}
	p := m.byID[h.Host]
	if p == nil || p.left() {
		return
	}
	p.ask = p.ask || p.awaiting == 0
	p.told = p.told || !h.Addr.IsValid()
	s := m.byAddr[h.Addr]
	for _, w := range p.watches {
		if w.lost != 0 || !slices.Contains(w.slots, s) {
			continue
		}
		w.partial = w.partial || h.Partial
		if w.round == nil && w.budget().has(1) <= m.now {
			// The member is F/12 into its round. Ours is shorter, to end with it.
			w.round = &round{addr: h.Addr, began: m.now, window: m.set.Failover / 4, hinted: true}
		}
		if r := w.round; r != nil && r.addr == h.Addr && !slices.Contains(r.askers, by) {
			r.askers = append(r.askers, by)
		}
	}
}

// vouched accepts a member's word that a host which we miss has answered it.
func (m *Machine) vouched(h Hint) {
	for _, w := range m.watches {
		if w.host != nil && w.host.id == h.Host && w.round != nil && w.round.addr == h.Addr {
			m.spare(w)
		}
	}
}

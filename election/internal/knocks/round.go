package knocks

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

const (
	// With a fifth of all packets lost, 12 knocks all fail once in 200,000 rounds.
	roundKnocks = 12
	// So many of them must follow the proof that this host is not cut off.
	provenKnocks = 8
	// The second knock, and then every third, tries all ways. The others only ask for an echo.
	firstThorough, thoroughEvery = 2, 3
	// tellAfter is how many go unanswered before the others are told.
	tellAfter = 3
	// maxRounds bounds the rounds at one time, and with them the daemon's sockets.
	maxRounds = 8
	// maxAddrs bounds the addresses at which one member is asked.
	maxAddrs = 3
)

// Knock asks a member's kernel for a sign of life.
type Knock struct {
	Host record.HostID
	// Echo are the addresses that get an ICMP echo request.
	Echo []netip.Addr
	// Connect are the TCP ports to try. A refusal is an answer too.
	Connect []netip.AddrPort
	// Wait is how long an answer is of use.
	Wait time.Duration
}

// round is a series of knocks. One answer ends it.
type round struct {
	began, last timing.Instant
	askAgainAt  timing.Instant // for a witness, after the last knock
	window      time.Duration
	hinted      bool // another host has knocked already
	sent        int
	proven      int // of those, the ones sent since another machine answered
}

func (r *round) gap() time.Duration { return r.window / roundKnocks }

func (r *round) nextAt() timing.Instant {
	return max(r.began.Add(time.Duration(r.sent)*r.gap()), r.last.Add(r.gap()/2))
}

// roundDue reports whether t has been silent, and has rested, for long enough. If only
// time is lacking, it asks for a step.
func (w *Watcher) roundDue(t *target) bool {
	hinted := t.hintedAt != timing.Never
	suspect := t.pinged || t.Silent() || hinted
	if !t.OwesAnswer() || !suspect {
		return false
	}
	at := t.restUntil
	if !hinted {
		at = max(at, t.AwaitedSince().Add(w.schedule(t).Patience))
	}
	w.clock.WakeAt(at)
	return w.clock.Reached(at)
}

func (w *Watcher) beginRound(t *target) {
	if w.rounds >= maxRounds {
		w.clock.WakeAt(w.clock.After(w.clock.Round() / roundKnocks))
		return
	}
	r := &round{began: w.clock.Now(), window: w.schedule(t).Round}
	if r.hinted = t.hintedAt != timing.Never; r.hinted {
		r.window = w.schedule(t).HintedRound
	}
	t.round, t.hintedAt = r, timing.Never
	w.rounds++
	w.runRound(t)
}

func (w *Watcher) endRound(t *target) {
	if t.round != nil {
		t.round = nil
		w.rounds--
	}
}

// rest ends a round, and sets the time of the next.
func (w *Watcher) rest(t *target, pause time.Duration) {
	w.endRound(t)
	t.restUntil = w.clock.After(pause)
	w.clock.WakeAt(t.restUntil)
}

// Answered takes a kernel's answer to a knock.
func (w *Watcher) Answered(host record.HostID) {
	if t := w.find(w.peers.Find(host)); t != nil && t.OwesAnswer() {
		w.kernelAnswered(t)
	}
}

// NotSent says that the daemon lacked the means to knock. The silence then proves nothing.
func (w *Watcher) NotSent(host record.HostID) {
	if t := w.find(w.peers.Find(host)); t != nil && t.round != nil {
		w.rest(t, timing.KnockAgain)
	}
}

func (w *Watcher) kernelAnswered(t *target) {
	if t.silence = (Silence{}); t.holds {
		w.peers.KernelAnswered(t.Member)
	}
	if t.interrupted || t.Lost() || w.clock.Since(t.Confirmed()) > t.Record().Lease {
		w.conclude(t, OnlyKernel)
		w.rest(t, w.pause(t, timing.KnockAgain))
		return
	}
	w.conclude(t, KernelAnswers)
	w.rest(t, w.pause(t, w.clock.Rest(t.pinged)))
}

// pause shortens the usual pause between rounds where a failover may wait for the next.
func (w *Watcher) pause(t *target, usual time.Duration) time.Duration {
	if t.holds {
		return min(usual, w.clock.Rest(t.Watched()))
	}
	return usual
}

func (w *Watcher) runRound(t *target) {
	r := t.round
	if t.KernelAnsweredAt() >= r.began && !t.holds {
		w.kernelAnswered(t)
		return
	}
	proven := w.Witnessed() >= r.began
	if r.sent >= roundKnocks && (!proven || r.proven >= provenKnocks) {
		w.finishRound(t)
		return
	}
	if w.clock.Reached(r.nextAt()) {
		w.knock(t, proven)
	}
	w.clock.WakeAt(r.nextAt())
}

func (w *Watcher) knock(t *target, proven bool) {
	r := t.round
	r.sent, r.last = r.sent+1, w.clock.Now()
	if proven {
		r.proven++
	}
	k := Knock{Host: t.ID(), Echo: []netip.Addr{t.ID().Addr()}, Wait: r.window}
	switch thorough := r.sent%thoroughEvery == firstThorough; {
	case thorough && t.holds:
		// Its routes may well depend on the gossip link, so an answer on another would only delay a failover.
		k.Connect = w.portsOf(t, k.Echo)
	case thorough:
		k.Echo = w.addrsOf(t)
		k.Connect = w.portsOf(t, k.Echo)
		w.addListed(&k, t)
		w.wire.AskKernel(t.Member)
	}
	if r.sent <= firstThorough {
		// If the way has become slow, these are answered before any witness's reply comes.
		k.Wait = w.clock.LateAnswer()
	}
	w.out.Knocks = append(w.out.Knocks, k)

	if r.sent > 1 && !proven || r.sent >= roundKnocks {
		w.askWitness(r)
	}
	if r.sent == tellAfter && !r.hinted && !t.interrupted {
		t.suspected = true
		w.Suspect(t.Member)
	}
}

// addrsOf is t's gossip address, and its first on each other link. One that this host
// has too would be answered here.
func (w *Watcher) addrsOf(t *target) []netip.Addr {
	addrs := []netip.Addr{t.ID().Addr()}
	for _, l := range t.Record().Links {
		if len(l.Addrs) == 0 || len(addrs) == maxAddrs || hasAddr(l, addrs[0]) {
			continue
		}
		a := l.Addrs[0].Addr()
		if a.IsGlobalUnicast() && !w.isOurs(a) {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

func (w *Watcher) isOurs(a netip.Addr) bool {
	return slices.ContainsFunc(w.peers.Self().Record().Links, func(own record.LinkRecord) bool { return hasAddr(own, a) })
}

func hasAddr(l record.LinkRecord, a netip.Addr) bool {
	return slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool { return p.Addr() == a })
}

// portsOf is t's gossip port, and a port to which its clients are sent. A firewall that
// drops all else lets that one pass.
func (w *Watcher) portsOf(t *target, addrs []netip.Addr) []netip.AddrPort {
	ports := []netip.AddrPort{t.ID()}
	for _, g := range w.catalog.Groups() {
		for _, set := range g.Backends {
			if set.TCPPort == 0 || !set.Include(t.Record()) {
				continue
			}
			for _, a := range addrs {
				ports = append(ports, netip.AddrPortFrom(a, set.TCPPort))
			}
			return ports
		}
	}
	return ports
}

// addListed also knocks at each of t's addresses that a port lists. One may be on a link that
// still works, or another program may have moved it to a machine that lives.
func (w *Watcher) addListed(k *Knock, t *target) {
	for _, l := range t.Record().Links {
		for _, own := range l.Addrs {
			a := own.Addr()
			port, listed := w.listedPort(a)
			if !listed || w.isOurs(a) {
				continue
			}
			if !slices.Contains(k.Echo, a) {
				k.Echo = append(k.Echo, a)
			}
			if to := netip.AddrPortFrom(a, port); port != 0 && !slices.Contains(k.Connect, to) {
				k.Connect = append(k.Connect, to)
			}
		}
	}
}

// listedPort reports whether some port lists a. If one of those is for TCP, it gives a's port.
func (w *Watcher) listedPort(a netip.Addr) (port uint16, listed bool) {
	for _, g := range w.catalog.Groups() {
		for _, set := range g.Backends {
			port, found := set.Listed[a]
			if port != 0 {
				return port, true
			}
			listed = listed || found
		}
	}
	return 0, listed
}

// askWitness pings up to two members in turn. The wire is asked only if they seem not to
// do, since switches limit ARP.
func (w *Watcher) askWitness(r *round) {
	others, pinged := w.peers.Others(), 0
	for i := 0; i < len(others) && pinged < 2; i++ {
		w.witnessTurn++
		if p := others[w.witnessTurn%len(others)]; p.Responsive() && !p.OwesAnswer() {
			p.Ping()
			pinged++
		}
	}
	if pinged == 0 || r.sent > tellAfter && w.Witnessed() < r.began {
		w.wire.AskWitness(2 * r.gap())
	}
}

// finishRound waits for an answer to the last knock, and for proof that one could have come.
func (w *Watcher) finishRound(t *target) {
	r := t.round
	if end := max(r.began.Add(r.window), r.last.Add(r.gap())); !w.clock.Reached(end) {
		w.clock.WakeAt(end)
		return
	}
	proven := r.proven >= provenKnocks && w.Witnessed() >= r.last
	alone := !w.peers.Any(func(p *peers.Member) bool { return p != t.Member && p.Present() })
	if proven {
		w.noteSilence(t, true)
	}
	switch {
	case proven && w.proofIsCurrent(t) && w.clock.Since(w.doubtedAt) > timing.NeighboursRecover:
		w.fail(t, HostLost)
	case proven:
		w.fail(t, Unreachable)
	case w.clock.Since(r.last) < r.window: // that is more than a round trip
		if w.clock.Reached(r.askAgainAt) {
			r.askAgainAt = w.clock.After(r.gap())
			w.askWitness(r)
		}
		w.clock.WakeAt(r.askAgainAt)
	case alone:
		w.noteSilence(t, false)
		w.doubtedAt = w.clock.Now()
		w.fail(t, Unreachable)
	default: // the other members are silent too, so it is likely this host that is cut off
		w.doubtedAt = w.clock.Now()
		w.rest(t, w.clock.Rest(true))
	}
}

// proofIsCurrent allows for a reply on the wire, which does not say which question it is for. If
// some member was silent before, it may be for an old one. Then it takes a second round, by
// which time a late answer from t would have come too.
func (w *Watcher) proofIsCurrent(t *target) bool {
	if w.confirmed >= t.round.last || t.contact >= Unreachable {
		return true
	}
	othersSilent := w.peers.Any(func(p *peers.Member) bool { return p != t.Member && p.Present() && p.OwesAnswer() })
	return t.contact == NoFinding && !othersSilent
}

// fail follows a round that drew no answer.
func (w *Watcher) fail(t *target, found Contact) {
	if !t.interrupted {
		w.pingAll() // those who would have missed others may be lost with it
	}
	t.interrupted = true
	w.conclude(t, max(found, t.contact))
	if t.contact == HostLost {
		w.rest(t, timing.KnockLostAgain)
	} else {
		w.rest(t, w.pause(t, timing.KnockAgain))
	}
}

func (w *Watcher) pingAll() {
	for _, t := range w.watched {
		if !t.OwesAnswer() && w.clock.Since(t.Confirmed()) > w.clock.Round() {
			t.Ping()
		}
	}
}

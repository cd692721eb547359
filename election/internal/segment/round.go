package segment

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

const (
	// With a fifth of all packets lost, 12 probes all fail once in 200,000 rounds.
	roundProbes = 12
	// So many of them must follow the proof that our own link works.
	provenProbes = 8
	// Timers are good to about a millisecond, so short rounds send a few at once.
	probesAtOnce = 3
	// probeBurst is how many probes a full budget holds.
	probeBurst = 16
)

// round is a series of probes for one address. One answer ends it. With none, the
// target is lost.
type round struct {
	addr        netip.Addr
	began, last timing.Instant
	window      time.Duration
	sent        int
	proven      int // of those, the ones sent since our link was proven
	charged     int // frames that count against the budget

	bid      bool            // see bid.go
	hinted   bool            // a member told us to look
	told     bool            // we told the other candidates to
	askers   []*peers.Member // all who did
	deaf     bool            // it has sent all its probes, and nobody at all has replied
	extended bool
}

func (r *round) nextAt(gap time.Duration) timing.Instant {
	return max(r.began.Add(time.Duration(r.sent)*gap), r.last.Add(gap/2))
}

// budget is a token bucket of probes, kept as the time at which it is full again.
type budget timing.Instant

// allows is when the budget has n probes.
func (b budget) allows(n int) timing.Instant {
	return timing.Instant(b).Add(-time.Duration(probeBurst-n) * timing.ProbeCost)
}

func (b *budget) spend(now timing.Instant, n int) {
	*b = budget(max(timing.Instant(*b), now).Add(time.Duration(n) * timing.ProbeCost))
}

func (ws *watches) tick() {
	for _, w := range ws.all {
		if w.isLost() || len(w.addrs) == 0 {
			w.round = nil
			continue
		}
		if w.wantsRound() {
			ws.beginRound(w)
		}
		if w.round != nil {
			ws.runRound(w)
		}
	}
}

func (w *watch) wantsRound() bool {
	idle := w.round == nil && !w.isLost() && len(w.addrs) > 0
	return idle && (w.member == nil || w.member.Silent())
}

// beginRound does so as soon as w has rested, and the budget allows.
func (ws *watches) beginRound(w *watch) {
	// A new silence may dig deeper into the budget than a known one.
	need := 1
	if w.answeredAt != timing.Never {
		need = probeBurst / 2
	}
	switch at := max(w.restUntil, w.budget().allows(need)); {
	case !ws.Clock.Reached(at):
		ws.Clock.WakeAt(at)
	case ws.anotherWaitsLonger(w):
		ws.Clock.WakeAt(ws.Clock.After(timing.ProbeCost))
	default:
		addrs, bids := w.addrs, ws.biddable(w)
		if len(bids) > 0 {
			addrs = bids
		}
		w.turn++
		w.round = &round{addr: addrs[w.turn%len(addrs)].Addr, bid: len(bids) > 0, began: ws.Clock.Now(), window: ws.Clock.Round()}
	}
}

// anotherWaitsLonger shares a budget fairly among targets that keep answering.
func (ws *watches) anotherWaitsLonger(w *watch) bool {
	return w.answeredAt != timing.Never && slices.ContainsFunc(ws.all, func(o *watch) bool {
		competes := o.budget() == w.budget() && o.answeredAt != timing.Never && o.wantsRound()
		return competes && o.restUntil < w.restUntil
	})
}

func (ws *watches) runRound(w *watch) {
	r := w.round
	gap := r.window / roundProbes
	proven := w.link.repliedSince(r.began) || w.link.presumed() && !ws.livesElsewhere(w)
	if r.sent >= roundProbes && !proven {
		// The silence may be our own deafness. Wait for any reply, then start afresh.
		r.deaf = true
		ws.links.ask(w.link, timing.AskAloneEvery)
		return
	}
	if r.deaf {
		*r = round{
			addr: r.addr, window: ws.Clock.Round(),
			began: min(ws.Clock.Now(), w.link.witnessed.at), last: ws.Clock.After(-gap),
		}
		w.partial = true
	}
	if r.sent >= roundProbes && r.proven >= provenProbes {
		ws.finishRound(w, gap)
		return
	}
	if ws.Clock.Reached(r.nextAt(gap)) {
		ws.sendProbes(w, gap, proven)
	}
	ws.Clock.WakeAt(r.nextAt(gap))
}

// finishRound waits for an answer to the last probe, and then declares the loss.
func (ws *watches) finishRound(w *watch, gap time.Duration) {
	r := w.round
	end := max(r.began.Add(max(r.window, ws.slowAnswerTakes(w))), r.last.Add(gap), ws.Clock.SteadyAt())
	overslept := ws.Clock.Since(end) > max(gap, timing.TimerError)
	switch {
	case !ws.Clock.Reached(end):
		ws.Clock.WakeAt(end)
	case overslept && !r.extended: // an answer may be waiting to be read
		r.extended, r.last = true, ws.Clock.Now()
		ws.Clock.WakeAt(ws.Clock.After(gap))
	default:
		w.round = nil
		w.link.actOnSilence(r.began)
		ws.awaitLateAnswer(w, r)
		ws.lose(w)
	}
}

// slowAnswerTakes allows for a queue that is filling faster than patience can grow. It is zero
// unless the member's last reply was slow, and its kernel has not been found quicker.
func (ws *watches) slowAnswerTakes(w *watch) time.Duration {
	if w.member == nil || w.link.opinion.findsQuick(ws.Clock) {
		return 0
	}
	return ws.Clock.NextAnswer(w.member.LastRoundTrip())
}

func (ws *watches) sendProbes(w *watch, gap time.Duration, proven bool) {
	r, framesBefore := w.round, len(ws.out.Frames)
	before, n := r.sent, 1
	if 0 < before && before < roundProbes {
		behind := int(ws.Clock.Since(r.began)/gap) + 1 - before
		n = min(behind, probesAtOnce, roundProbes-before)
	}
	to := ws.aim(w)
	for range n {
		ws.transmit(Frame{Kind: Probe, Link: w.link.Index, Addr: r.addr, Peer: to, Bid: r.bid})
	}
	r.sent, r.last = before+n, ws.Clock.Now()
	if proven {
		r.proven += n
	}
	if r.sent >= 2 && w.link.hosts > 0 && !w.link.repliedSince(r.began) {
		ws.links.ask(w.link, gap)
	}

	passed := func(count int) bool { return before < count && count <= r.sent }
	if w.member != nil && (passed(3) || passed(7)) {
		ws.askSilent(w)
		if !r.hinted {
			r.told = true
			ws.Peers.Tell(record.Hint{Host: w.member.ID(), Addr: r.addr, Partial: w.partial}, w.concerns)
		}
	}

	r.charged += len(ws.out.Frames) - framesBefore
	// Frames that were sent while nobody at all replied are not charged. The link was
	// most likely dead, and the debt would keep us from watching once it is back.
	if !proven && r.sent > roundProbes/2 {
		r.charged = 0
	}
}

// concerns reports whether p is a candidate, or a primary's standby, in a group of w's addresses.
func (w *watch) concerns(p *peers.Member) bool {
	var last *catalog.Group
	for _, a := range w.addrs {
		if a.Group != last && a.Group != nil {
			if last = a.Group; record.IsCandidate(p.Standing(last)) || record.MayTake(p.Standing(last), a.Addr) {
				return true
			}
		}
	}
	return false
}

// askSilent asks the holder's kernel, and a few other absent members', for their own
// addresses. An answer shows that more is going on than the loss of a host.
func (ws *watches) askSilent(w *watch) {
	others := 2
	for _, m := range w.link.members {
		switch {
		case !m.askable():
		case m.member == w.member:
			ws.links.query(w.link, m.neighbour())
		case others > 0 && m.member.Away() && w.concerns(m.member):
			others--
			ws.links.query(w.link, m.neighbour())
		}
	}
}

// answeredRound ends a round that was answered.
func (ws *watches) answeredRound(w *watch) {
	ws.endRound(w)
	ws.rest(w)
	if w.member != nil && w.member.Silent() {
		w.outlived, w.partial = true, true
	}
}

// rest follows an answer from w's target.
func (ws *watches) rest(w *watch) {
	watcher := w.member == nil || w.member.Watched()
	w.answeredAt, w.restUntil = ws.Clock.Now(), ws.Clock.After(ws.Clock.Rest(watcher))
}

// endRound calls off a round, if there is one. It tells those who asked for it, and those
// who were asked: their rounds are too short to wait for a slow answer.
func (ws *watches) endRound(w *watch) {
	r := w.round
	if r == nil {
		return
	}
	w.round = nil
	w.budget().spend(ws.Clock.Now(), r.charged)
	for _, p := range r.askers {
		p.Vouch(record.Hint{Host: w.member.ID(), Addr: r.addr})
	}
	if r.told {
		ws.Peers.Retract(record.Hint{Host: w.member.ID(), Addr: r.addr}, w.concerns)
	}
}

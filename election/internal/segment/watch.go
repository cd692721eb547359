package segment

import (
	"slices"

	"vipd/election/internal/catalog"
	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// watches ask the wire whether silent members, and strangers that block us, still
// have their addresses. This file keeps the watches, and round.go does the asking.
type watches struct {
	*shared
	senders *senders
	links   *links

	all      []*watch
	byMember map[*peers.Member][]*watch // strangers' are under nil
}

// watchKey is a watch's target. Families are watched apart, because the kernel
// expires them apart.
type watchKey struct {
	member   *peers.Member // or nil, and then
	stranger record.MAC
	link     *link
	family   int
}

func keyFor(p *peers.Member, a *address) watchKey {
	return watchKey{member: p, link: a.link, family: family(a.Addr)}
}

// watch probes one of its target's addresses at a time, by unicast. Broadcasts get
// false answers from fabrics that suppress ARP, and from hosts that have the address
// on another link.
type watch struct {
	watchKey
	theirs *record.LinkRecord // the member's link
	addrs  []*address         // those that the target keeps from this host
	listed bool
	turn   int

	round *round
	evidence
}

// evidence is what a watch has found since its member's daemon last answered.
type evidence struct {
	answeredAt timing.Instant
	restUntil  timing.Instant
	lostAt     timing.Instant
	// outlived says that the member's kernel has answered while its daemon did not.
	outlived bool
	// partial says that the loss of one address may not be the loss of all, or that a
	// host we cannot gossip with may be acting on it too. It is set if the kernel outlived
	// the daemon, if our own link was dead during a round, if the member or an absent one
	// answered for its own address, or if another watcher says so.
	partial bool
}

func (w *watch) isLost() bool { return w.lostAt != timing.Never }

func (w *watch) budget() *budget { return &w.link.budgets[w.family] }

// target is where the probes go.
func (w *watch) target() record.MAC {
	if w.theirs != nil && len(w.theirs.MACs) > 0 {
		return w.theirs.MACs[0]
	}
	return w.stranger
}

func (w *watch) isTarget(mac record.MAC) bool {
	return mac == w.stranger || w.member != nil && w.member.Record().HasMAC(mac)
}

func (ws *watches) find(key watchKey) *watch {
	for _, w := range ws.byMember[key.member] {
		if w.watchKey == key {
			return w
		}
	}
	return nil
}

// list finds or makes a watch, and keeps it through this replace.
func (ws *watches) list(key watchKey) *watch {
	w := ws.find(key)
	if w == nil {
		w = &watch{watchKey: key}
		if key.member == nil {
			ws.rest(w) // a stranger is watched because it has just answered
		}
		ws.all, ws.byMember[key.member] = append(ws.all, w), append(ws.byMember[key.member], w)
		ws.Clock.WakeAt(ws.Clock.After(timing.NextTick))
	}
	w.listed = true
	return w
}

// replace gives each watch its addresses, and ends the watches that have no target left.
func (ws *watches) replace(list medium.Watchlist) {
	for _, w := range ws.all {
		w.addrs, w.listed = w.addrs[:0], false
	}
	var last *watch // addresses come in long runs
	watchOn := func(c medium.Claimed) *watch {
		if key := keyFor(c.By, ws.address(c.Entry)); last == nil || last.watchKey != key {
			last = ws.list(key)
		}
		return last
	}
	for _, c := range list.Claimed {
		watchOn(c).theirs = record.LinkNamed(c.By.Record(), c.Claim.Link)
	}
	for _, c := range list.InTheWay {
		w := watchOn(c)
		w.addrs = append(w.addrs, ws.address(c.Entry))
	}
	for _, a := range ws.inState(record.Blocked) {
		if a.Group != nil && a.link != nil && a.link.Up {
			key := keyFor(nil, a)
			key.stranger = a.claim.blocker.MAC
			w := ws.list(key)
			w.addrs = append(w.addrs, a)
		}
	}

	ws.all = slices.DeleteFunc(ws.all, func(w *watch) bool { return !w.listed })
	clear(ws.byMember)
	for _, w := range ws.all {
		ws.byMember[w.member] = append(ws.byMember[w.member], w)
	}
}

// loss reports whether p's watch has found a gone, and how.
func (ws *watches) loss(p *peers.Member, a *address) (medium.Loss, bool) {
	w := ws.find(keyFor(p, a))
	if w == nil || !w.isLost() {
		return medium.Loss{}, false
	}
	lastWord := max(w.answeredAt, p.Confirmed()) // an echo says nothing about the address
	loss := medium.Loss{Cause: record.HolderLost, From: p.Name(), LastSign: max(lastWord, p.EchoedAt())}
	if w.outlived {
		loss.Cause = record.LeaseEnded
	}
	recent := ws.Clock.Since(w.lostAt) < ws.Clock.LossGoodFor()
	// A host that we cannot gossip with may have been quicker.
	soughtByAnother := a.soughtAt > lastWord && !w.isTarget(a.soughtBy)
	loss.Certain = recent && !w.partial && !soughtByAnother
	return loss, true
}

// lose follows a round that was never answered.
func (ws *watches) lose(w *watch) {
	if w.member != nil {
		ws.loseMember(w)
	} else {
		ws.loseStranger(w)
	}
}

// loseMember follows a round in which a member's kernel never answered.
func (ws *watches) loseMember(w *watch) {
	w.lostAt = ws.Clock.Now()
	ws.Peers.KernelSilent(w.member)
	ws.Reports.Reconsider()
	for _, o := range ws.all {
		if o.member != w.member && o.isLost() && ws.Clock.Since(o.lostAt) < ws.Clock.LossesOverlap() {
			ws.Reports.CandidatesChanged()
		}
	}
}

// loseStranger follows a round in which a stranger never answered.
func (ws *watches) loseStranger(w *watch) {
	var gone []medium.Unblocked
	for _, a := range ws.stillBlocked(w) {
		loss := medium.Loss{Cause: record.StrangerLeft, From: w.stranger.String(), LastSign: w.answeredAt}
		if a.claim.blocker.Defended || ws.senders.owner(w.stranger) != nil {
			loss.Cause = record.HolderLost
		}
		a.claim.lastHolder = w.stranger
		gone = append(gone, medium.Unblocked{Entry: a.Entry, Loss: loss})
	}
	ws.Reports.Unblocked(gone)
}

func (ws *watches) stillBlocked(w *watch) []*address {
	return slices.DeleteFunc(slices.Clone(w.addrs), func(a *address) bool { return ws.state(a) != record.Blocked })
}

// answered takes an answer or a defence.
func (ws *watches) answered(l *link, f Frame) {
	for _, w := range ws.all {
		switch {
		case w.link != l || w.isLost():
		case w.round != nil && f.Addr == w.round.addr && w.isTarget(f.Peer):
			ws.targetAnswered(w, f.Peer)
		case w.member == nil:
			if f.Kind == Defence && w.isTarget(f.Peer) {
				ws.strangerDefends(w)
			}
		case w.round != nil && f.Kind == Answer && w.member.Silent():
			// The member's kernel, or an absent member's, has answered askSilent.
			if p := ws.senders.owner(f.Peer); p != nil && (p == w.member || p.Away()) {
				w.partial = true
			}
		}
	}
}

func (ws *watches) targetAnswered(w *watch, from record.MAC) {
	ws.answeredRound(w)
	if p := ws.senders.owner(from); p != nil && ws.senders.pastLease(p) {
		ws.Reports.Reconsider()
		if w.member != nil {
			w.lostAt = ws.Clock.Now()
		}
	}
}

// strangerDefends notes that a stranger has turned out to run vipd.
func (ws *watches) strangerDefends(w *watch) {
	for _, a := range ws.stillBlocked(w) {
		if !a.claim.blocker.Defended {
			a.claim.blocker.Defended = true
			ws.Reports.Blocked(a.Entry, a.claim.blocker)
		}
	}
}

// daemonAnswered calls off the watches on a member that answers gossip. A holder that
// lives finds out for itself when its link is dead.
func (ws *watches) daemonAnswered(p *peers.Member) {
	if p.Silent() {
		return
	}
	for _, w := range ws.byMember[p] {
		if r := w.round; r != nil && r.hinted && p.Confirmed() < r.began && p.RepliedAt() <= r.began {
			continue // the answer is older than the suspicion
		}
		ws.endRound(w)
		if w.isLost() {
			ws.Reports.Reconsider()
		}
		w.evidence = evidence{}
	}
}

// callOff ends the rounds for a member that is no longer silent.
func (ws *watches) callOff(p *peers.Member) {
	for _, w := range ws.byMember[p] {
		ws.endRound(w)
	}
}

// suspected probes a member that another member misses.
func (ws *watches) suspected(p *peers.Member, h record.Hint, by *peers.Member) {
	for _, w := range ws.byMember[p] {
		if w.isLost() || !w.covers(ws.Catalog.Find(h.Addr)) {
			continue
		}
		w.partial = w.partial || h.Partial
		if w.round == nil && ws.Clock.Reached(w.budget().allows(1)) {
			w.round = &round{addr: h.Addr, began: ws.Clock.Now(), window: ws.Clock.HintedRound(), hinted: true}
		}
		if r := w.round; r != nil && r.addr == h.Addr && !slices.Contains(r.askers, by) {
			r.askers = append(r.askers, by)
		}
	}
}

func (w *watch) covers(e *catalog.Entry) bool {
	return slices.ContainsFunc(w.addrs, func(a *address) bool { return a.Entry == e })
}

// vouched accepts a member's word that a host which we miss has answered it. The word of a
// slow member may be about an answer from before the round.
func (ws *watches) vouched(h record.Hint, by *peers.Member) {
	for _, w := range ws.all {
		sameHost := w.member != nil && w.member.ID() == h.Host
		if sameHost && w.round != nil && w.round.addr == h.Addr && !ws.tooSlowFor(w.round, by) {
			ws.answeredRound(w)
		}
	}
}

func (ws *watches) tooSlowFor(r *round, by *peers.Member) bool {
	return by.RoundTrip() > max(ws.Clock.QuickRoundTrip(), ws.Clock.Since(r.began))
}

package routed

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// A silent holder is lost in one of two ways.
//
//   - Its kernel answers no knock, and no member vouches for it.
//   - Its kernel answers, but its daemon answers no question for most of a lease. A knock goes to
//     the host's own address, so it cannot show whether the lease is still renewed. A daemon
//     behind a closed gossip port answers the questions, and a dead one does not.

// provenQuestions is how many must go unanswered after knocks have shown that they arrive.
const provenQuestions = 6

// watch follows one member that claims routed addresses.
type watch struct {
	member *peers.Member
	addrs  []*catalog.Entry // to ask about; never none
	turn   int

	// askers miss the member, and wait for our word on it.
	askers  []*peers.Member
	askedAt timing.Instant
	evidence
}

// evidence is what a watch has found since its member's daemon last answered gossip.
type evidence struct {
	defendedAt, vouchedAt     timing.Instant
	questionedAt, suspectedAt timing.Instant
	proven                    int // questions since defendedAt

	// outlivedGossip says that the daemon has shown in another way that it runs.
	outlivedGossip bool

	lostAt        timing.Instant
	cause         record.Cause
	witnessed     bool
	highestAtLoss uint64
}

// isLost may be asked of nil.
func (w *watch) isLost() bool { return w != nil && w.lostAt != timing.Never }

func (w *watch) stalled(stall time.Duration) {
	w.defendedAt, w.proven = w.defendedAt.Add(stall), 0
	if w.vouchedAt != timing.Never {
		w.vouchedAt = w.vouchedAt.Add(stall)
	}
}

// subject stays the same until it is defended, so one address that the member has dropped is noticed.
func (w *watch) subject() *catalog.Entry { return w.addrs[w.turn%len(w.addrs)] }

func (w *watch) defended(a netip.Addr, now timing.Instant) {
	if w.subject().Addr == a {
		w.defendedAt, w.proven, w.turn, w.outlivedGossip = now, 0, w.turn+1, true
	}
}

func (r *Routed) watchOn(p *peers.Member) *watch {
	if i := slices.IndexFunc(r.watches, func(w *watch) bool { return w.member == p }); i >= 0 {
		return r.watches[i]
	}
	return nil
}

// Watch makes a watch for each member in the list.
func (r *Routed) Watch(list medium.Watchlist) {
	if len(list.Claimed)+len(r.watches) == 0 {
		return
	}
	byMember := make(map[*peers.Member]*watch, len(r.watches))
	for _, w := range r.watches {
		byMember[w.member], w.addrs = w, w.addrs[:0]
	}
	enter := func(c medium.Claimed) {
		w := byMember[c.By]
		if w == nil {
			w = &watch{member: c.By}
			byMember[c.By], r.watches = w, append(r.watches, w)
		}
		w.addrs = append(w.addrs, c.Entry)
	}
	for _, c := range list.InTheWay {
		enter(c)
	}
	// A claim that a successor has beaten is in the way again if that host is lost too.
	for _, c := range list.Claimed {
		if w := byMember[c.By]; w == nil || len(w.addrs) == 0 {
			enter(c)
		}
	}
	r.watches = slices.DeleteFunc(r.watches, func(w *watch) bool { return len(w.addrs) == 0 })

	var holders []*peers.Member
	for _, w := range r.watches {
		if !w.isLost() {
			holders = append(holders, w.member)
		}
	}
	r.knocks.WatchHolders(holders)
	r.keepAhead(list.Claimed)
}

// Lost reports whether p has been found lost.
func (r *Routed) Lost(p *peers.Member) bool { return r.watchOn(p).isLost() }

// Loss is the same for all of p's routed addresses.
func (r *Routed) Loss(p *peers.Member, _ *catalog.Entry) (medium.Loss, bool) {
	w := r.watchOn(p)
	if !w.isLost() {
		return medium.Loss{}, false
	}
	certain := r.Clock.Since(w.lostAt) < r.Clock.LossGoodFor() && r.foundFirst(w)
	return medium.Loss{Cause: w.cause, From: p.Name(), LastSign: w.lastSign(), Certain: certain}, true
}

// lastSign is when the member last served, as far as this host knows.
func (w *watch) lastSign() timing.Instant {
	return max(w.member.Confirmed(), w.member.KernelAnsweredAt(), w.vouchedAt)
}

func (r *Routed) runWatch(w *watch) {
	if w.isLost() || !w.member.OwesAnswer() {
		return
	}
	doubtedAt := max(w.vouchedAt.Add(r.Clock.VouchGoodFor()), r.Clock.SteadyAt())
	if silence := r.knocks.Silence(w.member); silence.At != timing.Never {
		if r.Clock.WakeAt(doubtedAt); r.Clock.Reached(doubtedAt) {
			r.lose(w, record.HolderLost, silence.Witnessed)
			return
		}
	}
	if w.vouchedAt != timing.Never && !r.Clock.Reached(doubtedAt) {
		r.askForVouches(w)
	}
	if w.member.Silent() {
		r.question(w)
	}
}

func (r *Routed) askForVouches(w *watch) {
	if r.Clock.Since(w.suspectedAt) >= r.Clock.VouchAgain() {
		w.suspectedAt = r.Clock.Now()
		r.knocks.Suspect(w.member)
	}
	r.Clock.WakeAt(w.suspectedAt.Add(r.Clock.VouchAgain()))
}

// question asks a silent member's daemon whether it still holds its addresses.
func (r *Routed) question(w *watch) {
	p := w.member
	wait, gap := r.Clock.DefenceWait(p.Record().Lease), r.Clock.QuestionGap(p.Record().Lease)
	since := max(p.AwaitedSince(), w.defendedAt, w.vouchedAt)
	if next := w.questionedAt.Add(gap); !r.Clock.Reached(next) {
		r.Clock.WakeAt(next)
		return
	}
	if w.proven >= provenQuestions && r.Clock.Since(since) >= wait {
		r.lose(w, record.LeaseEnded, true)
		return
	}
	if arrives := p.KernelAnsweredAt() > since.Add(wait/2); arrives {
		w.proven++
	}
	w.questionedAt = r.Clock.Now()
	r.ask(p, w.subject(), min(wait, r.Clock.LateAnswer()))
	r.Clock.WakeAt(r.Clock.After(gap))
}

func (r *Routed) lose(w *watch, cause record.Cause, witnessed bool) {
	w.lostAt, w.cause, w.witnessed, w.highestAtLoss = r.Clock.Now(), cause, witnessed, r.highest
	r.Peers.KernelSilent(w.member)
	r.Reports.Reconsider()
	overlaps := func(o *watch) bool { return o != w && r.Clock.Since(o.lostAt) < r.Clock.LossesOverlap() }
	if slices.ContainsFunc(r.watches, overlaps) {
		r.Reports.CandidatesChanged()
	}
}

// daemonAnswered forgets the evidence against a member that answers gossip, and tells those who miss it.
func (r *Routed) daemonAnswered(p *peers.Member) {
	w := r.watchOn(p)
	if w == nil || p.Silent() {
		return
	}
	if w.isLost() {
		r.Reports.Reconsider()
	}
	w.evidence = evidence{}
	if p.Confirmed() >= w.askedAt {
		for _, asker := range w.askers {
			asker.Vouch(knockHint(p.ID()))
		}
		w.askers = nil
	}
}

// knockHint is what a host sends when its first knocks go unanswered.
func knockHint(host record.HostID) record.Hint { return record.Hint{Host: host, Addr: host.Addr()} }

// suspected notes that a member misses p. The table of members pings p for that.
func (r *Routed) suspected(p *peers.Member, h record.Hint, by *peers.Member) {
	w := r.watchOn(p)
	if w == nil || h != knockHint(p.ID()) || slices.Contains(w.askers, by) {
		return
	}
	if w.askers == nil {
		w.askedAt = min(r.Clock.Now(), max(p.Pinged(), r.Clock.After(-r.Clock.VouchAgain())))
	}
	w.askers = append(w.askers, by)
}

// vouched takes a member's word that a daemon which we miss has answered it. One that has answered
// us since is not missed, though a ping may be on its way: to ask for more words would start a storm.
func (r *Routed) vouched(h record.Hint) {
	if w := r.watchOn(r.Peers.Find(h.Host)); w != nil && h == knockHint(h.Host) && r.knocks.Suspected(w.member) {
		w.vouchedAt, w.proven, w.outlivedGossip = r.Clock.Now(), 0, true
	}
}

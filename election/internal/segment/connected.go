package segment

import (
	"slices"
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// This file has the rule for "connected": a link is connected until there is evidence
// that the fault is on this host's side. There are two kinds of such evidence.
//
//   - No witness replies, and one other machine's failure cannot explain that (deserted).
//   - Another host gets replies there that this host does not (outdone).
//
// A witness is any machine beyond this host's uplink. Members and the gateway are anchors:
// witnesses that should always reply. Other neighbours come and go.

// connection is the evidence about one link.
type connection struct {
	since     timing.Instant // it has been up, and wanted
	stalledAt timing.Instant

	// The last replies: from any witness, from one on the members' side, from an anchor, and
	// from a gateway that decides. The first two differ only on a bridge.
	witnessed, accompanied, anchored, routed reply

	// Since when some member has said that it gets the last three kinds there.
	companyWordAt, anchorWordAt, gatewayWordAt timing.Instant

	// doubted says that this host has acted on a silence since the last reply.
	doubted bool
	verdict
}

// verdict is what follows from the evidence.
type verdict struct {
	replies bool        // a witness has replied lately
	trouble record.Code // why it does not count as connected
	// These are for the record. They end sooner than replies does.
	hasCompany, hasAnchor, hasGateway bool
}

// reply is when some machine replied.
type reply struct {
	at         timing.Instant
	stalledFor time.Duration // how long this process has stalled since
	expired    bool          // for good, even if the failover time grows
}

func (c *connection) cameUp(now timing.Instant) {
	c.since = now
	c.forgetReplies()
}

func (c *connection) forgetReplies() {
	for _, r := range c.lastReplies() {
		*r = reply{}
	}
}

func (c *connection) lastReplies() [4]*reply {
	return [...]*reply{&c.witnessed, &c.accompanied, &c.anchored, &c.routed}
}

// note takes a reply, and reports whether it is the newest.
func (r *reply) note(at, stalledAt timing.Instant) bool {
	if at <= r.at {
		return false
	}
	// A reply that waited out a stall in a queue is as old as the stall.
	*r = reply{at: at, stalledFor: min(r.stalledFor, max(stalledAt.Sub(at), 0))}
	return true
}

// prove notes that l worked at the given time.
func (ls *links) prove(l *link, at timing.Instant, by grade) {
	usefulBefore := l.lastUsefulReply().at
	if by >= fromGateway {
		l.routed.note(at, l.stalledAt)
	}
	if by >= fromAnchor {
		l.anchored.note(at, l.stalledAt)
	}
	if by >= fromMembersSide {
		l.accompanied.note(at, l.stalledAt)
	}
	if l.witnessed.note(at, l.stalledAt) && !l.proven() {
		l.doubted, l.provenAt = false, ls.Clock.Now()
	}
	if l.lastUsefulReply().at > usefulBefore {
		l.tries = 0
	}
}

// replied takes an answer or a defence.
func (ls *links) replied(l *link, f Frame) {
	member := ls.senders.owner(f.Peer)
	gateway := slices.Contains(l.gateways, f.Addr)
	ls.noteUplink(l, f, member != nil, gateway)
	sender := Neighbour{Addr: f.Addr, MAC: f.Peer}
	by := l.side(f.Port)
	switch outsideGateway := gateway && by == fromMembersSide; {
	case outsideGateway && l.gatewayDecides:
		by = fromGateway
	case outsideGateway || member != nil:
		by = fromAnchor
	case by == fromGuest:
		l.forgetGuest(sender.MAC)
		return
	}
	ls.prove(l, ls.Clock.Now(), by)
	if member != nil {
		ls.timeAnswer(l, f)
		ls.gaveOpinion(l, member)
		ls.answeredRollCall(l, member)
	}
	// A virtual address may move, so nobody is asked for one.
	if ls.virtualOn(l, f.Addr) == nil {
		l.witness = sender
		ls.meet(l, sender)
	}
}

// memberAnswered takes an answer by gossip.
func (ls *links) memberAnswered(p *peers.Member) {
	if l := ls.provenBy[p]; l != nil {
		ls.prove(l, p.Confirmed(), fromAnchor)
	}
}

func (ls *links) stalled(stall time.Duration) {
	for _, l := range ls.all {
		for _, r := range l.lastReplies() {
			r.stalledFor += stall
		}
		l.stalledAt = ls.Clock.Now()
	}
}

// repliedSince reports whether l has been shown to work since the given time.
func (l *link) repliedSince(t timing.Instant) bool { return l.witnessed.at >= t }

// trustedSince reports whether a silence on l since the given time says anything about
// another machine.
func (l *link) trustedSince(t timing.Instant) bool { return l.repliedSince(t) || l.presumed() }

// proven reports whether a witness backs what this host does on l, or none is needed.
func (l *link) proven() bool { return l.hosts == 0 || l.replies && !l.doubted }

// mayBeDeaf reports whether nobody replies on l, though somebody should. This host might
// then only draw clients from a holder that works.
func (l *link) mayBeDeaf() bool { return !l.replies && l.hosts > 0 }

// actOnSilence notes that a round or a probe, which began at the given time, has ended
// with no answer.
func (l *link) actOnSilence(began timing.Instant) { l.doubted = l.doubted || !l.repliedSince(began) }

// presumed reports whether l counts as connected even if nobody replies.
func (l *link) presumed() bool {
	return !l.deserted() && !l.outbid && !l.anyMember(memberLink.hasCompany)
}

// deserted reports whether silence on l needs at least two other machines to have failed.
func (l *link) deserted() bool { return l.anchors >= 2 }

// needsAnchor reports whether only an anchor's reply will do, since a member gets those.
func (l *link) needsAnchor() bool { return l.anyMember(memberLink.hasAnchor) }

// needsGateway is the same for the gateway's reply, unless the gateway may be a guest here.
func (l *link) needsGateway() bool {
	return l.gatewayDecides && l.anyMember(memberLink.hasGateway) && l.side(l.gatewayPort) == fromMembersSide
}

func (l *link) anyMember(test func(memberLink) bool) bool {
	return slices.ContainsFunc(l.members, test)
}

func (m memberLink) hasCompany() bool { return m.member.Responsive() && m.link.Company }

// hasAnchor counts only a member that this host can ask, and would reach if all were well.
func (m memberLink) hasAnchor() bool { return m.member.Responsive() && m.link.Anchored && m.askable() }

func (m memberLink) hasGateway() bool { return m.member.Responsive() && m.link.Routed }

func (ls *links) tick() {
	if ls.outdated {
		ls.countHosts()
	}
	for _, l := range ls.all {
		if l.wanted && l.Up {
			ls.answerChallenge(l)
			ls.judge(l)
			ls.keepAsking(l)
			ls.awaitOpinion(l)
			ls.callRoll(l)
			ls.shareNeighbours(l)
		} else if l.Up && l.Bridged && ls.servesKnocks(l) {
			ls.findUplink(l)
		}
	}
	ls.endBids()
}

// judge works out whether l is connected.
func (ls *links) judge(l *link) {
	l.witnessed.expired = ls.olderThan(l.witnessed, ls.Clock.DisconnectAfter())
	l.accompanied.expired = ls.olderThan(l.accompanied, ls.Clock.OutdoneAfter())
	l.anchored.expired = ls.olderThan(l.anchored, ls.Clock.OutdoneAfter())
	l.routed.expired = ls.olderThan(l.routed, ls.Clock.OutdoneAfter())
	now := verdict{
		replies:    !l.witnessed.expired,
		hasCompany: !ls.olderThan(l.accompanied, ls.Clock.CompanyFor()),
		hasAnchor:  !ls.olderThan(l.anchored, ls.Clock.CompanyFor()),
		hasGateway: !ls.olderThan(l.routed, ls.Clock.CompanyFor()),
	}
	if !now.replies && l.deserted() || ls.outdone(l) {
		now.trouble = ls.disconnectedOrConnecting(l)
	}

	was := l.verdict
	l.verdict = now
	if now.replies && !was.replies && ls.Life.Phase() == record.Running {
		ls.announcer.reannounceSoon()
	}
	if l.reason(now) != l.reason(was) {
		ls.Reach.Reassess()
	} else if now != was {
		ls.Reports.Reconsider() // to publish it
	}
}

// reason is what v has against l, if anything.
func (l *link) reason(v verdict) record.Reason {
	if v.trouble == "" {
		return record.Reason{}
	}
	return record.Reason{Code: v.trouble, Detail: l.Name, Partly: v.trouble == record.Disconnected && v.replies}
}

// outdone reports whether another host gets replies on l that this host does not. The fault
// may be on that host's side, or may just have ended. So the silence here must be older than
// that host's word can be, and this host must have asked since it heard that word.
func (ls *links) outdone(l *link) bool {
	if l.outbid {
		return true
	}
	missesAnchor := ls.hasStood(l, &l.anchorWordAt, l.needsAnchor()) && l.anchored.expired
	missesCompany := ls.hasStood(l, &l.companyWordAt, l.anyMember(memberLink.hasCompany)) && l.accompanied.expired
	missesGateway := ls.hasStood(l, &l.gatewayWordAt, l.needsGateway()) && l.routed.expired
	return missesAnchor || missesCompany || missesGateway
}

// hasStood notes since when members have said something of l, and reports whether this host
// has had time to get such a reply too.
func (ls *links) hasStood(l *link, since *timing.Instant, said bool) bool {
	if !said {
		*since = timing.Never
		return false
	}
	if *since == timing.Never {
		*since, l.tries = ls.Clock.Now(), 0
	}
	return ls.olderThan(reply{at: *since}, ls.Clock.ReplyToo())
}

// disconnectedOrConnecting gives a link that has just come into use time for its first reply,
// unless more than silence speaks against it.
func (ls *links) disconnectedOrConnecting(l *link) record.Code {
	firstReplyBy := l.since.Add(ls.Clock.DisconnectAfter())
	knownBroken := l.outbid || l.lostUplinkInUse()
	if l.trouble == record.Disconnected || knownBroken || ls.Clock.Reached(firstReplyBy) {
		return record.Disconnected
	}
	ls.Clock.WakeAt(firstReplyBy)
	return record.Connecting
}

// olderThan reports whether r has reached an age. If not, it asks for a step when it does.
func (ls *links) olderThan(r reply, age time.Duration) bool {
	at := r.at.Add(r.stalledFor + age)
	ls.Clock.WakeAt(at)
	return r.expired || ls.Clock.Reached(at)
}

package segment

import (
	"slices"
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// connection is the evidence that a link is connected: some other machine replies on it.
type connection struct {
	since      timing.Instant // it has been up, and wanted
	repliedAt  timing.Instant
	stalledFor time.Duration // how long this process has stalled since that reply
	stalledAt  timing.Instant

	replies bool        // the last reply is recent
	trouble record.Code // why it does not count as connected
}

func (c *connection) cameUp(now timing.Instant) {
	c.since, c.repliedAt, c.stalledFor = now, timing.Never, 0
}

// proveAt notes that l worked at the given time.
func (l *link) proveAt(at timing.Instant) {
	if at > l.repliedAt {
		// A reply that waited out a stall in a queue is as old as the stall.
		l.repliedAt, l.stalledFor, l.tries = at, min(l.stalledFor, max(l.stalledAt.Sub(at), 0)), 0
	}
}

// provenSince reports whether l counts as having worked since the given time.
func (l *link) provenSince(t timing.Instant) bool { return l.repliedAt >= t || l.presumed() }

// presumed reports whether l counts as connected though nobody replies. A host that
// is alone, or one of two with no gateway, may have nobody to ask. But if the other
// of the two gets replies on that link, the fault is ours.
func (l *link) presumed() bool {
	if l.hosts == 0 {
		return true
	}
	otherGetsReplies := func(m memberLink) bool { return m.member.Responsive() && m.link.Company }
	return l.hosts == 1 && len(l.Gateways) == 0 && !slices.ContainsFunc(l.members, otherGetsReplies)
}

// replied takes an answer or a defence. virtual says that it is about a virtual
// address, which may move, and so makes no good witness.
func (ls *links) replied(l *link, f Frame, virtual bool) {
	l.proveAt(ls.Clock.Now())
	if !virtual {
		l.witness = Neighbour{f.Addr, f.Peer}
	}
}

// memberAnswered takes an answer by gossip.
func (ls *links) memberAnswered(p *peers.Member) {
	if l := ls.provenBy[p]; l != nil {
		l.proveAt(p.Confirmed())
	}
}

func (ls *links) stalled(stall time.Duration) {
	for _, l := range ls.all {
		l.stalledFor, l.stalledAt = l.stalledFor+stall, ls.Clock.Now()
	}
}

func (ls *links) tick() {
	if ls.outdated {
		ls.countHosts()
	}
	for _, l := range ls.all {
		if l.wanted && l.Up {
			ls.judge(l)
			ls.keepAsking(l)
		}
	}
}

// judge works out whether l is connected.
func (ls *links) judge(l *link) {
	quietAt := l.repliedAt.Add(l.stalledFor + ls.Clock.DisconnectAfter())
	ls.Clock.WakeAt(quietAt)
	replies := !ls.Clock.Reached(quietAt)
	if !replies {
		l.repliedAt, l.stalledFor = timing.Never, 0 // so that no later stall revives it
	}

	var trouble record.Code
	if !replies && !l.presumed() {
		trouble = record.Disconnected
		// A link that has just come into use gets the same time for its first reply.
		if firstReplyBy := l.since.Add(ls.Clock.DisconnectAfter()); l.trouble != record.Disconnected {
			ls.Clock.WakeAt(firstReplyBy)
			if !l.replies && !ls.Clock.Reached(firstReplyBy) {
				trouble = record.Connecting
			}
		}
	}

	if replies == l.replies && trouble == l.trouble {
		return
	}
	if replies && !l.replies && ls.Life.Phase() == record.Running {
		ls.announcer.reannounceSoon()
	}
	l.replies, l.trouble = replies, trouble
	ls.Reach.Reassess()
}

// keepAsking asks for a reply when none has come by itself.
func (ls *links) keepAsking(l *link) {
	const quickTries = 10
	if l.hosts == 0 {
		return
	}
	switch askAt := l.repliedAt.Add(timing.AskAfter); {
	case !ls.Clock.Reached(askAt):
		ls.Clock.WakeAt(askAt)
	case !l.replies && l.tries > quickTries:
		ls.ask(l, timing.AskAloneEvery)
	default:
		ls.ask(l, timing.AskEvery)
	}
}

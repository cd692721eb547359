package segment

import (
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/timing"
)

// secondOpinion asks a member's kernel whether slow gossip means a slow link. It may only
// mean that one of the two daemons is short of CPU. Probes are then answered as quickly as
// ever, and failover has no reason to wait.
type secondOpinion struct {
	slowMember *peers.Member // while its kernel's answer is awaited
	roundTrip  time.Duration // of gossip with it
	answerBy   timing.Instant
	waitedOut  bool // the time is over, and only what has arrived already is awaited

	// The last opinion, and how long it holds.
	slowLink  bool
	goodUntil timing.Instant
}

func (o *secondOpinion) findsQuick(c *timing.Clock) bool {
	return !o.slowLink && !c.Reached(o.goodUntil)
}

// gossipIsSlow takes the news that p's answers keep taking long.
func (ls *links) gossipIsSlow(p *peers.Member) {
	if ls.outdated {
		ls.countHosts()
	}
	l := ls.provenBy[p]
	if l == nil || !l.wanted || !l.canAsk(p) {
		ls.Patience.SlowPath(p, p.RoundTrip()) // no kernel can be asked on gossip's path
		return
	}
	switch o := &l.opinion; {
	case o.slowMember != nil:
	case ls.Clock.Reached(o.goodUntil):
		*o = secondOpinion{slowMember: p, roundTrip: p.RoundTrip(), answerBy: ls.Clock.After(ls.Clock.QuickRoundTrip())}
		for _, m := range l.members {
			if m.member == p {
				ls.query(l, m.neighbour())
			}
		}
	case o.slowLink:
		ls.Patience.SlowPath(p, p.RoundTrip())
	}
}

// gaveOpinion takes an answer from p's kernel.
func (ls *links) gaveOpinion(l *link, p *peers.Member) {
	if l.opinion.slowMember == p {
		l.opinion = secondOpinion{goodUntil: ls.Clock.After(timing.OpinionGoodFor(false))}
	}
}

// awaitOpinion finds the link slow if the answer has not come in time.
func (ls *links) awaitOpinion(l *link) {
	switch o := &l.opinion; {
	case o.slowMember == nil:
	case !ls.Clock.Reached(o.answerBy):
		ls.Clock.WakeAt(o.answerBy)
	case !o.waitedOut || ls.Clock.Since(o.answerBy) > timing.TimerError:
		// This may be the daemon that is short of CPU, with the answer waiting to be read.
		// Only a short wait that ends on time shows that it is not.
		o.answerBy, o.waitedOut = ls.Clock.After(timing.TimerError), true
		ls.Clock.WakeAt(o.answerBy)
	default:
		ls.Patience.SlowPath(o.slowMember, o.roundTrip)
		*o = secondOpinion{slowLink: true, goodUntil: ls.Clock.After(timing.OpinionGoodFor(true))}
		ls.Clock.WakeNow() // to put it into effect
	}
}

package peers

import "vipd/election/internal/timing"

// This file lets a medium send a watcher's heartbeats in its own way, as echoes that the
// holder's kernel answers. The daemon is then pinged only now and then.

// Echoing says whether echoes stand in for the heartbeats to it.
func (p *Member) Echoing(on bool) { p.echoes = on }

// Echoes reports what Echoing said.
func (p *Member) Echoes() bool { return p.echoes && p.watched }

// EchoedAt is when we sent the last echo that its kernel has answered.
func (p *Member) EchoedAt() timing.Instant { return p.echoedAt }

// EchoAnswered takes the answer to an echo that was sent at the given time.
func (t *Table) EchoAnswered(p *Member, sent timing.Instant) { p.echoedAt = max(p.echoedAt, sent) }

// EchoMissed counts an echo as a ping that p has not answered since the given time, and
// repeats it by gossip. So a loss is noticed as soon as with pings.
func (t *Table) EchoMissed(p *Member, since timing.Instant) {
	if !p.OwesAnswer() || since < p.AwaitedSince() {
		p.awaiting, p.stalledFor, p.owesEcho = since, 0, true
	}
	p.Ping()
	t.timeSilence(p)
}

// EchoCameLate takes the answer to a missed echo, and reports whether that ends a silence. It
// counts as the reply to a ping would, so a queue that is filling gets as much time as with pings.
// The pings since then are still to be answered.
func (t *Table) EchoCameLate(p *Member, sent timing.Instant) bool {
	if !p.owesEcho || p.lost || p.away {
		return false
	}
	t.sampleRoundTrip(p, sent)
	t.endSilence(p)
	t.awaitAnswer(p)
	return true
}

// notePing takes a ping from p. The routine ones come about a DaemonPing apart, or further.
func (t *Table) notePing(p *Member) {
	t.hurried = t.hurried || t.clock.Since(p.askedAt) < timing.DaemonPing(t.self.record.Lease)*3/4
	p.askedAt = t.clock.Now()
}

// FlushHurried ends a step. It reports whether a member has pinged sooner than is routine,
// as a watcher does whose echoes are not answered.
func (t *Table) FlushHurried() (hurried bool) {
	hurried, t.hurried = t.hurried, false
	return hurried
}

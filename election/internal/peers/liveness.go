package peers

import (
	"time"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// maxHints bounds the suspicions, and the vouches, in one message.
const maxHints = 16

// heartbeat is the state of our exchange with one member.
type heartbeat struct {
	watched   bool // we are one of its watchers
	echoes    bool // and its kernel answers our heartbeats
	ask       bool // ping it now
	owed      bool // it waits for our reply
	consulted bool // a decision waits for its reply

	pinged       timing.Instant
	awaiting     timing.Instant // the first ping that it has not answered
	owesEcho     bool           // that one was an echo
	stalledFor   time.Duration  // how long this process has stalled since that ping
	silent, away bool
	told         bool // the others know of this silence
	wasLost      bool // during this silence; a medium forgets that when its link goes down

	have        uint64 // the version of our record that it has
	sentVersion uint64
	resendAt    timing.Instant
	resendAfter time.Duration

	suspects, vouches []record.Hint
	transfers         []record.Transfer
	search            record.Search
	found             record.Sighting // our answer to its search
	ballot            *record.Ballot
	vote              *record.Vote
}

// Stalled keeps a stall of this process from being counted against the members.
func (t *Table) Stalled(stall time.Duration) {
	for _, p := range t.others {
		p.stalledFor += stall
	}
}

// Tick times the members' silences, and pings the next in turn.
func (t *Table) Tick() {
	for _, p := range t.others {
		if p.OwesAnswer() && !p.away {
			t.timeSilence(p)
		}
	}
	t.applyTombstones()
	t.callForgotten()
	if len(t.others) == 0 {
		return
	}
	if t.clock.Reached(t.patrolAt) {
		t.patrolAt = t.clock.After(timing.PatrolEvery)
		t.patrol()
		t.forget(t.obsolete)
	}
	if !t.Any((*Member).Echoes) { // or the next echo's step will do
		t.clock.WakeAt(t.patrolAt)
	}
}

func (t *Table) timeSilence(p *Member) {
	since, schedule := p.awaiting.Add(p.stalledFor), t.clock.Heartbeat(p.watched)
	if !p.silent {
		silentAt := since.Add(schedule.Patience)
		if !t.clock.Reached(silentAt) {
			t.clock.WakeAt(silentAt)
			return
		}
		p.silent = true
		t.report(FellSilent, p)
	}
	if !p.told && p.record != nil {
		tellAt := since.Add(schedule.TellAfter())
		t.clock.WakeAt(tellAt)
		if t.clock.Reached(tellAt) {
			p.told = true
			t.Tell(record.Hint{Host: p.id}, func(*Member) bool { return true })
		}
	}
	awayAt := since.Add(schedule.AwayAfter())
	t.clock.WakeAt(awayAt)
	if t.clock.Reached(awayAt) {
		p.away = true
		t.report(WentAway, p)
	}
}

// patrol pings the next present member. Each host starts at a place of its own, so
// that together they cover all members in about one turn.
func (t *Table) patrol() {
	n := len(t.others)
	start := int(t.self.hash % uint64(n))
	for range n {
		t.patrolTurn++
		if p := t.others[(start+t.patrolTurn)%n]; p.Present() {
			if !p.Echoes() && t.clock.Since(p.confirmed) > timing.PatrolSkip {
				p.Ping()
			}
			return
		}
	}
}

// confirm takes p's echo of a message that we sent at the given time. prompt says that
// the echo came in a reply, which is sent at once. One in a ping may be of any age.
func (t *Table) confirm(p *Member, sent timing.Instant, prompt bool) {
	p.confirmed, p.echoTook = sent, t.clock.Since(sent)
	if prompt {
		t.measure(p, sent)
	}
	// On a slow path many pings are on their way at once. While the replies keep coming,
	// p is not silent, however late each of them is.
	if p.OwesAnswer() && (sent >= p.awaiting || prompt) {
		t.endSilence(p)
		if p.watched && sent < p.pinged {
			t.awaitAnswer(p) // so that the pings stay dense, and one loss leaves no gap
		}
	}
	t.report(Answered, p)
}

// measure times a reply.
func (t *Table) measure(p *Member, sent timing.Instant) {
	p.repliedAt = t.clock.Now()
	t.sampleRoundTrip(p, sent)
}

func (t *Table) sampleRoundTrip(p *Member, sent timing.Instant) {
	if p.meter.Add(t.clock, t.clock.Since(sent)) {
		t.report(Slow, p)
	}
}

func (t *Table) endSilence(p *Member) {
	if p.away || p.lost {
		// After a heal the kernel delivers old pings that it had queued. Their answers
		// do end the silence, but ask again for a current one.
		p.Ping()
		t.report(Returned, p)
		if p.record != nil {
			t.report(RanApart, nil)
		}
	}
	if p.lost || p.wasLost {
		// It may not have noticed that clients were sent elsewhere.
		p.suspects = append(p.suspects, record.Hint{Host: p.id})
	}
	if p.silent {
		t.report(SilenceEnded, p)
	}
	p.awaiting, p.owesEcho = timing.Never, false
	p.silent, p.away, p.told, p.wasLost = false, false, false, false
}

// Tell sends a suspicion to the members that it concerns.
func (t *Table) Tell(h record.Hint, concerned func(*Member) bool) {
	for _, p := range t.others {
		canHear := p.id != h.Host && p.Present() && len(p.suspects) < maxHints
		if canHear && concerned(p) {
			p.suspects = append(p.suspects, h)
		}
	}
}

// Retract vouches for a host to the members that were told of it.
func (t *Table) Retract(h record.Hint, concerned func(*Member) bool) {
	for _, p := range t.others {
		if p.id != h.Host && p.Present() && concerned(p) {
			p.Vouch(h)
		}
	}
}

// KernelAnswered notes that a medium has had an answer from p's kernel.
func (t *Table) KernelAnswered(p *Member) {
	if p.away && t.clock.Since(p.kernelAnswered) > timing.OnWireFor {
		t.report(BackOnWire, p)
	}
	p.kernelAnswered = t.clock.Now()
}

// KernelSilent notes that a medium has asked p's kernel in vain. Then p is silent,
// even if our patience with its daemon is not over. Its watchers tell the others.
func (t *Table) KernelSilent(p *Member) {
	p.silent, p.told = true, p.told || !p.watched
	t.awaitAnswer(p)
}

func (t *Table) awaitAnswer(p *Member) {
	if !p.OwesAnswer() {
		p.awaiting, p.stalledFor = t.clock.Now(), 0
	}
}

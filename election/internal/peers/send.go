package peers

import (
	"time"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Envelope is a message and its receiver.
type Envelope struct {
	To      record.HostID
	Message record.Message
}

// Flush ends a step. It returns the messages to send, which are valid until the next step.
func (t *Table) Flush() []Envelope {
	away := 0
	for _, p := range t.others {
		if p.away {
			away++
		}
	}
	for _, p := range t.others {
		t.write(p, away)
		p.ballot = nil
	}
	out := t.outbox
	t.outbox = t.outbox[:0]
	return out
}

// write puts all that is due for p into one message.
func (t *Table) write(p *Member, away int) {
	pingAt := t.pingAt(p, away)
	if ridesOnEcho := p.Echoes() && !p.OwesAnswer(); !ridesOnEcho {
		t.clock.WakeAt(pingAt)
	}
	ping := pingAt != timing.Never && t.clock.Reached(pingAt)

	withRecord := t.recordDue(p)
	if withRecord {
		t.planResend(p)
	}
	if t.lacksRecord(p) {
		t.clock.WakeAt(p.resendAt)
	}

	ask := ping || withRecord || len(p.suspects) > 0
	aboutSearch := p.search.Host.IsValid() || p.found.Search.Host.IsValid()
	if !ask && !p.owed && !aboutSearch && len(p.vouches)+len(p.transfers) == 0 {
		return
	}
	msg := record.Message{
		Echo: p.stamp, EchoOf: p.instance, Version: t.self.version, Have: p.version, Ask: ask,
		Suspects: p.suspects, Vouches: p.vouches, Transfers: p.transfers, Search: p.search, Sighting: p.found,
		Ballot: p.ballot, Vote: p.vote,
	}
	if withRecord {
		msg.Record = t.self.record
	}
	t.send(p.id, msg)
	p.ask, p.owed, p.suspects, p.vouches, p.transfers = false, false, nil, nil, nil
	p.search, p.found, p.vote = record.Search{}, record.Sighting{}, nil
	if ask {
		p.pinged = t.clock.Now()
		t.awaitAnswer(p)
		t.clock.WakeAt(t.pingAt(p, away))
	}
}

// send signs and stamps a message. Stamps rise even within one step.
func (t *Table) send(to record.HostID, msg record.Message) {
	t.stamp = max(t.stamp+1, t.clock.Now())
	msg.From, msg.Instance, msg.Stamp = t.self.id, t.self.instance, time.Duration(t.stamp)
	t.outbox = append(t.outbox, Envelope{to, msg})
}

// pingAt is when p should be pinged next, or Never. away is how many members are away.
func (t *Table) pingAt(p *Member, away int) timing.Instant {
	schedule := t.clock.Heartbeat(p.watched)
	switch {
	case p.ask:
		return t.clock.Now()
	case p.Left():
		return timing.Never
	case p.away:
		return p.pinged.Add(t.clock.AwayPing(away))
	case p.lost || p.silent && !p.watched:
		return p.pinged.Add(schedule.SlowPing())
	case p.silent:
		return p.pinged.Add(schedule.SilentPing())
	case p.OwesAnswer() && !p.watched && t.clock.Crowded():
		return p.pinged.Add(schedule.CrowdRetry())
	case p.OwesAnswer():
		return max(p.awaiting.Add(schedule.FirstRetry()), p.pinged.Add(schedule.Retry()))
	case p.Echoes():
		return p.pinged.Add(timing.DaemonPing(p.record.Lease))
	case p.watched:
		return p.pinged.Add(schedule.Patience)
	}
	return timing.Never
}

// lacksRecord reports whether p is listening, and has not acknowledged our current record.
func (t *Table) lacksRecord(p *Member) bool {
	// With version 0, the goodbye is from an earlier run of its daemon.
	saidGoodbye := p.Left() && p.version != 0
	listening := p.instance != 0 && !p.away && !saidGoodbye
	return listening && p.have < t.self.version
}

func (t *Table) recordDue(p *Member) bool {
	return t.lacksRecord(p) && (p.sentVersion != t.self.version || t.clock.Reached(p.resendAt))
}

func (t *Table) planResend(p *Member) {
	if p.sentVersion != t.self.version {
		p.sentVersion, p.resendAfter = t.self.version, t.clock.FirstResend()
	} else {
		p.resendAfter = t.clock.NextResend(p.resendAfter)
	}
	p.resendAt = t.clock.After(p.resendAfter)
}

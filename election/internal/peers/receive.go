package peers

import (
	"reflect"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Receive takes a message. It reports whether the message is new, and from a
// member that has shaken hands, so that what it asks for should be done.
func (t *Table) Receive(msg *record.Message) (current bool) {
	if msg.From == t.self.id {
		t.stale++
		return false
	}
	echo := t.echoIn(msg)
	p := t.byID[msg.From]
	if p == nil || p.instance != msg.Instance {
		if p = t.shakeHands(p, msg, echo); p == nil {
			return false
		}
	}
	// A large record comes in parts or by stream, and later packets may overtake it.
	if msg.Record != nil && msg.Version > p.version {
		t.learn(p, msg.Record, msg.Version)
	}
	// A vote names its ballot, so it counts in any order.
	if msg.Vote != nil {
		t.listen(News{Kind: Voted, Member: p, Vote: msg.Vote})
	}
	request := t.takeRequest(p, msg)
	if msg.Stamp <= p.stamp {
		if msg.Record == nil && !request {
			t.stale++
		}
		return request
	}
	p.stamp, p.skew = msg.Stamp, t.clock.Since(timing.Instant(msg.Stamp))
	if p.owed = p.owed || msg.Ask; msg.Ask && msg.Ballot == nil {
		t.notePing(p)
	}
	if msg.Version > p.version && p.outdatedAt == timing.Never {
		p.outdatedAt = t.clock.Now()
	}
	if msg.EchoOf == t.self.instance {
		p.have = msg.Have
	}
	if echo > p.confirmed {
		t.confirm(p, echo, !msg.Ask)
	}
	if msg.Version == p.version && echo > p.fresh {
		p.fresh = echo
		if p.consulted {
			p.consulted = false
			t.report(Consulted, p)
		}
	}
	t.takeSearch(p, msg)
	// A ballot that was overtaken must not count: it could give back a vote that a newer one has won.
	if msg.Ballot != nil {
		t.listen(News{Kind: Balloted, Member: p, Ballot: msg.Ballot})
	}
	for _, h := range msg.Suspects {
		t.suspect(p, h)
	}
	for _, h := range msg.Vouches {
		t.listen(News{Kind: Vouched, Hint: h, From: p})
	}
	return true
}

// echoIn is when we sent the message that msg echoes, or Never.
func (t *Table) echoIn(msg *record.Message) timing.Instant {
	if echo := timing.Instant(msg.Echo); msg.EchoOf == t.self.instance && echo <= t.stamp {
		return echo
	}
	return timing.Never
}

// shakeHands handles a message from a daemon that we do not know. Anyone can replay
// such a message, so it counts only if it echoes a recent one of ours. Otherwise we
// send it something to echo, keep no state, and return nil. known is the member that
// we have at its address, if any.
func (t *Table) shakeHands(known *Member, msg *record.Message, echo timing.Instant) *Member {
	if known != nil && known.retired == msg.Instance {
		t.stale++
		return nil
	}
	overtaken := known != nil && echo <= known.confirmed
	if overtaken || echo < t.clock.After(-timing.HandshakeWithin) {
		t.send(msg.From, record.Message{Echo: msg.Stamp, EchoOf: msg.Instance, Ask: true})
		return nil
	}
	p := t.meet(msg.From)
	if p == nil {
		return nil
	}
	if p.instance != 0 {
		t.report(RanApart, nil) // its last run may have held our addresses, unknown to us
	}
	// The old record stands until the new one comes: a restart frees nothing.
	p.retired, p.instance = p.instance, msg.Instance
	p.version, p.have, p.sentVersion, p.outdatedAt = 0, 0, 0, timing.Never
	p.stamp, p.requestStamp = 0, 0
	p.Ping()
	return p
}

func (t *Table) learn(p *Member, r *record.Record, version uint64) {
	old, hadLeft := p.record, p.Left()
	p.record, p.version, p.renamed, p.outdatedAt = r, version, nil, timing.Never
	p.name, p.hash = r.Name, record.HashName(r.Name)
	if len(r.Links) > 0 {
		p.lastLinks = r.Links
	}
	p.owed = true
	if p.Left() {
		p.heartbeat = heartbeat{owed: true, have: p.have}
	}
	t.Merge(r.Tombstones)

	t.report(NewRecord, p)
	first := old == nil
	if first {
		t.newcomer = t.clock.Now()
	}
	// If both hosts have restarted, their last processes may have run apart.
	restarted := t.self.record.Phase == record.Starting && len(t.self.record.Claims) > 0
	if first && (r.Phase != record.Starting || restarted) {
		t.report(RanApart, nil)
	}
	if first || old.Name != r.Name || !reflect.DeepEqual(old.Groups, r.Groups) {
		t.report(NewStanding, p)
	}
	if first || hadLeft != p.Left() || !reflect.DeepEqual(old.Links, r.Links) {
		t.absorbAliases(p)
		t.report(NewLinks, p)
	}
}

// suspect looks at a host that a member misses. We take nobody's word for a loss:
// the member may be the one that is cut off.
func (t *Table) suspect(from *Member, h record.Hint) {
	if h.Host == t.self.id {
		t.report(RanApart, nil)
	}
	p := t.byID[h.Host]
	if p == nil || p.Left() {
		return
	}
	if !p.OwesAnswer() {
		p.Ping()
	}
	if toEveryone := !h.Addr.IsValid(); toEveryone {
		p.told = true
	}
	t.listen(News{Kind: Suspected, Member: p, Hint: h, From: from})
}

// takeRequest reports whether msg has a new request. One that a later packet has only just
// overtaken still counts, so that the command need not repeat it.
func (t *Table) takeRequest(p *Member, msg *record.Message) bool {
	if len(msg.Transfers) == 0 || msg.Stamp <= p.requestStamp {
		return false
	}
	p.requestStamp = msg.Stamp
	return t.clock.Since(timing.Instant(msg.Stamp))-p.skew < t.clock.QuickRoundTrip()
}

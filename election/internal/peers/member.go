package peers

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Member is what this host knows of another. Table.Self is one too, with only an
// id, a name and a record.
type Member struct {
	id         record.HostID
	name       string
	hash       uint64 // of its name
	listed     bool   // in cluster.peers
	remembered bool   // see Remember
	met        timing.Instant

	instance, retired uint64         // the run of its daemon, and the one before
	record            *record.Record // nil until it has sent one
	// lastLinks are from its last record that had any. A host that loses its address uses no link.
	lastLinks  []record.LinkRecord
	version    uint64         // of record
	outdatedAt timing.Instant // when it first spoke of a newer one
	renamed    map[*catalog.Group]*record.GroupRecord

	stamp        time.Duration // its newest
	requestStamp time.Duration // that of its last request
	skew         time.Duration // our clock minus its
	// confirmed is when we sent the newest message that it has echoed. fresh is the
	// same, but only where we held its current record by then.
	confirmed, fresh timing.Instant
	heartbeat

	dead           bool // by memberlist's word
	lost           bool // by a medium's word
	kernelAnswered timing.Instant
	echoedAt       timing.Instant
	askedAt        timing.Instant // when its last ping came

	meter     timing.Meter
	repliedAt timing.Instant // when its last reply came
	echoTook  time.Duration  // from confirmed until that echo came

	sighting record.Sighting
}

// ID is its gossip address.
func (p *Member) ID() record.HostID { return p.id }

// Name is its node.name or, until it has sent a record, its gossip address.
func (p *Member) Name() string { return p.name }

// Hash is that of its name.
func (p *Member) Hash() uint64 { return p.hash }

// Listed reports whether cluster.peers has one of its addresses.
func (p *Member) Listed() bool { return p.listed }

// Instance tells one run of its daemon from the next.
func (p *Member) Instance() uint64 { return p.instance }

// Record is what it last said of itself, or nil.
func (p *Member) Record() *record.Record { return p.record }

// Compare orders members in the same way on every host.
func Compare(a, b *Member) int { return cmp.Or(strings.Compare(a.name, b.name), a.id.Compare(b.id)) }

// Silent reports whether a ping has gone unanswered for longer than our patience.
func (p *Member) Silent() bool { return p.silent }

// Away reports whether it has been silent for a second or so.
func (p *Member) Away() bool { return p.away }

// GivenUp reports whether it is away, and memberlist calls it dead.
func (p *Member) GivenUp() bool { return p.away && p.dead }

// Lost reports whether its kernel no longer answers for addresses that it claims.
func (p *Member) Lost() bool { return p.lost }

// Left reports whether it has said goodbye.
func (p *Member) Left() bool { return p.record != nil && p.record.Phase == record.Left }

// Present members count in placement. A short silence does not change this,
// because only some hosts notice it, and all must compute the same.
func (p *Member) Present() bool {
	gone := p.Left() || p.away || p.lost
	return p.record != nil && !gone
}

// Responsive members are present and not silent.
func (p *Member) Responsive() bool { return p.Present() && !p.silent }

// Watched reports whether this host is one of its watchers.
func (p *Member) Watched() bool { return p.watched }

// Confirmed is when we sent the newest message that it has answered.
func (p *Member) Confirmed() timing.Instant { return p.confirmed }

// RepliedSince reports whether it has answered a message sent since t, and we have
// the record that it had then.
func (p *Member) RepliedSince(t timing.Instant) bool { return p.fresh >= t }

// Pinged is when we last pinged it.
func (p *Member) Pinged() timing.Instant { return p.pinged }

// OwesAnswer reports whether a ping to it is still unanswered.
func (p *Member) OwesAnswer() bool { return p.awaiting != timing.Never }

// AwaitedSince is when the first of those pings was sent, plus this process's stalls since.
func (p *Member) AwaitedSince() timing.Instant { return p.awaiting.Add(p.stalledFor) }

// KernelAnsweredAt is when a medium last had an answer from its kernel.
func (p *Member) KernelAnsweredAt() timing.Instant { return p.kernelAnswered }

// RepliedAt is when its last reply came, however old the ping was.
func (p *Member) RepliedAt() timing.Instant { return p.repliedAt }

// EchoTook is how long its last echo took, in a reply or in a ping. The round trip was no longer.
func (p *Member) EchoTook() time.Duration { return p.echoTook }

// RoundTrip is how long its answers take.
func (p *Member) RoundTrip() time.Duration { return p.meter.RoundTrip() }

// LastRoundTrip is how long its last reply took.
func (p *Member) LastRoundTrip() time.Duration { return p.meter.Last() }

// OurTime converts a reading of its clock.
func (p *Member) OurTime(theirs time.Duration) timing.Instant { return timing.Instant(theirs + p.skew) }

// Standing finds its record for g: under the same name or, while files differ,
// under another that shares an address with g. It is nil if there is none.
func (p *Member) Standing(g *catalog.Group) *record.GroupRecord {
	if p.record == nil {
		return nil
	}
	// With the same file, it is in the same place.
	if groups := p.record.Groups; g.Index < len(groups) && groups[g.Index].Name == g.Name {
		return &groups[g.Index]
	}
	if r := p.record.Group(g.Name); r != nil {
		return r
	}
	// With many groups, the search by address is too slow to repeat for each decision.
	r, ok := p.renamed[g]
	if !ok {
		r = p.StandingFor(g.Addrs)
		if p.renamed == nil {
			p.renamed = map[*catalog.Group]*record.GroupRecord{}
		}
		p.renamed[g] = r
	}
	return r
}

// StandingFor finds its record for the first group that has one of addrs, or nil.
func (p *Member) StandingFor(addrs record.Set) *record.GroupRecord {
	if p.record == nil {
		return nil
	}
	for i := range p.record.Groups {
		if r := &p.record.Groups[i]; record.ListsAny(r, addrs) {
			return r
		}
	}
	return nil
}

// Ping has it pinged in this step.
func (p *Member) Ping() { p.ask = true }

// Consult asks for a reply that is newer than since, unless we have one. The
// reply is reported as Consulted.
func (p *Member) Consult(since timing.Instant) {
	if p.RepliedSince(since) {
		return
	}
	p.consulted = true
	if !p.OwesAnswer() && !p.Left() {
		p.Ping()
	}
}

// Watch says whether this host is one of its watchers, who ping it all the time.
func (p *Member) Watch(on bool) { p.watched = on }

// Remember says whether it stays a member however long it is silent.
func (p *Member) Remember(on bool) { p.remembered = on }

// CountAsLost says whether placement is to do without it.
func (p *Member) CountAsLost(lost bool) {
	p.lost = lost
	p.wasLost = p.wasLost || lost && p.silent
}

// Vouch tells it that a host which it misses has answered us.
func (p *Member) Vouch(h record.Hint) {
	if len(p.vouches) < maxHints {
		p.vouches = append(p.vouches, h)
	}
}

// Request asks it to hand addresses over.
func (p *Member) Request(t record.Transfer) { p.transfers = append(p.transfers, t) }

// AttachBallot puts a ballot into this step's message to it, if there is one.
func (p *Member) AttachBallot(b *record.Ballot) { p.ballot = b }

// SendVote answers its ballot in this step.
func (p *Member) SendVote(v *record.Vote) { p.vote, p.owed = v, true }

// sameMachine reports whether two members with records are one host on two gossip addresses.
func sameMachine(p, q *Member) bool {
	return p.record.Name == q.record.Name && slices.ContainsFunc(p.lastLinks, func(l record.LinkRecord) bool {
		return slices.ContainsFunc(l.MACs, q.record.HasMAC)
	})
}

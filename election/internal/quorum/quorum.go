// Package quorum keeps two hosts from ever serving one address. The claims still choose who
// should hold it. That host then serves only while a majority of the voters grants it.
//
// A daemon can pause at any moment, so the kernel must enforce the deadline, and the order of a
// round matters:
//
//  1. The host starts a ticket: a timer in its kernel that nothing can extend.
//  2. It sends a ballot to each voter. A voter that grants it promises to grant no other host
//     for a little longer than a ticket lasts.
//  3. With a majority, it points the address's gate at that ticket.
//
// Each promise begins after the ticket, and so ends after it. Any two majorities share a voter.
// So no other host can open its gate before this one has shut, and a pause can only shorten the
// time that a host serves. A host gives its votes back early only after its gate has shut.
//
//	roll.go      who the voters are, and which members cannot be fenced
//	voter.go     this host's promises to others
//	grants.go    this host's own addresses, from the first ballot until the gate is gone
//	rounds.go    the three steps above
//	waits.go     what a change of voters, a restart and a stop wait for
//	orders.go    what the kernel is told, and what passes to the next process
package quorum

import (
	"iter"
	"net/netip"
	"reflect"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
	"vipd/election/internal/life"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Parts are the rest of the election, as the quorum uses it.
type Parts struct {
	Clock    *timing.Clock
	Catalog  *catalog.Catalog
	Peers    *peers.Table
	Life     *life.Life
	Standing Standing
}

// Standing takes the reason why this host may not serve a group. The zero Reason lifts it.
type Standing interface {
	QuorumSays(group string, why record.Reason)
}

// Claims are this host's claims.
type Claims interface {
	// Fenced yields the claims that need votes, in order.
	Fenced() iter.Seq2[netip.Addr, record.ClaimState]
	// Ungated yields the addresses that the kernel has from before their group had a quorum.
	Ungated() iter.Seq[netip.Addr]
	// Revoke gives up a claim that needs votes, at once.
	Revoke(a netip.Addr, why record.Cause)
	// GateRefused does so because the kernel cannot fence it.
	GateRefused(a netip.Addr, text string)
	// Reconsider asks for a new decision.
	Reconsider()
}

// Quorum is this host's part, as a voter and as a holder.
type Quorum struct {
	Parts
	claims Claims

	roll   roll
	voter  voter
	grants []*grant // sorted by address
	rounds rounds
	waits  waits
	orders []Order

	published *record.Voting
}

// New starts from the last process's ledger, or with none.
func New(parts Parts, ledger *Ledger) *Quorum {
	q := &Quorum{Parts: parts}
	q.voter = newVoter(parts.Clock, ledger, q.sendVote)
	// A vote for an earlier process must not count for this one.
	q.rounds.serial = record.Mix(parts.Peers.Self().Instance()) >> 8
	return q
}

// Begin joins the quorum to the claims, and takes over what an earlier process left. It returns the
// addresses that are fenced. The claims must adopt theirs before the first step.
func (q *Quorum) Begin(claims Claims, gates []Gate, leases []lease.Lease) record.Set {
	q.claims = claims
	// An address may have lost its gate while no daemon ran. It is given up as if the gate had
	// shut, which also gives back the votes that the last process had.
	for _, l := range leases {
		if e := q.Catalog.Find(l.Prefix.Addr()); e != nil && e.Group != nil && e.Group.Quorum {
			q.ask(e.Addr).phase = open
		}
	}
	for _, left := range gates {
		g := q.ask(left.Addr)
		g.phase, g.until = open, q.Clock.After(left.Left)
	}
	return record.NewSet(addrsOf(q.grants)...)
}

// unused keeps the quorum from costing anything where the file has none.
func (q *Quorum) unused() bool {
	return len(q.roll.list) == 0 && len(q.grants) == 0 && q.published == nil
}

// Configured follows new settings in the catalog.
func (q *Quorum) Configured() {
	q.voter.voteAs(q.Peers.Self().Name(), q.Peers.Self().ID())
	if changed := q.roll.configure(q.Catalog.Settings().Voters); changed {
		q.votersChanged()
	}
}

// Hear takes news of the members.
func (q *Quorum) Hear(n peers.News) {
	switch n.Kind {
	case peers.NewRecord, peers.Forgotten, peers.WentAway, peers.Returned:
		q.roll.outdated = true
	case peers.Balloted:
		q.takeBallot(n.Member, n.Ballot)
	case peers.Voted:
		q.takeVote(n.Member, n.Vote)
	}
}

// Observe runs the timers whose results the decision needs.
func (q *Quorum) Observe() {
	if q.unused() {
		return
	}
	if q.roll.outdated {
		q.roll.call(q.Peers)
		q.judgeGroups()
	}
	for _, host := range q.voter.tick() {
		// Its daemon has stopped asking. Its watchers may not have pinged it for a second.
		if p := q.Peers.Find(host); p != nil && !p.OwesAnswer() && !p.Left() {
			p.Ping()
		}
	}
	q.timeGrants()
	q.timeWaits()
	if now := q.voting(); !reflect.DeepEqual(now, q.published) {
		q.published = now
		q.claims.Reconsider() // to publish it
	}
}

// Act begins a round, and sends the ballots, as far as that is due.
func (q *Quorum) Act() {
	if q.unused() {
		return
	}
	q.beginRound()
	q.sendBallots()
}

// Flush ends a step, and returns its orders.
func (q *Quorum) Flush() []Order {
	out := q.orders
	q.orders = nil
	return out
}

func (q *Quorum) order(o Order) {
	if len(o.Addrs) > 0 {
		q.orders = append(q.orders, o)
	}
}

// Done takes the kernel's answer to an order. failure is empty if it worked.
func (q *Quorum) Done(o Order, failure string) {
	switch o.Step {
	case Start:
		q.ticketsStarted(o, failure)
	case Open:
		q.gatesOpened(o, failure)
	case Close:
		q.gatesClosed(o.Addrs)
	case Drop:
		q.gatesDropped(o.Addrs)
	}
}

// Voting is for this host's record.
func (q *Quorum) Voting() *record.Voting { return q.published }

func (q *Quorum) voting() *record.Voting {
	if len(q.roll.list) == 0 {
		return nil
	}
	return &record.Voting{Voters: q.roll.list, Fence: q.Catalog.Settings().Fence, Waiting: q.voter.waiting(), Backers: q.backers()}
}

// Ledger is for the next process.
func (q *Quorum) Ledger() Ledger { return q.voter.ledger() }

// takeBallot lets the voter judge p's ballot. Under a list whose majorities need not meet those of
// ours, p gets nothing.
func (q *Quorum) takeBallot(p *peers.Member, b *record.Ballot) {
	if len(q.roll.list) == 0 {
		return
	}
	sameList := b.Voters == q.roll.hash
	if theirs := votersOf(p.Record()); sameList || b.Voters == hashOf(theirs) && compatible(q.roll.list, theirs) {
		q.voter.hear(p.ID(), *b)
	} else {
		q.sendVote(p.ID(), record.Vote{Serial: b.Serial})
	}
}

func (q *Quorum) sendVote(to record.HostID, v record.Vote) {
	if self := q.Peers.Self(); to == self.ID() {
		q.takeVote(self, &v)
	} else if p := q.Peers.Find(to); p != nil {
		p.SendVote(&v)
	}
}

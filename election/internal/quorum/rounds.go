package quorum

import (
	"slices"
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// rounds are this host's requests for votes.
type rounds struct {
	serial   uint64 // of the last one
	next     timing.Instant
	starting *round   // the kernel has yet to start its tickets
	running  []*round // on a slow network, votes for several are on their way

	// The newest ballot, and where each voter is with it.
	ballot   record.Ballot
	balloted timing.Instant
	sent     map[*peers.Member]timing.Instant
	answered map[*peers.Member]bool

	backing map[*peers.Member]timing.Instant // until when each voter's last full vote lasts
}

// round is one ticket for each address, and the votes for them.
type round struct {
	serial uint64
	length time.Duration
	end    timing.Instant // the tickets last at least that long
	grants []*grant
	votes  map[*peers.Member]*record.Vote
}

// beginRound is step 1.
func (q *Quorum) beginRound() {
	rs, fence := &q.rounds, q.Catalog.Settings().Fence
	if rs.starting != nil || len(q.roll.list) == 0 || !slices.ContainsFunc(q.grants, (*grant).wanted) {
		return
	}
	if q.Clock.Reached(rs.next) {
		length := fence
		if q.Life.Restarting() {
			length = timing.LongestFence
		}
		rs.serial, rs.next = rs.serial+1, q.Clock.After(timing.BallotEvery(fence))
		rs.starting = &round{rs.serial, length, q.Clock.After(length), q.where((*grant).wanted), map[*peers.Member]*record.Vote{}}
		q.order(Order{Step: Start, Addrs: addrsOf(rs.starting.grants), Serial: rs.serial, For: length})
	}
	q.Clock.WakeAt(rs.next)
}

// ticketsStarted leads to step 2. No ballot may leave before this.
func (q *Quorum) ticketsStarted(o Order, failure string) {
	rs := &q.rounds
	r := rs.starting
	rs.starting = nil
	if failure != "" {
		for _, g := range r.grants {
			if g.phase == asking { // an open gate has time for further tries
				q.claims.GateRefused(g.addr, failure)
			}
		}
		return
	}
	rs.running = append(slices.DeleteFunc(rs.running, func(r *round) bool { return q.Clock.Reached(r.end) }), r)
	q.newBallot(o.Serial, o.For)
}

// giveBack follows the closing of gates. The newest ballot is sent again without their addresses.
func (q *Quorum) giveBack() { q.newBallot(q.rounds.ballot.Serial, q.rounds.ballot.For) }

func (q *Quorum) newBallot(serial uint64, length time.Duration) {
	rs := &q.rounds
	rs.ballot, rs.balloted = record.Ballot{Serial: serial, For: length}, q.Clock.Now()
	rs.sent, rs.answered = map[*peers.Member]timing.Instant{}, map[*peers.Member]bool{}
}

// sendBallots repeats the newest ballot until each voter has answered it.
func (q *Quorum) sendBallots() {
	rs, fence := &q.rounds, q.Catalog.Settings().Fence
	if q.Clock.Since(rs.balloted) > timing.LongestFence {
		return
	}
	for _, s := range q.roll.seats {
		p := s.member
		sent, repeats := rs.sent[p]
		canVote := p != nil && s.state != NotVoting
		askedEnough := rs.answered[p] || repeats && !s.answers()
		if !canVote || askedEnough {
			continue
		}
		due := q.Clock.Reached(sent.Add(timing.BallotAgain(fence)))
		if due {
			rs.sent[p] = q.Clock.Now()
		}
		if q.sendBallot(p, due); !rs.answered[p] {
			q.Clock.WakeAt(rs.sent[p].Add(timing.BallotAgain(fence)))
		}
	}
}

// sendBallot sends it as a ping if it is due. Otherwise it goes with any other message, which
// might overtake the last ballot and so void it.
func (q *Quorum) sendBallot(p *peers.Member, due bool) {
	b := q.rounds.ballot
	b.Addrs, b.Voters = record.NewSet(addrsOf(q.where((*grant).needsVotes))...), q.roll.hash
	switch self := p == q.Peers.Self(); {
	case self && due:
		q.takeBallot(p, &b)
	case due:
		p.Ping()
		p.AttachBallot(&b)
	case !self:
		p.AttachBallot(&b)
	}
}

func (q *Quorum) takeVote(p *peers.Member, v *record.Vote) {
	rs := &q.rounds
	if rs.answered != nil && v.Serial == rs.ballot.Serial && q.final(v) {
		rs.answered[p] = true
	}
	i := slices.IndexFunc(rs.running, func(r *round) bool { return r.serial == v.Serial })
	if i < 0 || q.Clock.Reached(rs.running[i].end) {
		return
	}
	r := rs.running[i]
	if earlier := r.votes[p]; earlier != nil && earlier.Granted.Len() > v.Granted.Len() {
		return
	}
	r.votes[p] = v
	q.noteBacker(r, p)
	q.count(r)
}

// final reports whether a ballot need not be repeated after this vote. The vote may be from before
// its voter heard that a gate has shut. Or a further vote is to follow, and that could get lost.
func (q *Quorum) final(v *record.Vote) bool {
	for a := range v.Granted.All() {
		if g := q.find(a); g == nil || !g.needsVotes() {
			return false
		}
	}
	return !slices.ContainsFunc(q.grants, func(g *grant) bool { return g.phase == asking && v.Taken.Contains(g.addr) })
}

// count is step 3.
func (q *Quorum) count(r *round) {
	var won, kept []*grant
	for _, g := range r.grants {
		if !g.wanted() || g.serial >= r.serial {
			continue
		}
		granted, taken := q.tally(r, g)
		switch {
		case granted >= q.roll.needed() && g.first == 0:
			g.first, g.serial, won = r.serial, r.serial, append(won, g)
		case granted >= q.roll.needed():
			g.serial, kept = r.serial, append(kept, g)
		case granted > 0 && taken > 0 && g.contested == timing.Never:
			g.contested = q.Clock.Now()
		}
	}
	// An order fails whole if one of its gates has shut, so new gates get their own.
	q.order(Order{Step: Open, Addrs: addrsOf(kept), Serial: r.serial})
	q.order(Order{Step: Open, Addrs: addrsOf(won), Serial: r.serial})
}

func (q *Quorum) tally(r *round, g *grant) (granted, taken int) {
	for _, s := range q.roll.seats {
		switch v := r.votes[s.member]; {
		case v == nil:
		case v.Granted.Contains(g.addr):
			granted++
		case v.Taken.Contains(g.addr):
			taken++
		}
	}
	return granted, taken
}

func (q *Quorum) gatesOpened(o Order, failure string) {
	end := timing.Never // of a round that is long over
	if i := slices.IndexFunc(q.rounds.running, func(r *round) bool { return r.serial == o.Serial }); i >= 0 {
		end = q.rounds.running[i].end
	}
	for _, a := range o.Addrs {
		switch g := q.find(a); {
		case !g.wanted():
		case failure != "" && g.first == o.Serial && !q.Clock.Reached(end):
			q.claims.GateRefused(a, failure)
		case failure != "" || q.Clock.Reached(end):
			q.revoke(g)
		case g.phase == asking:
			g.phase, g.until = open, end
			q.claims.Reconsider()
		default:
			g.until = end
		}
	}
}

func (q *Quorum) noteBacker(r *round, p *peers.Member) {
	rs, granted := &q.rounds, r.votes[p].Granted
	if len(granted) == 0 || slices.ContainsFunc(r.grants, func(g *grant) bool { return g.phase == open && !granted.Contains(g.addr) }) {
		return
	}
	backing := map[*peers.Member]timing.Instant{p: r.end}
	for _, s := range q.roll.seats {
		backing[s.member] = max(backing[s.member], rs.backing[s.member])
	}
	rs.backing = backing
}

// backers are the voters that grant this host all that it serves.
func (q *Quorum) backers() (names []string) {
	if !slices.ContainsFunc(q.grants, func(g *grant) bool { return g.phase == open }) {
		return nil
	}
	for _, s := range q.roll.seats {
		if !q.Clock.Reached(q.rounds.backing[s.member]) {
			names = append(names, s.name)
		}
	}
	return names
}

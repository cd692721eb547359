package quorum

import (
	"fmt"
	"slices"
	"strings"

	"vipd/election/internal/catalog"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
)

// roll is cluster.voters, and the member behind each entry.
type roll struct {
	list []string
	hash uint64

	outdated bool
	seats    []seat
	unfenced []Unfenced
}

type seat struct {
	name   string
	member *peers.Member // nil unless exactly one has that name or address
	state  VoterState
}

// answers reports whether ballots are worth sending to the voter, and whether it counts as within reach.
func (s seat) answers() bool { return s.state == Ready || s.state == Waiting }

func hashOf(list []string) uint64 { return record.HashName(strings.Join(list, " ")) }

// votersOf is the list in a record, which may be nil.
func votersOf(r *record.Record) []string {
	if r == nil || r.Voting == nil {
		return nil
	}
	return r.Voting.Voters
}

// compatible reports whether every majority of one list meets every majority of the other. That is so
// if they are the same, or if one has a single voter more.
func compatible(a, b []string) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	onlyInShorter := func(name string) bool { return !slices.Contains(b, name) }
	return len(a) > 0 && len(b)-len(a) <= 1 && !slices.ContainsFunc(a, onlyInShorter)
}

// configure reports whether one list has replaced another.
func (r *roll) configure(list []string) (changed bool) {
	changed = len(r.list) > 0 && !slices.Equal(r.list, list)
	r.list, r.hash, r.outdated = list, hashOf(list), true
	return changed
}

func (r *roll) needed() int { return len(r.list)/2 + 1 }

// counts reports whether p's vote does. A host that is listed twice, by name and by address, has one vote.
func (r *roll) counts(p *peers.Member) bool {
	return slices.ContainsFunc(r.seats, func(s seat) bool { return s.member == p })
}

// call finds the member for each entry.
func (r *roll) call(table *peers.Table) {
	r.outdated, r.seats = false, make([]seat, len(r.list))
	for i, name := range r.list {
		var found []*peers.Member
		left := false
		for _, p := range append([]*peers.Member{table.Self()}, table.Others()...) {
			named := strings.EqualFold(p.Name(), name) || p.ID().Addr().String() == name
			switch {
			case !named:
			case p != table.Self() && (p.Record() == nil || p.Left()):
				left = true
			default:
				found = append(found, p)
			}
		}
		switch s := &r.seats[i]; {
		case len(found) > 1:
			*s = seat{name: name, state: Ambiguous}
		case len(found) == 1 && !r.counts(found[0]):
			*s = seat{name, found[0], r.stateOf(found[0], found[0] == table.Self())}
		case len(found) == 1:
			*s = seat{name: name, state: Ambiguous}
		case left:
			*s = seat{name: name, state: Absent}
		default:
			*s = seat{name: name, state: Unknown}
		}
	}
}

func (r *roll) stateOf(p *peers.Member, self bool) VoterState {
	switch voting := p.Record().Voting; {
	case self:
		return Ready // View knows whether it waits
	case p.Away():
		return Absent
	case voting == nil:
		return NotVoting
	case !compatible(r.list, voting.Voters):
		return OtherList
	case voting.Waiting:
		return Waiting
	}
	return Ready
}

// judgeGroups tells the standing where this host may not serve, and gives up what it has beside a
// member that cannot be fenced.
func (q *Quorum) judgeGroups() {
	q.roll.unfenced = nil
	for _, g := range q.Catalog.Groups() {
		if !g.Quorum {
			continue
		}
		why := q.roll.shortfall()
		if beside := q.findUnfenced(g); beside != "" {
			why = record.Reason{Code: record.UnfencedHost, Detail: beside}
			for a := range g.Addrs.All() {
				q.claims.Revoke(a, record.Cause(record.UnfencedHost))
			}
		}
		q.Standing.QuorumSays(g.Name, why)
	}
	for _, p := range q.Peers.Others() {
		p.Remember(slices.ContainsFunc(q.roll.unfenced, func(u Unfenced) bool { return u.Host == p.ID() }))
	}
}

// shortfall says why this host could not win a vote. A voter that waits counts, so that all hosts
// are candidates by the time that it votes, and the best of them is asking.
func (r *roll) shortfall() record.Reason {
	reached := 0
	for _, s := range r.seats {
		if s.answers() {
			reached++
		}
	}
	if reached >= r.needed() {
		return record.Reason{}
	}
	return record.Reason{Code: record.NoQuorum, Detail: fmt.Sprintf("it reaches %d of %d voters, and needs %d", reached, len(r.list), r.needed())}
}

var flawTexts = map[Flaw]string{
	OldRelease:  "whose vipd is too old for a quorum",
	NoQuorumKey: "whose file has no quorum for the group",
	OtherVoters: "whose file has other voters",
}

// findUnfenced lists the members that could serve g with no vote that counts here, and describes the
// first. One that is silent still counts: it may be serving on the other side of a split.
func (q *Quorum) findUnfenced(g *catalog.Group) (first string) {
	for _, p := range q.Peers.Others() {
		if p.Record() == nil || p.Left() {
			continue
		}
		if flaw := q.roll.flawOf(p.Record(), g.Addrs); flaw != "" {
			q.roll.unfenced = append(q.roll.unfenced, Unfenced{g.Name, p.ID(), flaw})
			if first == "" {
				first = p.Name() + ", " + flawTexts[flaw]
			}
		}
	}
	return first
}

// flawOf judges a member by what it has of addrs, and by what it may take.
func (r *roll) flawOf(member *record.Record, addrs record.Set) Flaw {
	var withVotes, without bool
	note := func(fenced bool) { withVotes, without = withVotes || fenced, without || !fenced }
	for _, c := range member.Claims {
		if record.Firm(c.State) && c.Addrs.Overlaps(addrs) {
			note(c.Fenced)
		}
	}
	for i := range member.Groups {
		g := &member.Groups[i]
		if mayTake := !member.Drained && g.Reason.Code != record.NotSelected; mayTake && record.ListsAny(g, addrs) {
			note(g.Quorum)
		}
	}
	switch {
	case without && !member.Bids:
		return OldRelease
	case without:
		return NoQuorumKey
	case withVotes && !compatible(r.list, votersOf(member)):
		return OtherVoters
	}
	return ""
}

// View shows the voters.
func (q *Quorum) View() View {
	if len(q.roll.list) == 0 {
		return View{}
	}
	v := View{Needed: q.roll.needed(), Unfenced: q.roll.unfenced}
	for _, s := range q.roll.seats {
		voter := VoterView{Name: s.name, State: s.state}
		if s.member != nil {
			voter.Host = s.member.ID()
		}
		if s.member == q.Peers.Self() && q.voter.waiting() {
			voter.State = Waiting
		}
		v.Voters = append(v.Voters, voter)
	}
	return v
}

package quorum

import (
	"maps"
	"net/netip"
	"slices"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// voter promises each address to at most one host at a time. Every host with a list of voters has
// one. Whether its vote counts is for the host that asks to say.
type voter struct {
	clock *timing.Clock
	reply func(record.HostID, record.Vote)

	name string
	id   record.HostID
	// votesFrom is when every promise has ended that was made in its name, and that it does not know.
	votesFrom timing.Instant
	promises  map[netip.Addr]promise
	// unmet are the ballots that could not be granted whole. They are sorted by host, so that all
	// voters prefer the same one when an address comes free.
	unmet []*request
	due   timing.Timer
}

type promise struct {
	to    record.HostID
	until timing.Instant
}

// request is a ballot that this voter has heard.
type request struct {
	record.Ballot
	from    record.HostID
	heard   timing.Instant
	granted int // addresses, in the last vote
}

func newVoter(clock *timing.Clock, ledger *Ledger, reply func(record.HostID, record.Vote)) voter {
	v := voter{clock: clock, reply: reply, promises: map[netip.Addr]promise{}}
	if ledger == nil {
		return v
	}
	v.name, v.id, v.votesFrom = ledger.Name, ledger.Host, clock.After(ledger.Wait)
	for _, p := range ledger.Promises {
		for _, a := range p.Addrs {
			v.promises[a] = promise{p.To, clock.After(p.For)}
		}
	}
	return v
}

// voteAs takes this host's name and address. If either is new to the voter, an earlier process or
// another host may have made promises under it, so it waits.
func (v *voter) voteAs(name string, id record.HostID) {
	if name != v.name || id != v.id {
		v.name, v.id, v.votesFrom = name, id, v.clock.After(timing.Promise(timing.LongestFence))
		v.due.At(v.votesFrom)
	}
}

func (v *voter) waiting() bool { return !v.clock.Reached(v.votesFrom) }

// hear answers a host's newest ballot.
func (v *voter) hear(from record.HostID, b record.Ballot) {
	before := len(v.promises)
	maps.DeleteFunc(v.promises, func(a netip.Addr, p promise) bool { return p.to == from && !b.Addrs.Contains(a) })
	if givenBack := len(v.promises) < before; givenBack {
		v.due.At(v.clock.Now())
		v.clock.WakeNow()
	}

	r := &request{Ballot: b, from: from, heard: v.clock.Now()}
	i, replaces := slices.BinarySearchFunc(v.unmet, from, func(r *request, id record.HostID) int { return r.from.Compare(id) })
	if replaces {
		v.unmet = slices.Delete(v.unmet, i, i+1)
	}
	vote := v.grant(r)
	if !r.met() {
		v.unmet = slices.Insert(v.unmet, i, r)
	}
	v.reply(from, vote)
}

func (r *request) met() bool { return r.granted == r.Addrs.Len() }

// grant promises what it can of r.
func (v *voter) grant(r *request) record.Vote {
	vote := record.Vote{Serial: r.Serial}
	if v.waiting() || r.For > timing.LongestFence {
		return vote
	}
	until := r.heard.Add(timing.Promise(r.For))
	for a := range r.Addrs.All() {
		p := v.promises[a]
		if p.to != r.from && !v.clock.Reached(p.until) {
			vote.Taken = record.Append(vote.Taken, a)
			continue
		}
		v.promises[a] = promise{r.from, max(p.until, until)}
		vote.Granted = record.Append(vote.Granted, a)
	}
	v.due.At(until)
	r.granted = vote.Granted.Len()
	return vote
}

// tick ends the promises that have run out, and grants what has come free. It returns the hosts
// that have let a promise run out.
func (v *voter) tick() (lapsed []record.HostID) {
	if v.due.Expired(v.clock.Now()) {
		v.due.Clear(v.clock.Now())
		lapsed = v.endPromises()
		v.retryUnmet()
		if v.waiting() {
			v.due.At(v.votesFrom)
		}
	}
	v.clock.WakeAt(v.due.Deadline())
	return lapsed
}

func (v *voter) endPromises() (lapsed []record.HostID) {
	for a, p := range v.promises {
		if !v.clock.Reached(p.until) {
			v.due.At(p.until)
			continue
		}
		if delete(v.promises, a); !slices.Contains(lapsed, p.to) {
			lapsed = append(lapsed, p.to)
		}
	}
	return lapsed
}

// retryUnmet saves a successor the wait for its next round. A host that still wants an address has
// sent a newer ballot within half a ticket.
func (v *voter) retryUnmet() {
	v.unmet = slices.DeleteFunc(v.unmet, func(r *request) bool { return v.clock.Since(r.heard) > r.For/2 })
	for _, r := range v.unmet {
		before := r.granted
		if vote := v.grant(r); r.granted > before {
			v.reply(r.from, vote)
		}
	}
	v.unmet = slices.DeleteFunc(v.unmet, (*request).met)
}

func (v *voter) ledger() Ledger {
	now := v.clock.Now()
	ledger, index := Ledger{Name: v.name, Host: v.id, Wait: max(v.votesFrom.Sub(now), 0)}, map[promise]int{}
	for _, a := range slices.SortedFunc(maps.Keys(v.promises), netip.Addr.Compare) {
		p := v.promises[a]
		i, listed := index[p]
		if !listed {
			i, index[p] = len(ledger.Promises), len(ledger.Promises)
			ledger.Promises = append(ledger.Promises, Promise{To: p.to, For: max(p.until.Sub(now), 0)})
		}
		ledger.Promises[i].Addrs = append(ledger.Promises[i].Addrs, a)
	}
	return ledger
}

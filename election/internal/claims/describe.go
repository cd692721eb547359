package claims

import (
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Records are this host's claims, for its record. Those that are alike share an entry.
func (c *Claims) Records() []record.Claim {
	var out []record.Claim
	index := map[likeness]int{}
	var last likeness
	var at int
	for _, s := range c.slots {
		if s.claim == nil {
			continue
		}
		if like := s.claim.likeness(s.entry); like != last {
			i, ok := index[like]
			if !ok {
				i, index[like], out = len(out), len(out), append(out, like.record(s.claim.reported))
			}
			last, at = like, i
		}
		out[at].Addrs = record.Append(out[at].Addrs, s.addr)
	}
	return out
}

// likeness is what claims must have in common to share an entry of the record.
type likeness struct {
	state      record.ClaimState
	batch      *batch
	counter    uint64
	generation uint64
	pinned     bool
	fenced     bool
	site       medium.Site
	successor  *peers.Member
	why        record.Cause
	failedAt   timing.Instant
	blocker    medium.Blocker
}

func (cl *claim) likeness(e *catalog.Entry) likeness {
	like := likeness{state: cl.state, batch: cl.batch, counter: cl.counter(), pinned: cl.pinned, fenced: cl.fenced, site: cl.site}
	like.generation = cl.medium.Generation(e)
	switch cl.state {
	case record.Leaving:
		like.successor, like.why, like.failedAt = cl.departure.successor, cl.departure.why, cl.departure.failedAt
	case record.Blocked:
		like.blocker = cl.blocker
	}
	return like
}

func (l likeness) record(acquired bool) record.Claim {
	b := l.batch
	r := record.Claim{State: l.state, Counter: l.counter, Link: l.site.Name(), Why: l.why, Cause: b.cause, From: b.from, Pinned: l.pinned}
	r.Generation, r.Fenced = l.generation, l.fenced
	l.blocker.Describe(&r)
	if l.successor != nil {
		r.To, r.FailedAt = l.successor.ID(), time.Duration(l.failedAt)
	}
	if acquired {
		r.Since, r.Took = time.Duration(b.since), b.since.Sub(b.began)
	}
	return r
}

// Status is what this host knows of one address.
type Status struct {
	Hold
	Holders     []*peers.Member // all of them, in mode anycast
	Vacant      time.Duration   // how long it has had no holder
	RecentMoves int             // within timing.MovesWindow, that no operator asked for
	// Moving says that some host is probing for it, adding it or handing it over.
	Moving bool
	// Own is this host's claim, if any, and Binding is where that claim puts it.
	Own     record.ClaimState
	Binding lease.Binding
	// Located is the link on which this host would hold it, or 0.
	Located int
	// Barred says why no host takes it, by the word of BarredBy.
	Barred   record.Reason
	BarredBy *peers.Member
	Blocker  medium.Blocker
}

// Hold is who serves an address, and how it got it.
type Hold struct {
	Holder     *peers.Member // or nil
	Cause      record.Cause
	From       string
	Age, Took  time.Duration
	Pinned     bool // an operator moved it there
	Generation uint64
}

// Status describes e.
func (c *Claims) Status(e *catalog.Entry) Status {
	s := c.byEntry.Get(e)
	st := Status{Hold: c.hold(s), Own: s.state(), Barred: s.barred, BarredBy: s.barredBy, Located: s.location.Binding.Link}
	st.Holders, st.RecentMoves = c.holders(s), len(s.history.moves.recent(c.Clock.Now()))
	if st.Holder == nil {
		st.Vacant = s.history.vacantFor(c.Clock.Now())
	}
	if s.best.exists() {
		st.Moving, st.Blocker = !atRest(s.best.State) || s.claimed() || s.leaving, medium.BlockerOf(s.best.Claim)
	}
	if s.claimed() {
		st.Moving, st.Binding = st.Moving || !atRest(st.Own), s.claim.term.Binding
	}
	if st.Own == record.Blocked {
		st.Blocker = s.claim.blocker
	}
	return st
}

// hold looks only at claims that serve: a holder does so until its successor has advertised.
func (c *Claims) hold(s *slot) Hold {
	theirs, ours := s.server, record.Serving(s.state()) && c.ownStrength(s).beats(s.server.strength())
	if s.inMode(record.Anycast) {
		theirs, ours = s.firstSharer(), s.state() == record.Held
	}
	if ours {
		b := s.claim.batch
		return Hold{c.Peers.Self(), b.cause, b.from, c.Clock.Since(b.since), b.since.Sub(b.began), s.claim.pinned, s.claim.medium.Generation(s.entry)}
	}
	if !theirs.exists() {
		return Hold{}
	}
	return Hold{theirs.by, theirs.Cause, theirs.From, max(c.Clock.Since(theirs.by.OurTime(theirs.Since)), 0), theirs.Took, theirs.Pinned, theirs.Generation}
}

package claims

import (
	"slices"

	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// rival is another member's firm claim on an address that this host has too.
type rival struct {
	member   *peers.Member
	instance uint64
	counter  uint64
	since    timing.Instant
	planned  bool // it is handing the address to us
}

// review checks each of our claims against the records.
func (c *Claims) review() {
	moves := c.gatherMoves()
	var readvertise, undisputed []*slot
	for _, s := range c.slots {
		switch cl := s.claim; {
		case cl == nil || cl.state == record.Removing:
		case !s.barred.IsZero():
			c.release(s, record.Cause(s.barred.Code))
		case s.demoted():
			c.release(s, record.Cause(record.NotPrimary))
		case s.fenceChanged():
			c.release(s, record.Regrouped)
		case c.holdsUpAStop(cl):
			c.release(s, record.Cause(record.IsStopping))
		case !record.Firm(cl.state):
			c.reviewAttempt(s)
		case s.misplaced():
			c.release(s, s.whyMisplaced()) // it is placed anew
		case record.Firm(s.best.state()) && !s.votersDecide():
			c.reviewRival(s)
		case cl.rival.member != nil && cl.state != record.Adding:
			// While two kernels had the address, clients may have learnt the other.
			readvertise = append(readvertise, s)
			c.endRivalry(s, moves)
		case !c.Gate.Allows(Renew, s.entry): // so it is not to be advertised either
		case cl.batch.counter == 0 && c.Life.Phase() == record.Running && s.group != nil:
			undisputed = append(undisputed, s)
		}
	}
	c.tellMedia(medium.Medium.Readvertise, readvertise)
	c.confirmAdopted(undisputed)
}

// holdsUpAStop reports whether a stop would wait for cl to be advertised. With a limit
// on the rate, its turn may be minutes away.
func (c *Claims) holdsUpAStop(cl *claim) bool {
	waitsItsTurn := cl.state == record.Adding && !cl.advertised && c.Catalog.Settings().Rate > 0
	return waitsItsTurn && c.Life.Phase() == record.Stopping
}

// misplaced reports whether the address belongs somewhere else than where its claim put it.
func (s *slot) misplaced() bool {
	now := s.location
	moved := now.Site != s.claim.site || now.Binding != s.claim.term.Binding
	return s.claim.site.Gone() || now.Site != nil && moved
}

// whyMisplaced tells a change of the group's routed from a change of the host's links.
func (s *slot) whyMisplaced() record.Cause {
	if s.group != nil && s.group.Routed != s.claim.term.Routed {
		return record.Regrouped
	}
	return record.Vanished
}

// reviewAttempt looks at a claim that is Probing, Blocked or Asking.
func (c *Claims) reviewAttempt(s *slot) {
	stillCandidate := s.group != nil && record.Accepts(s.group.own, s.addr) && s.location.Site == s.claim.site
	mayTake := stillCandidate && !c.Life.Restarting() && c.Gate.Allows(Take, s.entry)
	if !mayTake || c.outranked(s) && !c.awaitsHoldersVotes(s) {
		c.abandon(s)
		return
	}
	if s.state() == record.Asking {
		c.addOrAsk(s)
	}
	if m := s.claim.medium; s.state() == record.Blocked {
		m.Recheck(s.entry)
		if m.Disproved(s.entry) {
			c.unblock(s)
		}
	}
}

// unblock probes for s again. In a per-node group this host may have another address
// by now, and then s is placed anew.
func (c *Claims) unblock(s *slot) {
	hasOrSeeks := func(o *slot) bool { return o.claimed() && o.state() != record.Blocked }
	if s.inMode(record.PerNode) && slices.ContainsFunc(s.group.slots, hasOrSeeks) {
		c.abandon(s)
	} else {
		c.probe(s, nil)
	}
}

// reviewRival yields to a better claim, but only on a fresh reply from its owner: a
// host that can send but not receive claims everything, and serves nothing.
func (c *Claims) reviewRival(s *slot) {
	cl, theirs := s.claim, s.best
	if cl.rival.member != theirs.by || cl.rival.counter != theirs.Counter {
		cl.rival = rival{
			member: theirs.by, instance: theirs.by.Instance(), counter: theirs.Counter,
			since: c.Clock.Now(), planned: theirs.leavingTo(c.Peers.Self()),
		}
		if !cl.rival.planned && cl.state != record.Leaving {
			c.counts.Conflicts++
		}
	}
	if cl.state == record.Leaving || !c.outranked(s) {
		return
	}
	// A host that serves does not yield to one that does not serve yet, or any more.
	if theirs.State == record.Removing || theirs.State == record.Adding && cl.state != record.Adding {
		return
	}
	theirs.by.Consult(cl.rival.since)
	if theirs.by.RepliedSince(cl.rival.since) {
		c.release(s, record.Conflict)
	}
}

// endRivalry follows the end of a rival's claim.
func (c *Claims) endRivalry(s *slot, moves *moveGatherer) {
	cl, r := s.claim, s.claim.rival
	cl.rival = rival{}
	yielded := !r.planned && r.member.Instance() == r.instance && r.member.Responsive()
	if yielded && cl.state == record.Held {
		moves.add(c.reasserted(cl, r.member.Name(), r.since), s.addr)
	}
}

// confirmAdopted gives a counter to the adopted addresses that nobody disputes.
func (c *Claims) confirmAdopted(slots []*slot) {
	if len(slots) == 0 {
		return
	}
	confirmed := *slots[0].claim.batch
	confirmed.counter = c.drawCounter()
	for _, s := range slots {
		s.claim.batch = &confirmed
		if s.inMode(record.PerNode) && s.group.own.Last != s.addr {
			c.Standing.Remember(s.entry)
		}
	}
	c.tellMedia(medium.Medium.Readvertise, slots)
}

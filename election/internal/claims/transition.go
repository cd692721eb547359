package claims

import (
	"fmt"
	"slices"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// next lists the states that may follow each state. docs/how-it-works.md draws them.
var next = map[record.ClaimState][]record.ClaimState{
	record.Unclaimed: {record.Probing, record.Asking, record.Adding, record.Held},
	record.Probing:   {record.Asking, record.Adding, record.Blocked, record.Unclaimed},
	record.Asking:    {record.Adding, record.Unclaimed},
	record.Blocked:   {record.Probing, record.Unclaimed},
	record.Adding:    {record.Held, record.Removing},
	record.Held:      {record.Leaving, record.Removing},
	record.Leaving:   {record.Held, record.Removing},
	record.Removing:  {record.Unclaimed},
}

// become is the only function that changes a claim's state. It gives the kernel and
// the medium the orders that belong to the change.
func (c *Claims) become(s *slot, to record.ClaimState) {
	cl, from := s.claim, s.claim.state
	if from == to {
		return
	}
	if !slices.Contains(next[from], to) {
		panic(fmt.Sprintf("election: the claim on %s cannot go from state %d to state %d", s.addr, from, to))
	}
	cl.state = to

	switch to {
	case record.Adding:
		cl.batch.join(s)
		c.takeover.waiting++
		cl.medium.Prepare(s.entry)
		c.Leases.Add(cl.term)
	case record.Held:
		if cl.reported = true; from == record.Leaving {
			cl.medium.Prepare(s.entry)
		}
	case record.Removing:
		cl.medium.Withdraw(s.entry)
		c.Leases.Remove(cl.term)
	case record.Unclaimed:
		if from != record.Removing {
			cl.medium.Withdraw(s.entry)
		}
		s.claim = nil
	}
}

// abandon gives up an attempt that has not reached the kernel.
func (c *Claims) abandon(s *slot) {
	c.become(s, record.Unclaimed)
	c.Reconsider()
}

// release gives s up. A firm claim stands until the kernel has let go.
func (c *Claims) release(s *slot, why record.Cause) {
	cl := s.claim
	if !record.Firm(cl.state) {
		c.abandon(s)
		return
	}
	c.Reconsider()
	if cl.state == record.Removing {
		return
	}
	awaited := cl.state == record.Adding && !cl.advertised
	cl.departure.why = why
	if cl.departure.began == timing.Never {
		cl.departure.began = c.Clock.Now()
	}
	c.become(s, record.Removing)
	if awaited {
		c.countDown(cl.batch)
	}
}

package claims

import (
	"slices"
	"time"

	"vipd/election/internal/medium"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// batch is the addresses that this host claimed at one time, for one cause. They
// share a counter, one line in the log, and one run of the hooks.
type batch struct {
	origin
	group   string
	counter uint64
	since   timing.Instant // when it was complete

	slots   []*slot // those that were ordered from the kernel
	waiting int     // how many of these are not advertised yet
}

// origin is how addresses came to be free.
type origin struct {
	cause record.Cause
	from  string
	began timing.Instant
}

func originOf(loss medium.Loss) origin { return origin{loss.Cause, loss.From, loss.LastSign} }

func (b *batch) join(s *slot) { b.slots, b.waiting = append(b.slots, s), b.waiting+1 }

// batches hands out one batch for each group, cause and former holder.
type batches struct {
	draw func() uint64
	all  map[batchKey]*batch
}

type batchKey struct {
	group, from string
	cause       record.Cause
}

func (c *Claims) newBatches() *batches { return &batches{draw: c.drawCounter} }

// drawCounter returns a counter that beats every claim seen so far.
func (c *Claims) drawCounter() uint64 {
	c.highest++
	return c.highest
}

func (bs *batches) get(g *group, o origin) *batch {
	key := batchKey{g.Name, o.from, o.cause}
	if b := bs.all[key]; b != nil {
		return b
	}
	if bs.all == nil {
		bs.all = map[batchKey]*batch{}
	}
	b := &batch{origin: o, group: g.Name, counter: bs.draw()}
	bs.all[key] = b
	return b
}

// takeover gathers the batches of many groups, so that they are held at one time. A held
// batch costs a decision, a new record and hooks, and clients are waiting for the rest.
type takeover struct {
	waiting  int      // addresses of all batches that are not advertised yet
	complete []*batch // that wait for those
	until    timing.Instant
}

// countDown counts one address of b as advertised, or as given up. With the last of
// them, the batch is complete.
func (c *Claims) countDown(b *batch) {
	t := &c.takeover
	b.waiting, t.waiting = b.waiting-1, t.waiting-1
	if b.waiting == 0 {
		if t.complete == nil && t.waiting > timing.ManyAddresses {
			t.until = c.Clock.After(timing.GatherBatches)
		}
		t.complete = append(t.complete, b)
	}
	c.holdComplete()
}

// holdComplete holds the complete batches, unless they are to wait for others.
func (c *Claims) holdComplete() {
	t := &c.takeover
	if t.complete == nil {
		return
	}
	if t.waiting > 0 && !c.Clock.Reached(t.until) {
		c.schedule.at(t.until)
		return
	}
	complete := t.complete
	t.complete, t.until = nil, timing.Never
	for _, b := range complete {
		c.holdBatch(b)
	}
}

func (c *Claims) holdBatch(b *batch) {
	slots := slices.DeleteFunc(b.slots, func(s *slot) bool { return s.state() != record.Adding || s.claim.batch != b })
	b.slots, b.since = nil, c.Clock.Now()
	c.Reconsider()
	if len(slots) == 0 {
		return
	}
	for _, s := range slots {
		c.become(s, record.Held)
		if s.inMode(record.PerNode) {
			c.Standing.Remember(s.entry)
		}
	}
	c.moves = append(c.moves, Move{
		Kind: Acquired, Group: b.group, Addrs: record.NewSet(addrsOf(slots)...),
		From: b.from, To: c.Peers.Self().Name(), Cause: b.cause, Took: c.Clock.Since(b.began), Stamp: time.Duration(b.since),
	})
	c.tellMedia(medium.Medium.Acquired, slots)
	c.Leases.Align()
}

package connections

import (
	"context"
	"maps"
	"net/netip"
	"runtime"
	"sync"
	"time"
)

const (
	// forgetAfter is when a copy that is only for resetting goes, if a live holder has sent
	// nothing. Such a holder is silent once it has no connections.
	forgetAfter = 3 * idleTimeout
	// forgetAfterMove is the same for a holder that is new, or has restarted. Its first list is overdue by then.
	forgetAfterMove = 6 * time.Second
)

// copies is the standby's side: the holders' lists, as far as they have arrived.
type copies struct {
	roles    func() *roles
	failures *failures
	limit    int
	wake     signal
	began    time.Time

	// mu is held while the kernel is written, so that an arrival never finds that half done.
	mu     sync.Mutex
	byAddr map[netip.Addr]*copied
	total  int
	ended  set // they have left the copies, and not yet the kernel
	// taken are the addresses whose copies this host has used up, as their holder.
	taken map[netip.Addr]bool
}

// copied is the copy of one address's list.
type copied struct {
	source  *source // nil for what this host has left over as the holder
	conns   map[connection]place
	at      time.Time // when the holder made the list
	keep    bool      // by this host's file
	leaving bool
	partial bool // some did not fit

	unwritten bool      // some connection is
	notBefore time.Time // nothing is written ahead until then
	refreshAt time.Time
}

// place says where a connection of a copy is.
type place uint8

const (
	unwritten place = iota // to be written ahead
	inKernel
	atArrival // it would disturb this host as a standby, so it is written with the address
	nowhere   // it is to be reset
)

func newCopies(roles func() *roles, failures *failures, limit int) *copies {
	return &copies{
		roles: roles, failures: failures, limit: limit, wake: make(signal, 1), began: time.Now(), ended: set{},
		byAddr: map[netip.Addr]*copied{}, taken: map[netip.Addr]bool{},
	}
}

type outcome uint8

const (
	applied outcome = iota
	refused         // a whole list is needed
	tooLate         // this host serves the address already
)

func (cs *copies) apply(from *source, ch change) outcome {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	r, c := cs.roles().byAddr[ch.Addr], cs.byAddr[ch.Addr]
	switch {
	case r.group == nil, cs.taken[ch.Addr] && !r.serves():
		return refused
	case cs.taken[ch.Addr]:
		return tooLate
	case ch.Whole:
		c = cs.begin(ch.Addr, r.keep)
		ch.Removed = c.notIn(ch.Added)
	case c == nil || c.source != from:
		return refused
	}
	c.source, c.at, c.leaving = from, time.Now().Add(-ch.Age), ch.Leaving
	cs.remove(c, ch.Removed)
	for _, e := range ch.Added {
		cs.add(c, e.connection())
	}
	cs.wake.raise()
	if roomAgain := cs.total < cs.limit*3/4; c.partial && roomAgain {
		return refused
	}
	return applied
}

// begin returns the copy for a whole list.
func (cs *copies) begin(addr netip.Addr, keep bool) *copied {
	if cs.byAddr[addr] == nil {
		cs.byAddr[addr] = &copied{keep: keep, conns: map[connection]place{}, refreshAt: time.Now().Add(refreshEvery)}
	}
	cs.byAddr[addr].partial = false
	return cs.byAddr[addr]
}

func (c *copied) notIn(entries []entry) (others []entry) {
	listed := make(set, min(len(entries), len(c.conns)))
	for _, e := range entries {
		if _, ok := c.conns[e.connection()]; ok {
			listed[e.connection()] = struct{}{}
		}
	}
	for conn := range c.conns {
		if !listed.has(conn) {
			others = append(others, entryOf(conn))
		}
	}
	return others
}

func (cs *copies) add(c *copied, conn connection) {
	switch _, known := c.conns[conn]; {
	case known:
		return
	case cs.total >= cs.limit:
		c.partial = true
		return
	case c.keep && keepable(conn):
		c.conns[conn], c.unwritten = unwritten, true
		delete(cs.ended, conn)
	default:
		c.conns[conn] = nowhere
	}
	cs.total++
}

func (cs *copies) remove(c *copied, entries []entry) {
	for _, e := range entries {
		conn := e.connection()
		at, known := c.conns[conn]
		if !known {
			continue
		}
		if at == inKernel || at == unwritten { // which a former holder's kernel has
			cs.ended[conn] = struct{}{}
		}
		delete(c.conns, conn)
		cs.total--
	}
}

// adopt takes the connections that were open when an address left this host.
func (cs *copies) adopt(addr netip.Addr, conns []connection, notBefore time.Time) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.taken[addr] {
		return // it has come back meanwhile
	}
	c := cs.begin(addr, true)
	// The next list is a whole one, and removes those that have ended.
	c.source, c.notBefore = nil, notBefore
	if c.at.IsZero() {
		c.at = time.Now()
	}
	for _, conn := range conns {
		cs.add(c, conn)
	}
	cs.wake.raise()
}

// take hands out the copy of an address that this host now serves.
func (cs *copies) take(addr netip.Addr) map[connection]place {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.taken[addr] = true
	c := cs.byAddr[addr]
	if c == nil {
		return nil
	}
	delete(cs.byAddr, addr)
	cs.total -= len(c.conns)
	return c.conns
}

// giveBack makes this host a standby again for addresses that have left it.
func (cs *copies) giveBack(addrs []netip.Addr) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, addr := range addrs {
		delete(cs.taken, addr)
		if c := cs.byAddr[addr]; c != nil { // it was never announced, and its entries may be about to go
			c.put(c.having(inKernel), unwritten)
		}
	}
}

func (c *copied) isFromEarlierHolder(r role) bool { return c.at.Before(r.since) }

// run keeps the kernel in step with the copies.
func (cs *copies) run(ctx context.Context) {
	var again <-chan time.Time // nil while there is no copy
	for {
		select {
		case <-ctx.Done():
			return
		case <-cs.wake:
		case <-again:
		}
		addrs := cs.review()
		for ctx.Err() == nil && cs.eraseSome() {
			runtime.Gosched() // an arrival may be waiting for the lock
		}
		for _, addr := range addrs {
			cs.writeAhead(ctx, addr)
		}
		if again = nil; len(addrs) > 0 {
			again = time.After(forgetAfterMove)
		}
	}
}

// review drops the copies that are no longer of use, and returns the addresses of the rest.
func (cs *copies) review() (addrs []netip.Addr) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	now := cs.roles()
	maps.DeleteFunc(cs.byAddr, func(addr netip.Addr, c *copied) bool {
		if c.obsolete(now.byAddr[addr]) {
			cs.remove(c, c.notIn(nil))
			return true
		}
		addrs = append(addrs, addr)
		return false
	})
	return addrs
}

func (c *copied) obsolete(r role) bool {
	switch {
	case r.group == nil:
		return true
	case r.keep != c.keep:
		return true // the next list is a whole one
	case r.keep || r.isHere():
		return false
	}
	fromLastHolder := c.isFromEarlierHolder(r) && time.Since(r.since) > forgetAfterMove
	return len(c.conns) == 0 || r.holderAlive && (fromLastHolder || time.Since(c.at) > forgetAfter)
}

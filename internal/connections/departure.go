package connections

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/flows"
	"vipd/internal/netif"
	"vipd/internal/nudge"
	"vipd/internal/sockets"
)

// Connections end only once another host serves their address. Until then it may come back.

const (
	// departureWait is how long a release waits for the survey of what is left. Then other orders
	// go first, though IPVS forgets its connections with the release, and a stop ends the daemon.
	departureWait = time.Second
	// lastListFlush is how long a daemon that is stopping waits for its successors to get its last lists.
	lastListFlush = 250 * time.Millisecond
	// IPVS deletes the entries of its connections soon after its service has gone. Copies wait for that.
	engineSettles = time.Second
	// endAtOnce is how many sockets are ended between two signs of progress.
	endAtOnce = 4096
)

// beforeRemoval ends the sockets of addresses that have moved. Their other ends get
// exact resets, which pass any firewall.
func (t *Tracker) beforeRemoval(now *roles, addrs []netip.Addr, progress func()) {
	moved := map[netip.Addr]bool{}
	for _, addr := range addrs {
		if now.byAddr[addr].holder.IsValid() {
			moved[addr] = true
		}
	}
	if len(moved) == 0 {
		return
	}
	var found []sockets.Socket
	t.failures.note(sockets.Each(func(s sockets.Socket) {
		if moved[s.Local.Addr()] {
			found = append(found, s)
		}
	}))
	for some := range slices.Chunk(found, endAtOnce) {
		t.failures.note(sockets.Destroy(some))
		progress()
	}
}

func (t *Tracker) afterRemoval(addrs []netip.Addr) {
	t.moves.turn.Lock()
	t.copies.giveBack(addrs)
	done := t.moves.remove(addrs)
	t.moves.turn.Unlock()
	if now := t.roles.Load(); slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return now.byAddr[addr].holder.IsValid() }) {
		select {
		case <-done:
		case <-time.After(departureWait):
		}
	}
}

// finishDeparture ends what cannot be kept, and gives each successor a last list. That tells
// of the connections that were too young for the lists before. It returns the backends to nudge.
func (t *Tracker) finishDeparture(d departure) (backends []nudge.Pair) {
	defer func() {
		for _, done := range d.waiting {
			close(done)
		}
	}()
	if len(d.addrs) == 0 {
		return nil
	}
	local := netif.LocalAddrs() // such an address is another program's
	s := newSurvey(d.roles, func(addr netip.Addr, _ role) bool { return d.addrs[addr] && !local[addr] }, nil, maxConnections)
	left := leftovers{sockets: map[ends]sockets.Socket{}, copies: map[netip.Addr][]connection{}}
	t.failures.note(s.read(func(found sockets.Socket) { left.addSocket(s, found) }, func(f flows.Flow) { left.addFlow(s, f) }))
	if !t.endLeftovers(d, left) {
		return nil
	}
	for _, addr := range d.removed {
		if r := d.roles.byAddr[addr]; s.lists[addr] != nil && slices.Contains(r.standbys, r.holder) {
			t.supplies.offer(addr, s.lists[addr], r.holder)
		}
	}
	backends = append(left.open, left.maybeOpen...) // a stop may not have the time for all
	if d.roles.stopping {
		t.failures.note(nudge.Send(backends))
		t.supplies.flush(lastListFlush)
		return nil
	}
	return backends
}

// leftovers is what this host's kernel still has of the connections to addresses that have moved.
type leftovers struct {
	sockets map[ends]sockets.Socket // all of the host's
	end     []sockets.Socket
	erase   []connection
	copies  map[netip.Addr][]connection
	// open and maybeOpen lead to backends that see this host's own address.
	open, maybeOpen []nudge.Pair
}

// endLeftovers reports false if it is too late for that.
func (t *Tracker) endLeftovers(d departure, left leftovers) bool {
	t.moves.turn.Lock()
	defer t.moves.turn.Unlock()
	if t.moves.callOff(d) {
		return false
	}
	_, notErased := flows.Remove(left.erase)
	t.failures.note(errors.Join(notErased, sockets.Destroy(left.end)))
	for addr, conns := range left.copies {
		t.copies.adopt(addr, conns, time.Now().Add(engineSettles))
	}
	return true
}

func (l *leftovers) addSocket(from *survey, s sockets.Socket) {
	if _, moved := from.role(s.Local.Addr()); moved {
		l.end = append(l.end, s)
	} else {
		l.sockets[endsOf(s)] = s
	}
}

// addFlow leaves alone what other programs translate, since they may go on doing so: a Service's
// address works from every Kubernetes node. A gateway's NAT is the exception, if it is kept.
func (l *leftovers) addFlow(s *survey, f flows.Flow) {
	front, covered := s.role(f.Front.Addr())
	balanced := covered && front.translates(f)
	addr, kept := s.keeperOf(f)
	switch local := s.local(); {
	case kept && !balanced && f.ReplyTo.Addr() != addr:
	case kept:
		if f.CarriesData() { // the address may come back before the successor has sent a list
			l.copies[addr] = append(l.copies[addr], connectionOf(f))
		}
		if local[f.Server.Addr()] { // its packets now come from the successor
			l.erase = append(l.erase, f)
		}
	case balanced && f.Protocol == unix.IPPROTO_TCP:
		l.erase = append(l.erase, f)
		l.endSocket(ends{f.Client, f.Front})
		l.endSocket(ends{f.Server, f.ReplyTo})
		if local[f.ReplyTo.Addr()] {
			l.addBackend(f)
		}
	}
}

func (l *leftovers) addBackend(f flows.Flow) {
	switch pair := (nudge.Pair{Local: f.ReplyTo, Remote: f.Server}); {
	case f.CarriesData():
		l.open = append(l.open, pair)
	case f.EndIsUnconfirmed(): // IPVS passes nothing on once the address has gone
		l.maybeOpen = append(l.maybeOpen, pair)
	}
}

// endSocket ends a socket of this host's, if it has one with those ends.
func (l *leftovers) endSocket(e ends) {
	if s, ok := l.sockets[e]; ok {
		l.end = append(l.end, s)
	}
}

package fence

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/flows"
)

// gates knows what the kernel has for each address, and changes that. One goroutine at a time may use it.
type gates struct {
	tables  tables
	numbers counter
	byAddr  map[netip.Addr]gate
	// started has each address's tickets that its gate can still be pointed at, oldest first.
	started map[netip.Addr][]ticket
	// written says that the kernel has just what is noted here.
	written bool
	// tracking says that the host has been seen to track connections, and so needs the rules of pickup.go.
	tracking bool
}

// gate is the chain of one address.
type gate struct {
	// ticket is the one that it was last opened with. It is zero once the gate is shut for good.
	ticket ticket
	// rewritten says that the kernel has lost that ticket, and the gate is shut until the next.
	rewritten bool
}

func newGates(port uint16, tampered func()) *gates {
	return &gates{
		tables: tables{name: tableName(port), tampered: tampered},
		byAddr: map[netip.Addr]gate{}, started: map[netip.Addr][]ticket{},
	}
}

// current is the ticket that an address's gate points at in the kernel.
func (g *gates) current(addr netip.Addr) uint32 {
	if found := g.byAddr[addr]; !found.rewritten {
		return found.ticket.number
	}
	return 0
}

func (g *gates) has(addr netip.Addr) bool {
	_, ok := g.byAddr[addr]
	return ok
}

func (g *gates) all() []netip.Addr { return slices.Collect(maps.Keys(g.byAddr)) }

// gated returns those of addrs that have a gate.
func (g *gates) gated(addrs []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addrs), func(addr netip.Addr) bool { return !g.has(addr) })
}

func (g *gates) start(addrs []netip.Addr, serial uint64, life time.Duration) error {
	if life < time.Millisecond { // to the kernel, a timeout of 0 is none
		return fmt.Errorf("a ticket cannot last %v", life)
	}
	if len(g.gated(addrs)) < len(addrs) {
		g.noteTracking()
	}
	pointedAt, numbers := map[uint32]bool{}, map[netip.Addr]uint32{}
	for _, found := range g.byAddr {
		pointedAt[found.ticket.number] = true
	}
	for _, addr := range addrs {
		numbers[addr] = g.numbers.next(pointedAt)
	}
	var ends time.Time
	err := g.change(func(b *batch) {
		b.addTickets(addrs, func(addr netip.Addr) uint32 { return numbers[addr] }, life)
		ends = time.Now().Add(life)
	})
	if err != nil {
		return err
	}
	for addr, number := range numbers {
		running := slices.DeleteFunc(g.started[addr], func(t ticket) bool { return !t.runs() })
		g.started[addr] = append(running, ticket{number, serial, ends})
	}
	return nil
}

// noteTracking is called before an address gets a gate.
func (g *gates) noteTracking() {
	if g.tracking || !flows.Tracked() {
		return
	}
	g.tracking = true
	g.written = g.intact() && g.tables.commit((*batch).refusePickups) == nil
}

var errLapsed = errors.New("the last ticket ran out before the gate was opened again")

func (g *gates) open(addrs []netip.Addr, serial uint64) error {
	if err := g.mend(); err != nil {
		return err
	}
	next := map[netip.Addr]ticket{}
	for _, addr := range addrs {
		i := slices.IndexFunc(g.started[addr], func(t ticket) bool { return t.serial == serial })
		if i < 0 || !g.started[addr][i].runs() {
			return fmt.Errorf("%s has no running ticket for these votes", addr)
		}
		// Where the kernel has the last ticket, it is the judge.
		if g.has(addr) && g.current(addr) == 0 && !g.byAddr[addr].ticket.runs() {
			return errLapsed
		}
		next[addr] = g.started[addr][i]
	}
	err := g.tables.commit(func(b *batch) {
		b.requireRunning(addrs, g.current)
		b.addGates(slices.DeleteFunc(slices.Clone(addrs), g.has))
		b.pointGates(addrs, func(addr netip.Addr) uint32 { return next[addr].number })
	})
	if errors.Is(err, unix.ENOENT) { // if the tables have gone, the watch will tell
		return errLapsed
	} else if err != nil {
		g.written = false
		return err
	}
	for addr, opened := range next {
		g.byAddr[addr] = gate{ticket: opened}
		g.started[addr] = slices.DeleteFunc(g.started[addr], func(t ticket) bool { return t.serial <= serial })
	}
	return nil
}

// shut is for good. Tickets that were started before open nothing after it.
func (g *gates) shut(addrs []netip.Addr) error {
	for _, addr := range addrs {
		delete(g.started, addr)
	}
	open := slices.DeleteFunc(g.gated(addrs), func(addr netip.Addr) bool { return g.byAddr[addr] == gate{} })
	for _, addr := range open {
		g.byAddr[addr] = gate{}
	}
	if len(open) > 0 {
		return g.change(func(b *batch) { b.pointGates(open, noTicket) })
	} else if len(g.gated(addrs)) > 0 {
		return g.mend() // an earlier try may have failed
	}
	return nil
}

// remove takes gates away, so that packets pass freely. The tables go with the last address.
func (g *gates) remove(addrs []netip.Addr) error {
	addrs = g.gated(addrs)
	var err error
	if len(addrs) == len(g.byAddr) && len(g.started) == 0 {
		err = g.deleteTables()
	} else if len(addrs) > 0 {
		err = g.change(func(b *batch) { b.deleteGates(addrs) })
	}
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		delete(g.byAddr, addr)
	}
	return nil
}

func (g *gates) deleteTables() error {
	if g.tables.conn == nil { // they were never made
		return nil
	}
	g.written = false
	if err := g.tables.commit((*batch).deleteTables); err != nil {
		return err
	}
	go g.tables.release()()
	return nil
}

// change makes a change that the kernel has no reason to refuse. If it does, it gets new tables and one more try.
func (g *gates) change(queue func(*batch)) error {
	if g.intact() && g.tables.commit(queue) == nil {
		return nil
	}
	err := g.rewrite()
	if err == nil {
		err = g.tables.commit(queue)
	}
	g.written = err == nil
	return err
}

func (g *gates) intact() bool {
	if g.tables.takeChange() {
		g.written = false
	}
	return g.written
}

// mend rewrites the tables if they may differ from what is noted here.
func (g *gates) mend() error {
	if unused := len(g.byAddr) == 0 && len(g.started) == 0; g.intact() || unused {
		return nil
	}
	return g.rewrite()
}

// rewrite makes new tables, with every gate shut. It cannot bring tickets back: a pause
// between working out their time and writing them would make them longer.
func (g *gates) rewrite() error {
	g.written = false
	if err := g.tables.claim(); err != nil {
		return err
	}
	for addr := range g.started {
		g.started[addr] = nil
	}
	for addr, found := range g.byAddr {
		g.byAddr[addr] = gate{ticket: found.ticket, rewritten: found.ticket.number != 0}
	}
	err := g.tables.commit(func(b *batch) {
		b.deleteTables()
		g.queueAll(b)
	})
	g.written = err == nil
	return err
}

// queueAll writes all that is noted here, except for the tickets.
func (g *gates) queueAll(b *batch) {
	b.addTables(g.tables.owned)
	b.layOut()
	if g.tracking {
		b.refusePickups()
	}
	b.addGates(g.all())
	b.pointGates(g.all(), g.current)
}

// Package ndp has the kernel answer neighbour solicitations for IPv6 addresses that
// are only local routes. The daemon takes no part in an answer, so answers go on
// while it is stalled or restarting.
//
// Each cluster has an nftables table. Rules on a link's ingress hook turn a
// solicitation into an advertisement, send a copy back, and restore the packet for the
// daemon's own sockets (rules.go). They act if the target is in the link's set, and if the
// set "lease" has its one element. That element has a timeout, so a renewal costs the same
// for any number of addresses, and all answers end one lease after the daemon does.
//
// A switch that snoops on MLD passes solicitations only to the members of their groups.
// Every candidate joins those beforehand, in a way that outlasts the process (groups.go).
//
// The stage that holds the routes calls Adopt first, then Acquire, Renew and Release
// with its own bindings. Those of IPv4 are ignored. Expect may be called at any
// time. The last call is Close before a restart, or Remove at a stop.
package ndp

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"vipd/election"
)

// slack is how much longer than a lease the kernel answers. So the batches of one
// order or round share a transaction, and the answers do not end before the routes.
const slack = 100 * time.Millisecond

var errVirtualMAC = errors.New("a bulk address cannot have a virtual MAC")

// Options are what a Responder needs from the daemon.
type Options struct {
	// Port is cluster.port. It keeps the clusters of one host apart.
	Port uint16
	Log  *slog.Logger
	// Report gets why the table cannot be written, and why the groups cannot be joined. Either may
	// be nil. Without the table, Acquire and Renew fail. Without the groups, they do not.
	Report func(table, groups error)
	// Gone gets held addresses whose lease ended before Renew came. Only Acquire brings them back.
	Gone func([]netip.Addr)
}

// target is an address on a link.
type target struct {
	link int
	addr netip.Addr
}

func targets(set []election.Binding) []target {
	var out []target
	for _, b := range set {
		if a := b.Prefix.Addr(); a.Is6() {
			out = append(out, target{b.Link, a})
		}
	}
	return out
}

// Responder keeps one cluster's table and groups. It is safe for concurrent use.
type Responder struct {
	Options
	upkeep

	mu       sync.Mutex // held across a transaction
	table    table
	held     map[target]time.Time // until when
	owed     map[target]bool      // released, and perhaps still in the kernel's table
	leaseEnd time.Time            // of the element in the kernel; zero if there is none
}

// New returns a responder that has not touched the kernel yet.
func New(o Options) *Responder {
	r := &Responder{Options: o, held: map[target]time.Time{}, owed: map[target]bool{}, upkeep: newUpkeep()}
	r.table = table{name: fmt.Sprint("vipd-ndp-", o.Port), tampered: r.repair.poke}
	r.groups.port = o.Port
	return r
}

// Adopt takes over from an earlier process, with no gap. The kernel then answers for
// just these leases. A failure is reported, and tried again.
func (r *Responder) Adopt(leases []election.Lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	for _, l := range leases {
		if a := l.Prefix.Addr(); a.Is6() {
			r.held[target{l.Link, a}] = now.Add(l.Left)
		}
	}
	r.start()
}

// Acquire makes the kernel answer for the whole set, or for none of it.
func (r *Responder) Acquire(set []election.Binding, lease time.Duration) error {
	added := targets(set)
	if len(added) == 0 {
		return nil
	}
	if slices.ContainsFunc(set, func(b election.Binding) bool { return !b.MAC.IsZero() }) {
		return errVirtualMAC
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.cover(added); err != nil {
		return err
	}
	var until time.Time
	err := r.change(func(b *batch, now time.Time) time.Time {
		until = now.Add(lease)
		end := r.leaseEnd
		if !r.leaseReaches(until) {
			// A new lease must not serve the addresses whose own has ended.
			b.deleteTargets(r.lapsed(now))
			end = r.extend(b, now, lease)
		}
		b.addTargets(added)
		return end
	})
	if err != nil {
		return err
	}
	if len(r.held) == 0 {
		r.held = make(map[target]time.Time, len(added))
	}
	for _, t := range added {
		r.held[t] = until
	}
	r.noteUnexpected(added)
	return nil
}

// Renew extends the answers for the set. It never brings back what has lapsed.
func (r *Responder) Renew(set []election.Binding, lease time.Duration) error {
	renewed := targets(set)
	if len(renewed) == 0 {
		return nil
	}
	gone, err := r.renew(renewed, lease)
	if len(gone) > 0 {
		r.Gone(gone)
	}
	return err
}

func (r *Responder) renew(set []target, lease time.Duration) (gone []netip.Addr, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var began time.Time
	alive := func(t target) bool { return r.held[t].After(began) }
	err = r.change(func(b *batch, now time.Time) time.Time {
		began = now
		if !slices.ContainsFunc(set, alive) || r.leaseReaches(now.Add(lease)) {
			return r.leaseEnd
		}
		r.join.poke() // while the daemon is awake anyway
		b.deleteTargets(r.lapsed(now))
		return r.extend(b, now, lease)
	})
	if err != nil {
		return nil, err
	}
	for _, t := range set {
		if alive(t) {
			r.held[t] = began.Add(lease)
		} else {
			gone = append(gone, t.addr)
		}
	}
	return gone, nil
}

// Release ends the answers for the set, which may have bindings that are not held.
func (r *Responder) Release(set []election.Binding) error {
	released := targets(set)
	if len(released) == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// They are forgotten first, so that a table which is written anew lacks them.
	released = slices.DeleteFunc(released, func(t target) bool {
		_, held := r.held[t]
		delete(r.held, t)
		return !held && !r.owed[t]
	})
	if len(released) == 0 {
		return nil // a table that cannot be written must not keep ordinary addresses from moving
	}
	defer r.noteUnexpected(released)
	var b batch
	if r.table.intact() {
		b = r.table.batch()
		b.deleteTargets(released)
		endsLease := len(r.held) == 0 && !r.leaseEnd.IsZero()
		if endsLease {
			b.deleteLease()
		}
		if r.table.commit(&b) == nil {
			if endsLease {
				r.leaseEnd, r.held = time.Time{}, map[target]time.Time{} // a map never shrinks
			}
			return nil
		}
	}
	if !r.table.mayExist {
		return nil
	}
	err := r.rewrite()
	if err != nil {
		for _, t := range released {
			r.owed[t] = true
		}
	}
	return err
}

// change commits what fill queues. fill returns the end of the lease after that. If the kernel
// does not have what it should, the table is written anew, and fill gets one more try.
func (r *Responder) change(fill func(b *batch, now time.Time) time.Time) (err error) {
	for range 2 {
		if !r.table.intact() {
			if err := r.rewrite(); err != nil {
				return err
			}
		}
		b := r.table.batch()
		end := fill(&b, time.Now())
		if err = r.table.commit(&b); err == nil {
			for _, t := range b.deleted {
				delete(r.held, t)
			}
			r.leaseEnd = end
			return nil
		}
	}
	r.repair.poke()
	return err
}

func (r *Responder) leaseReaches(until time.Time) bool {
	spare := r.leaseEnd.Sub(until)
	return spare >= 0 && spare <= slack
}

// extend replaces the lease's element. Deleting one that has timed out fails the
// transaction. So the kernel itself refuses a renewal that a stall has made late.
func (r *Responder) extend(b *batch, now time.Time, lease time.Duration) (end time.Time) {
	if !r.leaseEnd.IsZero() {
		b.deleteLease()
	}
	b.addLease(lease + slack)
	return now.Add(lease + slack)
}

func (r *Responder) lapsed(now time.Time) (lapsed []target) {
	for t, until := range r.held {
		if !until.After(now) {
			lapsed = append(lapsed, t)
		}
	}
	return lapsed
}

// cover sees that the table has rules for the links of the set. Expect has usually done that.
func (r *Responder) cover(set []target) error {
	var needed []int
	for _, t := range set {
		if !slices.Contains(needed, t.link) {
			needed = append(needed, t.link)
		}
	}
	r.needed = needed
	uncovered := func(index int) bool { return r.table.links[index].index == 0 }
	if !slices.ContainsFunc(needed, uncovered) {
		return nil
	}
	if err := r.rewrite(); err != nil {
		return err
	}
	for _, index := range needed {
		if uncovered(index) {
			r.repair.poke()
			return fmt.Errorf("answer NDP on link %d: there is no such Ethernet link", index)
		}
	}
	return nil
}

// rewrite replaces the table in one transaction. Each address keeps the time that it had.
func (r *Responder) rewrite() error {
	links, err := r.readLinks()
	if err != nil {
		return err
	}
	for {
		now := time.Now()
		var end time.Time
		maps.DeleteFunc(r.held, func(t target, until time.Time) bool {
			_, linked := links[t.link]
			return !linked || !until.After(now)
		})
		for _, until := range r.held {
			if until = until.Add(slack); until.After(end) {
				end = until
			}
		}
		if err := r.table.replace(links, slices.Collect(maps.Keys(r.held)), end.Sub(now)); err != nil {
			r.repair.poke()
			return err
		}
		r.leaseEnd = end
		clear(r.owed)
		// The kernel counts from the commit, so a stall just before it has lengthened the lease.
		if stalled := time.Since(now) > longestRewrite; !stalled || end.IsZero() {
			return nil
		}
	}
}

// longestRewrite is far more than a busy kernel needs.
const longestRewrite = time.Second

package lab

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Observer counts the holders of addresses by listening to the kernels.
//
// One netlink socket hears all the lab's namespaces, so changes arrive in the
// order in which they happened, and no overlap is missed or invented, however
// short. Times are those of reading, and are only as good as the lab's scheduling.
type Observer struct {
	lab    *Lab
	socket *rawSocket

	mu     sync.Mutex // taken before lab.mu
	addrs  map[netip.Addr]*watched
	copies map[hostAddr][]addrCopy
	report Holding
	err    error

	routes     map[hostRoute]time.Time // of bulk addresses, and when each IPv6 one expires
	expiry     *time.Timer
	nextExpiry time.Time
	closed     bool
}

// A kernel can have an address several times, and holds it until the last copy goes.
type (
	hostAddr struct {
		host *Host
		addr netip.Addr
	}
	addrCopy struct {
		link, bits int
		route      bool
	}
)

type watched struct {
	holders Hosts
	last    *Host // the latest sole holder
	// When the present overlap or gap began; zero if there is none.
	overlapSince, gapSince time.Time
}

// Holding is what an Observer saw. Times are summed over its addresses.
type Holding struct {
	// Moves counts how often an address appeared on another host than its last holder.
	Moves int
	// Overlaps counts the times that two holders could reach each other.
	Overlaps                   int
	TwoHolders, LongestOverlap time.Duration
	// Gaps counts the times that no holder was left, except for those cut off.
	Gaps                 int
	NoHolder, LongestGap time.Duration
	// Changes lists each addition and removal. Renewals are not changes.
	Changes []Change
}

// Change is an address coming to a host's kernel, or leaving it.
type Change struct {
	At    time.Time
	Host  *Host
	Addr  netip.Addr
	Added bool
}

func (c Change) String() string {
	verb := "removed"
	if c.Added {
		verb = "added"
	}
	return fmt.Sprintf("%s %s %s %s", c.At.Format(clock), c.Host, verb, c.Addr)
}

func (h Holding) String() string {
	lines := make([]string, len(h.Changes))
	for i, change := range h.Changes {
		lines[i] = change.String()
	}
	return fmt.Sprintf("%d moves; two holders %d times, for %v; no holder %d times, for %v\n%s",
		h.Moves, h.Overlaps, h.TwoHolders, h.Gaps, h.NoHolder, tail(strings.Join(lines, "\n")))
}

// Observe starts to watch the addresses on all machines, present and future.
func (l *Lab) Observe(addrs ...netip.Addr) *Observer {
	l.t.Helper()
	socket, err := openRaw(l.fabric, unix.AF_NETLINK, unix.NETLINK_ROUTE,
		&unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE},
		socketOption{unix.SOL_NETLINK, unix.NETLINK_LISTEN_ALL_NSID})
	l.must(err, "listen to the kernels")
	o := &Observer{lab: l, socket: socket, addrs: map[netip.Addr]*watched{}}
	o.expiry = time.AfterFunc(math.MaxInt64, o.catchUp)
	l.t.Cleanup(o.close)
	for _, addr := range addrs {
		o.addrs[addr] = &watched{}
	}
	o.mu.Lock()
	o.recheck()
	o.lap()
	o.mu.Unlock()
	l.mu.Lock()
	l.observers = append(l.observers, o)
	l.mu.Unlock()
	socket.watch(o.catchUp)
	return o
}

// Lap reports on the time since the last report, and continues.
func (o *Observer) Lap() Holding {
	o.lab.t.Helper()
	o.catchUp()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lab.must(o.err, "observe")
	return o.lap()
}

// Stop reports on the time since the last report, and ends the observer.
func (o *Observer) Stop() Holding {
	o.lab.t.Helper()
	defer o.close()
	return o.Lap()
}

func (o *Observer) close() {
	o.mu.Lock()
	o.closed = true
	o.expiry.Stop()
	o.mu.Unlock()
	o.socket.close()
	o.lab.mu.Lock()
	defer o.lab.mu.Unlock()
	o.lab.observers = slices.DeleteFunc(o.lab.observers, func(other *Observer) bool { return other == o })
}

// lap ends a report. What is still going on counts in the next report too.
func (o *Observer) lap() Holding {
	now := time.Now()
	for _, w := range o.addrs {
		o.account(w, false, false, now)
	}
	report := o.report
	o.report = Holding{}
	for addr, w := range o.addrs {
		o.judge(addr, w, now)
	}
	return report
}

// catchUp takes in all the changes that the kernels have made so far.
func (o *Observer) catchUp() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	defer o.noteExpiries()
	machines := o.lab.Machines()
	overflowed := o.socket.drain(func(data []byte, control []unix.SocketControlMessage, _ unix.Sockaddr) {
		if len(control) == 0 {
			return // from the switch itself
		}
		id := int(binary.NativeEndian.Uint32(control[0].Data))
		if id >= len(machines) {
			machines = o.lab.Machines()
		}
		messages, _ := syscall.ParseNetlinkMessage(data)
		for _, m := range messages {
			if id < len(machines) {
				o.note(machines[id], m)
			}
		}
	})
	if overflowed {
		o.lab.Notef("the observer's queue overflowed")
		o.recheck()
	}
}

func (o *Observer) note(h *Host, m syscall.NetlinkMessage) {
	if m.Header.Type == unix.RTM_NEWROUTE || m.Header.Type == unix.RTM_DELROUTE {
		if r, ok := parseBulkRoute(m.Data); ok {
			o.noteRoute(h, r, m.Header.Type == unix.RTM_NEWROUTE)
		}
		return
	}
	at, added := hostAddr{h, addressIn(m)}, m.Header.Type == unix.RTM_NEWADDR
	which := addrCopy{link: int(binary.NativeEndian.Uint32(m.Data[4:])), bits: int(m.Data[1])}
	o.noteCopy(at, which, added)
	if at.addr.IsLoopback() && !added {
		o.noteLeaseEnd(h, which.link)
	}
}

func (o *Observer) noteCopy(at hostAddr, which addrCopy, added bool) {
	o.copies[at] = slices.DeleteFunc(o.copies[at], func(c addrCopy) bool { return c == which })
	if added {
		o.copies[at] = append(o.copies[at], which)
	}
	o.apply(Change{At: time.Now(), Host: at.host, Addr: at.addr, Added: len(o.copies[at]) > 0})
}

func addressIn(m syscall.NetlinkMessage) (addr netip.Addr) {
	attrs, _ := syscall.ParseNetlinkRouteAttr(&m)
	for _, attr := range attrs {
		if attr.Attr.Type == unix.IFA_ADDRESS {
			addr, _ = netip.AddrFromSlice(attr.Value)
		}
	}
	return addr
}

// recheck asks the kernels what they have. The order of what was missed is
// unknown, so removals go first.
func (o *Observer) recheck() {
	now := time.Now()
	var added []Change
	o.copies, o.routes = map[hostAddr][]addrCopy{}, map[hostRoute]time.Time{}
	routes := map[*Host][]BulkRoute{}
	for _, h := range o.lab.Machines() {
		entries, err := h.listAddrs()
		if err == nil {
			routes[h], err = h.listBulkRoutes()
		}
		if err != nil {
			o.err = err
			return
		}
		has := map[netip.Addr]bool{}
		for _, entry := range entries {
			has[toAddr(entry.IP)] = true
			at := hostAddr{h, toAddr(entry.IP)}
			bits, _ := entry.Mask.Size()
			o.copies[at] = append(o.copies[at], addrCopy{link: entry.LinkIndex, bits: bits})
			added = append(added, Change{At: now, Host: h, Addr: toAddr(entry.IP), Added: true})
		}
		for _, r := range routes[h] {
			for _, addr := range r.addrs() {
				has[addr] = has[addr] || !r.expired()
			}
		}
		for addr := range o.addrs {
			if !has[addr] {
				o.apply(Change{At: now, Host: h, Addr: addr})
			}
		}
	}
	for _, change := range added {
		o.apply(change)
	}
	for h, all := range routes {
		for _, r := range all {
			o.noteRoute(h, r, true)
		}
	}
}

func (o *Observer) apply(c Change) {
	w := o.addrs[c.Addr]
	if w == nil || slices.Contains(w.holders, c.Host) == c.Added {
		return
	}
	if c.Added {
		w.holders = append(w.holders, c.Host)
		if w.last != nil && w.last != c.Host {
			o.report.Moves++
		}
	} else {
		w.holders = w.holders.Without(c.Host)
	}
	if len(w.holders) == 1 {
		w.last = w.holders[0]
	}
	o.report.Changes = append(o.report.Changes, c)
	o.judge(c.Addr, w, c.At)
}

// rewire judges every address again, after a fault or a heal.
func (o *Observer) rewire() {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	for addr, w := range o.addrs {
		o.judge(addr, w, now)
	}
}

func (o *Observer) judge(addr netip.Addr, w *watched, now time.Time) {
	var sides []int
	overlap := false
	for _, h := range w.holders {
		if faults := h.LinkFor(addr).currentFaults(); !faults.cutOff() {
			overlap = overlap || slices.Contains(sides, faults.side)
			sides = append(sides, faults.side)
		}
	}
	o.account(w, overlap, len(sides) == 0, now)
}

func (o *Observer) account(w *watched, overlap, gap bool, now time.Time) {
	track := func(on bool, since *time.Time, count *int, total, longest *time.Duration) {
		switch {
		case on && since.IsZero():
			*since = now
			*count++
		case !on && !since.IsZero():
			*total += now.Sub(*since)
			*longest = max(*longest, now.Sub(*since))
			*since = time.Time{}
		}
	}
	r := &o.report
	track(overlap, &w.overlapSince, &r.Overlaps, &r.TwoHolders, &r.LongestOverlap)
	track(gap, &w.gapSince, &r.Gaps, &r.NoHolder, &r.LongestGap)
}

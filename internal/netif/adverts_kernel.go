package netif

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/nlbatch"
)

// AdvertProtocol marks the routes of routed addresses, in every cluster. It is not among the
// numbers of linux/rtnetlink.h.
const AdvertProtocol = 116

// advert is the route of a routed address.
type advert struct {
	link          int
	table, metric uint32
}

// listAdverts finds those on a link, in every table.
func listAdverts(link int) (map[netip.Addr][]advert, error) {
	return dump(func() (map[netip.Addr][]advert, error) {
		found := map[netip.Addr][]advert{}
		err := routeQuery{protocol: AdvertProtocol, link: link}.each(func(b routeMessage) bool {
			if dst := b.dst(); b.link() == link && dst.IsSingleIP() {
				found[dst.Addr()] = append(found[dst.Addr()], advert{link, b.table(), number(b.attr(unix.RTA_PRIORITY))})
			}
			return true
		})
		return found, err
	})
}

// change is a request about the route of an address.
type change struct {
	addr netip.Addr
	advert
	life time.Duration // 0 deletes it
}

// request adds with Create alone. If the route exists, the kernel then renews any expiry, tells
// no routing daemon, and reports EEXIST.
func (c change) request() nlbatch.Request {
	body := []byte{unix.AF_INET, byte(c.addr.BitLen()), 0, 0, unix.RT_TABLE_UNSPEC, AdvertProtocol, unix.RT_SCOPE_LINK, unix.RTN_UNICAST, 0, 0, 0, 0}
	attr := func(kind int, value []byte) { body = append(body, nl.NewRtAttr(kind, value).Serialize()...) }
	attr(unix.RTA_DST, c.addr.AsSlice())
	attr(unix.RTA_OIF, nl.Uint32Attr(uint32(c.link)))
	attr(unix.RTA_TABLE, nl.Uint32Attr(c.table))
	attr(unix.RTA_PRIORITY, nl.Uint32Attr(c.metric))
	if c.addr.Is6() {
		body[0] = unix.AF_INET6
	}
	if c.life == 0 {
		return nlbatch.Request{Type: unix.RTM_DELROUTE, Body: body}
	}
	if c.addr.Is6() {
		attr(unix.RTA_EXPIRES, nl.Uint32Attr(uint32(max(c.life.Round(time.Second)/time.Second, 1))))
	}
	return nlbatch.Request{Type: unix.RTM_NEWROUTE, Flags: unix.NLM_F_CREATE, Body: body}
}

// send returns the kernel's answer to each change.
func (s *Adverts) send(changes []change) []error {
	requests, errs := make([]nlbatch.Request, len(changes)), make([]error, len(changes))
	for i, c := range changes {
		requests[i] = c.request()
	}
	results, err := nlbatch.Send(unix.NETLINK_ROUTE, requests)
	for i := range errs {
		if errs[i] = err; err == nil {
			errs[i] = results[i].Err
		}
	}
	if len(changes) > 0 {
		s.Progress()
	}
	return errs
}

// extent says which routes apply writes.
type extent bool

const (
	changesOnly extent = false
	// everyRoute also writes those that should be there already. Unlike a listing, that costs
	// the same however large the table is.
	everyRoute extent = true
)

// apply makes the kernel have the wanted route of each address, and no other.
func (s *Adverts) apply(addrs []netip.Addr, write extent) {
	var adds, deletes []change
	for _, addr := range addrs {
		want, life, ok := s.wanted(addr)
		if ok && (write == everyRoute || s.failing[addr] != nil || !slices.Contains(s.written[addr], want)) {
			adds = append(adds, change{addr, want, life})
		}
		delete(s.failing, addr)
		for _, r := range s.written[addr] {
			if !ok || r != want {
				deletes = append(deletes, change{addr: addr, advert: r})
			}
		}
	}
	s.add(adds)
	// An old route is better than none.
	s.delete(slices.DeleteFunc(deletes, func(c change) bool { return s.failing[c.addr] != nil }))
}

func (s *Adverts) add(changes []change) {
	var putBack []netip.Addr
	for i, err := range s.send(changes) {
		c := changes[i]
		known := slices.Contains(s.written[c.addr], c.advert)
		switch {
		case err != nil && !errors.Is(err, unix.EEXIST):
			s.failing[c.addr] = fmt.Errorf("add a route to table %d: %w", c.table, err)
		case err == nil && known:
			putBack = append(putBack, c.addr)
		}
		if !known { // even after an error, which may have been the socket's
			s.written[c.addr] = append(s.written[c.addr], c.advert)
		}
	}
	if putBack != nil {
		s.Log.Warn("put routes back", "addresses", election.NewSet(putBack...).String())
	}
}

func (s *Adverts) delete(changes []change) {
	for i, err := range s.send(changes) {
		c := changes[i]
		if ignoreGone(err) != nil && !errors.Is(err, unix.ESRCH) {
			s.failing[c.addr] = fmt.Errorf("remove a route from table %d: %w", c.table, err)
			continue
		}
		s.written[c.addr] = slices.DeleteFunc(s.written[c.addr], func(r advert) bool { return r == c.advert })
		if len(s.written[c.addr]) == 0 {
			delete(s.written, c.addr)
		}
	}
}

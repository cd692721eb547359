package netif

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/hold"
	"vipd/internal/lab"
	"vipd/internal/problem"
)

func kernelAddr(a netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(a.BitLen(), a.BitLen())}}
}

func TestARoutingDaemonHearsOnlyOfChangesAndAlwaysOfTheNewRouteFirst(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, a := newRoutedHost(t, l), farAddrs(l, 1)[0]
		if h.add(900, a); !h.Holds(a) || !h.advertsAre(testTable, 900, a) {
			t.Fatalf("the address was reported as added with the routes %v", h.adverts())
		}
		h.renew(a)
		h.end(false)
		h.start()
		h.renew(a)
		h.submit(election.Plan{Routes: metricFor(899, []netip.Addr{a})})
		h.awaitAdverts(testTable, 899, a)
		h.reload(routedFile(unix.RT_TABLE_MAIN))
		h.awaitAdverts(unix.RT_TABLE_MAIN, 899, a)
		h.end(false)
		h.file.Store(routedFile(70_000))
		h.start()
		h.submit(election.Plan{Routes: metricFor(0, []netip.Addr{a})})
		if h.renew(a); !h.Holds(a) || len(h.adverts()) > 0 {
			t.Fatalf("with metric 0, held: %t, routes: %v", h.Holds(a), h.adverts())
		}
		h.submit(election.Plan{Routes: metricFor(898, []netip.Addr{a})})
		h.remove(a)

		var want []string
		for _, news := range []string{"+198 900", "+198 899", "-198 900", "+254 899", "-198 899", "+70000 899", "-254 899", "-70000 899", "+70000 898", "-70000 898"} {
			want = append(want, fmt.Sprint(news[:1], a, " ", news[1:]))
		}
		h.heard(want...)
	})
}

func TestTheRouteLinkIsThereWhileItIsNeededAndIsNeverListed(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, a := newRoutedHost(t, l), farAddrs(l, 1)[0]
		link := h.routeLink()
		if want := uint32(working | unix.IFF_NOARP); link == nil || link.Attrs().RawFlags&want != want || link.Attrs().Group != uint32(testMark) {
			t.Fatalf("before any address, the link is %+v", link)
		}
		if link.Attrs().OperState != netlink.OperDormant {
			t.Errorf("the link is %v", link.Attrs().OperState)
		}
		h.add(900, a)
		var links []election.Link
		var leases []election.Lease
		h.must(h.Do(func() (err error) { links, leases, err = List(testMark); return err }))
		if slices.ContainsFunc(links, func(l election.Link) bool { return l.Index == link.Attrs().Index }) {
			t.Error("the link is listed")
		}
		if len(leases) != 1 || leases[0].Binding != routedBinding(a) {
			t.Errorf("the leases are %+v", leases)
		}
		if addrs, _ := h.Netlink().AddrList(link, netlink.FAMILY_ALL); len(addrs) != 1 {
			t.Errorf("the link has the addresses %v", addrs)
		}

		h.reload(&config.Config{Announce: config.Announce{Table: testTable}})
		if h.renew(a); !h.advertsAre(testTable, 900, a) {
			t.Error("the route went before its address was released")
		}
		if h.remove(a); h.routeLink() != nil {
			t.Error("the link is left with no group and no address")
		}
		h.reload(routedFile(testTable))
		lab.Eventually(t, "the link, after a reload", func() bool { return h.routeLink() != nil })
		if h.end(true); h.routeLink() != nil {
			t.Error("a stop left the link")
		}
	})
}

func TestWhatOthersDoToRoutedAddressesIsUndone(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, addrs := newRoutedHost(t, l), farAddrs(l, 3)
		foreign, addrs := addrs[0], addrs[1:]
		putBack := func(addrs ...netip.Addr) {
			t.Helper()
			h.awaitMissing(len(addrs))
			h.submit(election.Plan{Add: routedBindings(addrs)})
			h.awaitAdded(len(addrs))
		}
		h.add(900, addrs...)

		h.must(h.Netlink().RouteDel(&h.adverts()[0]))
		h.awaitAdverts(testTable, 900, addrs...)

		h.must(h.Netlink().AddrAdd(h.routeLink(), kernelAddr(foreign)))
		lab.Eventually(t, "the foreign address to go", func() bool { return !h.Holds(foreign) })

		h.must(h.Netlink().AddrDel(h.routeLink(), kernelAddr(addrs[0])))
		h.awaitAdverts(testTable, 900, addrs[1])
		putBack(addrs[0])

		if h.must(h.Netlink().LinkSetDown(h.routeLink())); l.Family == lab.IPv6 {
			putBack(addrs...)
		}
		h.awaitAdverts(testTable, 900, addrs...)

		h.must(h.Netlink().LinkDel(h.routeLink()))
		putBack(addrs...)
		h.awaitAdverts(testTable, 900, addrs...)

		h.must(h.Netlink().LinkSetHardwareAddr(h.routeLink(), net.HardwareAddr{2, 0, 0, 0, 0, 1}))
		putBack(addrs...)
		if h.awaitAdverts(testTable, 900, addrs...); upWithoutCarrier(h.routeLink()) {
			t.Error("the link has no carrier")
		}
		if err := h.problems.Err(problem.RouteFailed); err != nil {
			t.Error(err)
		}
	})
}

func TestRoutesEndWithTheLeasesOfADeadDaemon(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, addrs := newRoutedHost(t, l), farAddrs(l, 2)
		h.add(900, addrs...)
		h.lease = 2 * time.Second
		h.renew(addrs...)
		h.end(false)
		lab.Eventually(t, "the leases and their routes to end", func() (ended bool) {
			ended = !h.Holds(addrs[0]) && !h.Holds(addrs[1])
			h.must(h.Do(func() error {
				return routeQuery{protocol: AdvertProtocol}.each(func(b routeMessage) bool {
					_, inUse := parseAnyRoute(b)
					ended = ended && !inUse
					return true
				})
			}))
			return ended
		})
		old := h.routeLink().Attrs().Index
		if h.start(); len(h.adverts()) > 0 || h.routeLink().Attrs().Index == old {
			t.Errorf("the next process left %v, or the old link", h.adverts())
		}
	})
}

// A routing daemon that has missed the end of a lease does not miss that of the link.
func TestTheRouteLinkIsMadeAgainAfterItsLeasesHaveLapsed(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, a := newRoutedHost(t, l), farAddrs(l, 1)[0]
		old := h.routeLink().Attrs().Index
		h.add(900, a)
		if h.remove(a); h.routeLink().Attrs().Index != old {
			t.Fatal("an ordinary release has replaced the link")
		}
		h.add(899, a)
		h.must(h.Netlink().AddrDel(h.routeLink(), kernelAddr(a)))
		h.renew(a)
		if h.remove(a); h.routeLink().Attrs().Index == old {
			t.Error("the link is still the old one")
		}

		old = h.routeLink().Attrs().Index
		h.add(898, a)
		h.must(h.Netlink().AddrDel(h.routeLink(), kernelAddr(a)))
		h.renew(a)
		h.add(897, a)
		if h.remove(a); h.routeLink().Attrs().Index == old {
			t.Error("the link is still the old one, after an address was put back")
		}
	})
}

func TestTheNextProcessKeepsOneRouteForEachAddressAndASweepNone(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, addrs := newRoutedHost(t, l), farAddrs(l, 2)
		h.add(900, addrs...)
		h.end(false)
		h.must(h.Netlink().AddrDel(h.routeLink(), kernelAddr(addrs[1])))
		older := h.adverts()[0]
		older.Priority = 901
		h.must(h.Netlink().RouteAdd(&older))
		if h.start(); !h.advertsAre(testTable, 900, addrs[0]) {
			t.Errorf("the routes are %v", h.adverts())
		}
		h.end(false)
		h.must(h.Do(func() error { return Sweep(testMark, slog.New(slog.DiscardHandler)) }))
		if h.routeLink() != nil || len(h.adverts()) > 0 {
			t.Errorf("a sweep left %v and %v", h.routeLink(), h.adverts())
		}
	})
}

func TestRoutedAddressesAreRefusedWhileAnotherLinkHasTheName(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h, addrs := newRoutedHost(t, l), farAddrs(l, 1)
	h.end(true)
	h.must(h.Netlink().LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: RouteLinkName(testMark)}}))
	h.start()
	h.submit(election.Plan{Routes: metricFor(900, addrs), Add: routedBindings(addrs)})
	h.await("the refusal", 1, func(e election.Event) int {
		refused, _ := e.(election.Refused)
		return strings.Count(refused.Error, "another program's link has that name")
	})
	if h.problems.Err(problem.RouteFailed) == nil || h.routeLink().Attrs().RawFlags&unix.IFF_UP != 0 {
		t.Errorf("the problems are %v, and the link is %+v", h.problems.List(), h.routeLink())
	}
	h.must(h.Netlink().LinkDel(h.routeLink()))
	lab.Eventually(t, "the problem to end", func() bool { return h.problems.Err(problem.RouteFailed) == nil })
	h.add(900, addrs...)
}

// The kernel takes no route by a link that is down. No monitor runs, so the link stays down.
func TestARouteThatCannotBeWritten(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h, addrs := newRoutedHost(t, l), farAddrs(l, 2)
	h.add(900, addrs...)
	h.end(false)
	k := Keeping{Monitor: &Monitor{mark: testMark}, Log: slog.New(slog.DiscardHandler), Problems: &h.problems, Progress: func() {}}
	macs := NewVirtualMACs(k, NewAddresses(k, func([]netip.Addr) {}))
	defer macs.addresses.Close()
	routed := NewRoutedAddresses(k, macs, h.file.Load)
	s, set := NewAdverts(k, routed, NewRouting(k, macs, h.file.Load)), routedBindings(addrs)
	inHost := func(work func()) { h.must(h.Do(func() error { work(); return nil })) }
	h.must(h.Do(func() error { return errors.Join(routed.Adopt(set), s.Adopt(set[:1])) }))
	h.must(h.Netlink().LinkSetDown(h.routeLink()))

	var next results
	inHost(func() {
		s.Route(metricFor(899, addrs))
		s.Acquire(t.Context(), set[1:], time.Minute, &next)
	})
	if len(next.ready) > 0 || !slices.Equal(next.refused, set[1:]) {
		t.Errorf("a new address: %+v", next)
	}
	if err := h.problems.Err(problem.RouteFailed); err == nil || !strings.Contains(err.Error(), "cannot advertise "+addrs[0].String()+" ") {
		t.Errorf("for the held address, the problem is %v", err)
	}
	h.must(h.Netlink().LinkSetUp(h.routeLink()))
	inHost(func() { s.Renew(hold.Renewal{Set: set[:1], Lease: time.Minute, First: true, Last: true}) })
	if err := h.problems.Err(problem.RouteFailed); err != nil || !h.advertsAre(testTable, 899, addrs[0]) {
		t.Errorf("after a renewal the problem is %v, and the routes are %v", err, h.adverts())
	}
}

type results struct{ ready, refused []election.Binding }

func (*results) Wanted(batch []election.Binding) []election.Binding { return batch }
func (r *results) Ready(batch []election.Binding)                   { r.ready = append(r.ready, batch...) }
func (r *results) Refuse(batch []election.Binding, _ error)         { r.refused = append(r.refused, batch...) }

func TestAThousandRoutesInTheMainTableCauseNoListingOfTheLinks(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, addrs := newRoutedHost(t, l), farAddrs(l, 1000)
		h.reload(routedFile(unix.RT_TABLE_MAIN))
		lab.Eventually(t, "the news of the link to end", func() bool {
			select {
			case <-h.monitor.Links:
				return false
			case <-time.After(200 * time.Millisecond):
				return true
			}
		})
		timed := func(what string, work func()) {
			began := time.Now()
			work()
			t.Log(what, "took", time.Since(began))
		}
		timed("adding", func() { h.add(900, addrs...) })
		timed("renewing", func() { h.renew(addrs...) })
		timed("a new metric", func() {
			h.submit(election.Plan{Routes: metricFor(899, addrs)})
			h.renew(netip.IPv6Loopback())
		})
		if !h.advertsAre(unix.RT_TABLE_MAIN, 899, addrs...) {
			t.Errorf("there are %d routes", len(h.adverts()))
		}
		timed("removing", func() { h.remove(addrs...) })
		if len(h.adverts()) > 0 || len(h.monitor.Links) > 0 {
			t.Errorf("%d routes are left, and the links are to be listed: %t", len(h.adverts()), len(h.monitor.Links) > 0)
		}
	})
}

func TestAPlanThatRemovesAnAddressAndAddsItAgainKeepsItsNewMetric(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h, addrs := newRoutedHost(t, l), farAddrs(l, 1)
	h.add(900, addrs...)
	h.submit(election.Plan{Remove: routedBindings(addrs), Routes: metricFor(899, addrs), Add: routedBindings(addrs)})
	if h.awaitAdded(1); !h.advertsAre(testTable, 899, addrs...) {
		t.Errorf("the routes are %v", h.adverts())
	}
}

package netif

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const testMark = Mark(1_007_947)

// twoLinks is a host with two links, and a subnet that it has no address in.
type twoLinks struct {
	*lab.Host
	t      *testing.T
	subnet netip.Prefix
}

func newTwoLinks(t *testing.T, l *lab.Lab) twoLinks {
	return twoLinks{l.Host("a", l.LAN, l.Segment()), t, l.Segment().Subnet()}
}

func (h twoLinks) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h twoLinks) route(dst netip.Prefix, link, metric int) *netlink.Route {
	to := &net.IPNet{IP: dst.Addr().AsSlice(), Mask: net.CIDRMask(dst.Bits(), dst.Addr().BitLen())}
	return &netlink.Route{Dst: to, LinkIndex: h.Link(link).Index, Priority: metric}
}

// addUninteresting adds a route of each kind that says nothing about a link.
func (h twoLinks) addUninteresting() {
	byGateway, inTable, shadow := h.route(h.subnet, 0, 900), h.route(h.subnet, 0, 901), h.route(h.subnet, 0, 902)
	byGateway.Gw, inTable.Table, shadow.Protocol = h.Lab().Addr(1).AsSlice(), 7, shadowProtocol
	host := h.route(netip.PrefixFrom(h.subnet.Addr().Next(), h.subnet.Addr().BitLen()), 0, 903)
	blackhole := &netlink.Route{Dst: byGateway.Dst, Type: unix.RTN_BLACKHOLE, Priority: 904}
	for _, r := range []*netlink.Route{byGateway, inTable, shadow, host, blackhole} {
		h.must(h.Netlink().RouteAdd(r))
	}
	ours := election.Binding{Prefix: netip.PrefixFrom(h.subnet.Addr().Next().Next(), h.subnet.Bits()), Link: h.Link(0).Index}
	h.must(h.Do(func() error {
		conn, err := dial()
		if err != nil {
			return err
		}
		defer conn.Close()
		request, err := addressRequest(unix.RTM_NEWADDR, unix.NLM_F_CREATE, ours, testMark, time.Minute, 0)
		if err == nil {
			_, err = conn.Execute(request)
		}
		return err
	}))
}

func (h twoLinks) list() (links []election.Link) {
	h.must(h.Do(func() (err error) {
		links, _, err = List(testMark)
		return err
	}))
	return links
}

// wantOrder waits for the links that lead to the subnet, and checks that the kernel uses the first.
func (h twoLinks) wantOrder(want ...int) {
	h.t.Helper()
	lab.Eventually(h.t, fmt.Sprint("the routes of links ", want), func() bool {
		ranks := map[int]int{}
		for _, l := range h.list() {
			if i := slices.IndexFunc(l.OnLink, func(r election.OnLinkRoute) bool { return r.Subnet == h.subnet }); i >= 0 {
				ranks[l.OnLink[i].Rank] = l.Index
			}
		}
		for rank, link := range want {
			if ranks[rank] != h.Link(link).Index {
				return false
			}
		}
		return len(ranks) == len(want)
	})
	if len(want) > 0 {
		used, err := h.Netlink().RouteGet(h.subnet.Addr().Next().AsSlice())
		if h.must(err); used[0].LinkIndex != h.Link(want[0]).Index {
			h.t.Errorf("the kernel uses %v, and not eth%d", used[0], want[0])
		}
	}
}

func TestOnLinkRoutesAreInTheKernelsOrder(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h := newTwoLinks(t, l)
		h.must(h.Netlink().RouteAppend(h.route(h.subnet, 1, 200)))
		h.must(h.Netlink().RouteAppend(h.route(h.subnet, 0, 200)))
		h.wantOrder(1, 0)
		h.must(h.Netlink().RouteAppend(h.route(h.subnet, 0, 100)))
		h.wantOrder(0, 1)

		h.Link(0).Unplug()
		lab.Eventually(t, "the carrier to go", func() bool { return h.Link(0).Device().Attrs().OperState != netlink.OperUp })
		h.wantOrder(0, 1)
		h.Sysctl("net.ipv4.conf.eth0.ignore_routes_with_linkdown", "1")
		h.Sysctl("net.ipv6.conf.eth0.ignore_routes_with_linkdown", "1")
		h.wantOrder(1)
	})
}

func TestALinkWithARouteInAnotherTableSaysSo(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h := newTwoLinks(t, l)
		inTable := h.route(h.subnet, 1, 100)
		inTable.Table = 1007
		h.must(h.Netlink().RouteAdd(inTable))
		for _, link := range h.list() {
			if link.OwnTable != (link.Index == h.Link(1).Index) {
				t.Errorf("OwnTable of %s is %t", link.Name, link.OwnTable)
			}
		}
	})
}

func TestMonitorHearsOnlyRoutesThatSayWhatIsOnALink(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h := newTwoLinks(t, l)
		var m *Monitor
		h.must(h.Do(func() (err error) {
			m, err = Subscribe(testMark)
			return err
		}))
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- m.Run(ctx) }()
		defer func() { cancel(); h.must(<-ended) }()
		signalled := func() bool {
			select {
			case <-m.Links:
				return true
			case <-time.After(300 * time.Millisecond):
				return false
			}
		}
		lab.Eventually(t, "the new links to be quiet", func() bool { return !signalled() })

		if h.addUninteresting(); signalled() {
			t.Error("a route that says nothing about a link causes a listing")
		}
		h.wantOrder()

		onLink, replacement := h.route(h.subnet, 1, 100), h.route(h.subnet, 1, 100)
		replacement.Gw = h.Link(1).Segment.Addr(1).AsSlice()
		h.must(h.Netlink().RouteAdd(onLink))
		lab.Eventually(t, "news of a new route", signalled)
		h.must(h.Netlink().RouteDel(onLink))
		lab.Eventually(t, "news of its removal", signalled)
		h.must(h.Netlink().RouteAdd(onLink))
		lab.Eventually(t, "news of its return", signalled)
		h.must(h.Do(func() error {
			_, _, err := m.List()
			return err
		}))
		h.must(h.Netlink().RouteReplace(replacement))
		lab.Eventually(t, "news of its replacement", signalled)
		h.wantOrder()
	})
}

func TestGatewaysOfEveryNextHopAreListed(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h := newTwoLinks(t, l)
		everywhere, want := h.route(netip.PrefixFrom(h.Addr(), 0).Masked(), 0, 1), map[int]netip.Addr{}
		for i := range 2 {
			k := h.Link(i)
			want[k.Index] = k.Segment.Addr(1)
			everywhere.MultiPath = append(everywhere.MultiPath, &netlink.NexthopInfo{LinkIndex: k.Index, Gw: want[k.Index].AsSlice()})
		}
		everywhere.LinkIndex = 0
		h.must(h.Netlink().RouteAdd(everywhere))
		for _, link := range h.list() {
			if gateway, ok := want[link.Index]; ok && !slices.Equal(link.Gateways, []netip.Addr{gateway}) {
				t.Errorf("%s has the gateways %v, want %v", link.Name, link.Gateways, gateway)
			}
		}
	})
}

func TestBridgesAndWhatRestsOnThemAreBridged(t *testing.T) {
	t.Parallel()
	h := twoLinks{Host: lab.Single(t), t: t}
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}
	h.must(h.Netlink().LinkAdd(bridge))
	for name, parent := range map[string]int{"on-bridge": bridge.Index, "on-eth0": h.Link(0).Index} {
		h.must(h.Netlink().LinkAdd(&netlink.Macvlan{LinkAttrs: netlink.LinkAttrs{Name: name, ParentIndex: parent}}))
	}
	for _, l := range h.list() {
		if want := l.Name == "br0" || l.Name == "on-bridge"; l.Bridged != want {
			t.Errorf("%s: Bridged is %v", l.Name, l.Bridged)
		}
	}
}

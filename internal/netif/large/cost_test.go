package large

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

const (
	// routeBytes is the least that a listing reads for each route, and so on.
	routeBytes, linkBytes, flowBytes = 50, 500, 150
	// ownWork is more than the daemon allocates for anything here.
	ownWork = 6 << 20
)

func TestOthersRoutesCostNothing(t *testing.T) { othersRoutes(t, 20_000) }

func othersRoutes(t *testing.T, n int) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h := newHost(t, l)
		h.learnRoutes(n, 1)
		h.start(fmt.Sprintf("routes: {to: %q, via: %q}", l.Segment().Subnet(), l.Addr(1)))
		h.settle()
		h.wantCheap("a routing daemon's changes", n*routeBytes/4, ownWork, func() { h.learnRoutes(n, 2) })
		h.wantCheap("a guest that comes and goes", n*routeBytes, ownWork, func() { h.churn(5, 0) })
		if got := h.cost(); got.allocated > 3*ownWork {
			t.Errorf("the daemon has allocated %d KiB since its start", got.allocated>>10)
		}
	})
}

func TestEgressFollowsItsOwnLinkInALargeTable(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		const n = 12_000
		h, far := newHost(t, l), l.Segment().Subnet()
		h.learnRoutes(n, 1)
		h.start("egress: true")
		usesVIP := func(to netip.Addr) func() bool {
			return func() bool {
				routes, err := h.Netlink().RouteGet(to.AsSlice())
				return err == nil && routes[0].Src.Equal(h.vip.AsSlice())
			}
		}
		lab.Eventually(t, "egress", usesVIP(l.Addr(1)))
		h.settle()
		lab.Eventually(t, "a lease in which others' routes change, and none is listed", func() bool {
			return h.costOf(func() {
				h.learnRoutes(2, 2)
				h.learnRoutes(2, 3)
				time.Sleep(lease)
			}).read < n*routeBytes/4
		})

		byOwnLink := netlink.Route{Dst: network(far), Gw: l.Addr(1).AsSlice(), Protocol: unix.RTPROT_BGP, Priority: 20}
		h.must(h.Netlink().RouteAdd(&byOwnLink))
		lab.Eventually(t, "egress by a new route", usesVIP(far.Addr().Next()))
		better := netlink.Route{Dst: network(far), Gw: h.Link(1).Segment.Addr(1).AsSlice(), Protocol: unix.RTPROT_BGP, Priority: 10}
		h.must(h.Netlink().RouteAdd(&better))
		lab.Eventually(t, "a better route to win", func() bool { return !usesVIP(far.Addr().Next())() })
	})
}

func TestOthersLinksCostNothing(t *testing.T) { othersLinks(t, 100) }

func othersLinks(t *testing.T, n int) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h := newHost(t, l)
	// Each guest's neighbour discovery would be flooded to all the others.
	h.Sysctl("net.ipv6.conf.default.disable_ipv6", "1")
	bridge := h.addBridge("br0")
	h.addGuests(n, bridge)
	h.Sysctl("net.ipv6.conf.default.disable_ipv6", "0")
	h.lease = time.Hour // or each renewal during a slow measurement would count as its cost
	h.start("mac: auto")
	h.settle()
	const guests, newsBytes = 10, 40_000
	h.wantCheap("guests that come and go", guests*newsBytes, ownWork/3, func() { h.churn(guests, 0) })
	h.wantCheap("ports that come and go", guests*newsBytes, ownWork, func() { h.churn(guests, bridge) })
	h.wantCheap("a change to the address's link", 2*n*linkBytes, ownWork, func() {
		h.Link(0).Unplug()
		lab.Eventually(t, "the address to go", func() bool { return !h.Holds(h.vip) })
	})
}

func TestAGuestIsListedOnceItMatters(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, subnet := newHost(t, l), l.Segment()
		h.vip = subnet.Addr(10)
		h.addGuests(20, 0)
		h.learnRoutes(3000, 1)
		h.configure("")
		h.Start()
		holds := func() bool { return h.Holds(h.vip) }

		// As DHCPv6 leaves it: only a route says what is on the link.
		guest, own := h.addGuest("late", 0), subnet.Addr(20)
		h.must(h.Netlink().AddrAdd(guest, &netlink.Addr{IPNet: network(netip.PrefixFrom(own, own.BitLen()))}))
		h.settle()
		onLink := &netlink.Route{Dst: network(subnet.Subnet()), LinkIndex: guest.Attrs().Index}
		h.must(h.Netlink().RouteAdd(onLink))
		lab.Eventually(t, "the address on a guest with its subnet", holds)
		onLink.LinkIndex, onLink.Gw = 0, l.Addr(1).AsSlice()
		h.must(h.Netlink().RouteReplace(onLink))
		lab.Eventually(t, "the address to go with the route", func() bool { return !holds() })

		h.configure("interface: g19")
		h.MustVipd("reload")
		lab.Eventually(t, "the address on a guest that the file names", holds)
		named, err := h.Netlink().LinkByName("g19")
		h.must(err)
		h.must(h.Netlink().LinkDel(named))
		h.addGuest("g19", 0)
		lab.Eventually(t, "the address on a new guest of that name", holds)
	})
}

func TestStatusReadsOnlyItsOwnConnections(t *testing.T) { othersConnections(t, 10_000) }

func othersConnections(t *testing.T, n int) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, client := newHost(t, l), l.Client()
		backend := l.Host("backend")
		backend.Talk(80)
		h.start(fmt.Sprintf("ports: [{port: 80, backends: [%q]}]", backend.Addr()))
		lab.Eventually(t, "the backend to be up", func() bool { return strings.Contains(h.Status().JSON, `"up"`) })
		h.FillNAT(netip.MustParseAddr("198.18.2.1"), n)
		client.Connect(netip.AddrPortFrom(h.vip, 80), 7)
		h.wantCheap("status", n*flowBytes/4, ownWork, func() {
			if status := h.Status().JSON; !strings.Contains(strings.ReplaceAll(status, " ", ""), `"open":7`) {
				t.Errorf("want 7 open connections: %s", status)
			}
		})
	})
}

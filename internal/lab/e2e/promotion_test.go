package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// When the first IPv4 address of a subnet goes, Linux removes the routes of all the
// others and adds them again. Many addresses make that long enough to see.
func TestReleasingTheFirstAddressOfASubnetCostsTheOthersNoPacket(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		const first, last = 20, 180
		host, client, foreign := l.Host("a"), l.Client(), l.Segment()
		bits := foreign.Subnet().Bits()
		client.Link(0).AddAddr(netip.PrefixFrom(foreign.Addr(200), bits))
		serve := func(from int) (vips []netip.Addr) {
			body := "groups:\n  web:\n    interface: eth0\n    mode: spread\n    addresses:\n"
			for n := from; n <= last; n++ {
				vips = append(vips, foreign.Addr(n))
				body += fmt.Sprintf("      - '%s/%d'\n", foreign.Addr(n), bits)
			}
			host.Configure(lab.Config{Body: body})
			return vips
		}
		all := serve(first)
		host.Start()
		l.WaitPlacement(all...)
		stream := client.Stream(foreign.Addr(last))

		for _, from := range []int{21, 22, 23, 60, 100} {
			want := serve(from)
			host.MustVipd("reload")
			lab.Eventually(t, "the release", func() bool { return slices.Equal(host.Held(), want) })
		}

		stream.WaitServedBy(host)
		wantNoLoss(t, stream.Stop())
		if left := routesOf(t, host, standIn); len(left) > 0 {
			t.Errorf("routes are left: %v", left)
		}
		host.Stop()
		for _, r := range routesOf(t, host, unix.RTPROT_KERNEL) {
			if addr, _ := netip.AddrFromSlice(r.Dst.IP); foreign.Subnet().Contains(addr.Unmap()) {
				t.Errorf("after the stop, a route is left: %v", r)
			}
		}
	})
}

// standIn is the protocol of the routes that vipd adds during a promotion.
const standIn netlink.RouteProtocol = 119

func routesOf(t *testing.T, h *lab.Host, protocol netlink.RouteProtocol) []netlink.Route {
	t.Helper()
	return slices.DeleteFunc(listRoutes(t, h, unix.RT_TABLE_UNSPEC), func(r netlink.Route) bool {
		return r.Family != netlink.FAMILY_V4 || r.Protocol != protocol
	})
}

// A crash cannot be timed into a promotion, so the test adds the route that it would leave.
func TestACrashDuringAPromotionLeavesNoLocalRoute(t *testing.T) {
	l := lab.New(t, lab.IPv4)
	host, foreign := l.Host("a"), l.Segment()
	going, staying := foreign.Addr(101), foreign.Addr(102)
	host.Configure(lab.Config{Body: fmt.Sprintf("groups:\n  web:\n    interface: eth0\n    addresses: [%s/24, %s/24]\n", going, staying)})
	crash := func() {
		l.WaitPlacement(going, staying)
		host.Kill()
		if err := host.Netlink().RouteAdd(&netlink.Route{
			Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Table: unix.RT_TABLE_MAIN, Protocol: standIn, Priority: 2 * 1_007_947,
			Dst: netlink.NewIPNet(staying.AsSlice()), Src: going.AsSlice(), LinkIndex: host.Link(0).Device().Attrs().Index,
		}); err != nil {
			t.Fatal(err)
		}
	}
	gone := func() bool { return len(routesOf(t, host, standIn)) == 0 }

	host.Start()
	crash()
	observer := l.Observe(going, staying)
	host.Start()
	lab.Eventually(t, "the next process to remove the route", gone)
	wantNoChange(t, observer.Stop())

	crash()
	lab.Eventually(t, "the route to go with the lease", gone)
}

package e2e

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

	"vipd/internal/lab"
)

// sourceWitness is a server that tells each caller the address that it came from.
type sourceWitness struct {
	t      *testing.T
	target netip.AddrPort
}

func newSourceWitness(t *testing.T, h *lab.Host) sourceWitness {
	w := sourceWitness{t, netip.AddrPortFrom(h.Addr(), 9)}
	listener := h.Listen("tcp", w.target.String())
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			fmt.Fprintln(conn, conn.RemoteAddr().(*net.TCPAddr).IP)
			conn.Close()
		}
	}()
	return w
}

// sees returns where a new connection from h comes from, or "" if it fails.
func (w sourceWitness) sees(h *lab.Host) (source string) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if conn, err := h.DialContext(ctx, "tcp", w.target.String()); err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(3 * time.Second))
		_, _ = fmt.Fscanln(conn, &source)
	}
	return source
}

func (w sourceWitness) wait(h *lab.Host, source netip.Addr) {
	w.t.Helper()
	lab.Eventually(w.t, fmt.Sprintf("%s to reach %s from %s", h, w.target, source), func() bool { return w.sees(h) == source.String() })
}

// listRoutes lists the host's routes in a table, or in all for RT_TABLE_UNSPEC.
func listRoutes(t *testing.T, h *lab.Host, table int) (routes []netlink.Route) {
	t.Helper()
	lab.Eventually(t, "a whole list of routes", func() bool {
		var err error
		routes, err = h.Netlink().RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: table}, netlink.RT_FILTER_TABLE)
		return err == nil
	})
	return routes
}

func mainRoutes(t *testing.T, h *lab.Host) (shadows, others []netlink.Route) {
	t.Helper()
	for _, r := range listRoutes(t, h, unix.RT_TABLE_MAIN) {
		if r.Protocol == 118 {
			shadows = append(shadows, r)
		} else {
			others = append(others, r)
		}
	}
	return shadows, others
}

func waitNoShadows(t *testing.T, h *lab.Host) {
	t.Helper()
	lab.Eventually(t, "the egress routes to go", func() bool { shadows, _ := mainRoutes(t, h); return len(shadows) == 0 })
}

func egressFile(hosts lab.Hosts, vip netip.Addr, on bool) lab.Config {
	return lab.Config{Peers: hosts, Lease: 3 * time.Second, Body: lab.Group("out", vip) + fmt.Sprintf("    egress: %v\n", on)}
}

func TestEgressFollowsTheAddress(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		hosts, vip, wan := l.Hosts("a", "b"), l.Addr(10), l.Segment()
		near, far := newSourceWitness(t, l.Client()), newSourceWitness(t, l.Client(wan))
		l.Gateway(l.LAN, wan)
		speaks := func(h *lab.Host, source netip.Addr) { t.Helper(); near.wait(h, source); far.wait(h, source) }
		hosts.Configure(egressFile(hosts, vip, true))
		_, before := mainRoutes(t, hosts[0])
		hosts.Start()
		old := waitAgreed(hosts, vip)[vip]
		next := hosts.Without(old)[0]
		speaks(old, vip)
		speaks(next, next.Addr())

		frames := old.Sniff()
		old.Signal(unix.SIGUSR2)
		old.Daemon().Wait()
		if source := far.sees(old); source != vip.String() {
			t.Errorf("between two daemons, connections come from %q", source)
		}
		old.Start()
		// Past the life of an IPv6 route that nobody renews.
		lab.Consistently(t, 10*time.Second, "the source to stay", func() bool {
			time.Sleep(50 * time.Millisecond)
			return far.sees(old) == vip.String()
		})
		gossip := frames.Frames(func(f lab.Frame) bool {
			return f.Outgoing && (f.DstPort == lab.GossipPort || f.SrcPort == lab.GossipPort)
		})
		if len(gossip) == 0 || slices.ContainsFunc(gossip, func(f lab.Frame) bool { return f.From != old.Addr() }) {
			t.Errorf("want all of %d gossip packets to come from %s", len(gossip), old.Addr())
		}

		old.MustVipd("move", "out", "--to", next.Name)
		speaks(next, vip)
		speaks(old, old.Addr())
		waitNoShadows(t, old)

		next.Configure(egressFile(hosts, vip, false))
		next.MustVipd("reload")
		speaks(next, next.Addr())
		waitNoShadows(t, next)
		next.Configure(egressFile(hosts, vip, true))
		next.MustVipd("reload")
		speaks(next, vip)

		hosts.Stop()
		if shadows, _ := mainRoutes(t, next); len(shadows) > 0 {
			t.Errorf("a stop left %v", shadows)
		}
		if _, after := mainRoutes(t, hosts[0]); !slices.EqualFunc(before, after, netlink.Route.Equal) {
			t.Errorf("the routes were %v, and are %v", before, after)
		}
	})
}

func TestEgressEndsWithADeadDaemonsLease(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, vip, wan := l.Host("a"), l.Addr(10), l.Segment()
		far := newSourceWitness(t, l.Client(wan))
		l.Gateway(l.LAN, wan)
		h.Configure(egressFile(nil, vip, true))
		h.Start()
		far.wait(h, vip)
		h.Link(0).RemoveAddr(vip)
		waitHeldOnlyBy(t, h, vip)
		far.wait(h, vip)

		h.Kill()
		h.Configure(egressFile(nil, vip, false))
		h.Start()
		waitNoShadows(t, h)
		h.Configure(egressFile(nil, vip, true))
		h.MustVipd("reload")
		far.wait(h, vip)

		h.Kill()
		lab.Eventually(t, "the lease to end", func() bool { return !h.Holds(vip) })
		if source := far.sees(h); source != h.Addr().String() {
			t.Errorf("after the lease, connections come from %q", source)
		}
		// The kernel lists an expired route long after it has stopped using it.
		lab.Eventually(t, "the egress routes to be out of use", func() bool {
			used, err := h.Netlink().RouteGetWithOptions(far.target.Addr().AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
			return err == nil && used[0].Protocol != 118
		})
	})
}

func TestEgressFollowsRoutesAndChangesNoPath(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		side, wan := l.Segment(), l.Segment()
		h, vip := l.Host("a", l.LAN, side), l.Addr(10)
		aside, far := newSourceWitness(t, l.Client(side)), newSourceWitness(t, l.Client(wan))
		gateway := l.Gateway(l.LAN, side, wan)
		h.Configure(egressFile(nil, vip, true))
		h.Start()
		far.wait(h, vip)
		aside.wait(h, h.Link(1).Addr())

		change := func(do func(*netlink.Route) error, r netlink.Route) {
			t.Helper()
			if err := do(&r); err != nil {
				t.Fatalf("change the route %v: %v", r, err)
			}
		}
		network := func(a netip.Addr, bits int) *net.IPNet {
			return &net.IPNet{IP: netip.PrefixFrom(a, bits).Masked().Addr().AsSlice(), Mask: net.CIDRMask(bits, a.BitLen())}
		}
		add, del, target := h.Netlink().RouteAdd, h.Netlink().RouteDel, far.target.Addr()
		all, one := network(target, 0), network(target, target.BitLen())
		byLAN, bySide := gateway.Addr().AsSlice(), side.Addr(1).AsSlice()

		// The operator's delete must hit the operator's route.
		change(del, netlink.Route{Dst: all, Gw: byLAN})
		lab.Eventually(t, "no way out", func() bool { _, err := h.Netlink().RouteGet(target.AsSlice()); return err != nil })

		change(add, netlink.Route{Dst: all, Gw: byLAN, Priority: 200, Src: h.Addr().AsSlice(), MTU: 1400})
		far.wait(h, vip)
		if shadows, _ := mainRoutes(t, h); !slices.ContainsFunc(shadows, func(r netlink.Route) bool { return r.MTU == 1400 }) {
			t.Errorf("the copies lost the route's MTU: %v", shadows)
		}
		change(add, netlink.Route{Dst: all, Gw: bySide, Priority: 100})
		far.wait(h, h.Link(1).Addr())

		host := netlink.Route{Dst: one, Gw: byLAN, Protocol: unix.RTPROT_STATIC}
		change(add, host)
		far.wait(h, vip)
		change(del, host)
		far.wait(h, h.Link(1).Addr())

		gateway.Link(0).AddAddr(netip.PrefixFrom(l.Addr(2), l.LAN.Subnet().Bits()))
		change(add, netlink.Route{Dst: all, Priority: 50, MultiPath: []*netlink.NexthopInfo{
			{LinkIndex: h.Link(0).Index, Gw: byLAN}, {LinkIndex: h.Link(0).Index, Gw: l.Addr(2).AsSlice()},
		}})
		far.wait(h, vip)

		// Something that sweeps away routes that it does not know, as networkd does.
		shadows, _ := mainRoutes(t, h)
		for _, r := range shadows {
			change(del, r)
		}
		far.wait(h, vip)

		updates, done := make(chan netlink.RouteUpdate, 64), make(chan struct{})
		defer close(done)
		time.Sleep(time.Second)
		if err := h.Do(func() error { return netlink.RouteSubscribe(updates, done) }); err != nil {
			t.Fatal(err)
		}
		time.Sleep(quietPeriod)
		for range len(updates) {
			if u := <-updates; u.Protocol == 118 {
				t.Errorf("a route changes at rest: %v", u.Route)
			}
		}
		if warnings := h.Status().Warnings; len(warnings) > 0 {
			t.Errorf("status warns: %q", warnings)
		}
	})
}

func TestEgressFollowsARouterAdvertisement(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv6)
	h, vip, wan := l.Host("a"), l.Addr(10), l.Segment()
	far := newSourceWitness(t, l.Client(wan))
	gateway := l.Gateway(l.LAN, wan)
	if err := h.Netlink().RouteDel(&netlink.Route{Dst: &net.IPNet{IP: net.IPv6zero, Mask: net.CIDRMask(0, 128)}, Gw: gateway.Addr().AsSlice()}); err != nil {
		t.Fatal(err)
	}
	h.Sysctl("net.ipv6.conf.eth0.accept_ra", "2")
	h.Configure(egressFile(nil, vip, true))
	h.Start()
	waitHeldOnlyBy(t, h, vip)

	socket := -1
	err := gateway.Do(func() (err error) {
		socket, err = unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
		return err
	})
	if err == nil {
		defer unix.Close(socket)
		err = unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, 255)
	}
	if err == nil { // RFC 4861, 4.2: a router for 4 s
		err = unix.Sendto(socket, []byte{134, 0, 0, 0, 64, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0}, 0,
			&unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllNodes().As16(), ZoneId: uint32(gateway.Link(0).Index)})
	}
	if err != nil {
		t.Fatal(err)
	}
	far.wait(h, vip)
	lab.Eventually(t, "the way out to expire with its router", func() bool {
		_, err := h.Netlink().RouteGet(far.target.Addr().AsSlice())
		return err != nil
	})
}

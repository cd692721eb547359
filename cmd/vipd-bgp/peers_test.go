//go:build bgp

package main

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"vipd/internal/bgp"
	"vipd/internal/lab"
)

func (r *rig) linkLocal(link *lab.Link) (addr string) {
	r.t.Helper()
	lab.Eventually(r.t, "a link-local address", func() bool {
		fields := strings.Fields(link.Host.Run("ip", "-6", "-br", "address", "show", "dev", link.Name, "scope", "link", "-tentative").Stdout)
		if len(fields) > 2 {
			addr, _, _ = strings.Cut(fields[2], "/")
		}
		return addr != ""
	})
	return addr
}

func (r *rig) birdOnLink(channels string) *lab.Routing {
	return r.bird(fmt.Sprintf(`protocol bgp nearby from host { neighbor %s as 65001; interface "%s"; %s }`, r.linkLocal(r.host.Link(0)), r.Uplink(r.host).Name, channels))
}

func TestUnnumbered(t *testing.T) {
	eachSuite(t, func(t *testing.T, r *rig, suite lab.Suite) {
		r.lab.Host("bystander", r.host.Link(0).Segment)
		if suite == lab.BIRD {
			r.birdOnLink("ipv4 { import all; export none; extended next hop on; };" + takes6)
		} else {
			r.frr("neighbor " + r.Uplink(r.host).Name + " interface peer-group hosts")
		}
		r.hold(5, vips...)
		r.host.FlushNeighbours()
		r.start(peers("interface: eth0"))
		if s := r.waitUp(1)[0]; s.Peer != "eth0" || !s.IPv4 || !s.IPv6 {
			t.Errorf("the session is %+v", s)
		}
		r.waitRouted(vips...)
		r.Client.WaitServed(vip4)
		r.Client.WaitServed(vip6)
		r.lossless(func() { r.restart(syscall.SIGUSR2, 1) })
		if routes := r.lab.Machines().Named("bystander").Run("ip", "-6", "route", "show", "via", r.linkLocal(r.host.Link(0))).Stdout; routes != "" {
			t.Errorf("a neighbour takes the host for a router: %s", routes)
		}
	})
}

func TestUnnumberedRouterWithNoExtendedNextHop(t *testing.T) {
	r := newRig(t)
	r.birdOnLink(takes4 + takes6)
	r.hold(5, vips...)
	r.start(peers("interface: eth0"))
	if s := r.waitTrouble("extended next hop").Sessions[0]; !s.Up || s.IPv4 || !s.IPv6 {
		t.Errorf("the session is %+v", s)
	}
	r.waitRouted(vip6)
}

func TestGatewayIsFollowed(t *testing.T) {
	r := newRig(t)
	uplink := r.Uplink(r.host)
	uplink.AddAddr(netip.MustParsePrefix("10.0.1.2/24"))
	local := r.linkLocal(uplink)
	r.bird("protocol bgp v4 from host { local 10.0.1.2; neighbor "+host4+" as 65001; "+takes4+" }",
		fmt.Sprintf(`protocol bgp nearby from host { neighbor %s as 65001; interface "%s"; ipv4 { import all; export none; extended next hop on; }; %s }`,
			r.linkLocal(r.host.Link(0)), uplink.Name, takes6))
	r.hold(5, vips...)
	r.ip(r.host, "route del default", "route del ::/0")
	r.start(peers("address: gateway"))
	r.waitFault(1, bgp.NoRoute, "no default gateway")

	r.ip(r.host, "route add default via "+router4+" metric 20")
	r.waitAll(1, "the first gateway", func(s bgp.Session) bool { return s.Peer == router4 })
	r.ip(r.host, "route add default metric 10 nexthop via 10.0.1.2 nexthop via 10.0.1.3", "route add ::/0 via "+local+" dev eth0")
	if s := r.waitUp(2); s[0].Peer != "10.0.1.2" || s[1].Peer != local+"%eth0" {
		t.Errorf("the sessions are %+v", s)
	}
	r.waitRouted(vips...)
	r.Client.WaitServed(vip6)

	r.ip(r.host, "route add 0.0.0.0/0 via inet6 "+local+" dev eth0 metric 5")
	r.waitAll(1, "one for both families", func(s bgp.Session) bool { return s.Up && s.IPv4 && s.IPv6 })
	r.waitRouted(vips...)
	r.Client.WaitServed(vip4)
}

func TestMultihopWithBFD(t *testing.T) {
	r := newRig(t)
	far := r.Client
	bird := far.StartRouting(lab.BIRD, birdFile(far.Addr4().String(), "protocol bfd { multihop { interval 100 ms; multiplier 10; }; }",
		fmt.Sprintf("protocol bgp v4 from host { local %s; neighbor %s as 4200000001; multihop; bfd on; %s }", far.Addr4(), host4, takes4)))
	r.hold(5, vip4)
	keys := "asn: 4200000001, router_id: 1.2.3.4, peers: [{asn: 65000, address: " + far.Addr4().String()
	r.start(keys + "}]")
	r.waitFault(1, bgp.NoAnswer, "set multihop")
	r.configure(keys + ", multihop: 2, bfd: true}]")
	r.speaker.Signal(syscall.SIGHUP)
	r.waitShown(bird, "show route all", vip4.String(), "BGP.as_path: 4200000001\n", "BGP.next_hop: "+host4)
	r.waitShown(bird, "show protocols all v4", "Neighbor ID:      1.2.3.4")
	r.waitAll(1, "BFD up", func(s bgp.Session) bool { return s.BFD == bgp.BFDUp })
}

func TestAVirtualAddressIsNeitherSourceNorRouterID(t *testing.T) {
	r := newRig(t)
	bird := r.router(lab.BIRD, false)
	r.hold(5, vips...)
	r.ip(r.host, "address del "+host4+"/24 dev eth0", "address add "+vip4.String()+" dev lo", "route add "+router6+" dev eth0 src "+vip6.String())
	r.start(peers("address: " + router6))
	r.waitShown(bird, "show route all table master6", "BGP.next_hop: "+host6)
	r.waitShown(bird, "show protocols all v6", "Neighbor ID:      "+routerIDOfNames("vipd", "a").String())
}

func TestBFD(t *testing.T) {
	eachSuite(t, func(t *testing.T, r *rig, suite lab.Suite) {
		router := r.router(suite, true)
		r.hold(5, vips...)
		r.start(peers("address: gateway, bfd: true"))
		allUp := func(s bgp.Session) bool { return s.Up && s.BFD == bgp.BFDUp && !s.GracefulRestart }
		r.waitAll(2, "BFD up", allUp)
		if suite == lab.BIRD {
			r.waitShown(router, "show bfd sessions", " Up ")
		} else {
			r.waitShown(router, "show bfd peers", "Status: up")
		}
		r.host.Cut()
		r.waitFault(2, bgp.BFDFailed, "BFD")
		r.waitRouted()
		r.host.Heal()
		r.waitAll(2, "BFD up again", allUp)
		r.waitRouted(vips...)

		r.restart(syscall.SIGUSR2, 2)
		r.waitAll(2, "BFD up after a restart", allUp)
		r.waitRouted(vips...)
		if log := r.speaker.Stderr(); strings.Contains(log, "BFD") {
			t.Errorf("the last process's BFD has ended a new session:\n%s", log)
		}
		r.end(syscall.SIGKILL)
		lab.Within(t, 10*time.Second, "the router to drop a killed speaker's routes", func() bool { return len(r.AllNextHops()) == 0 })
	})
}

func TestBFDThatTheRouterLacks(t *testing.T) {
	r := newRig(t)
	r.router(lab.BIRD, false)
	r.start(peers("bfd: true, address: " + router4))
	if s := r.waitTrouble("does not answer BFD").Sessions[0]; !s.Up || s.BFD != bgp.BFDDown {
		t.Errorf("the session is %+v", s)
	}
}

func TestBFDWhosePortIsTaken(t *testing.T) {
	r := newRig(t)
	r.router(lab.BIRD, false)
	r.host.ListenUDP("udp4", ":3784")
	r.start(peers("bfd: true, address: " + router4))
	if s := r.waitTrouble("another program").Sessions[0]; !s.Up || s.BFD != bgp.BFDDown {
		t.Errorf("the session is %+v", s)
	}
}

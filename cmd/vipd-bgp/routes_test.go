//go:build bgp

package main

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"vipd/internal/bgp"
	"vipd/internal/lab"
)

// received counts the announcements and withdrawals that a session of BIRD has had.
func received(t *testing.T, bird *lab.Routing, protocol string) (counts [2]int) {
	t.Helper()
	shown := bird.Command("show protocols all " + protocol)
	m := regexp.MustCompile(`Import updates: +(\d+).*\n +Import withdraws: +(\d+)`).FindStringSubmatch(shown)
	if m == nil {
		t.Fatalf("no counters in %s", shown)
	}
	counts[0], _ = strconv.Atoi(m[1])
	counts[1], _ = strconv.Atoi(m[2])
	return counts
}

func TestRoutesFollowTheKernel(t *testing.T) {
	r := newRig(t)
	bird := r.router(lab.BIRD, false)
	r.hold(500, vips...)
	r.start(peers("address: gateway"), `bgp: {communities: ["65000:7", "65000:1:2"], prepend: 2, local_pref: 300}`)
	r.waitRouted(vips...)
	for table, self := range map[string]string{"master4": host4, "master6": host6} {
		r.waitShown(bird, "show route all table "+table,
			"BGP.med: 500", "BGP.next_hop: "+self, "BGP.as_path: 65001 65001 65001\n", "(65000,7)", "(65000, 1, 2)", "BGP.local_pref: 100")
	}
	for i, s := range r.waitUp(2) {
		want := []bgp.Range{{First: vips[i], Last: vips[i]}}
		if s.Peer != []string{router4, router6}[i] || s.ASN != 65000 || s.IPv4 != (i == 0) || s.IPv6 != (i == 1) || !s.GracefulRestart || !slices.Equal(s.Advertised, want) {
			t.Errorf("session %d is %+v", i, s)
		}
	}
	if listening := r.host.Run("ss", "-Hltunp").Stdout; strings.Contains(listening, fmt.Sprint("pid=", r.speaker.PID(), ",")) {
		t.Errorf("it listens:\n%s", listening)
	}

	r.ip(r.host, route("add", vip4, 499), route("del", vip4, 500), route("add", vip6, 499), route("del", vip6, 500), route("add", vip4, 600), route("add", vip6, 600))
	for protocol, table := range map[string]string{"v4": "master4", "v6": "master6"} {
		r.waitShown(bird, "show route all table "+table, "BGP.med: 499")
		if got := received(t, bird, protocol); got != [2]int{2, 0} {
			t.Errorf("%s: a new metric took %d announcements and %d withdrawals", protocol, got[0]-1, got[1])
		}
	}

	// None of these is announced: no address, no route, another table, another link, a subnet.
	other := lab.Routed4
	r.ip(r.host, route("add", other(1), 1), addAddress(other(2)),
		addAddress(other(3)), fmt.Sprintf("route add %s dev %s table 199", other(3), routeLink),
		addAddress(other(4)), fmt.Sprintf("route add %s dev eth0 table 198", other(4)),
		addAddress(other(8)), fmt.Sprintf("route add %s/31 dev %s table 198", other(8), routeLink))
	r.ip(r.host, route("del", vip4, 499), route("del", vip4, 600))
	r.waitRouted(vip6)
	r.ip(r.host, addAddress(other(1)))
	r.waitRouted(vip6, other(1))

	r.ip(r.host, "link del "+routeLink)
	r.waitRouted()
	r.makeLink()
	r.hold(7, vips...)
	r.waitRouted(vips...)
	r.ip(r.host, "link set "+routeLink+" down")
	r.waitRouted()
}

func TestAnExpiredLeaseIsWithdrawnWithNoDaemon(t *testing.T) {
	r := newRig(t)
	bird := r.router(lab.BIRD, false)
	r.configure(peers("address: gateway"))
	r.launch()
	lab.Eventually(t, "the sessions", func() bool { return bird.Established() == 2 })
	const lease = " valid_lft 3 preferred_lft 3"
	r.ip(r.host, addAddress(vip4)+lease, route("add", vip4, 5), addAddress(vip6)+lease, route("add", vip6, 5)+" expires 2")
	r.waitRouted(vips...)
	lab.Eventually(t, "the leases to end", func() bool { return !r.host.Holds(vip4) && !r.host.Holds(vip6) })
	r.waitRouted()

	// The routes with the metric 5 are gone, though the kernel has not said so.
	r.hold(9, vips...)
	r.waitShown(bird, "show route all table master4", "BGP.med: 9")
	r.waitShown(bird, "show route all table master6", "BGP.med: 9")

	r.listen()
	r.waitUp(2)
}

func TestAnExpiredRouteThatIsRenewedInSilence(t *testing.T) {
	r := newRig(t)
	r.router(lab.BIRD, false)
	r.ip(r.host, addAddress(vip6), route("add", vip6, 5)+" expires 1")
	lab.Eventually(t, "the route to expire", func() bool {
		shown := r.host.Run("ip", "-6", "route", "show", "table", "198").Stdout
		return shown == "" || strings.Contains(shown, "expires -")
	})
	r.start(peers("address: " + router6))
	if s := r.waitUp(1)[0]; len(s.Advertised) > 0 {
		t.Errorf("it announces an expired route: %+v", s)
	}
	// The daemon renews in this way. The kernel does it, reports an error, and sends no news.
	r.host.Run("ip", strings.Fields(route("prepend", vip6, 5)+" expires 60")...)
	r.waitRouted(vip6)
}

// ticks is the processor time that a process has had, in hundredths of a second.
func ticks(t *testing.T, p *lab.Process) int {
	t.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))
	if err != nil {
		t.Fatal(err)
	}
	fields := strings.Fields(string(stat))
	user, _ := strconv.Atoi(fields[13])
	system, _ := strconv.Atoi(fields[14])
	return user + system
}

func TestAThousandRoutesAmongManyOthers(t *testing.T) {
	r := newRig(t)
	r.router(lab.BIRD, false)
	r.start(peers("address: gateway"))
	r.waitUp(2)

	before := ticks(t, r.speaker)
	var others []string
	for i := range 200_000 {
		others = append(others, fmt.Sprintf("route add 11.%d.%d.%d via %s table %d", i>>16, i>>8&255, i&255, router4, []int{198, 254}[i%2]))
	}
	r.ip(r.host, others...)
	if used := ticks(t, r.speaker) - before; used > 10 {
		t.Errorf("other programs' routes cost it %d0 ms", used)
	}

	var addrs []netip.Addr
	for _, nth := range []func(int) netip.Addr{lab.Routed4, lab.Routed6} {
		for i := range 1000 {
			addrs = append(addrs, nth(1+i))
		}
	}
	// Stopped, it loses news, since no more than a few hundred messages fit its socket.
	r.speaker.Signal(syscall.SIGSTOP)
	r.hold(100, addrs...)
	began := time.Now()
	r.speaker.Signal(syscall.SIGCONT)
	r.waitRouted(addrs...)
	t.Logf("1,000 routes in each family took %v", time.Since(began))
	r.waitAll(2, "one range", func(s bgp.Session) bool {
		return len(s.Advertised) == 1 && (s.Advertised[0].Last == lab.Routed4(1000) || s.Advertised[0].Last == lab.Routed6(1000))
	})
	r.release(addrs...)
	r.waitRouted()
}

func TestNothingPassesFromOneRouterToAnother(t *testing.T) {
	r := newRig(t)
	var table strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&table, "route 12.%d.%d.0/24 blackhole;\n", i>>8, i&255)
	}
	first := r.bird("protocol static { ipv4; "+table.String()+" }",
		"protocol bgp v4 from host { neighbor "+host4+" as 65001; ipv4 { import all; export all; }; }")
	neighbour := r.lab.Host("second", r.host.Link(0).Segment)
	second := neighbour.StartRouting(lab.BIRD, birdFile(neighbour.Addr4().String(),
		"protocol bgp v4 from host { local as 65002; neighbor "+host4+" as 65001; "+takes4+" }"))
	routesBefore := r.host.Run("ip", "route", "show", "table", "main").Stdout
	r.start(peers("address: "+router4, "asn: 65002, address: "+neighbour.Addr4().String()))
	r.waitUp(2)
	r.waitShown(first, "show protocols all v4", "20000 exported")

	r.hold(1, vip4)
	r.waitShown(second, "show route", vip4.String())
	r.waitShown(first, "show route protocol v4", vip4.String())
	for _, router := range []*lab.Routing{first, second} {
		if got := received(t, router, "v4"); got != [2]int{1, 0} {
			t.Errorf("a router got %d announcements and %d withdrawals", got[0], got[1])
		}
	}
	if routes := r.host.Run("ip", "route", "show", "table", "main").Stdout; routes != routesBefore {
		t.Errorf("the host's routes are now:\n%.500s", routes)
	}
}

func TestInternalPeerWithALongASNumber(t *testing.T) {
	r := newRig(t)
	bird := r.bird(birdSessions(4200000001, "local as 4200000001; direct;"))
	r.hold(5, vips...)
	r.start("asn: 4200000001, peers: [{address: gateway, asn: 4200000001}]", "bgp: {local_pref: 300, prepend: 2}")
	r.waitRouted(vips...)
	r.waitShown(bird, "show route all table master4", "BGP.local_pref: 300", "BGP.med: 5", "BGP.as_path: \n", "BGP.next_hop: "+host4)
	r.waitShown(bird, "show route all table master6", "BGP.local_pref: 300", "BGP.med: 5", "BGP.next_hop: "+host6)
	r.waitShown(bird, "show protocols all v6", "Neighbor ID:      "+host4)
}

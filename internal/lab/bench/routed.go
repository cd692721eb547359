package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"vipd/internal/lab"
)

func init() {
	needs := []string{"bird", "vtysh"}
	register(row{name: "routed", order: 56, needs: needs, run: routedRow{"together", "routed"}.run, about: "outage of a routed address behind BIRD and FRR, with no BFD"})
	register(row{name: "anycast", order: 57, needs: needs, run: routedRow{"anycast", "anycast"}.run, about: "the same when one host of an anycast group is lost"})
	register(row{name: "routes", order: 58, needs: needs, run: routesRow, about: "failover of 1,000 routed addresses"})
}

var (
	suites       = []lab.Suite{lab.BIRD, lab.FRR}
	routedTarget = map[lab.Suite]time.Duration{lab.BIRD: 300 * time.Millisecond, lab.FRR: 400 * time.Millisecond}
)

// racks is three hosts behind the manual's router.
type racks struct {
	*lab.Racks
	t        lab.T
	vips     []netip.Addr
	speakers map[*lab.Host]*lab.Process
}

func newRacks(t lab.T, router lab.Suite, vips []netip.Addr) *racks {
	l := lab.New(t, lab.Dual)
	r := &racks{Racks: l.Racks("h1", "h2", "h3"), t: t, vips: vips, speakers: map[*lab.Host]*lab.Process{}}
	l.Heal() // sets up the switch's filter, which is slow the first time
	r.Router.StartRouting(router, lab.RouterRecipe(t, router))
	return r
}

// runVipd starts vipd and vipd-bgp at their defaults, and returns a host that serves.
func (r *racks) runVipd(mode string) *lab.Host {
	const bgp = "bgp: {asn: 65001, peers: [{address: gateway, asn: 65000}]}\n"
	r.Hosts.Configure(lab.Config{Peers: r.Hosts, Body: bgp + lab.Group("bench", r.vips...) + "    routed: true\n    mode: " + mode})
	r.Hosts.Start()
	for _, h := range r.Hosts {
		r.speakers[h] = h.StartSpeaker()
	}
	for _, h := range r.Hosts {
		h.WaitStatus("three candidates", func(s lab.Status) bool { return len(s.Groups[0].Candidates) == len(r.Hosts) })
	}
	servers := 1
	if mode == "anycast" {
		servers = len(r.Hosts)
	}
	return r.waitServers(servers)
}

// runPlainBGP has two hosts announce the addresses by BIRD, with the shortest hold time that BGP allows.
func (r *racks) runPlainBGP(mode string) *lab.Host {
	for i, h := range r.Hosts[:2] {
		med := i
		if mode == "anycast" {
			med = 0
		}
		var file strings.Builder
		fmt.Fprintf(&file, "router id %s;\nprotocol device {}\n", h.Addr4())
		for _, vip := range r.vips {
			prefix, family, router := netip.PrefixFrom(vip, vip.BitLen()), "ipv4", r.Uplink(h).Addr4()
			if vip.Is6() {
				family, router = "ipv6", r.Uplink(h).Addr6()
			}
			h.Link(0).AddAddr(prefix)
			fmt.Fprintf(&file, "protocol static { %s; route %s blackhole; }\n", family, prefix)
			fmt.Fprintf(&file, "protocol bgp { local as 65001; neighbor %s as 65000; hold time 3; connect delay time 1;\n", router)
			fmt.Fprintf(&file, "  %s { import none; export filter { bgp_med = %d; accept; }; }; }\n", family, med)
		}
		routing := h.StartRouting(lab.BIRD, file.String())
		lab.Eventually(r.t, "the sessions of "+h.Name, func() bool { return routing.Established() == len(r.vips) })
	}
	if mode == "anycast" {
		return r.waitServers(2)
	}
	return r.waitServers(1)
}

// waitServers waits until the router sends every address to the same n hosts, and returns the first.
func (r *racks) waitServers(n int) *lab.Host {
	var servers lab.Hosts
	lab.Eventually(r.t, fmt.Sprintf("the router to send every address to %d hosts", n), func() bool {
		hops := r.AllNextHops()
		servers = hops[r.vips[0]]
		return len(servers) == n && !slices.ContainsFunc(r.vips, func(vip netip.Addr) bool { return !slices.Equal(hops[vip], servers) })
	})
	time.Sleep(2 * time.Second) // failover is slower just after a start
	return servers[0]
}

// outage cuts off a server, and returns the longer outage of its two flows, one in each family.
func (r *racks) outage(lost *lab.Host) (longest time.Duration) {
	var streams []*lab.Stream
	for _, vip := range r.vips {
		lab.Eventually(r.t, "a flow that goes to "+lost.Name, func() bool {
			stream := r.Client.Stream(vip)
			if stream.WaitServedBy() != lost {
				stream.Stop()
				return false
			}
			streams = append(streams, stream)
			return true
		})
	}
	randomPhase()
	lost.Cut()
	for _, stream := range streams {
		stream.WaitServedBy(r.Hosts.Without(lost)...)
	}
	time.Sleep(100 * time.Millisecond)
	for _, stream := range streams {
		longest = max(longest, stream.Stop().Outage)
	}
	return longest
}

// routedRow measures a group in one mode.
type routedRow struct{ mode, label string }

func (row routedRow) run(b *bench) error {
	for _, router := range suites {
		outages := func(n int, start func(*racks, string) *lab.Host) (times, error) {
			return repeat(n, 4, func(t lab.T) time.Duration {
				r := newRacks(t, router, []netip.Addr{lab.Routed4(10), lab.Routed6(10)})
				return r.outage(start(r, row.mode))
			})
		}
		ours, err := outages(pick(b, 20, 2), (*racks).runVipd)
		if err != nil {
			return err
		}
		plain, err := outages(pick(b, 8, 1), (*racks).runPlainBGP)
		if err != nil {
			return err
		}
		b.report(result{
			Measure: fmt.Sprintf("Median outage, %s, behind %s", row.label, router),
			Rival:   "hold time alone " + millis(plain.median()), Vipd: millis(ours.median()),
			Target: "at most " + millis(routedTarget[router]), Pass: ours.median() <= routedTarget[router],
			Note:    fmt.Sprintf("vipd %d losses, %s; hold time alone %d losses, %s", len(ours), ours.spread(), len(plain), plain.spread()),
			Samples: map[string]times{"vipd": ours, "hold time": plain},
		})
	}
	return nil
}

// repeat is race for one kind of sample.
func repeat(n, labs int, sample func(lab.T) time.Duration) (times, error) {
	samples, err := race([]contender{vipd{}}, n, labs, func(t lab.T, _ contender) time.Duration { return sample(t) })
	return samples[vipd{}.name()], err
}

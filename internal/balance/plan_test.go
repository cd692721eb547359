package balance

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/health"
)

var (
	vip     = netip.MustParseAddr("192.0.2.10")
	service = rules.ID{Group: "web", Protocol: config.TCP, Port: 80}
)

func backend(n int) netip.AddrPort { return netip.MustParseAddrPort(fmt.Sprintf("192.0.2.%d:80", n)) }

// threeHosts is a settled cluster whose hosts, 11 to 13, pass the group's checks
// and have no verdict yet from the port's.
func threeHosts() facts {
	cfg := &config.Config{Node: config.Node{Name: "h11"}, Groups: []config.Group{{
		Name: "web", Addresses: []config.Address{{Addr: vip}}, IfAllFail: config.Hold,
		Ports: []config.Port{{Port: 80, MemberPort: 80, Protocol: config.TCP, Scheduler: "rr", Check: &config.Check{Kind: config.CheckTCP}}},
	}}}
	f := facts{Cluster: Cluster{Config: cfg, Settled: true}, verdicts: map[checkKey]health.Result{}}
	for n := 11; n <= 13; n++ {
		addr := backend(n).Addr()
		f.Members = append(f.Members, Member{
			Node: config.Node{Name: fmt.Sprint("h", n)}, Self: n == 11, Alive: true, Serves: map[string]bool{"web": true},
			Gossip: addr, Addrs: []netip.Prefix{netip.PrefixFrom(addr, 24)},
		})
	}
	return f
}

func (f *facts) pass() {
	for key := range makePlan(*f).checks {
		f.verdicts[key] = health.Result{Healthy: true}
	}
}

func TestWhichBackendsAreLive(t *testing.T) {
	inherit := func(f *facts, hosts ...int) {
		f.wasLive = map[rules.Target]bool{}
		for _, n := range hosts {
			target := rules.Target{Service: service, Backend: backend(n)}
			f.wasLive[target], f.legacy.Live = true, append(f.legacy.Live, target)
		}
	}
	allFail := func(f *facts) {
		f.pass()
		for i := range f.Members {
			f.Members[i].Serves = nil
		}
	}
	for name, c := range map[string]struct {
		change func(*facts)
		want   string
	}{
		"new backends wait for a verdict": {func(*facts) {}, "checking checking checking"},
		"all pass":                        {(*facts).pass, "+up +up +up"},
		"gossip overrules a passing check": {func(f *facts) {
			f.pass()
			f.Members[1].Drained, f.Members[2].Alive = true, false
		}, "+up drained lost"},
		"the group's checks count for its hosts": {func(f *facts) { f.pass(); f.Members[1].Serves = nil }, "+up down +up"},
		"but not for hosts that the port picks": {func(f *facts) {
			f.pass()
			f.Members[1].Serves, f.Config.Groups[0].Ports[0].Members.Nodes = nil, []string{"h*"}
		}, "+up +up +up"},
		"hold leaves it to the port's check": {allFail, "+up +up +up"},
		"release does not":                   {func(f *facts) { allFail(f); f.Config.Groups[0].IfAllFail = config.Release }, "down down down"},
		"nor does a port with no check":      {func(f *facts) { allFail(f); f.Config.Groups[0].Ports[0].Check = nil }, "down down down"},
		"a restart keeps members not yet heard": {func(f *facts) {
			inherit(f, 12, 13)
			f.Members, f.Settled = f.Members[:1], false
		}, "checking +checking +checking"},
		"until the cluster has settled": {func(f *facts) { inherit(f, 12, 13); f.Members = f.Members[:2] }, "checking +checking"},
		"a restarting member stays as it was": {func(f *facts) {
			f.pass()
			inherit(f, 12)
			for i := 1; i <= 2; i++ {
				f.Members[i].Serves, f.Members[i].Unsure = nil, map[string]bool{"web": true}
			}
		}, "+up +up checking"},
		"a check outweighs silence": {func(f *facts) { f.pass(); f.Members[1].Alive, f.Members[1].Silent = false, true }, "+up +up +up"},
		"an address passes to a new host": {func(f *facts) {
			f.pass()
			f.Members[1].Alive, f.Members[2].Gossip, f.Members[2].Addrs = false, f.Members[1].Gossip, nil
		}, "+up +up"},
	} {
		f := threeHosts()
		c.change(&f)
		p := makePlan(f)
		var got []string
		for i, b := range p.ports[0].Backends {
			got = append(got, map[bool]string{true: "+"}[p.rules.Services[0].Backends[i].Live]+string(b.State))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAMemberServesOnTheSubnetOfTheGroup(t *testing.T) {
	m := Member{Gossip: netip.MustParseAddr("198.51.100.1")}
	for _, p := range []string{"198.51.100.1/24", "fe80::1/64", "192.0.2.1/24", "2001:db8::1/64"} {
		m.Addrs = append(m.Addrs, netip.MustParsePrefix(p))
	}
	near, _ := m.address(false, []netip.Addr{vip})
	far, _ := m.address(false, nil)
	six, _ := m.address(true, nil)
	if got := fmt.Sprint(near, far, six); got != "192.0.2.1 198.51.100.1 2001:db8::1" {
		t.Errorf("got %s", got)
	}
}

func TestPortsShareAnEqualCheck(t *testing.T) {
	f := threeHosts()
	g := &f.Config.Groups[0]
	second := g.Ports[0]
	second.Port, second.Check = 81, new(*second.Check)
	g.Ports = append(g.Ports, second)
	if n := len(makePlan(f).checks); n != 3 {
		t.Errorf("two ports on three backends run %d checks", n)
	}
}

func TestOnlyBalancersSkipASharedPort(t *testing.T) {
	f := threeHosts()
	g := &f.Config.Groups[0]
	g.Mode, g.Addresses, g.Hosts.Nodes = config.Host, nil, []string{"h11", "h12"}
	f.Members[1].Alive = false
	f.Config.Cluster.Peers = []config.Peer{{Addr: backend(13).Addr()}, {Addr: backend(14).Addr()}}
	p := makePlan(f)
	// 12 may still be forwarding, 13 is known not to, and 14 is not known.
	want := []netip.Addr{backend(11).Addr(), backend(12).Addr(), backend(14).Addr()}
	if !p.rules.Services[0].Shared || !slices.Equal(p.rules.Balancers, want) {
		t.Errorf("shared %t, balancers %v", p.rules.Services[0].Shared, p.rules.Balancers)
	}
}

func TestALinkLocalAddressHasNoPorts(t *testing.T) {
	f, linkLocal := threeHosts(), netip.MustParseAddr("fe80::1")
	g := &f.Config.Groups[0]
	g.Addresses = append(g.Addresses, config.Address{Addr: linkLocal})
	services := makePlan(f).rules.Services
	if len(services) != 1 || Balanced(f.Config, []netip.Addr{vip, linkLocal}).Contains(linkLocal) {
		t.Errorf("it is balanced: %+v", services)
	}
}

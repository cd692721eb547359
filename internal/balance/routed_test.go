package balance

import (
	"net/netip"
	"slices"
	"testing"

	"vipd/election"
	"vipd/internal/balance/rules"
	"vipd/internal/config"
)

var routedVIP = netip.MustParseAddr("10.100.0.10")

// routedHolder is threeHosts with a routed address that this host holds, and the last host in another rack.
func routedHolder() (facts, *config.Group) {
	f := threeHosts()
	g := &f.Config.Groups[0]
	g.Routed, g.Addresses, g.Ports[0].Check = true, []config.Address{{Addr: routedVIP}}, nil
	far := netip.MustParsePrefix("10.0.3.13/24")
	f.Members[2].Gossip, f.Members[2].Addrs = far.Addr(), []netip.Prefix{far}
	f.active, f.subnets = map[netip.Addr]bool{routedVIP: true}, knownSubnets(f.Config, f.Members[0].Addrs)
	return f, g
}

func TestNoDirectPacketForARoutedAddressCanComeBack(t *testing.T) {
	f, g := routedHolder()
	g.Ports[0].Forward = config.Direct
	wantLive := func(when string, want ...netip.AddrPort) {
		t.Helper()
		var live []netip.AddrPort
		for _, b := range makePlan(f).rules.Services[0].Live() {
			live = append(live, b.Addr)
		}
		if !slices.Equal(live, want) || !needsSubnets(f.Config) {
			t.Errorf("%s, the live backends are %v, want %v", when, live, want)
		}
	}
	f.Members[0].Claimed = []election.Set{election.NewSet(routedVIP)}
	f.Members[1].Claimed = []election.Set{election.NewSet(routedVIP.Next())}
	wantLive("with one holder", backend(11), backend(12))
	f.Members[1].Claimed = f.Members[0].Claimed
	wantLive("with two holders", backend(11))
}

func TestEveryBackendOfARoutedAddressCanBeKept(t *testing.T) {
	f, g := routedHolder()
	g.Connections = config.Keep
	p := makePlan(f)
	if backends := p.rules.Services[0].Backends; slices.ContainsFunc(backends, func(b rules.Backend) bool { return !b.Movable }) || len(p.unmovable) > 0 {
		t.Errorf("the backends are %+v", backends)
	}
}

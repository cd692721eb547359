package gossip

import (
	"net/netip"
	"testing"

	"vipd/election"
	"vipd/internal/config"
)

func ethernet(index int, name string, addrs ...string) election.Link {
	l := election.Link{Index: index, Name: name, Up: true, MACs: []election.MAC{{2, byte(index)}}}
	for _, a := range addrs {
		l.Addrs = append(l.Addrs, netip.MustParsePrefix(a))
	}
	return l
}

func TestDiscoveryTakesTheLinkOfTheFirstAddress(t *testing.T) {
	addr := netip.MustParseAddr
	on := func(a, link string) config.Address { return config.Address{Addr: addr(a), Interface: link} }
	macvlan, routed := ethernet(2, "other", "192.0.2.77/24"), ethernet(6, "uplink", "198.51.100.1/24")
	macvlan.Parent, routed.Gateways = 5, []netip.Addr{addr("198.51.100.254")}
	links := []election.Link{
		{Index: 1, Name: "lo", Addrs: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/8")}},
		macvlan,
		ethernet(3, "bare", "fe80::3/64"),
		ethernet(4, "wide", "192.0.0.1/16"),
		ethernet(5, "lan", "fe80::5/64", "2001:db8::99/128", "2001:db8::1/64", "192.0.2.10/24", "192.0.2.1/24"),
		routed,
	}
	for name, c := range map[string]struct {
		addresses []config.Address
		want      string
	}{
		"the longest subnet, and no virtual address": {[]config.Address{on("192.0.2.10", ""), on("198.51.100.10", "")}, "192.0.2.1"},
		"the first address's family":                 {[]config.Address{on("2001:db8::10", ""), on("192.0.2.10", "")}, "2001:db8::1"},
		"a link-local address":                       {[]config.Address{on("fe80::1", "lan")}, "2001:db8::1"},
		"a link with only the other family":          {[]config.Address{on("fe80::1", "wide")}, "192.0.0.1"},
		"a link with no own address":                 {[]config.Address{on("203.0.113.1", "bare"), on("192.0.2.10", "")}, "192.0.2.1"},
		"a link that is not there yet":               {[]config.Address{on("203.0.113.1", "late")}, "198.51.100.1"},
		"no address":                                 {nil, "198.51.100.1"},
	} {
		cfg := &config.Config{Cluster: config.Cluster{Discover: true}, Groups: []config.Group{{}, {Addresses: c.addresses}}}
		if got, err := ChooseAddress(cfg, links, nil, nil); err != nil || got.Addr != addr(c.want) {
			t.Errorf("%s: got %v, %v, want %s", name, got, err, c.want)
		}
	}
	if got, err := ChooseAddress(&config.Config{Cluster: config.Cluster{Discover: true}}, []election.Link{links[0], links[2]}, nil, nil); err == nil {
		t.Errorf("with no own address, it took %v", got)
	}
}

func TestAHostFollowsTheFirstAddressToAnotherLinkOrFamily(t *testing.T) {
	links := []election.Link{ethernet(2, "eth0", "192.0.2.1/24", "192.0.2.2/24", "2001:db8::1/64"), ethernet(3, "eth1", "198.51.100.1/24")}
	best := Choice{netip.MustParseAddr("192.0.2.1"), rankShared}
	// An address that has gone may be put back, so it is left only after a wait.
	for present, want := range map[string]bool{"192.0.2.2": false, "2001:db8::1": true, "198.51.100.1": true, "203.0.113.1": false} {
		if got := best.strands(Choice{netip.MustParseAddr(present), rankNamed}, links); got != want {
			t.Errorf("from %s: got %v", present, got)
		}
	}
}

package config

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"
)

func groupWith(keys string) string {
	return head + "groups:\n  a:\n    addresses: [192.0.2.1, 192.0.2.2]\n    " + keys + "\n"
}

func TestRoutesAndRules(t *testing.T) {
	g := mustParse(t, groupWith(`routes:
      - {to: default, via: 198.51.100.1}
      - {to: Default, via: fe80::1, interface: eth1, table: 100, metric: 5}
      - {to: default, interface: ppp0, table: default}
      - {to: 203.0.113.7, interface: eth1, source: 192.0.2.1, table: main}
    rules:
      - {from: 192.0.2.0/25, table: 100}
      - {from: all, to: 2001:db8::/32, table: 4000, priority: 7}`)).Groups[0]
	same(t, []string{
		"0.0.0.0/0 via 198.51.100.1", "::/0 via fe80::1 dev eth1 metric 5 table 100",
		"0.0.0.0/0 dev ppp0 table 253", "203.0.113.7/32 dev eth1 src 192.0.2.1",
	}, convert(g.Routes, Route.String))
	same(t, []string{"from 192.0.2.0/25 table 100 priority 28000", "from ::/0 to 2001:db8::/32 table 4000 priority 7"}, convert(g.Rules, Rule.String))
}

func TestARuleThatDivertsGossipIsAWarning(t *testing.T) {
	const uplink = "{to: default, via: 198.51.100.1, table: 9}"
	for keys, warnings := range map[string]int{
		"rules: {from: 192.0.2.0/24, table: 9}\n    routes: " + uplink:                                                    1,
		"rules: {from: 192.0.2.128/25, table: 9}\n    routes: " + uplink:                                                  0,
		"rules: {from: 192.0.2.0/24, table: 9}\n    routes: [" + uplink + ", {to: 192.0.2.0/24, interface: a, table: 9}]": 0,
	} {
		cfg := mustParse(t, strings.Replace(groupWith(keys), "cluster:", "cluster:\n  peers: [192.0.2.11, 192.0.2.12]", 1))
		if len(cfg.Warnings) != warnings {
			t.Errorf("%s: got %q", keys, cfg.Warnings)
		}
	}
}

// Clients keep these in static entries, so no release may change them.
func TestAutomaticMACsAreFixed(t *testing.T) {
	same(t, "02:76:c0:00:02:0a", autoMAC(netip.MustParseAddr("192.0.2.10")).String())
	same(t, "12:70:cb:20:42:5e", autoMAC(netip.MustParseAddr("2001:db8::a")).String())
}

func TestEachAddressHasItsMAC(t *testing.T) {
	cfg := mustParse(t, head+`groups:
  a:
    interface: eth0
    mac: 00-00-5E-00-01-33
    addresses: [192.0.2.1-2, {address: 192.0.2.3, mac: off}, {address: 192.0.2.4, mac: Auto}, fe80::1]
  b: {interface: eth1, mac: 0000.5e00.0133, addresses: 198.51.100.1}
`)
	const shared = "00:00:5e:00:01:33"
	macs := convert(append(cfg.Groups[0].Addresses, cfg.Groups[1].Addresses...), func(a Address) string { return a.MAC.String() })
	same(t, []string{shared, shared, MAC{}.String(), "02:76:c0:00:02:04", shared, shared}, macs)
}

func TestChecksHaveTheirUserAndEffect(t *testing.T) {
	g := mustParse(t, groupWith(`user: www-data:adm
    checks: [{exec: a, weight: 20}, {exec: b, user: 999, when: Holding}, {tcp: 80, when: holding, grace: 0}]
    ports: {port: 80, check: {exec: c}}`)).Groups[0]
	www := User{Name: "www-data", Group: "adm"}
	same(t, []User{www, www, {Name: "999"}, {}, www}, []User{g.User, g.Checks[0].User, g.Checks[1].User, g.Checks[2].User, g.Ports[0].Check.User})
	type effect struct {
		Weight  int
		Holding bool
		Grace   time.Duration
	}
	same(t, []effect{{Weight: 20}, {Holding: true, Grace: 10 * time.Second}, {Holding: true}},
		convert(g.Checks, func(c Check) effect { return effect{c.Weight, c.Holding, c.Grace} }))
}

func TestProblemsWithWhatAHolderSetsUp(t *testing.T) {
	hostMode := func(keys string) string { return head + "groups: {a: {mode: host, " + keys + "}}" }
	var routes strings.Builder
	for i := range maxRoutes + 1 {
		fmt.Fprintf(&routes, "{to: default, interface: a, metric: %d},", i)
	}
	for _, c := range [][2]string{
		{groupWith("routes: default via 198.51.100.1"), "write it like {to: default"},
		{groupWith("routes: {via: 198.51.100.1}"), `has no "to"`},
		{groupWith("routes: {to: default}"), "needs via, interface or both"},
		{groupWith("routes: {to: default, gw: 198.51.100.1}"), "did you mean via?"},
		{groupWith("routes: {to: 10.0.0.1/8, via: 198.51.100.1}"), "write 10.0.0.0/8 for the network"},
		{groupWith("routes: {to: '::/0', via: 198.51.100.1}"), "the route mixes IPv4 and IPv6"},
		{groupWith("routes: {to: default, via: 198.51.100.1/24}"), "with no prefix length"},
		{groupWith("routes: {to: default, via: fe80::1}"), "name the link in the route's interface"},
		{groupWith("routes: {to: default, via: 192.0.2.2}"), "is the holder itself"},
		{head + "groups: {a: {addresses: 198.51.100.8/31, routes: {to: default, via: 198.51.100.9}}}", "the lower address of a /31"},
		{groupWith("routes: {to: default, interface: a, table: isp}"), "rt_tables"},
		{groupWith("routes: {to: default, interface: a, table: 255}"), "the kernel's own"},
		{groupWith("routes: [{to: default, interface: a}, {to: 0.0.0.0/0, interface: b}]"), "already has a route"},
		{groupWith("routes: [" + routes.String() + "]"), "limit of 4096 routes"},
		{groupWith("rules: {from: all, table: 1}"), "from: 0.0.0.0/0"},
		{groupWith("rules: {from: 10.0.0.0/8}"), "has no table"},
		{groupWith("rules: {from: 10.0.0.0/8, to: '::/0', table: 1}"), "the rule mixes IPv4 and IPv6"},
		{groupWith("rules: [{to: 10.0.0.1, table: 1}, {to: 10.0.0.1/32, table: 1}]"), "already has this rule"},
		{groupWith("mac: true"), "write auto"},
		{groupWith("mac: 01:00:5e:00:00:01"), "multicast MAC"},
		{groupWith("mac: 00:00:00:00:00:00"), "all zeros"},
		{groupWith("mac: 02:00:00:00:00:01\n    mode: spread"), "cannot share"},
		{groupWith("mac: auto\n  b: {addresses: 192.0.2.3, mac: 02:76:c0:00:02:01}"), `is also in group "a"`},
		{head + "groups: {a: {addresses: 10.0.0.1-10.0.1.1, mac: auto}}", "limit of 256 virtual MACs"},
		{head + "groups: {a: {addresses: 'fe80::1%eth0'}}", "{address: fe80::1, interface: eth1}"},
		{groupWith("user: www-data adm"), "www-data:adm"},
		{groupWith("checks: {tcp: 80, user: a}"), "only for an exec check"},
		{groupWith("checks: {tcp: 80, weight: -20}"), "no minus sign"},
		{groupWith("checks: {tcp: 80, grace: 5s}"), "add when: holding"},
		{groupWith("checks: {tcp: 80, when: holding, weight: 1}"), "cannot have a weight"},
		{groupWith("ports: {port: 80, check: {tcp: 80, weight: 1}}"), "not a port's"},
		{hostMode("routes: {to: default, interface: a}"), "no holder"},
		{hostMode("mac: auto"), "no holder and no standby"},
		{hostMode("checks: {tcp: 80, weight: 1}"), "does not rank"},
	} {
		t.Run(c[1], func(t *testing.T) {
			_, err := Parse("f.yaml", []byte(c[0]))
			wantError(t, err, c[1])
		})
	}
}

func TestDiffNamesWhatAHolderSetsUp(t *testing.T) {
	next := strings.Replace(groupWith(`mac: auto
    user: nobody
    on_standby: a
    routes: {to: default, via: 198.51.100.1}
    rules: {to: 10.0.0.0/8, table: 9}`), "cluster:", "cluster:\n  discover: true", 1)
	must(t, schemaError(t, next))
	same(t, []string{
		"cluster.discover: changes from false to true",
		"groups.a: changes the MAC of 192.0.2.1-192.0.2.2",
		"groups.a.on_standby: changes",
		"groups.a.user: changes from root to nobody",
		"groups.a.mac: changes from the link's own to auto",
		"groups.a.routes: adds 0.0.0.0/0 via 198.51.100.1",
		"groups.a.rules: adds from 0.0.0.0/0 to 10.0.0.0/8 table 9 priority 28000",
	}, convert(Diff(mustParse(t, groupWith("")), mustParse(t, next)), func(c Change) string { return c.Text }))
}

package config

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

// withBGP is a file for host m1, with a bgp section and more keys for its one routed group.
func withBGP(section, keys string) string {
	if section != "" {
		section = "bgp: {" + section + "}\n"
	}
	return groupWith("routed: true\n    "+keys) + "node: {name: m1}\n" + section
}

const onePeer = "peers: {address: 10.0.0.1, asn: 65000}"

func withPeer(keys string) string { return withBGP("asn: 65001, peers: [{"+keys+"}]", "") }

func TestRoutedDefaults(t *testing.T) {
	cfg := mustParse(t, withBGP("", ""))
	same(t, BGP{HoldTime: 9 * time.Second}, cfg.BGP)
	same(t, uint32(198), cfg.Announce.Table)
	same(t, []bool{true, false, true}, []bool{cfg.HasRouted(), cfg.NeedsSpeaker(), cfg.Groups[0].Connections == Reset})
	same(t, true, mustParse(t, withBGP("asn: 1, "+onePeer, "")).NeedsSpeaker())
	same(t, false, mustParse(t, withBGP("asn: 1, "+onePeer, "role: other")).NeedsSpeaker())
	same(t, uint8(255), mustParse(t, withPeer("address: 10.0.0.1, asn: 1, multihop: true")).BGP.Peers[0].Multihop)
}

func TestWhatGoesWithRouted(t *testing.T) {
	for _, keys := range []string{
		"mode: spread", "mode: per-node", "kubernetes: true", "ports: [80]", "connections: keep", "mac: off", "priority: 5\n    preempt: 1s",
		"primary: true\n    checks: {tcp: 1}", "routes: {to: default, via: 10.0.0.1}",
		"mode: Anycast\n    kubernetes: true", "mode: anycast\n    connections: leave\n    preempt: never",
	} {
		must(t, schemaError(t, withBGP("", keys)))
		same(t, []string(nil), mustParse(t, withBGP("", keys)).Warnings)
	}
}

func TestRoutingThatIsRefused(t *testing.T) {
	anycast := func(keys string) string { return withBGP("", "mode: anycast\n    "+keys) }
	entry := func(text string) string { return head + "groups: {a: {routed: true, addresses: [" + text + "]}}" }
	community := func(text string) string { return withBGP("", "bgp: {communities: ["+text+"]}") }
	for _, c := range [][2]string{
		{groupWith("mode: anycast"), "add routed: true"},
		{head + "groups: {a: {routed: true, mode: host}}", "no address to advertise"},
		{withBGP("", "bulk: true"), "cannot have bulk"},
		{withBGP("", "egress: true"), "cannot have egress"},
		{withBGP("", "mac: auto"), "a.mac: a group with routed: true answers no ARP"},
		{withBGP("", "interface: eth0"), "a.interface: a group with routed: true"},
		{entry("{address: 10.0.0.5, interface: eth0}"), "cannot have an interface"},
		{entry("{address: 10.0.0.5, mac: auto}"), "cannot have a virtual MAC"},
		{entry("{address: 169.254.0.5, interface: eth0}"), "no router forwards"},
		{entry("10.0.0.5/24, 10.0.0.5-6/24"), "already in this group"},
		{anycast("priority: {m2: 1}"), "none has a priority"},
		{anycast("preempt: 0"), "none can take one back"},
		{anycast("connections: reset"), "always leave"},
		{anycast("checks: {tcp: 1, weight: 1}"), "no check can have a weight"},
		{anycast("primary: true\n    checks: {tcp: 1}"), "cannot have mode anycast"},
		{withBGP("", "bgp: true"), "write routed: true"},
		{withBGP("", "bgp: {local_pref: -1}"), "from 0 to 4294967295"},
		{withBGP("", "bgp: {prepend: 33}"), "from 0 to 32"},
		{community("65000: 100"), "no space after the colon"},
		{community("3900010"), "Ansible"},
		{community("65536:1"), "use a large community"},
		{community("1:2:4294967296"), "not a community"},
		{community("no-exprot"), "did you mean no-export?"},
		{community("1:1 1:2"), "as a list"},
		{community(strings.Repeat("1:1,", maxCommunities+1)), "more than 128"},
		{withBGP("", "") + "announce: {table: local}", "the kernel's own"},
		{withBGP("", "") + "announce: {table: 0}", "from 1 to"},
		{withBGP(onePeer, ""), "has peers, and no asn"},
		{withBGP("asn: 0", ""), "is reserved"},
		{withBGP("asn: 23456", ""), "is reserved"},
		{withBGP("asn: 4294967296", ""), "not an AS number"},
		{withBGP("asn: {m2: 1.65536}", ""), `bgp.asn.m2: "1.65536" is not an AS number`},
		{withBGP("asn: [1]", ""), "needs a single value"},
		{withBGP("router_id: 2001:db8::1", ""), "not a router ID"},
		{withBGP("router_id: 0.0.0.0", ""), "not a router ID"},
		{withBGP("hold_time: 2s", ""), "at least 3s"},
		{withBGP("hold_time: 3500ms", ""), "whole number of seconds"},
		{withBGP("asn: 1, peers: [10.0.0.1]", ""), "write it like {address:"},
		{withBGP("asn: 1, neighbors: []", ""), "did you mean peers?"},
		{withPeer("asn: 1"), "needs an address, or an interface"},
		{withPeer("address: 10.0.0.1"), "the peer has no asn"},
		{withPeer("address: 10.0.0.1, interface: eth0, asn: 1"), "has both"},
		{withPeer("address: 10.0.0.1:179, asn: 1"), "a key of its own"},
		{withPeer("address: fe80::1, asn: 1"), "unnumbered"},
		{withPeer("address: fe80::1%eth0, asn: 1"), "unnumbered"},
		{withPeer("address: 224.0.0.1, asn: 1"), "multicast"},
		{withPeer("address: 192.0.2.1, asn: 1, nodes: m2"), "is a virtual address"},
		{withPeer("interface: eth0, asn: 1, multihop: true"), "on this host's link"},
		{withPeer("address: gateway, asn: 1, multihop: 256"), "TTL from 2 to 255"},
		{withPeer("address: gateway, remote-as: 1"), "did you mean asn?"},
		{withPeer("address: gateway, asn: 1, password: s3cret"), "did you mean password_file?"},
	} {
		t.Run(c[1], func(t *testing.T) {
			_, err := Parse("f.yaml", []byte(c[0]))
			if wantError(t, err, c[1]); err != nil && strings.Contains(err.Error(), "s3cret") {
				t.Errorf("the error shows a password: %v", err)
			}
		})
	}
}

func TestRoutingThatIsProbablyAMistake(t *testing.T) {
	const route = "routes: {to: default, via: 10.0.0.1, table: 198}"
	for text, want := range map[string]string{
		fixture(t, "racks.yaml"):                            "",
		groupWith("") + "bgp: {asn: 1, " + onePeer + "}":    "nothing to advertise",
		groupWith("") + "announce: {table: 5}":              "no group has routed",
		groupWith("bgp: {prepend: 1}"):                      "without routed",
		groupWith(route):                                    "",
		withBGP("", route):                                  "table 198 is announce.table",
		withBGP("", "bgp: {prepend: 1}"):                    "without bgp.peers",
		withBGP("asn: 1", ""):                               "without peers",
		withBGP("asn: 1, peers: []", ""):                    "",
		withBGP("asn: {m2: 1}, "+onePeer, ""):               "no number for this host, m1",
		withBGP("asn: 1, "+onePeer, "bgp: {local_pref: 1}"): "local_pref goes only to",

		withBGP("asn: 65000, "+onePeer, "bgp: {prepend: 1}"):                              "prepend applies only to",
		withBGP("asn: 1, "+onePeer, "bgp: {communities: [no-export, 65535:65281]}"):       "listed twice",
		withBGP("asn: 1, router_id: {m1: 1.1.1.1, m2: 1.1.1.1}, "+onePeer, ""):            "also the router ID of m1",
		withBGP("asn: 1, router_id: {m1.example.com: 1.1.1.1}, "+onePeer, ""):             "this host's name is m1",
		withPeer("address: 10.0.0.1, asn: 1, nodes: m2"):                                  "none is for this host",
		withBGP("asn: 1, peers: {address: gateway, asn: 2, nodes: m2}", "nodes: m2"):      "",
		withPeer("address: 2001:db8::1, asn: 1"):                                          "no peer for 192.0.2.1",
		withPeer("address: 10.0.0.1, asn: 1}, {address: 10.0.0.1, asn: 2"):                "an earlier entry",
		withPeer("address: gateway, asn: 1, nodes: m2}, {address: gateway, asn: 2"):       "",
		head + "groups: {a: {routed: true, addresses: 10.0.0.5-9/24}}":                    "/24 has no effect",
		withBGP("", "routes: {to: default, via: 10.0.0.1}") + "announce: {table: main}\n": "",
	} {
		got := mustParse(t, text).Warnings
		if want == "" && got != nil || want != "" && (len(got) != 1 || !strings.Contains(got[0], want)) {
			t.Errorf("%s\nwant the warning %q, got %q", text, want, got)
		}
	}
}

func TestAHostWithNoASNumberHasNoPeers(t *testing.T) {
	same(t, BGP{HoldTime: 9 * time.Second, InUse: true}, mustParse(t, withBGP("asn: {m2: 1}, "+onePeer, "")).BGP)
}

func TestADropInGivesARackItsNumberAndPassword(t *testing.T) {
	inFolder(t, map[string]string{
		"etc/v.yaml":        fixture(t, "racks.yaml"),
		"etc/v.d/rack.yaml": "node: {name: m3}\nbgp:\n  asn: {m3: 65003}\n  peers: {address: 10.0.3.1, asn: 65003, password_file: md5}\n",
	})
	cfg, err := Load("etc/v.yaml")
	must(t, err)
	same(t, uint32(65003), cfg.BGP.ASN)
	same(t, []string{"etc/v.d/md5"}, convert(cfg.BGP.Peers, func(p BGPPeer) string { return p.PasswordFile }))
}

func TestRoutingInJSON(t *testing.T) {
	compact := func(v any) string {
		text, err := json.Marshal(v)
		must(t, err)
		return string(text)
	}
	v := mustParse(t, fixture(t, "full.yaml")).view()
	same(t, `{"asn":65546,"router_id":"192.0.2.11","hold_time":"3s","peers":[`+
		`{"address":"192.0.2.1","asn":65546,"port":1179,"password_file":"/md5","multihop":3,"bfd":true},`+
		`{"address":"gateway","asn":65000,"port":179,"bfd":false},{"interface":"eth1","asn":4200000000,"port":179,"bfd":false}]}`, compact(v.BGP))
	same(t, `{"communities":["65000:10","no-export","4200000000:1:2"],"local_pref":0,"prepend":2}`, compact(v.Groups["x"].BGP))
	same(t, uint32(MainTable), v.Announce.Table)
	plain := compact(mustParse(t, fixture(t, "sample.yaml")).view())
	for _, key := range []string{`"bgp"`, `"routed"`, `"table"`} {
		if strings.Contains(plain, key) {
			t.Errorf("a file with no routing has %s", key)
		}
	}
}

func TestDiffOfRouting(t *testing.T) {
	diff := func(old, next string) []string {
		return convert(Diff(mustParse(t, old), mustParse(t, next)), func(c Change) string { return c.Text })
	}
	racks := fixture(t, "racks.yaml")
	must(t, schemaError(t, racks))
	same(t, []string{
		"announce.table: changes from 198 to 7",
		"bgp.asn: changes from 65001 to 65009",
		"bgp.router_id: changes from automatic to 1.1.1.1",
		"bgp.hold_time: changes from 9s to 3s",
		"bgp.peers: adds 10.0.8.1; removes 10.0.9.1",
		"bgp.peers: gateway changes its bfd and port",
		"groups.api.bgp.communities: adds 1:2:3; removes no-export",
		"groups.api.bgp.local_pref: changes from 200 to none",
		"groups.api.bgp.prepend: changes from 0 to 1",
	}, diff(racks, "announce: {table: 7}\n"+strings.NewReplacer(
		"m1: 65001", "m1: 65009", "hold_time: 9s", "hold_time: 3s\n  router_id: 1.1.1.1", "10.0.9.1", "10.0.8.1",
		"bfd: true", "port: 1179", "no-export", "1:2:3", "local_pref: 200", "prepend: 1",
	).Replace(racks)))
	same(t, []string{"groups.a.routed: changes from false to true"}, diff(groupWith(""), groupWith("routed: true")))
	same(t, []string{"bgp.peers: is added, with none for this host"}, diff(withBGP("asn: 65001", ""), withPeer("address: gateway, asn: 1, nodes: m2")))
}

package main

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"vipd/internal/bgp"
	"vipd/internal/config"
)

func TestPasswordFiles(t *testing.T) {
	for _, c := range []struct{ saved, want, problem string }{
		{saved: "secret", want: "secret"},
		{saved: "two words\n", want: "two words"},
		{saved: "\uFEFFsecret \r\n\r\n", want: "secret"},
		{saved: strings.Repeat("x", 80) + "\n", want: strings.Repeat("x", 80)},
		{saved: strings.Repeat("x", 81), problem: "at most 80 bytes"},
		{saved: "\n", problem: "empty"},
		{saved: "# the router\nsecret\n", problem: "more than one line"},
		{saved: "\xff\xfes\x00e\x00", problem: "UTF-8"},
	} {
		path := filepath.Join(t.TempDir(), "password")
		if err := os.WriteFile(path, []byte(c.saved), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := readPassword(path)
		if got != c.want || (err == nil) != (c.problem == "") || err != nil && !strings.Contains(err.Error(), c.problem) {
			t.Errorf("%q gives %q, %v", c.saved, got, err)
		}
	}
	if _, err := readPassword(t.TempDir()); err == nil {
		t.Error("a folder gives a password")
	}
}

func TestPlan(t *testing.T) {
	v4, v6 := gateway{addr: netip.MustParseAddr("10.0.0.1")}, gateway{netip.MustParseAddr("fe80::1"), "eth0"}
	viaGateway := config.BGPPeer{Gateway: true}
	for _, c := range []struct {
		peers    []config.BGPPeer
		gateways gateways
		want     []string
	}{
		{[]config.BGPPeer{viaGateway}, gateways{v4, v6}, []string{"10.0.0.1 4", "fe80::1%eth0 6"}},
		{[]config.BGPPeer{viaGateway}, gateways{ipv6: v6}, []string{"fe80::1%eth0 6"}},
		{[]config.BGPPeer{viaGateway}, gateways{v6, v6}, []string{"fe80::1%eth0 46"}},
		{[]config.BGPPeer{viaGateway}, gateways{}, []string{"gateway 46" + string(bgp.NoRoute)}},
		{[]config.BGPPeer{viaGateway, {Interface: "eth0"}, {Address: v4.addr}}, gateways{v4, v6}, []string{"eth0 46", "10.0.0.1 4"}},
		{[]config.BGPPeer{{Address: v4.addr, PasswordFile: filepath.Join(t.TempDir(), "absent")}}, gateways{}, []string{"10.0.0.1 4" + string(bgp.WrongPassword)}},
	} {
		var got []string
		for _, w := range plan(readFile(&config.Config{BGP: config.BGP{Peers: c.peers}}, &file{}), v4.addr, c.gateways) {
			got = append(got, w.Name()+" "+map[bool]string{true: "4"}[w.IPv4]+map[bool]string{true: "6"}[w.IPv6]+string(w.fault))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v with %v gives %q, want %q", c.peers, c.gateways, got, c.want)
		}
	}
}

// The daemon keeps its port, and so its link, until it restarts.
func TestTheLinkOfEachEarlierPortIsFollowed(t *testing.T) {
	f := &file{}
	for _, port := range []uint16{7947, 800, 8000, 800, 8000} {
		f = readFile(&config.Config{Cluster: config.Cluster{Port: port}}, f)
	}
	if want := []string{"vipd-route8000", "vipd-route800", "vipd-route7947"}; !slices.Equal(f.source.Links, want) {
		t.Errorf("it follows %q, want %q", f.source.Links, want)
	}
}

func TestTheRouterIDOfNamesNeverChanges(t *testing.T) {
	if got := routerIDOfNames("vipd", "a").String(); got != "49.187.166.224" {
		t.Errorf("got %s", got)
	}
}

func TestExitCodes(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent.yaml")
	for args, want := range map[string]int{"--version": 0, "--bogus": exitUsage, "vipd.yaml": exitUsage, "--config=" + absent: exitConfig} {
		if got := run([]string{args}); got != want {
			t.Errorf("%s exits with %d, want %d", args, got, want)
		}
	}
}

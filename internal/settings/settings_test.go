package settings

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/kube"
)

func TestGroupsAsTheyApplyToThisHost(t *testing.T) {
	cfg, err := config.Parse("vipd.yaml", []byte(`
cluster: {key: `+strings.Repeat("B", 42)+`E=}
node: {name: a, role: web}
groups:
  db: {role: db, addresses: 192.0.2.20, checks: {link: eth0}, preempt: 30s, if_all_fail: release, egress: true, ports: [80]}
  web: {addresses: 192.0.2.10-11, checks: {link: eth0}}
`))
	if err != nil {
		t.Fatal(err)
	}
	groups := From(cfg, "1.2.3", kube.Node{}).Groups
	db, web := groups[0], groups[1]
	if db.Excluded == "" || db.Checked || web.Excluded != "" || !web.Checked {
		t.Errorf("only web selects this host, and is checked here: %+v", groups)
	}
	if db.Terms[dnsTerm] != noDNS || web.Terms[checksTerm] != "link" {
		t.Errorf("got the terms %v and %v", db.Terms, web.Terms)
	}
	delete(db.Terms, dnsTerm)
	delete(web.Terms, checksTerm)
	// Hosts of different releases compare the rest.
	want := map[string]string{"hosts": "role db", "preempt": "30s", "if_all_fail": "release", "egress": "true", "ports": "80/tcp"}
	if !maps.Equal(db.Terms, want) || len(web.Terms) > 0 {
		t.Errorf("got the terms %v and %v", db.Terms, web.Terms)
	}
	want["kubernetes"], want["kubernetes.class"] = "true", "example.com/a"
	cfg.Groups[0].Kubernetes, cfg.Kubernetes.Class = true, "example.com/a"
	if pool := From(cfg, "", kube.Node{}).Groups[0].Terms; pool["kubernetes"] != "true" || pool["kubernetes.class"] != "example.com/a" {
		t.Errorf("a pool has the terms %v", pool)
	}
	want["mac"], cfg.Groups[0].Addresses[0].MAC = "00:00:5e:00:01:33", config.MAC{0, 0, 0x5e, 0, 1, 0x33}
	if got := From(cfg, "", kube.Node{}).Groups[0].Terms["mac"]; got != want["mac"] {
		t.Errorf("a virtual MAC has the term %q", got)
	}
	want["connections"], cfg.Groups[0].Connections = "keep", config.Keep
	if got := From(cfg, "", kube.Node{}).Groups[0].Terms["connections"]; got != want["connections"] {
		t.Errorf("kept connections have the term %q", got)
	}
	want["routed"], cfg.Groups[0].Routed = "true", true
	if got := From(cfg, "", kube.Node{}).Groups[0].Terms["routed"]; got != want["routed"] {
		t.Errorf("a routed group has the term %q", got)
	}
	if !slices.Equal(slices.Sorted(maps.Keys(want)), slices.Sorted(slices.Values(TermKeys))) {
		t.Errorf("the keys that are compared are %v", TermKeys)
	}
	if got := Addresses(cfg).String(); got != "192.0.2.10-192.0.2.11,192.0.2.20" {
		t.Errorf("got the addresses %s", got)
	}
}

func TestWeightsAndWhenAreComparedButTimingsAreNot(t *testing.T) {
	g := Group(config.Group{Checks: []config.Check{
		{Kind: config.CheckTCP, Holding: true, Grace: time.Minute, Interval: time.Hour},
		{Kind: config.CheckLink, Weight: 20, Interval: time.Second},
	}}, &config.Config{}, kube.Node{})
	if g.Terms[checksTerm] != "link (weight 20)+tcp (holding)" || g.WeighEvery != time.Second || !g.OnTrial || g.Grace != time.Minute {
		t.Errorf("got %+v", g)
	}
}

func TestLongTermsStayComparable(t *testing.T) {
	long := strings.Repeat("x", 500)
	if a, b := shorten(long+"a"), shorten(long+"b"); a == b || len(a) > 120 {
		t.Errorf("got %q and %q", a, b)
	}
}

func TestTheElectionGetsTheQuorum(t *testing.T) {
	parse := func(fence time.Duration) (*config.Config, error) {
		return config.Parse("vipd.yaml", []byte(`
cluster: {key: `+strings.Repeat("B", 42)+`E=, voters: [W, a, 2001:DB8::01], fence: `+fence.String()+`}
groups:
  db: {addresses: 192.0.2.20, quorum: true}
  web: {addresses: 192.0.2.10}
`))
	}
	cfg, err := parse(election.LongestFence)
	if err != nil {
		t.Fatal(err)
	}
	s := From(cfg, "", kube.Node{})
	if !slices.Equal(s.Voters, []string{"2001:db8::1", "a", "w"}) || s.Fence != election.LongestFence || !s.Groups[0].Quorum || s.Groups[1].Quorum {
		t.Errorf("got %+v", s)
	}
	if _, err := parse(election.LongestFence + 1); err == nil {
		t.Error("the file allows a longer fence than the election does")
	}
}

package main

import (
	"net/netip"
	"strings"
	"testing"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/kube"
)

func TestRoutedGroupsInStatusAndWhy(t *testing.T) {
	api, edge, dark := netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("203.0.113.10"), netip.MustParseAddr("203.0.113.11")
	holders := []string{"a", "b", "c", "d"}
	st := control.Status{
		Groups: []control.Group{
			{Name: "api", Mode: election.Together, Routed: true, Addresses: []control.Address{{Address: api, Holder: new("b")}}},
			{Name: "edge", Mode: election.Anycast, Routed: true, Addresses: []control.Address{
				{Address: edge, Holder: new("a"), Holders: holders}, {Address: dark, Holders: []string{}},
			}},
		},
		Services: []kube.Service{{Name: "default/web", Addresses: []netip.Addr{edge}}},
	}
	pipe, terminal := &screen{}, &screen{width: 80}
	showStatus(pipe, st)
	showStatus(terminal, st)
	showWhy(pipe, control.Why{Group: "edge", Mode: election.Anycast, Routed: true, Holdings: []control.Holding{
		{Addresses: []netip.Addr{edge}, Holder: new("a"), Holders: holders, Metric: 16_000_000, Text: "so"},
	}})
	for page, lines := range map[*screen][]string{
		pipe: {
			"api together,routed b 203.0.113.1", "edge anycast a 203.0.113.10", "edge anycast d 203.0.113.10", "edge anycast (nobody) 203.0.113.11",
			"default/web Cluster a,b,c,d 203.0.113.10",
			"Group edge, mode anycast, routed 203.0.113.10 on a, b, c and d why: so metric: 16000000",
		},
		terminal: {"default/web Cluster a,b,+2 203.0.113.10"},
	} {
		for _, line := range lines {
			if !strings.Contains(strings.Join(strings.Fields(page.String()), " "), line) {
				t.Errorf("%q is not in:\n%s", line, page)
			}
		}
	}
}

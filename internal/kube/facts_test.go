package kube

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"vipd/election"
	"vipd/internal/config"
)

func TestWhichHostsAPoolSelects(t *testing.T) {
	labelled := func(key, value string) Node { return Node{Name: "w1", Labels: map[string]string{key: value}} }
	for _, c := range []struct {
		hosts string
		node  Node
		want  string // in the reason; empty for selected
	}{
		{`selector: "!control-plane"`, Node{}, "has not told it"},
		{`selector: "!control-plane"`, Node{Name: "cloned-from"}, "has not told it"},
		{`selector: "!control-plane"`, Node{Name: "w1"}, ""},
		{`selector: "!control-plane"`, labelled("control-plane", ""), "has label control-plane"},
		{`selector: "site=tor1,rack=r1"`, labelled("site", "tor1"), ""},
		{`selector: rack=r1`, labelled("rack", "r2"), "label rack is r2"},
		{`selector: rack=r1`, Node{}, "has not told it"},
		{`role: worker`, Node{}, ""},
		{`role: master`, Node{Name: "w1"}, "role is worker"},
		{`role: worker`, labelled(excludeLabel, ""), excludeLabel},
		{`role: worker`, labelled(excludeLabel, "false"), ""},
		{`role: worker`, Node{Name: "w1", Missing: true}, "deleted"},
	} {
		cfg, err := config.Parse("vipd.yaml", []byte("cluster: {key: "+strings.Repeat("B", 42)+"E=}\n"+
			"node: {name: W1, role: worker, labels: {rack: r1}}\ngroups: {a: {kubernetes: true, mode: host, "+c.hosts+"}}\n"))
		if err != nil {
			t.Fatal(err)
		}
		if got := c.node.Excludes(cfg.Groups[0], cfg); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s and %+v: got %q, want %q", c.hosts, c.node, got, c.want)
		}
	}
}

func TestAReportChangesOnlyWhatItKnows(t *testing.T) {
	told := Facts{Node: Node{Name: "w1"}, Services: []Service{{Name: "default/web"}}}
	if got := told.After(Report{Troubles: []string{"the API is down"}}); !got.Node.Equal(told.Node) || len(got.Services) != 1 {
		t.Errorf("a report of trouble leaves %+v", got)
	}
	if got := told.After(Report{Node: &Node{Name: "mistyped", Missing: true}}); !got.Node.Equal(told.Node) {
		t.Errorf("a Node that was never seen leaves %+v", got)
	}
	var report Report
	if err := json.Unmarshal([]byte(`{"node": {"name": "w1", "missing": true}, "services": []}`), &report); err != nil {
		t.Fatal(err)
	}
	if got := told.After(report); !got.Node.Missing || len(got.Services) != 0 {
		t.Errorf("with the Node and the last Service deleted, there is %+v", got)
	}
}

func TestASharedAddressNeedsEachLocalEndpoint(t *testing.T) {
	at := func(n byte) []netip.Addr { return []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, n})} }
	e := Facts{Services: []Service{
		{Addresses: at(1), Local: true, Ready: true}, {Addresses: at(1)},
		{Addresses: at(3), Local: true, Ready: true}, {Addresses: at(3), Local: true},
		{Addresses: at(5)},
	}}.Endpoints()
	if e.Ready.String() != "192.0.2.1" || e.Lacking.String() != "192.0.2.3" {
		t.Errorf("got %+v", e)
	}
}

func TestAddressesSurviveJSON(t *testing.T) {
	sent := Pool{Addresses: Addresses{election.NewSet(netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1"))}}
	data, err := json.Marshal(sent)
	var got Pool
	if err == nil {
		err = json.Unmarshal(data, &got)
	}
	if err != nil || got.Addresses.String() != "192.0.2.1,2001:db8::1" || got.Held.Len() != 0 {
		t.Errorf("%s gives %+v, %v", data, got, err)
	}
}

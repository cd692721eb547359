package explain_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/explain"
	"vipd/internal/kube"
)

const firstMetric = 16_000_000

// routedOn is a cluster whose hosts are each in a subnet of their own, all with the same MAC.
func routedOn(hosts, groups string) *fixture {
	f := newFixture("", hosts, groups)
	for i, m := range f.view.Members {
		own := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, byte(i), 2}), 24)
		m.Record.Links = []election.LinkRecord{{Name: "eth0", MACs: []election.MAC{mac(1)}, Addrs: []netip.Prefix{own}}}
		for _, g := range m.Record.Groups {
			g.Offers[0].Link = "routed"
		}
	}
	return f
}

func edgeOn(hosts string) *fixture {
	return routedOn(hosts, "  edge: {routed: true, mode: anycast, addresses: 192.0.2.100-102}")
}

// share takes the hosts in the order of the members.
func (f *fixture) share(hosts string, addrs ...int) {
	names := strings.Fields(hosts)
	f.hold(names[0], addrs...)
	for _, n := range addrs {
		a := f.address(n)
		a.Cause, a.Metric, a.Holders = election.Shared, firstMetric, election.Indexes{}
		for _, name := range names {
			a.Holders = a.Holders.With(f.index(name))
		}
	}
}

func reasonsIn(why control.Why) (texts []string) {
	for _, h := range why.Hosts {
		texts = append(texts, h.Name+": "+h.Text)
	}
	return texts
}

func wantList(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestARoutedAddressHasOneHolderAndAMetric(t *testing.T) {
	f := routedOn("a b", "  api: {routed: true, addresses: 192.0.2.100}")
	f.hold("b", 100)
	a := f.address(100)
	a.Metric, a.Cause, a.From = firstMetric-1, election.LeaseEnded, "a"
	text := asJSON(t, wantProblems(t, f).Groups)
	if wantWords(t, text, `"routed": true`, `"holder": "b"`, `"metric": 15999999`); strings.Contains(text, "holders") {
		t.Errorf("only anycast has holders: %s", text)
	}
	wantWords(t, asJSON(t, whyOf(t, f, "api")), `"routed": true`, `"metric": 15999999`, "the daemon on a stopped answering for most of its lease")
}

func TestAnycastCountsForEveryHolder(t *testing.T) {
	f := edgeOn("a z b c")
	f.share("a z b", 100, 101)
	f.share("z b", 102)
	f.rank("c", "edge", election.Barred, election.IsDrained, "")
	st := wantProblems(t, f)
	for i, want := range []int{2, 3, 0, 3} {
		if m := st.Members[i]; m.Holds != want {
			t.Errorf("%s holds %d, want %d", m.Name, m.Holds, want)
		}
	}
	wantList(t, st.Groups[0].Addresses[0].Holders, "a", "b", "z")
	if c := st.Groups[0].Connections; c != nil {
		t.Errorf("anycast has no choice of connections, yet status shows %+v", c)
	}

	why := whyOf(t, f, "edge")
	if len(why.Holdings) != 2 || len(why.Holdings[0].Addresses) != 2 {
		t.Fatalf("got the holdings %+v", why.Holdings)
	}
	wantList(t, why.Holdings[1].Holders, "b", "z")
	wantList(t, reasonsIn(why), "a: holder", "b: holder", "c: drained", "z: holder")

	if g := explain.Measure(f.facts(), explain.Readings{}).Groups[0]; !g.Anycast || g.Holders != 2 || len(g.Held) != 2 || g.Unheld != 0 {
		t.Errorf("got the metrics %+v", g)
	}
	wantSameText(t, explain.StatusLine(f.facts().Snapshot), "Holding 192.0.2.100-192.0.2.101 (edge)")
}

func TestAnAnycastAddressWithNoHolder(t *testing.T) {
	f := edgeOn("a b")
	f.share("a b", 100, 101)
	f.address(102).Vacant = time.Minute
	wantWords(t, asJSON(t, wantProblems(t, f, "no-holder 102").Groups[0].Addresses[2]), `"holder": null`, `"holders": []`)
	wantWords(t, whyOf(t, f, "edge").Holdings[1].Text, "none has taken it")
	if g := explain.Measure(f.facts(), explain.Readings{}).Groups[0]; g.Holders != 0 || g.Unheld != 1 {
		t.Errorf("got the metrics %+v", g)
	}
}

func TestUnhealthyHostsShareAsALastResort(t *testing.T) {
	f := edgeOn("a b")
	f.share("a b", 100, 101, 102)
	for _, host := range []string{"a", "b"} {
		f.rank(host, "edge", election.Unfit, election.Unhealthy, "it fails")
	}
	wantWords(t, wantProblems(t, f, "unhealthy edge/a", "unhealthy edge/b", "no-host-healthy edge").Warnings[2], "unhealthy ones hold it")
	wantWords(t, whyOf(t, f, "edge").Holdings[0].Text, "no host is healthy")
}

func TestAHostWithNoSessionIsAProblem(t *testing.T) {
	f := edgeOn("a b")
	f.share("b", 100, 101, 102)
	f.rank("a", "edge", election.Barred, election.NoSession, "the router does not answer")
	wantList(t, wantProblems(t, f, "no-session edge/a").Warnings, "Group edge on a: no BGP session: the router does not answer.")
	wantList(t, reasonsIn(whyOf(t, f, "edge")), "a: no BGP session: the router does not answer", "b: holder")
	wantSameText(t, explain.StatusLine(f.facts().Snapshot), "No BGP session. Holding no address")
}

func TestAFamilyWithNoSessionHasNoHolder(t *testing.T) {
	f := routedOn("a", `  edge: {routed: true, mode: anycast, addresses: [192.0.2.100, "2001:db8::100"]}`)
	f.share("a", 100)
	f.standing("a", "edge").Offers = []election.Offer{
		{Addrs: election.NewSet(ip(100)), Link: "routed"},
		{Addrs: election.NewSet(netip.MustParseAddr("2001:db8::100")), Link: "routed", Reason: election.Reason{Code: election.NoSession, Detail: "none has IPv6"}},
	}
	wantWords(t, wantProblems(t, f, "no-holder 2001:db8::100", "no-session edge/a").Warnings[0], "has a BGP session in that family")
	wantWords(t, whyOf(t, f, "2001:db8::100").Holdings[0].Text, "no candidate has a BGP session")
}

func TestADefendedAddressNamesItsHost(t *testing.T) {
	f := routedOn("a", "  api: {routed: true, addresses: 192.0.2.100}")
	unheard := netip.AddrPortFrom(ip(9), 7947)
	f.view.Members = append(f.view.Members, election.MemberView{ID: unheard, State: election.Silent})
	a := f.address(100)
	a.Defended, a.DefendedBy, a.Vacant = true, unheard, time.Minute
	wantList(t, wantProblems(t, f, "other-vipd-holds 100").Warnings,
		"192.0.2.100 is not taken: a vipd that this cluster cannot gossip with holds it, on 192.0.2.9.")
}

func TestAnAnycastPoolWithLocalTraffic(t *testing.T) {
	f := routedOn("a b c", "  edge: {routed: true, mode: anycast, kubernetes: true, addresses: 192.0.2.100}")
	facts := func() explain.Facts {
		facts := f.facts()
		facts.Snapshot.Kube.Services = []kube.Service{{Name: "default/web", Addresses: []netip.Addr{ip(100)}, Local: true}}
		return facts
	}
	f.standing("a", "edge").Endpoints, f.standing("b", "edge").Endpoints = election.NewSet(ip(100)), election.NewSet(ip(100))
	f.share("a b", 100)
	wantList(t, explain.Status(facts()).Warnings)
	why, err := explain.Why(facts().Snapshot, "web")
	if err != nil {
		t.Fatal(err)
	}
	wantList(t, reasonsIn(why), "a: holder", "b: holder", "c: it has no ready endpoint of the Service, so it is a last resort")
	wantWords(t, why.Holdings[0].Text, "the hosts with a ready endpoint")

	f.share("a b c", 100)
	if got := explain.Status(facts()).Problems; len(got) != 1 || got[0].Kind != "no-endpoint" {
		t.Errorf("c holds with no endpoint, and the problems are %v", got)
	}
}

package explain_test

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/control"
	"vipd/internal/explain"
	"vipd/internal/kube"
	"vipd/internal/settings"
)

const ms = time.Millisecond

// wantProblems takes each as its kind and subject, with 192.0.2. left out.
func wantProblems(t *testing.T, f *fixture, want ...string) control.Status {
	t.Helper()
	st := explain.Status(f.facts())
	var got []string
	for _, p := range st.Problems {
		got = append(got, fmt.Sprint(p.Kind, " ", strings.ReplaceAll(p.Subject, "192.0.2.", "")))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q, with the warnings %q", got, want, st.Warnings)
	}
	return st
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in:\n%s", word, text)
		}
	}
}

func whyOf(t *testing.T, f *fixture, target string) control.Why {
	t.Helper()
	why, err := explain.Why(f.facts().Snapshot, target)
	if err != nil {
		t.Fatal(err)
	}
	return why
}

func logOf(f *fixture) string {
	var log strings.Builder
	explain.NewReporter(slog.New(slog.NewTextHandler(&log, nil))).Report(f.facts().Snapshot, nil)
	return log.String()
}

func webOn(hosts string) *fixture { return newFixture("", hosts, "  web: {addresses: 192.0.2.100}") }

func TestASlowerFailoverIsShownWithItsCause(t *testing.T) {
	f := webOn("a b c")
	f.view.RoundTrip = ms
	if got := *wantProblems(t, f).Failover; got != (control.Failover{Seconds: 0.3, ConfiguredSeconds: 0.3, RoundTripSeconds: 0.001}) {
		t.Errorf("on a good network: %+v", got)
	}

	f.member("a").Record.Pace.InEffect = 1100 * ms
	f.member("b").Record.Pace = election.Pace{InEffect: 1100 * ms, Needs: 1100 * ms, RoundTrip: 200 * ms, To: "c"}
	f.member("c").Record.Pace = election.Pace{InEffect: 1100 * ms, Needs: 600 * ms, RoundTrip: 90 * ms, Learnt: true}
	st := wantProblems(t, f, "failover-slower b", "failover-slower c")
	want := control.Failover{Seconds: 1.1, ConfiguredSeconds: 0.3, RoundTripSeconds: 0.2, Cause: control.LongRoundTrip, MeasuredBy: "b", MeasuredTo: "c"}
	if why := whyOf(t, f, "web"); *st.Failover != want || *why.Failover != want {
		t.Errorf("status has %+v and why has %+v, want %+v", st.Failover, why.Failover, want)
	}
	wantWords(t, st.Warnings[0], "b measured a long round trip", "raise cluster.failover")
	wantWords(t, st.Warnings[1], "c saw a needless move")
	wantWords(t, logOf(f), `WARN msg="failover is slower" now=1.1s`, "measured_by=b measured_to=c")
	wantWords(t, scrape(t, explain.Measure(f.facts(), explain.Readings{})), "vipd_failover_in_effect_seconds 1.1\n",
		"vipd_failover_configured_seconds 0.3\n", "vipd_round_trip_seconds 0.2\n", `vipd_problems{kind="failover-slower"} 2`)

	// A host outside the group keeps its own time, and has the same warnings.
	f.member("a").Record.Pace = election.Pace{}
	f.rank("a", "web", election.Barred, election.NotSelected, "")
	f.member("b").Record.Pace = election.Pace{InEffect: 900 * ms, Needs: 900 * ms, RoundTrip: 170 * ms}
	f.member("c").Record.Pace.InEffect = 900 * ms
	later := wantProblems(t, f, "failover-slower b", "failover-slower c")
	if !slices.Equal(later.Warnings, st.Warnings) || later.Failover.Seconds != 0.3 || whyOf(t, f, "web").Failover.Seconds != 0.9 {
		t.Errorf("got %q and %+v", later.Warnings, later.Failover)
	}
}

func TestAnAddressWithACandidateAndNoHolder(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*fixture)
		want   []string
	}{
		"overdue":       {func(*fixture) {}, []string{"no-holder 100"}},
		"stuck probing": {func(f *fixture) { f.address(100).Moving = true }, []string{"no-holder 100"}},
		"a start":       {func(f *fixture) { f.address(100).Vacant = 4 * time.Second }, nil},
		"starting":      {func(f *fixture) { f.member("a").Record.Phase = election.Starting }, nil},
		"a slow path":   {func(f *fixture) { f.member("b").Record.Pace.InEffect = time.Second }, nil},
		"a low rate":    {func(f *fixture) { f.cfg.Announce.Rate = 1 }, nil},
		"a stranger":    {func(f *fixture) { f.address(100).Blocker = mac(99) }, []string{"stranger-answers 100"}},
		"no candidate": {func(f *fixture) {
			f.rank("a", "web", election.Barred, election.IsDrained, "")
			f.rank("b", "web", election.Barred, election.IsDrained, "")
		}, []string{"no-host-eligible web"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := webOn("a b")
			f.address(100).Vacant = 6 * time.Second
			c.change(f)
			wantProblems(t, f, c.want...)
			if logged := strings.Contains(logOf(f), "No host holds 192.0.2.100"); logged != slices.Contains(c.want, "no-holder 100") {
				t.Errorf("the log has:\n%s", logOf(f))
			}
		})
	}
}

func TestSpareAddressesNeedNoHolder(t *testing.T) {
	f := newFixture("", "a b", "  pool: {mode: per-node, addresses: 192.0.2.100-103}")
	for n := 101; n <= 103; n++ {
		f.address(n).Vacant = time.Hour
	}
	f.hold("a", 100)
	wantProblems(t, f, "no-holder 101")
	f.hold("b", 103)
	wantProblems(t, f)
	wantWords(t, whyOf(t, f, "192.0.2.101").Holdings[0].Text, "spare")
}

func TestAnAddressThatKeepsMoving(t *testing.T) {
	f := webOn("a b")
	f.hold("a", 100)
	f.address(100).RecentMoves = 4
	wantProblems(t, f)
	f.address(100).RecentMoves = 5
	first := wantProblems(t, f, "keeps-moving 100").Warnings[0]
	f.address(100).RecentMoves = 9
	wantWords(t, logOf(f), first)
}

func TestHostsWithADeadLinkInATogetherGroup(t *testing.T) {
	f := newFixture("", "a b", "  web: {addresses: 192.0.2.100-101}")
	cripple := func(host string, dead, working int) {
		f.rank(host, "web", election.Crippled, election.LinkDown, "eth1")
		r := f.standing(host, "web")
		r.Offers = []election.Offer{{Addrs: election.NewSet(ip(working)), Link: "eth0"}, {Addrs: election.NewSet(ip(dead)), Link: "eth1", Reason: r.Reason}}
	}
	cripple("a", 101, 100)
	f.hold("a", 100)
	wantProblems(t, f, "link-down web/a")

	cripple("b", 101, 100)
	wantProblems(t, f, "no-holder 101", "link-down web/a", "link-down web/b")
	why := whyOf(t, f, "web")
	wantWords(t, why.Holdings[1].Text, "no candidate has a working link")
	wantWords(t, why.Hosts[0].Text, "holder, though link eth1 is down")
	wantWords(t, why.Hosts[1].Text, "link eth1 is down, so it is a last resort")

	cripple("b", 100, 101)
	f.hold("b", 101)
	st := wantProblems(t, f, "link-down web/a", "link-down web/b", "no-host-healthy web")
	wantWords(t, st.Warnings[2], "no host that can take all of its addresses")
}

func TestARecordThatStaysStale(t *testing.T) {
	f := webOn("a b c")
	f.member("b").Outdated, f.member("c").Outdated = time.Second, 3*time.Second
	wantWords(t, logOf(f), wantProblems(t, f, "record-stale c").Warnings[0])
}

func TestOneMACIsAProblemOnlyOnOneSegment(t *testing.T) {
	f := webOn("a b c")
	link := &f.member("c").Record.Links[0]
	link.MACs = []election.MAC{mac(2)}
	wantWords(t, wantProblems(t, f, "same-mac b,c").Warnings[0], "b (eth0) and c (eth0)", mac(2).String())

	link.Addrs = nil // but it would carry the same address
	wantProblems(t, f, "same-mac b,c")

	linkLocal := netip.MustParsePrefix("fe80::2/64")
	link.Name, link.Addrs = "eth0.7", []netip.Prefix{netip.MustParsePrefix("198.51.100.3/24"), linkLocal}
	f.member("b").Record.Links[0].Addrs = append(f.member("b").Record.Links[0].Addrs, linkLocal)
	wantProblems(t, f)

	// A host that has replaced a lost one may have its MAC.
	f = webOn("a b c")
	f.member("c").Record.Links[0].MACs, f.member("b").State = []election.MAC{mac(2)}, election.Dead
	wantProblems(t, f, "peer-unreachable 2")
}

func TestChecksThatDiffer(t *testing.T) {
	f := webOn("a b c old outside")
	give := func(host, checks string) {
		cfg := parse("  web: {addresses: 192.0.2.100, checks: [" + checks + "]}")
		f.standing(host, "web").Terms = settings.From(cfg, "", kube.Node{}).Groups[0].Terms
	}
	give("a", "{tcp: '192.0.2.1:80'}, {link: eth0}")
	give("b", "{link: bond0}, {tcp: '192.0.2.2:81', interval: 2s}")
	give("c", "{tcp: '192.0.2.3:80'}, {link: eth0}")
	give("outside", "")
	f.rank("outside", "web", election.Barred, election.NotSelected, "")
	wantProblems(t, f)

	give("c", "")
	wantWords(t, wantProblems(t, f, "checks-differ web").Warnings[0], "link+tcp on a and b; none on c.")
	give("c", "{link: eth0}")
	wantProblems(t, f, "checks-differ web")
}

func TestAPriorityThatNamesNoMember(t *testing.T) {
	f := newFixture("", "a b", "  web: {addresses: 192.0.2.100, priority: {B: 2, z: 1}}")
	wantWords(t, wantProblems(t, f, "priority-unmatched web").Warnings[0], "names z,")

	f.view.Members = append(f.view.Members, election.MemberView{ID: netip.AddrPortFrom(ip(3), 7947), State: election.Silent, Listed: true})
	wantProblems(t, f, "peer-unreachable 3")

	f.view.Members = f.view.Members[:2]
	f.join("z", f.cfg)
	f.member("z").State = election.Departed
	wantProblems(t, f)
}

func TestWhySaysThatAnOperatorChoseTheHolder(t *testing.T) {
	f := newFixture("", "a b", "  web: {addresses: 192.0.2.100, preempt: 0s}")
	f.standing("a", "web").Priority = 200
	f.hold("b", 100)
	f.address(100).Cause, f.address(100).Pinned = election.Adopted, true
	why := whyOf(t, f, "web")
	wantWords(t, why.Holdings[0].Text, "operator", "until vipd rebalance")
	wantWords(t, why.Hosts[0].Text, "rebalance")
	if !why.Holdings[0].Pinned || !wantProblems(t, f).Groups[0].Addresses[0].Pinned {
		t.Error("the JSON does not say pinned")
	}
}

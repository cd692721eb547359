package sessions

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/internal/bgp"
	"vipd/internal/control"
	"vipd/internal/lab"
	"vipd/internal/problem"
)

const (
	metricsPort = 9100
	peers       = "bgp: {asn: 65001, peers: {address: gateway, asn: 65000}}\n"
)

var routed = "metrics: {listen: 9100}\n" + lab.Group("web", vip) + "    routed: true\n"

// startRacks returns two hosts that have joined, and their speakers, which do not run yet.
func startRacks(t *testing.T, body string) (a, b *lab.Host, ofA, ofB *speaker) {
	t.Parallel()
	hosts := lab.New(t, lab.IPv4).Racks("a", "b").Hosts
	hosts.Configure(lab.Config{Peers: hosts, Body: body})
	hosts.Start()
	hosts.WaitJoined()
	return hosts[0], hosts[1], newSpeaker(t, hosts[0]), newSpeaker(t, hosts[1])
}

func waitOnly(t *testing.T, holder, other *lab.Host) {
	t.Helper()
	lab.Eventually(t, "the address and its route to be on "+holder.Name+" alone", func() bool {
		_, hasRoute := holder.HostRoutes(198)[vip]
		return hasRoute && holder.Holds(vip) && !other.Holds(vip) && len(other.HostRoutes(198)) == 0
	})
}

func waitProblem(t *testing.T, h *lab.Host, kind problem.Kind, subject string) {
	t.Helper()
	h.WaitStatus("the problem "+string(kind), func(s lab.Status) bool {
		return slices.ContainsFunc(decode[control.Status](t, s.JSON).Problems, func(p problem.Problem) bool { return p.Kind == kind && p.Subject == subject })
	})
}

func wantText(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("nothing matches %s in:\n%s", pattern, text)
	}
}

func wantSeries(t *testing.T, h *lab.Host, series map[string]float64) {
	t.Helper()
	for name, want := range series {
		if got := h.Counter(metricsPort, name); got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
}

func TestAnAddressFollowsTheSessions(t *testing.T) {
	a, b, ofA, ofB := startRacks(t, peers+routed)
	lab.Consistently(t, time.Second, "no holder without a session", func() bool { return !a.Holds(vip) && !b.Holds(vip) })
	ofB.say(down(bgp.NoAnswer, ""))
	ofA.say(up(vip))
	waitOnly(t, a, b)
	wantText(t, a.MustVipd("status"), `(?m)^10\.0\.1\.1 +65000 +up +[-\d]+ [:\d]+ +10\.100\.0\.10$`)
	wantSeries(t, a, map[string]float64{
		"vipd_bgp_speaker_up": 1, `vipd_bgp_session_up{peer="10.0.1.1"}`: 1, `vipd_bgp_session_advertised{peer="10.0.1.1"}`: 1,
	})

	ofB.say(up(vip))
	ofA.say(down(bgp.WrongAS, "the router is in AS 65009"), "cannot read the password")
	waitOnly(t, b, a)
	waitProblem(t, a, problem.SessionDown, router)
	waitProblem(t, a, problem.SpeakerTrouble, "")
	wantText(t, a.MustVipd("status"), `(?m)^10\.0\.1\.1 +65000 +down .* nothing: wrong AS \(the router is in AS 65009\)$`)
	wantText(t, strings.Join(strings.Fields(a.Status().JSON), ""),
		`"bgp":\{"running":true,"sessions":\[\{"peer":"10.0.1.1","asn":65000,"up":false,.*"fault":"wrong-as",.*"advertised":\[\]`)
	wantText(t, b.MustVipd("why", "web"), `no BGP session: 10\.0\.1\.1: wrong AS\n`)
	wantSeries(t, a, map[string]float64{`vipd_bgp_session_up{peer="10.0.1.1"}`: 0, `vipd_bgp_session_fault{fault="wrong-as",peer="10.0.1.1"}`: 1})
	wantText(t, doctor(t, a), `(?m)^broken bgp-session: .*wrong AS.* bgp\.asn`)
}

func TestRestartsAndStallsMoveNothing(t *testing.T) {
	a, b, ofA, ofB := startRacks(t, peers+routed)
	ofA.say(up(vip))
	waitOnly(t, a, b)
	ofB.say(up())
	stays := func(period time.Duration) {
		t.Helper()
		lab.Consistently(t, period, "the address to stay", func() bool { return a.Holds(vip) && !b.Holds(vip) })
	}

	loaded := ofA.waitLoaded(t, 0)
	a.MustVipd("reload")
	loaded = ofA.waitLoaded(t, loaded)
	a.Restart()
	ofA.waitLoaded(t, loaded)

	a.Freeze()
	stays(4 * time.Second)
	a.Thaw()
	if st := a.Status(); st.Warns("vipd-bgp") {
		t.Errorf("after a stall: %q", st.Warnings)
	}
	stays(time.Second)

	ofA.exit()
	stays(time.Second)
	ofA.startAgain()
	stays(2 * time.Second)
}

func TestASpeakerThatStaysAwayCostsTheAddress(t *testing.T) {
	a, b, ofA, ofB := startRacks(t, peers+routed)
	ofA.say(up(vip))
	waitOnly(t, a, b)
	ofB.say(up(vip))
	ofA.exit()
	waitProblem(t, a, problem.SpeakerMissing, "")
	if !a.Holds(vip) {
		t.Error("the address has moved within the grace")
	}
	wantSeries(t, a, map[string]float64{"vipd_bgp_speaker_up": 0})
	wantText(t, doctor(t, a), `(?m)^broken bgp-speaker: vipd-bgp is not running.* Install the package`)
	waitOnly(t, b, a)
	wantText(t, b.MustVipd("why", "web"), `no BGP session: vipd-bgp does not run`)
}

func TestFirstPeersAndAnAddressThatNoRouterIsSent(t *testing.T) {
	a, b, ofA, _ := startRacks(t, routed+"    nodes: a\n")
	waitOnly(t, a, b)
	if st := a.Status(); strings.Contains(st.JSON, `"bgp"`) {
		t.Errorf("with no peers the status is %s", st.JSON)
	}
	a.Configure(lab.Config{Peers: lab.Hosts{a, b}, Body: peers + routed + "    nodes: a\n"})
	wantText(t, doctor(t, a), `(?m)^warning not-reloaded: .* differ in bgp\.peers`)
	a.MustVipd("reload")
	lab.Consistently(t, time.Second, "the address to stay", func() bool { return a.Holds(vip) })

	session := up()
	session.GracefulRestart = false
	ofA.say(session)
	waitProblem(t, a, problem.NotAdvertised, vip.String())
	wantText(t, doctor(t, a), `(?ms)^broken bgp-speaker: This host holds 10\.100\.0\.10.*^skipped: .*graceful restart is off on 10\.0\.1\.1`)
	session.Advertised, session.BFD = up(vip).Advertised, bgp.BFDUp
	ofA.say(session)
	a.WaitStatus("no warning", func(s lab.Status) bool { return len(s.Warnings) == 0 })
	wantText(t, doctor(t, a), `(?m)^skipped: .*BFD with 10\.0\.1\.1 rules out a graceful restart`)
}

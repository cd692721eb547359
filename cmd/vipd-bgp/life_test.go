//go:build bgp

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"vipd/internal/bgp"
	"vipd/internal/lab"
	"vipd/internal/netif"
)

// restart returns when the new process has that many sessions up.
func (r *rig) restart(signal syscall.Signal, sessions int) {
	r.t.Helper()
	r.end(signal)
	began := time.Now()
	r.launch()
	r.waitAll(sessions, "up again", func(s bgp.Session) bool { return s.Up && s.Since.After(began) })
	r.t.Logf("after %v the sessions were back in %v", signal, time.Since(began))
}

func (r *rig) sameSessions(before, after []bgp.Session) {
	r.t.Helper()
	for _, old := range before {
		if !slices.ContainsFunc(after, func(s bgp.Session) bool { return s.Peer == old.Peer && s.Up && s.Since.Equal(old.Since) }) {
			r.t.Errorf("the session with %s did not last: %+v", old.Peer, after)
		}
	}
}

func TestARestartLosesNoPacket(t *testing.T) {
	eachSuite(t, func(t *testing.T, r *rig, suite lab.Suite) {
		r.router(suite, false)
		leaves := lab.Routed4(1)
		r.hold(5, vip4, vip6, leaves)
		r.start(peers("address: gateway"))
		r.waitRouted(vip4, vip6, leaves)
		r.lossless(func() {
			r.restart(syscall.SIGUSR2, 2)
			r.end(syscall.SIGKILL)
			r.release(leaves)
			lab.Consistently(t, 500*time.Millisecond, "the router to keep the routes", func() bool { return len(r.AllNextHops()) == 3 })
			r.launch()
			// Only the End-of-RIB ends this route before the restart time does.
			lab.Within(t, 20*time.Second, "the stale route to go", func() bool { return r.NextHops(leaves) == nil })
		})
	})
}

func TestAStopWithNoDaemonSaysGoodbyeAtOnce(t *testing.T) {
	eachSuite(t, func(t *testing.T, r *rig, suite lab.Suite) {
		r.router(suite, false)
		r.hold(5, vips...)
		r.configure(peers("address: gateway"))
		r.launch()
		r.waitRouted(vips...)
		r.end(syscall.SIGTERM)
		lab.Within(t, 10*time.Second, "the routes to go", func() bool { return len(r.AllNextHops()) == 0 })
		if log := r.speaker.Stderr(); strings.Contains(log, "waiting") {
			t.Errorf("it waited for a daemon:\n%s", log)
		}
	})
}

func TestAStopLetsTheDaemonHandOver(t *testing.T) {
	r := newRig(t)
	bird := r.router(lab.BIRD, false)
	r.hold(5, vips...)
	r.start(peers("address: gateway"))
	r.waitRouted(vips...)
	r.waitUp(2)
	r.lossless(func() {
		r.speaker.Signal(syscall.SIGTERM)
		r.waitAll(2, "closed", func(s bgp.Session) bool { return !s.Up && s.Fault == bgp.Closed })
	})
	r.release(vips...)
	if result := r.speaker.Wait(); result.Code != 0 {
		t.Fatal(result)
	}
	r.waitShown(bird, "show protocols all v4", "Administrative shutdown", "vipd-bgp has stopped")

	// A daemon that hands nothing over only delays it.
	r.hold(5, vips...)
	r.launch()
	r.waitUp(2)
	r.waitRouted(vips...)
	r.end(syscall.SIGTERM)
	lab.Within(t, 10*time.Second, "the routes to go", func() bool { return len(r.AllNextHops()) == 0 })
}

func TestReload(t *testing.T) {
	r := newRig(t)
	bird := r.router(lab.BIRD, false)
	r.hold(5, vips...)
	r.start(peers("address: " + router4 + ", nodes: [another]"))
	r.waitReport("no sessions", func(report bgp.Report) bool { return len(report.Sessions) == 0 })

	r.configure(peers("address: " + router4))
	r.speaker.Signal(syscall.SIGHUP)
	first := r.waitUp(1)

	both := peers("address: "+router6, "address: "+router4)
	r.configure(both, `bgp: {communities: ["65000:9"]}`)
	r.mu.Lock()
	r.loaded++
	r.mu.Unlock()
	second := r.waitUp(2)
	r.sameSessions(first, second)
	r.waitShown(bird, "show route all table master4", "(65000,9)")

	r.host.WriteConfig("bgp: [")
	r.speaker.Signal(syscall.SIGHUP)
	r.sameSessions(second, r.waitTrouble("its earlier settings are in use").Sessions)

	r.configure(both, `bgp: {communities: ["65000:9"]}`)
	r.speaker.Signal(syscall.SIGHUP)
	r.sameSessions(second, r.waitReport("no trouble", func(report bgp.Report) bool { return report.Troubles == nil }).Sessions)
	r.waitRouted(vips...)
	reports := len(r.heard())
	r.lossless(func() {
		r.configure("hold_time: 21s, " + both)
		r.speaker.Signal(syscall.SIGHUP)
		r.waitShown(bird, "show protocols all v4", "/21\n")
		r.waitShown(bird, "show protocols all v6", "/21\n")
	})
	for _, report := range r.heard()[reports:] {
		if !report.Sessions[0].Up || !report.Sessions[1].Up {
			t.Errorf("a new hold time would have moved the addresses: %+v", report)
		}
	}
	if got := received(t, bird, "v4"); got[1] != 0 {
		t.Errorf("the router got %d withdrawals", got[1])
	}

	r.configure(peers("address: " + router6))
	r.speaker.Signal(syscall.SIGHUP)
	lab.Within(t, 10*time.Second, "the route of the removed peer to go", func() bool { return r.NextHops(vip4) == nil })
}

func TestANewTableAndPort(t *testing.T) {
	r := newRig(t)
	bird := r.router(lab.BIRD, false)
	r.hold(5, vip4)
	r.start(peers("address: " + router4))
	r.waitRouted(vip4)
	text, err := os.ReadFile(r.host.ConfigPath)
	if err != nil {
		t.Fatal(err)
	}
	r.host.WriteConfig("announce: {table: main}\n" + strings.Replace(string(text), "cluster: {", "cluster: {port: 8000, ", 1))
	r.ip(r.host, fmt.Sprintf("route add %s dev %s metric 4 proto %d", vip4, routeLink, netif.AdvertProtocol), route("del", vip4, 5))
	r.waitShown(bird, "show route all", "BGP.med: 4")
	r.speaker.Signal(syscall.SIGHUP)
	r.ip(r.host, "route add "+vip4.String()+" dev "+routeLink+" metric 2")
	r.waitShown(bird, "show route all", "BGP.med: 2")
	if got := received(t, bird, "v4"); got[1] != 0 {
		t.Errorf("the router got %d withdrawals", got[1])
	}
	r.ip(r.host, "link add vipd-route8000 up type bridge", "address add 10.100.0.1 dev vipd-route8000", "route add 10.100.0.1 dev vipd-route8000 metric 3")
	r.waitRouted(lab.Routed4(1))
}

// The daemon and the speaker read a new file at different moments. A route that lost no-export
// meanwhile would leave the AS.
func TestARouteHasItsCommunitiesWhileTheFilesDiffer(t *testing.T) {
	r := newRig(t)
	bird := r.router(lab.BIRD, false)
	keys, comes := peers("address: "+router4), lab.Routed4(1)
	r.hold(5, vip4)
	r.configure(keys, `bgp: {communities: ["65000:9"]}`)
	r.launch() // no daemon tells it of a new file
	r.waitRouted(vip4)
	r.waitShown(bird, "show route all "+vip4.String()+"/32", "(65000,9)")

	text, err := os.ReadFile(r.host.ConfigPath)
	if err != nil {
		t.Fatal(err)
	}
	r.host.WriteConfig(strings.Replace(string(text), vip4.String(), comes.String(), 1))
	r.hold(5, comes)
	r.waitRouted(vip4, comes)
	if shown := bird.Command("show route all " + comes.String() + "/32"); !strings.Contains(shown, "(65000,9)") {
		t.Errorf("an address that is new in the file is sent without its community:\n%s", shown)
	}

	r.host.WriteConfig(strings.NewReplacer(vip4.String(), comes.String(), "65000:9", "65000:10").Replace(string(text)))
	r.speaker.Signal(syscall.SIGHUP)
	r.waitShown(bird, "show route all "+comes.String()+"/32", "(65000,10)")
	r.ip(r.host, route("add", vip4, 4))
	r.waitShown(bird, "show route all "+vip4.String()+"/32", "BGP.med: 4")
	if shown := bird.Command("show route all " + vip4.String() + "/32"); !strings.Contains(shown, "(65000,9)") {
		t.Errorf("an address that has left the file, and is still held, has lost its community:\n%s", shown)
	}
}

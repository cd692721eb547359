//go:build bgp

package main

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"vipd/internal/bgp"
	"vipd/internal/lab"
)

func TestWrongAS(t *testing.T) {
	eachSuite(t, func(t *testing.T, r *rig, suite lab.Suite) {
		if suite == lab.BIRD {
			r.bird(birdSessions(65001, "error wait time 60, 300;"))
		} else {
			r.router(suite, false)
		}
		r.start("asn: 65009, peers: [{address: " + router4 + ", asn: 65000}]")
		const refusal = "the router, AS 65000, does not expect this host to be AS 65009"
		r.waitFault(1, bgp.WrongAS, refusal)
		// The router now hangs up for a while, which must not hide the cause.
		lab.Consistently(t, time.Second, "the fault to stay", func() bool {
			reports := r.heard()
			return reports[len(reports)-1].Sessions[0].Detail == refusal
		})
		r.configure(peers("asn: 65007, address: " + router6))
		r.speaker.Signal(syscall.SIGHUP)
		r.waitFault(1, bgp.WrongAS, "the router is AS 65000, and the file says 65007")
	})
}

func TestPasswords(t *testing.T) {
	r := newRig(t)
	r.bird(birdSessions(65001, `password "open sesame";`))
	r.start(peers("address: gateway"))
	r.waitFault(2, bgp.WrongPassword, "it wants a password")

	path := r.host.Dir + "/password"
	r.configure(peers("address: gateway, password_file: " + path))
	r.speaker.Signal(syscall.SIGHUP)
	r.waitFault(2, bgp.WrongPassword, path+": no such file")
	r.host.WriteFile("password", "open barley\n")
	r.waitFault(2, bgp.WrongPassword, "ignores this password")

	r.host.WriteFile("password", "open sesame\r\n")
	r.speaker.Signal(syscall.SIGHUP)
	before := r.waitUp(2)

	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	r.speaker.Signal(syscall.SIGHUP)
	r.sameSessions(before, r.waitTrouble("the earlier password is in use").Sessions)
	if log := r.speaker.Stderr(); strings.Contains(log, "sesame") || strings.Contains(log, "barley") {
		t.Errorf("the log has a password:\n%s", log)
	}
}

func TestPasswordThatTheRouterLacks(t *testing.T) {
	r := newRig(t)
	r.start(peers("address: gateway, password_file: " + r.host.WriteFile("password", "secret")))
	r.waitFault(2, bgp.Refused, "nothing listens on the router's port 179")
	r.router(lab.BIRD, false)
	r.waitFault(2, bgp.WrongPassword, "the router has no password")
}

func TestRoutersThatCannotBeReached(t *testing.T) {
	r := newRig(t)
	r.bird("protocol bgp stranger from host { neighbor 10.0.1.99 as 65001; " + takes4 + " }")
	r.ip(r.host, "route del ::/0", "link add alone type veth peer name nobody", "link set alone up")
	want := []struct {
		peer   string
		fault  bgp.Fault
		detail string
	}{
		{"address: " + router4, bgp.Refused, "does not know this host"},
		{"port: 1179, address: " + router6, bgp.Refused, "nothing listens on the router's port 1179"},
		{"address: 10.0.1.77", bgp.NoAnswer, "nor to a ping"},
		{"address: 2001:db8:9::1", bgp.NoRoute, "no route to 2001:db8:9::1"},
		{"interface: absent", bgp.NoRoute, "there is no link absent"},
		{"interface: alone", bgp.NoRoute, "alone has no carrier"},
		{"interface: nobody", bgp.NoRoute, "nobody is down"},
	}
	var entries []string
	for _, w := range want {
		entries = append(entries, w.peer)
	}
	r.start(peers(entries...))
	for i, s := range r.waitAll(len(want), "tried", func(s bgp.Session) bool { return s.Fault != bgp.Connecting }) {
		if s.Up || s.Fault != want[i].fault || !strings.Contains(s.Detail, want[i].detail) {
			t.Errorf("%s: %+v", want[i].peer, s)
		}
	}
}

func TestSessionsThatEnd(t *testing.T) {
	r := newRig(t)
	bird := r.router(lab.BIRD, false)
	r.hold(5, vips...)
	r.start("hold_time: 3s, " + peers("address: gateway"))
	r.waitUp(2)

	bird.Command(`disable "v*" "back at noon"`)
	r.waitFault(2, bgp.Closed, `administrative shutdown, "back at noon"`)
	bird.Command(`enable "v*"`)
	r.waitUp(2)

	r.host.Cut()
	r.waitFault(2, bgp.HoldExpired, "hold time")
	r.host.Heal()
	r.waitUp(2)
	r.waitRouted(vips...)
}

func TestALostCarrierEndsTheSessionAtOnce(t *testing.T) {
	r := newRig(t)
	r.router(lab.BIRD, false)
	r.hold(5, vips...)
	r.start("hold_time: 240s, " + peers("address: gateway"))
	r.waitUp(2)
	r.host.Link(0).Unplug()
	r.waitFault(2, bgp.NoRoute, "eth0 has no carrier")
	r.release(vip4)
	r.host.Heal()
	r.waitUp(2)
	r.waitRouted(vip6)
}

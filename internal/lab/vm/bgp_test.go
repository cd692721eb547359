//go:build vm

package vm

import (
	"fmt"
	"strings"
	"testing"
)

// An unnumbered peer with a password needs the most from the sandbox.
const speakerSettings = `
cluster: {key: %s, failover: 2s}
bgp:
  asn: 65001
  peers: [{interface: lan0, asn: 65000, password_file: /root/bgp-password}]
groups:
  web: {routed: true, addresses: [10.100.0.10]}
`

const routerSettings = `
router id 192.0.2.1;
protocol device {}
protocol bgp host {
	local as 65000; neighbor fe80::b as 65001; interface "rack"; passive; password "secret";
	ipv4 { import all; export none; extended next hop on; };
}
`

// test.sh builds vipd-bgp.deb, of the version in new/, and puts BIRD in bird/, for the test of this name.
func TestVMPackageBGP(t *testing.T) {
	const birdc = "LD_LIBRARY_PATH=bird bird/birdc -s /run/router.ctl "
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(sh(t, "vipd status || true; journalctl --no-pager -o short-precise -u vipd -u vipd-bgp"))
		}
		sh(t, birdc+"down || true; dpkg --purge vipd-bgp vipd; rm -rf /etc/vipd.* /root/bgp-password; ip link del lan0; ip netns del router")
	})
	writeFile(t, "/run/router.conf", routerSettings)
	sh(t, `ip netns add router; ip link add lan0 type veth peer name rack netns router
		ip link set lan0 addrgenmode none; ip link set lan0 up
		ip addr add fe80::b/64 dev lan0 nodad; ip addr add 192.0.2.11/24 dev lan0
		ip -n router link set rack up
		LD_LIBRARY_PATH=bird ip netns exec router bird/bird -c /run/router.conf -s /run/router.ctl
		dpkg -i new/*.deb vipd-bgp.deb; test -s /usr/share/man/man8/vipd-bgp.8.gz`)
	wantContains(t, sh(t, "systemctl show vipd-bgp"), "\nActiveState=inactive\n", "\nUnitFileState=disabled\n")
	if out := sh(t, "systemd-analyze verify --man=no vipd-bgp.service"); out != "" {
		t.Errorf("systemd finds fault with the unit:\n%s", out)
	}
	// The threshold is in tenths.
	t.Log(sh(t, "systemd-analyze security --threshold=25 vipd-bgp.service >/run/score; tail -n 1 /run/score"))

	writeFile(t, "/etc/vipd.yaml", fmt.Sprintf(speakerSettings, sh(t, "vipd keygen")))
	writeFile(t, "/root/bgp-password", "secret\n")
	sh(t, "systemctl start vipd vipd-bgp")
	// The daemon takes the address only once the speaker has told it of a session.
	routes := func() string { return sh(t, birdc+"show route") }
	waitFor(t, "the router has the route", func() bool { return strings.Contains(routes(), "10.100.0.10/32") })

	// A route has the time at which the router learnt it. The package's script is what an upgrade runs.
	before, process := routes(), sh(t, "systemctl show vipd-bgp --property=MainPID")
	sh(t, "systemctl reload vipd-bgp; /var/lib/dpkg/info/vipd-bgp.postinst configure 1.0.0")
	waitFor(t, "a new process has the session", func() bool {
		shown := sh(t, "systemctl show vipd-bgp --property=MainPID,StatusText")
		return !strings.Contains(shown, process+"\n") && strings.Contains(shown, "Sessions up: 1 of 1")
	})
	if after := routes(); after != before {
		t.Errorf("a restart changed the router's routes from\n%s\nto\n%s", before, after)
	}

	sh(t, "systemctl stop vipd-bgp")
	wantContains(t, sh(t, birdc+"show protocols all host"), "vipd-bgp has stopped")
	if left := routes(); strings.Contains(left, "10.100.0.10") {
		t.Errorf("after a stop the router has\n%s", left)
	}
}

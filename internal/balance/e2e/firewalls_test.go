//go:build vm

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/internal/config"
	"vipd/internal/flows"
	"vipd/internal/lab"
)

func (w *world) sh(h *lab.Host, script string) string {
	w.t.Helper()
	r := h.Run("sh", "-ec", script)
	if r.Code != 0 {
		w.t.Fatalf("on %s, %s: %v", h, script, r)
	}
	return r.Stdout
}

// ufw runs commands of the real ufw, on the host's own copy of its settings.
func (w *world) ufw(h *lab.Host, commands ...string) {
	w.t.Helper()
	w.sh(h, fmt.Sprintf(`cp -an /etc/ufw %[1]s; unshare --mount sh -ec 'mount --bind %[1]s/ufw /etc/ufw; ufw %[2]s'`,
		h.Dir, strings.Join(commands, "; ufw ")))
}

// startFirewalld runs the real firewalld, with some ports open in its default zone.
func (w *world) startFirewalld(h *lab.Host, ports ...int) {
	w.t.Helper()
	var open string
	for _, port := range ports {
		open += fmt.Sprintf(`<port port="%d" protocol="tcp"/><port port="%[1]d" protocol="udp"/>`, port)
	}
	w.sh(h, "cp -a /etc/firewalld "+h.Dir)
	h.WriteFile("firewalld/zones/public.xml", "<zone>"+open+"</zone>")
	h.Spawn("unshare", "--mount", "sh", "-ec", `mount --bind "$0/firewalld" /etc/firewalld
		mount -t tmpfs tmpfs /run; mkdir /run/dbus; dbus-daemon --system --fork
		exec firewalld --nofork --nopid --log-target console`, h.Dir)
}

func (w *world) waitFirewalld(h *lab.Host) {
	w.t.Helper()
	lab.Eventually(w.t, "firewalld's rules", func() bool {
		time.Sleep(w.ms(100))
		return w.hasTable(h, "firewalld") && !w.hasTable(h, "firewalld_policy_drop") &&
			strings.Contains(h.Run("nft", "list", "chain", "inet", "firewalld", "filter_IN_public_allow").Stdout, fmt.Sprint(lab.GossipPort))
	})
}

// wantDoctor expects doctor to follow all of the host's rules, and to blame them for
// exactly these things.
func (w *world) wantDoctor(h *lab.Host, blamed ...string) {
	w.t.Helper()
	var report struct {
		Findings  []struct{ Kind, Problem string }
		Unchecked []string
	}
	r := h.Vipd("doctor", "--json")
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil {
		w.t.Fatal(err, r)
	}
	var got []string
	for _, f := range report.Findings {
		if f.Kind == "firewall" {
			what, _, _ := strings.Cut(strings.TrimPrefix(f.Problem, "This host's firewall drops "), " of group ")
			got = append(got, what)
		}
	}
	slices.Sort(got)
	if !slices.Equal(slices.Compact(got), blamed) || len(report.Unchecked) > 0 {
		w.t.Errorf("on %s, want doctor to blame the firewall for %q: %v", h, blamed, r)
	}
}

// Each of two hosts has one of the firewalls, and is in turn the holder and the other's backend.
// The firewalls take most of the time to start, so the parts share them.
func TestVMBalanceBehindFirewalls(t *testing.T) {
	w := newWorld(t, config.EngineIPVS)
	hosts, client := w.Hosts("ufw", "firewalld"), w.Client()
	w.startFirewalld(hosts[1], lab.GossipPort, 80, 81)
	w.ufw(hosts[0], fmt.Sprint("allow ", lab.GossipPort), "allow 80", "allow 81", "enable")
	w.waitFirewalld(hosts[1])
	serveAll(hosts, 80)
	for _, h := range hosts {
		h.ServeEcho(80)
	}
	w.ipvsBehindFirewalls(hosts, client)
	w.nftablesBehindFirewalls(hosts, client)
}

// Port 82 is not open.
const natPorts = `{port: 81, backends: {port: 80}}, {port: 81, protocol: udp, backends: {port: 80}}, {port: 82, protocol: udp, backends: {port: 80}}`

// waitShared waits until both hosts serve a port to the client, and to each other.
func (w *world) waitShared(hosts lab.Hosts, client *lab.Host, port uint16) {
	w.t.Helper()
	for _, from := range append(lab.Hosts{client}, hosts...) {
		w.waitTally(w.tcp, from, w.fronts(port), even(1, hosts...))
		w.waitTally(udp, from, w.fronts(port), even(1, hosts...))
	}
}

func (w *world) ipvsBehindFirewalls(hosts lab.Hosts, client *lab.Host) {
	w.configure(hosts, `addresses: $VIPS, ports: [{port: 80, forward: direct}, {port: 80, protocol: udp, forward: direct}, `+natPorts+`]`)
	hosts.Start()
	hosts.WaitJoined()
	for _, holder := range hosts {
		w.moveTo(holder)
		w.waitShared(hosts, client, 80)
		w.waitShared(hosts, client, 81)
		sessions := w.open(client, w.fronts(80), 2)
		for _, s := range sessions {
			if s.seenAs != client.Addr4() && s.seenAs != client.Addr6() {
				w.t.Errorf("%s saw the client as %s", s.server, s.seenAs)
			}
		}
		// Tracking forgets a direct connection after two minutes, and then sees it anew.
		w.forgetUntranslated(holder, 80)
		for range 3 {
			w.stillOpen("after tracking forgot it", sessions)
		}
		w.wantTally(udp, client, w.fronts(82), tally{"": 1})
		w.wantDoctor(holder, "the clients of port 82/udp")
		w.loseHolder(hosts, client, true)
	}

	holder := w.holder()
	w.sh(holder, `nft 'table inet strict { chain input { type filter hook input priority 0; tcp dport 80 ct state untracked drop; }; }'`)
	w.wantDoctor(holder, "the clients of port 82/udp", "what follows the SYN on the direct port 80/tcp")
	w.sh(holder, "nft delete table inet strict")
}

// Here a firewall sees the backend's port, and not the one that the client asked for.
func (w *world) nftablesBehindFirewalls(hosts lab.Hosts, client *lab.Host) {
	ufw, firewalld := hosts[0], hosts[1]
	w.engine = config.EngineNftables
	w.configure(hosts, `addresses: $VIPS, ports: [`+natPorts+`]`)
	hosts.Restart()
	w.moveTo(firewalld)
	lab.Eventually(w.t, "the engine to change", func() bool { return w.ipvsadm(firewalld, "-Sn") == "" })
	w.waitShared(hosts, client, 81)
	w.waitTally(udp, client, w.fronts(82), even(1, hosts...))
	w.wantDoctor(firewalld)
	w.loseHolder(hosts, client, false)

	w.moveTo(ufw)
	for _, front := range w.fronts(81) {
		if got := count(udp, client, front, 2); got[""] == 0 {
			w.t.Errorf("ufw forwards with no rule for that: %v", got)
		}
	}
	const forwarded = "the forwarded traffic of port "
	w.wantDoctor(ufw, forwarded+"81/tcp", forwarded+"81/udp", forwarded+"82/udp")
	w.ufw(ufw, "route allow to any port 80")
	w.waitShared(hosts, client, 81)
	w.wantDoctor(ufw)
	w.loseHolder(hosts, client, false)
}

// loseHolder cuts the holder off, and expects the other host to reset its clients.
func (w *world) loseHolder(hosts lab.Hosts, client *lab.Host, direct bool) {
	w.t.Helper()
	old := w.holder()
	next := hosts.Without(old)[0]
	sessions := w.openKnown(client, next, slices.Concat(w.fronts(80), w.fronts(81)))
	// The old holder has no part in a direct connection to the new one.
	sessions = slices.DeleteFunc(sessions, func(s *session) bool {
		return direct && s.server == next.Name && s.RemoteAddr().(*net.TCPAddr).Port == 80
	})
	old.Cut()
	w.wantResets("behind "+next.Name, sessions)
	old.Heal()
	hosts.WaitJoined()
}

func (w *world) moveTo(h *lab.Host) {
	w.t.Helper()
	if w.holder() != h {
		h.MustVipd("move", "web", "--to", h.Name)
	}
}

// forgetUntranslated deletes the host's entries for the direct connections to a TCP port.
func (w *world) forgetUntranslated(h *lab.Host, port uint16) {
	w.t.Helper()
	var n int
	err := h.Do(func() (err error) {
		n, err = flows.Delete([]flows.Target{{Protocol: byte(lab.TCP), Addr: netip.IPv4Unspecified()}, {Protocol: byte(lab.TCP), Addr: netip.IPv6Unspecified()}}, func(f flows.Flow) bool { return f.Server == f.Front && slices.Contains(w.fronts(port), f.Front) })
		return err
	})
	if err != nil || n == 0 {
		w.t.Fatalf("deleted %d entries on %s: %v", n, h, err)
	}
}

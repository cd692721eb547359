//go:build tools

// Package migration tests the way from a real keepalived to vipd.
package migration

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"vipd/internal/config"
	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// writeKeepalived writes a host's keepalived.conf, and returns its path.
func writeKeepalived(h, peer *lab.Host, vip netip.Addr, priority int, more string) string {
	bits := 24
	if vip.Is6() {
		bits = 64
	}
	return h.WriteFile("keepalived.conf", fmt.Sprintf(`global_defs {
	vrrp_version 3
	script_user root
}
vrrp_instance web {
	interface eth0
	virtual_router_id 51
	priority %d
	advert_int 0.5
	unicast_src_ip %s
	unicast_peer {
		%s
	}
	virtual_ipaddress {
		%s/%d
	}
	%s
}
`, priority, h.Addr(), peer.Addr(), vip, bits, more))
}

func startKeepalived(h *lab.Host, path string) *lab.Process {
	return h.Spawn("keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp",
		"--use-file", path, "--pid", h.Dir+"/keepalived.pid", "--vrrp_pid", h.Dir+"/vrrp.pid")
}

// importConfig imports the hosts' keepalived.conf files, gives each host the result, and returns the notes.
func importConfig(t *testing.T, hosts ...*lab.Host) string {
	t.Helper()
	args := []string{"import", "keepalived"}
	for _, h := range hosts {
		args = append(args, h.Name+"="+h.Dir+"/keepalived.conf")
	}
	imported := hosts[0].Run(lab.Binary(t), args...)
	if imported.Code != 0 {
		t.Fatal(imported)
	}
	for _, h := range hosts {
		h.WriteConfig(imported.Stdout)
	}
	return imported.Stderr
}

func stop(p *lab.Process) {
	p.Signal(syscall.SIGTERM)
	p.Wait()
}

// The steps are those of docs/keepalived.md.
func TestMigrationHasNoSecondHolder(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		vip, hosts, client := l.Addr(10), l.Hosts("lb1", "lb2"), l.Client()
		master, backup := hosts[0], hosts[1]
		// Only vipd sets VIPD_REASON, so the script records no call of keepalived's.
		tell := master.WriteFile("tell", `test -z "$VIPD_REASON" || echo "$3" >>"$0.$VIPD_NODE"`)
		toldByVipd := func(h *lab.Host) []string { return strings.Fields(h.Run("cat", tell+"."+h.Name).Stdout) }
		notify := fmt.Sprintf(`notify "/bin/sh %s"`, tell)
		masterFile, backupFile := writeKeepalived(master, backup, vip, 150, notify), writeKeepalived(backup, master, vip, 100, notify)
		onMaster := startKeepalived(master, masterFile)
		l.WaitHolder(vip)
		onBackup := startKeepalived(backup, backupFile)
		client.WaitServed(vip)
		before, _ := master.Lookup(vip)
		seen, stream := l.Observe(vip), client.StreamEvery(vip, 5*time.Millisecond)

		importConfig(t, hosts...)
		hosts.Start()
		hosts.WaitJoined()
		for _, h := range hosts {
			h.WaitStatus("a warning that the address is in use", func(s lab.Status) bool { return s.Warns(vip.String()) })
		}
		untouched := func() bool {
			now, held := master.Lookup(vip)
			return held && now.Flags == before.Flags && now.ValidLft == before.ValidLft && !backup.Holds(vip)
		}
		// Longer than the lease plus 2 s, after which a member's silence could pass for a proxy's.
		lab.Consistently(t, 14*time.Second, "keepalived's address is left alone", untouched)

		// Going back must be safe too.
		master.Stop()
		lab.Consistently(t, time.Second, "keepalived's address outlasts vipd", untouched)
		master.Start()
		hosts.WaitJoined()

		stop(onBackup)
		lab.Consistently(t, time.Second, "keepalived's address is left alone", untouched)
		if traffic := stream.Lap(); traffic.Lost > 0 {
			t.Errorf("while keepalived held the address: %v", traffic)
		}

		if ofMaster, ofBackup := toldByVipd(master), toldByVipd(backup); len(ofMaster) > 0 || !slices.Equal(ofBackup, []string{"BACKUP"}) {
			t.Errorf("while keepalived held the address, vipd told the master %q and the backup %q", ofMaster, ofBackup)
		}

		stop(onMaster)
		stream.WaitServedBy(hosts...)
		if traffic := stream.Lap(); traffic.Outage > 5*time.Second {
			t.Errorf("at the takeover: %v", traffic)
		} else {
			t.Logf("at the takeover: %v", traffic)
		}
		// The imported priorities bring the address to the old master.
		stream.WaitServedBy(master)
		for _, h := range hosts {
			h.WaitStatus("vipd to hold the address, with no warning", func(s lab.Status) bool {
				return s.Holder(vip) == master.Name && !s.Warns(vip.String())
			})
		}
		lab.Eventually(t, "the scripts to be told who holds the address", func() bool {
			toldLast := func(h *lab.Host, state string) bool {
				return strings.HasSuffix(strings.Join(toldByVipd(h), " "), state)
			}
			return toldLast(master, "MASTER") && toldLast(backup, "BACKUP")
		})
		// Nothing may change before keepalived lets go. After that, a handover
		// between vipd hosts overlaps for a moment by design.
		if holding := seen.Stop(); len(holding.Changes) == 0 || holding.Changes[0].Added || holding.LongestOverlap > time.Second {
			t.Errorf("a second holder: %v", holding)
		}

		master.PowerOff()
		stream.WaitServedBy(backup)
	})
}

func TestScriptsGetTheArgumentsThatKeepalivedGave(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h, peer := l.Host("lb1"), l.Host("lb2")
	const arguments = `'a b' $HOME * \"c d\" 'x;y' u?a=1&b \x41 e\\ f`
	record := h.WriteFile("record", `printf '[%s]' "$@" >>"$0.out"; echo >>"$0.out"`)
	file := writeKeepalived(h, peer, l.Addr(10), 150, fmt.Sprintf(`notify "/bin/sh %s %s"`, record, arguments))
	asMaster := func() []string {
		lines := strings.Split(h.Run("cat", record+".out").Stdout, "\n")
		return slices.DeleteFunc(lines[:len(lines)-1], func(line string) bool { return !strings.Contains(line, "[MASTER]") })
	}
	keepalived := startKeepalived(h, file)
	lab.Eventually(t, "keepalived to run the script", func() bool { return len(asMaster()) == 1 })
	stop(keepalived)

	cfg, err := config.Parse("imported", []byte(h.Run(lab.Binary(t), "import", "keepalived", file).Stdout))
	if err != nil {
		t.Fatal(err)
	}
	hook := cfg.Groups[0].OnAcquire[0]
	h.Run(hook[0], hook[1:]...)
	if got := asMaster(); len(got) != 2 || got[0] != got[1] {
		t.Fatalf("keepalived's arguments, then vipd's:\n%s", strings.Join(got, "\n"))
	} else {
		t.Log(got[0])
	}
}

func TestAFileThatOnlyBalancesServesOnTheHostsOwnAddress(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, client := l.Host("lb"), l.Client()
		h.ServeEcho(8080)
		h.WriteFile("keepalived.conf", fmt.Sprintf("virtual_server %s 80 {\nprotocol UDP\nlb_algo rr\nreal_server %[1]s 8080 {\n}\n}\n", h.Addr()))
		importConfig(t, h)
		h.Start()
		lab.Eventually(t, "the port to be served", func() bool { return client.AskPort(netip.AddrPortFrom(h.Addr(), 80)) == h.Name })
	})
}

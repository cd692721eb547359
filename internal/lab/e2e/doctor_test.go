package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

// diagnosis is the output of vipd doctor --json.
type diagnosis struct {
	Findings []struct{ Severity, Kind, Problem, Fix string }
	text     string
}

// runDoctor runs doctor with the host's files under root/ in its folder.
func runDoctor(t *testing.T, h *lab.Host) diagnosis {
	t.Helper()
	if root := "VIPD_HOST_ROOT=" + h.Dir + "/root"; !slices.Contains(h.Env, root) {
		h.Env = append(h.Env, root)
	}
	return readDiagnosis(t, h.Vipd("doctor", "--json"))
}

func readDiagnosis(t *testing.T, result lab.Result) diagnosis {
	t.Helper()
	d := diagnosis{text: result.Stdout}
	if err := json.Unmarshal([]byte(result.Stdout), &d); err != nil {
		t.Fatalf("%v: %v", err, result)
	}
	code := 0
	for _, f := range d.Findings {
		if f.Fix == "" {
			t.Errorf("no fix for %v", f)
		}
		if f.Severity == "broken" {
			code = 1
		}
	}
	if result.Code != code {
		t.Errorf("want exit code %d: %v", code, result)
	}
	return d
}

// mismatch says how the findings differ from want, in which each entry is
// "SEVERITY KIND WORD...", with words of the problem.
func (d diagnosis) mismatch(want []string) string {
	left := slices.Clone(d.Findings)
	for _, entry := range want {
		words := strings.Fields(entry)
		i := slices.IndexFunc(left, func(f struct{ Severity, Kind, Problem, Fix string }) bool {
			return f.Severity == words[0] && f.Kind == words[1] &&
				!slices.ContainsFunc(words[2:], func(w string) bool { return !strings.Contains(f.Problem, w) })
		})
		if i < 0 {
			return "want " + entry
		}
		left = slices.Delete(left, i, i+1)
	}
	if len(left) > 0 {
		return fmt.Sprintf("did not want %v", left)
	}
	return ""
}

// wantFindings runs doctor once, and wants exactly these findings.
func wantFindings(t *testing.T, h *lab.Host, want ...string) {
	t.Helper()
	if d := runDoctor(t, h); d.mismatch(want) != "" {
		t.Errorf("doctor on %s: %s in %s", h, d.mismatch(want), d.text)
	}
}

// waitFindings is wantFindings for a fault that the daemon needs time to notice.
func waitFindings(t *testing.T, h *lab.Host, want ...string) {
	t.Helper()
	for end := time.Now().Add(lab.Patience / 2); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		if runDoctor(t, h).mismatch(want) == "" {
			return
		}
	}
	wantFindings(t, h, want...)
}

const noDaemon = "warning not-running"

func waitNoWarnings(hosts lab.Hosts) {
	for _, h := range hosts {
		h.WaitStatus("no warning", func(s lab.Status) bool { return len(s.Warnings) == 0 })
	}
}

func TestDoctorFindsNothingInAHealthyCluster(t *testing.T) {
	for name, ports := range map[string]string{"plain": "", "ports": "    ports: [{port: 53, protocol: udp, backends: {port: 7}}]\n"} {
		t.Run(name, func(t *testing.T) {
			lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
				l.Gateway()
				hosts, vip, pool := l.Hosts("a", "b", "c"), l.Addr(10), l.Addrs(100, 6)
				hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vip) + ports +
					fmt.Sprintf("  pool: {mode: spread, addresses: %s}\n", lab.List(pool...))})
				hosts.Start()
				holder := waitAgreed(hosts, append(pool, vip)...)[vip]
				waitNoWarnings(hosts)
				standby, seen := hosts.Without(holder)[0], l.Observe(append(pool, vip)...)
				wantFindings(t, standby)
				if out := holder.MustVipd("doctor"); out != "Found nothing wrong on "+holder.Name+".\n" {
					t.Errorf("the holder's doctor says %s", out)
				}
				waitNoWarnings(hosts)
				wantNoChange(t, seen.Stop())

				// With no daemon to ask, the members that hold the addresses are still no strangers.
				standby.Stop()
				wantFindings(t, standby, noDaemon)
			})
		})
	}
}

func TestDoctorTellsPeersFaultsApart(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		all := l.Hosts("here", "off", "stopped", "notcp", "noudp", "walled", "key", "name")
		here, host := all[0], all.Named
		const body = "groups: {}"
		here.Configure(lab.Config{Peers: all, Body: body})
		for _, h := range all[3:] {
			c := map[string]lab.Config{"key": {Key: strings.Repeat("A", 42) + "E="}, "name": {Cluster: "name: other"}}[h.Name]
			c.Peers, c.Body = lab.Hosts{h}, body
			h.Configure(c)
		}
		host("notcp").Block(lab.GossipPort, lab.TCP)
		host("noudp").Block(lab.GossipPort, lab.UDP)
		host("walled").Block(lab.GossipPort, lab.TCP, lab.UDP)
		host("off").Cut()
		all[3:].Start()
		about := func(kind, name string) string { return fmt.Sprintf("%s %s", kind, host(name).Addr()) }
		want := []string{
			about("broken peer-unreachable", "off"), about("broken tcp-blocked", "notcp"), about("broken udp-blocked", "noudp"),
			about("broken gossip-blocked", "walled"), about("broken wrong-key", "key"), about("broken other-cluster", "name"),
		}
		waitFindings(t, here, append(want, noDaemon, about("warning peer-stopped", "stopped"))...)
		here.Start()
		waitFindings(t, here, append(want, about("broken peer-stopped", "stopped"))...)
	})
}

func TestDoctorComparesFilesAndCountsCandidates(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	hosts := l.Hosts("a", "b")
	body := lab.Group("web", l.Addr(10)) + fmt.Sprintf("  none: {role: db, addresses: %s}\n  one: {nodes: a, addresses: %s}\n  sick: {addresses: %s, checks: {exec: 'false'}}\n",
		l.Addr(20), l.Addr(21), l.Addr(22))
	hosts.Configure(lab.Config{Peers: hosts, Body: body})
	hosts[1].Configure(lab.Config{Peers: hosts, Failover: time.Second, Body: body})
	hosts.Start()
	hosts.WaitJoined()
	want := []string{"broken files-differ cluster.failover", "broken no-candidate none", "warning one-candidate one",
		"broken unfit-host sick healthy", "warning unfit-host sick a:", "warning unfit-host sick b:"}
	waitFindings(t, hosts[0], want...)
	hosts[0].Configure(lab.Config{Peers: hosts, Body: strings.Replace(body, l.Addr(10).String(), l.Addr(9).String(), 1)})
	wantFindings(t, hosts[0], append(want, "warning not-reloaded web")...)
}

func TestDoctorFindsAStranger(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(l, lab.Config{}, "a", "b")
		a, b, single := s.hosts[0], s.hosts[1], netip.PrefixFrom(s.vip, s.vip.BitLen())
		stranger := fmt.Sprintf("broken stranger %s %s", s.vip, s.client.MAC())
		s.client.Link(0).AddAddr(single)
		wantFindings(t, a, stranger, noDaemon, "warning peer-stopped")
		s.hosts.Start()
		s.hosts.WaitJoined()
		waitFindings(t, a, stranger)

		// One that comes after the holder, and says nothing, is unknown to the daemons.
		s.client.Link(0).RemoveAddr(s.vip)
		holder := waitAgreed(s.hosts, s.vip)[s.vip]
		s.client.Link(0).AddAddr(single)
		waitFindings(t, holder, stranger)
		s.client.Link(0).RemoveAddr(s.vip)

		// A peer's kernel is no stranger, but is in the way.
		s.hosts.Stop()
		b.Link(0).AddAddr(single)
		wantFindings(t, a, noDaemon, "warning peer-stopped", fmt.Sprintf("warning address-in-use %s %s", b.Addr(), s.vip))
		wantFindings(t, b, noDaemon, "warning peer-stopped", "broken address-in-use another program eth0")
	})
}

func TestDoctorFindsTwoHolders(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	hosts, vip := l.Hosts("a", "b", "c"), l.Addr(10)
	hosts.Configure(lab.Config{Body: lab.Group("web", vip)})
	l.Drop(hosts[0], hosts[1])
	l.Drop(hosts[1], hosts[0])
	hosts[:2].Start()
	lab.Eventually(t, "two holders", func() bool { return len(l.Holders(vip)) == 2 })
	wantFindings(t, hosts[2], noDaemon, "broken two-holders "+hosts[0].MAC().String(), "broken two-holders "+hosts[1].MAC().String())
}

func TestDoctorFindsTheDaemonsFaults(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	hosts := l.Hosts("a", "b")
	a := hosts[0]
	hosts.Configure(lab.Config{Peers: hosts, Node: "name: twin", Body: "groups: {}"})
	hosts.Start()
	waitFindings(t, a, "broken same-name twin")

	a.WriteConfig("grops: {}")
	a.Vipd("reload")
	wantFindings(t, a, "broken file vipd.yaml", "broken not-reloaded failed", "broken same-name")
	a.Freeze()
	wantFindings(t, a, "broken file", "broken daemon frozen")
	a.Thaw()
}

func TestDoctorFindsADeadPort(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h, backend := l.Host("a"), l.Host("backend")
	h.Configure(lab.Config{Body: lab.Group("web", l.Addr(10)) +
		fmt.Sprintf("    ports: [{port: 80, backends: [%[1]s:80]}, {port: 53, protocol: udp, backends: [%[1]s:7]}]\n", backend.Addr())})
	h.Start()
	l.WaitHolder(l.Addr(10))
	want := []string{"warning one-candidate", "broken no-backend 80/tcp"}
	waitFindings(t, h, want...)
	h.Sysctl("net.ipv4.conf.eth0.forwarding", "0")
	wantFindings(t, h, append(want, "broken sysctl eth0.forwarding")...)
}

func TestDoctorFindsOneStrangerAmongAThousandAddresses(t *testing.T) {
	t.Parallel()
	l := lab.NewWide(t, lab.IPv4)
	hosts, stranger, pool := l.Hosts("a", "b"), l.Client(), l.Addrs(1000, 1000)
	hosts.Configure(lab.Config{Peers: hosts, Body: fmt.Sprintf("groups:\n  pool: {mode: spread, addresses: %s-%s}\n", pool[0], pool[len(pool)-1])})
	hosts.Start()
	hosts.WaitJoined()
	l.WaitPlacement(pool...)
	stranger.Link(0).AddAddr(netip.PrefixFrom(pool[777], 32))
	wantFindings(t, hosts[0], fmt.Sprintf("broken stranger %s %s.", stranger.MAC(), pool[777]))
}

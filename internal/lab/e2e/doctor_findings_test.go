package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/google/nftables"

	"vipd/internal/lab"
)

func TestDoctorFindsNothingWhateverTheGroups(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Dual)
	l.Gateway()
	hosts := l.Hosts("a", "b", "c")
	back := l.Segment()
	hosts[0].Plug(back)
	hosts[1].Plug(back)
	hosts.Configure(lab.Config{Peers: hosts, Node: "role: [Web, db]\nlabels: {site: tor1}", Body: fmt.Sprintf(`metrics: {listen: 9947}
		groups:
		  web: {role: web, addresses: %s, priority: {b: 10}, checks: {link: eth0}, if_all_fail: release, on_acquire: 'true'}
		  pool: {mode: per-node, egress: true, addresses: 192.0.2.100-104}
		  block: {mode: spread, selector: site=tor1, addresses: 192.0.2.248/29}
		  back: {nodes: [a, b], addresses: %s}
		  routed: {interface: eth0, addresses: 203.0.113.9}
		  each: {mode: host, ports: [{port: 53, protocol: udp, backends: {port: 7}}]}
		`, lab.List(l.LAN.Addr4(10), l.LAN.Addr6(10)), back.Addr4(10))})
	hosts.Start()
	hosts.WaitJoined()
	l.WaitPlacement(l.LAN.Addr4(10), l.LAN.Addr6(10), back.Addr4(10), l.LAN.Addr4(248), netip.MustParseAddr("203.0.113.9"))
	waitNoWarnings(hosts)
	for _, h := range hosts {
		wantFindings(t, h)
	}
}

func TestDoctorFindsAFilesFaultsWithOrWithoutADaemon(t *testing.T) {
	_, h := loneHost(t, func(*lab.Lab) string { return "groups: {}" })
	chmod := func(mode os.FileMode) {
		if err := os.Chmod(h.ConfigPath, mode); err != nil {
			t.Fatal(err)
		}
	}
	const readable = "warning file read key"
	chmod(0o644)
	wantFindings(t, h, noDaemon, readable)
	h.Start()
	wantFindings(t, h, readable)
	chmod(0o600)
	wantFindings(t, h, readable) // the daemon still warns
	h.MustVipd("reload")
	wantFindings(t, h)
	chmod(0o664)
	wantFindings(t, h, readable, "broken file write")
}

func TestDoctorFindsWhatWasNotApplied(t *testing.T) {
	const none = "groups: {}"
	_, h := loneHost(t, func(*lab.Lab) string { return none })
	h.Start()
	for want, c := range map[string]lab.Config{
		"warning not-reloaded node.name":  {Node: "name: other", Body: none},
		"warning not-reloaded node.role":  {Role: "db", Body: none},
		"warning not-reloaded groups":     {Body: lab.Group("web", h.Lab().Addr(10))},
		"broken not-reloaded cluster.key": {Key: strings.Repeat("A", 42) + "E=", Body: none},
	} {
		h.Configure(c)
		waitFindings(t, h, want)
	}
	h.Configure(lab.Config{Cluster: "bind: eth0", Body: none})
	h.MustVipd("reload")
	wantFindings(t, h, "warning not-reloaded restart cluster.bind")
	h.Socket += ".other"
	wantFindings(t, h, noDaemon, "warning port-in-use socket")
}

func TestDoctorFindsASilentProgramOnTheGossipPort(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, peer := l.Host("a"), l.Host("b")
		h.Configure(lab.Config{Peers: lab.Hosts{h, peer}, Body: "groups: {}"})
		harmless := h.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", lab.GossipPort))
		wantFindings(t, h, noDaemon, "warning peer-stopped")
		harmless.Close()
		squatter := h.ListenUDP("udp", netip.AddrPortFrom(h.Addr(), lab.GossipPort).String())
		wantFindings(t, h, noDaemon, "warning peer-stopped", "broken port-in-use 7947")
		squatter.Close()
		h.Listen("tcp", fmt.Sprintf(":%d", lab.GossipPort))
		wantFindings(t, h, noDaemon, "warning peer-stopped", "broken port-in-use 7947")
	})
}

// With no valid file doctor asks no peer, and knows only what the daemon says.
func TestDoctorTellsPeersApartByTheDaemonsWord(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	all := l.Hosts("here", "off", "stopped")
	here, off, stopped := all[0], all[1], all[2]
	off.Cut()
	here.Configure(lab.Config{Peers: all, Body: "groups: {}"})
	here.Start()
	here.WriteConfig("grops: {}")
	waitFindings(t, here, "broken file", fmt.Sprint("broken peer-unreachable ", off.Addr()), fmt.Sprint("broken peer-stopped ", stopped.Addr()))
}

func TestDoctorFindsAPeerBeyondARouter(t *testing.T) {
	l, h := loneHost(t, bothFamilies)
	l.Gateway()
	h.Configure(lab.Config{Cluster: "peers: 203.0.113.7", Body: "groups: {}"})
	wantFindings(t, h, noDaemon, "broken peer-unreachable 203.0.113.7 route")
}

func TestDoctorFindsHostsThatKnock(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	all, vip := l.Hosts("here", "key", "name"), l.Addr(10)
	here := all[0]
	here.Configure(lab.Config{Body: lab.Group("web", vip)})
	all[1].Configure(lab.Config{Peers: all[:2], Key: strings.Repeat("A", 42) + "E=", Body: lab.Group("web", vip)})
	all[2].Configure(lab.Config{Peers: all[:1], Cluster: "name: other", Body: "groups: {}"})
	all[1].Start()
	l.WaitHolder(vip)
	all.Without(all[1]).Start()
	waitFindings(t, here, "warning one-candidate", fmt.Sprint("warning wrong-key ", all[1].Addr()),
		fmt.Sprint("warning other-cluster ", all[2].Addr()), fmt.Sprint("broken stranger vipd ", all[1].MAC()))
}

func TestDoctorFindsAFailedHookAndAShortPool(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	hosts := l.Hosts("a", "b")
	hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", l.Addr(10)) +
		"    mode: per-node\n    on_acquire: echo the lock is not taken; false\n"})
	hosts.Start()
	waitFindings(t, l.WaitHolder(l.Addr(10)), "warning hook on_acquire lock", "warning unfit-host few")
}

func TestDoctorFindsSysctlsThatMatterToSomeAddresses(t *testing.T) {
	_, h := loneHost(t, func(l *lab.Lab) string {
		return lab.Group("web", l.LAN.Addr6(10)) + "  routed: {interface: eth0, addresses: 203.0.113.9}\n"
	})
	h.Sysctl("net.ipv4.conf.eth0.arp_ignore", "2")
	h.Sysctl("net.ipv6.conf.all.disable_ipv6", "1")
	wantFindings(t, h, noDaemon, "warning sysctl arp_ignore 203.0.113.9", "broken sysctl all.disable_ipv6", "broken subnet web")
}

func TestDoctorFindsWhatTheBalancerLacks(t *testing.T) {
	l, h := loneHost(t, bothFamilies)
	installModules(t, h, "ip_vs", "ip_vs_rr")
	configure := func(balancer, port string) {
		h.Configure(lab.Config{Body: "balancer: " + balancer + "\n" + lab.Group("web", l.Addr(10)) +
			fmt.Sprintf("    ports: [{port: 80, backends: [%s:8080], %s}]\n", h.Addr(), port)})
	}
	configure("{modules: [ip_vs_lc]}", "")
	wantFindings(t, h, noDaemon, "broken module balancer.modules ip_vs_lc")

	drop := nftables.ChainPolicyDrop
	h.Nftables(func(c *nftables.Conn) {
		c.AddChain(&nftables.Chain{Name: "INPUT", Table: c.AddTable(&nftables.Table{Name: "filter", Family: nftables.TableFamilyINet}),
			Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter, Policy: &drop})
	})
	const clients = "broken firewall clients 80/tcp INPUT"
	configure("{engine: ipvs}", "")
	wantFindings(t, h, noDaemon, clients)
	configure("{engine: nftables}", "")
	wantFindings(t, h, noDaemon, clients)
}

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// These tests are about one host, with no daemon.

func loneHost(t *testing.T, body func(*lab.Lab) string) (*lab.Lab, *lab.Host) {
	t.Parallel()
	l := lab.New(t, lab.Dual)
	h := l.Host("a")
	h.Configure(lab.Config{Body: body(l)})
	return l, h
}

func bothFamilies(l *lab.Lab) string { return lab.Group("web", l.LAN.Addr4(10), l.LAN.Addr6(10)) }

// addBridge makes a link that is down and has one address, as kube-proxy does.
func addBridge(t *testing.T, h *lab.Host, name string, addr netip.Addr) {
	t.Helper()
	link := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: name}}
	entry, err := netlink.ParseAddr(addr.String() + "/32")
	if err == nil {
		err = h.Netlink().LinkAdd(link)
	}
	if err == nil {
		err = h.Netlink().AddrAdd(link, entry)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestDoctorFindsMissingLinksAndSubnets(t *testing.T) {
	_, h := loneHost(t, func(l *lab.Lab) string {
		return lab.Group("web", l.Addr(10)) + `  far: {addresses: [203.0.113.5, "2001:db8:77::5"]}
  typo: {interface: eht0, addresses: 192.0.2.20}
  back: {addresses: 198.51.100.10}
  db: {role: db, addresses: 203.0.113.6}
`
	})
	h.Plug(h.Lab().Segment()).Unplug()
	want := []string{"broken subnet 203.0.113.5 2001:db8:77::5", "broken link eht0", "broken link eth1 down"}
	waitFindings(t, h, append(want, noDaemon, "warning no-candidate db")...)
	h.Start()
	waitFindings(t, h, append(want, "warning one-candidate web",
		"broken no-candidate far", "broken no-candidate typo", "broken no-candidate back", "broken no-candidate db")...)
}

func TestDoctorFindsGossipThatCannotStart(t *testing.T) {
	_, h := loneHost(t, bothFamilies)
	squatter := h.Listen("tcp", fmt.Sprintf(":%d", lab.GossipPort))
	go func() {
		for conn, err := squatter.Accept(); err == nil; conn, err = squatter.Accept() {
			conn.Close()
		}
	}()
	wantFindings(t, h, noDaemon, "broken port-in-use 7947")
	h.Configure(lab.Config{Cluster: "bind: eth7\npeers: [nobody.invalid]", Body: "groups: {}"})
	wantFindings(t, h, noDaemon, "broken gossip-address eth7", "broken peer-name nobody.invalid")
}

func TestDoctorFindsSysctls(t *testing.T) {
	l, h := loneHost(t, func(l *lab.Lab) string {
		return bothFamilies(l) + "  back: {interface: eth1, addresses: [198.51.100.10, '2001:db8:1::a']}\n"
	})
	l.Gateway()
	h.Plug(l.Segment())
	for _, link := range []string{"all", "eth0", "eth1"} {
		h.Sysctl("net.ipv4.conf."+link+".rp_filter", "0")
		h.Sysctl("net.ipv4.conf."+link+".arp_ignore", "0")
	}
	wantFindings(t, h, noDaemon)
	h.Sysctl("net.ipv4.conf.all.rp_filter", "1")
	h.Sysctl("net.ipv4.conf.eth1.arp_ignore", "8")
	h.Sysctl("net.ipv4.conf.eth0.drop_gratuitous_arp", "1")
	h.Sysctl("net.ipv6.conf.eth0.drop_unsolicited_na", "1")
	h.Sysctl("net.ipv6.conf.eth1.disable_ipv6", "1")
	addBridge(t, h, "spare", l.Addr(10))
	wantFindings(t, h, noDaemon, "warning sysctl all.rp_filter eth1", "broken sysctl eth1.arp_ignore", "broken sysctl eth0.arp_ignore spare",
		"warning sysctl drop_gratuitous_arp", "warning sysctl drop_unsolicited_na", "broken sysctl eth1.disable_ipv6")
}

func TestDoctorFindsNetworkManagers(t *testing.T) {
	_, h := loneHost(t, bothFamilies)
	h.WriteFile(fmt.Sprintf("root/run/systemd/netif/links/%d", h.Link(0).Index), "ADMIN_STATE=configured\nNETWORK_FILE=/run/systemd/network/10-eth0.network\n")
	h.WriteFile("root/run/systemd/network/10-eth0.network", "[Match]\nName=eth0\n[Network]\nKeepConfiguration=static\n")
	h.WriteFile(fmt.Sprintf("root/run/NetworkManager/devices/%d", h.Link(0).Index), "[device]\nmanaged=true\nconnection-uuid=1-2\n")
	const profile = "root/etc/NetworkManager/system-connections/eth0.nmconnection"
	h.WriteFile(profile, "[connection]\nuuid=1-2\n[ipv4]\nmethod=auto\n")
	wantFindings(t, h, noDaemon, "warning network-manager systemd-networkd eth0", "warning network-manager NetworkManager DHCP")

	h.WriteFile("root/etc/systemd/network/10-eth0.network.d/vipd.conf", "[Network]\nKeepConfiguration=yes\n")
	h.WriteFile(profile, "[connection]\nuuid=1-2\n[ipv4]\nmethod=manual\n[ipv6]\nmethod=auto\n")
	wantFindings(t, h, noDaemon)
}

// installModules lists modules as those of the running kernel.
func installModules(t *testing.T, h *lab.Host, names ...string) {
	var uname unix.Utsname
	if err := unix.Uname(&uname); err != nil {
		t.Fatal(err)
	}
	h.WriteFile("root/lib/modules/"+unix.ByteSliceToString(uname.Release[:])+"/modules.dep", "kernel/"+strings.Join(names, ".ko.xz:\nkernel/")+".ko.xz:\n")
}

func TestDoctorFindsKubeProxy(t *testing.T) {
	l, h := loneHost(t, func(l *lab.Lab) string {
		return lab.Group("web", l.Addr(10)) + "    ports: [{port: 6443}]\n"
	})
	installModules(t, h, "ip_vs", "ip_vs_rr")
	addBridge(t, h, "kube-ipvs0", l.Addr(10))
	h.Sysctl("net.ipv4.conf.all.arp_ignore", "0")
	h.Sysctl("net.ipv4.conf.eth0.arp_ignore", "0")
	h.WriteFile("root/proc/42/comm", "kube-proxy\n")
	h.WriteFile("root/proc/42/cmdline", "kube-proxy\x00--config=/config.conf\x00")
	h.WriteFile("root/proc/42/root/config.conf", "ipvs:\n  excludeCIDRs: null\nclusterCIDR: 192.0.0.0/8\n")
	wantFindings(t, h, noDaemon, "broken kube-proxy ARP 192.0.2.10", "warning kube-proxy IPVS 192.0.2.10")

	h.Sysctl("net.ipv4.conf.all.arp_ignore", "1")
	h.WriteFile("root/proc/42/root/config.conf", "ipvs:\n  excludeCIDRs:\n  - 10.0.0.0/8\n  - 192.0.2.10/32\n  scheduler: rr\n")
	wantFindings(t, h, noDaemon)
}

func TestDoctorFindsMissingModules(t *testing.T) {
	_, h := loneHost(t, func(l *lab.Lab) string {
		return lab.Group("web", l.Addr(10)) + "    ports: [{port: 80, scheduler: wlc}]\n"
	})
	wantFindings(t, h, noDaemon, "broken module ip_vs, 80/tcp")
	installModules(t, h, "ip_vs")
	wantFindings(t, h, noDaemon, "broken module ip_vs_wlc")
	installModules(t, h, "ip_vs", "ip_vs_wlc")
	wantFindings(t, h, noDaemon)
	h.WriteFile("root/etc/modprobe.d/hard.conf", "install ip_vs /bin/false\n")
	wantFindings(t, h, noDaemon, "broken module ip_vs,")
}

func TestDoctorFindsMissingCapabilities(t *testing.T) {
	_, h := loneHost(t, bothFamilies)
	// In a user namespace of its own, a user other than root has no capability.
	cmd := commandAsNobody(lab.Binary(t), "doctor", "--config", h.ConfigPath, "--socket", h.Socket)
	result := h.SpawnCmd(cmd).Wait()
	if result.Code != 1 || !strings.Contains(result.Stdout, "CAP_NET_ADMIN") || !strings.Contains(result.Stdout, "[capabilities]") {
		t.Errorf("want the capabilities named: %v", result)
	}
}

func commandAsNobody(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Getuid(), Size: 1}},
	}
	return cmd
}

func TestDoctorFindsAFirewall(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, backend, client, vip := l.Host("a"), l.Host("backend"), l.Client(), l.Addr(10)
		h.Configure(lab.Config{Body: "balancer: {engine: nftables}\n" + lab.Group("web", vip) +
			fmt.Sprintf("    ports: [{port: 53, protocol: udp, backends: ['%s']}]\n", netip.AddrPortFrom(backend.Addr(), lab.EchoPort))})
		h.Start()
		served := func() bool { return client.AskPort(netip.AddrPortFrom(vip, 53)) == backend.Name }
		lab.Eventually(t, "the port to work", served)

		drop := nftables.ChainPolicyDrop
		forward := &nftables.Chain{Name: "FORWARD", Table: &nftables.Table{Name: "filter", Family: nftables.TableFamilyINet},
			Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter, Policy: &drop}
		acceptFrom := func(link string) {
			h.Nftables(func(c *nftables.Conn) {
				c.AddTable(forward.Table)
				c.AddRule(&nftables.Rule{Table: forward.Table, Chain: c.AddChain(forward), Exprs: []expr.Any{
					&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1},
					&expr.Cmp{Register: 1, Data: []byte(link + "\x00")},
					&expr.Verdict{Kind: expr.VerdictAccept},
				}})
			})
		}
		acceptFrom("docker0")
		if served() {
			t.Fatal("the firewall lets the port through")
		}
		wantFindings(t, h, "warning one-candidate", "broken firewall forwarded 53/udp FORWARD")
		acceptFrom("eth0")
		lab.Eventually(t, "the port to work again", served)
		wantFindings(t, h, "warning one-candidate")

		h.Stop()
		h.Configure(lab.Config{Peers: lab.Hosts{backend}, Body: "groups: {}"})
		h.Block(lab.GossipPort, lab.UDP)
		wantFindings(t, h, noDaemon, "warning peer-stopped", "broken firewall gossip UDP 7947")
	})
}

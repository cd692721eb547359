package e2e

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// As in a rootless container on the host's network, doctor has every capability,
// but in a user namespace that does not own the network, so nf_tables refuses it.
func TestDoctorFindsNftablesUnusable(t *testing.T) {
	l, h := loneHost(t, bothFamilies)
	want := func(findings ...string) {
		t.Helper()
		cmd := exec.Command(lab.Binary(t), "doctor", "--json", "--config", h.ConfigPath, "--socket", h.Socket)
		cmd.Env = append(os.Environ(), "VIPD_HOST_ROOT="+h.Dir+"/root")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Getuid(), Size: 1}},
		}
		if d := readDiagnosis(t, h.SpawnCmd(cmd).Wait()); d.mismatch(findings) != "" {
			t.Errorf("%s in %s", d.mismatch(findings), d.text)
		}
	}
	want(noDaemon) // only ports need it
	h.Configure(lab.Config{Body: lab.Group("web", l.Addr(10)) + "    ports: [{port: 80}]\n"})
	want(noDaemon, "broken module nf_tables permitted")
	wantFindings(t, h, noDaemon)
}

// A file that names nftables and has such a port is invalid, so the engine at
// fault is always that of a daemon which runs on an earlier file.
func TestDoctorFindsAPortThatTheRunningEngineCannotDo(t *testing.T) {
	l, h := loneHost(t, bothFamilies)
	installModules(t, h, "ip_vs", "ip_vs_rr", "ip_vs_wlc")
	group := lab.Group("web", l.Addr(10)) + fmt.Sprintf("    ports:\n    - {port: 53, protocol: udp, backends: [%s:7]}\n", h.Addr())
	h.Configure(lab.Config{Body: "balancer: {engine: nftables}\n" + group})
	h.Start()
	l.WaitHolder(l.Addr(10))
	waitFindings(t, h, "warning one-candidate")
	h.Configure(lab.Config{Body: group + "    - {port: 80, scheduler: wlc}\n    - {port: 81, forward: direct}\n"})
	waitFindings(t, h, "warning one-candidate", "broken module 80/tcp IPVS engine nftables", "broken module 81/tcp IPVS engine nftables")
	h.Stop()
	wantFindings(t, h, noDaemon)
}

// ownTable makes an inet table that the kernel lets no other program change, as
// firewalld does with its own. The table goes when the connection closes.
func ownTable(t *testing.T, h *lab.Host, name string) *netlink.Conn {
	t.Helper()
	const flagOwner = 2 // NFT_TABLE_F_OWNER
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{NetNS: h.Namespace()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	attrs, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: unix.NFTA_TABLE_NAME, Data: []byte(name + "\x00")},
		{Type: unix.NFTA_TABLE_FLAGS, Data: binary.BigEndian.AppendUint32(nil, flagOwner)},
	})
	batch := []byte{unix.AF_UNSPEC, 0, 0, unix.NFNL_SUBSYS_NFTABLES}
	if err == nil {
		_, err = conn.SendMessages([]netlink.Message{
			{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_BEGIN, Flags: netlink.Request}, Data: batch},
			{Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWTABLE, Flags: netlink.Request | netlink.Create | netlink.Acknowledge},
				Data: slices.Concat([]byte{unix.NFPROTO_INET, 0, 0, 0}, attrs)},
			{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_END, Flags: netlink.Request}, Data: batch},
		})
	}
	if err == nil {
		_, err = conn.Receive()
	}
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestDoctorFindsPortsThatAreNotForwarded(t *testing.T) {
	l, h := loneHost(t, func(l *lab.Lab) string { return lab.Group("web", l.Addr(10)) })
	backend, client, vip := l.Host("backend"), l.Client(), l.Addr(10)
	h.Start()
	l.WaitHolder(vip)
	owner := ownTable(t, h, "vipd")
	h.Configure(lab.Config{Body: lab.Group("web", vip) + fmt.Sprintf("    ports: [{port: 53, protocol: udp, backends: [%s:7]}]\n", backend.Addr())})
	h.MustVipd("reload")
	waitFindings(t, h, "warning one-candidate", "broken daemon not forwarded configured permitted")
	served := func() bool { return client.AskPort(netip.AddrPortFrom(vip, 53)) == backend.Name }
	if served() {
		t.Fatal("the port is forwarded")
	}
	owner.Close()
	lab.Eventually(t, "the port to work", served)
	waitFindings(t, h, "warning one-candidate")
}

// The machine answers no probe, so only the daemon knows of it.
func TestDoctorFindsAMachineThatAnnouncesAHeldAddress(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, stranger, vip := l.Host("a"), l.Client(), l.Addr(10)
		h.Configure(lab.Config{Body: lab.Group("web", vip)})
		h.Start()
		waitAgreed(lab.Hosts{h}, vip)
		wantFindings(t, h, "warning one-candidate")
		lab.Eventually(t, "the daemon to hear the announcement", func() bool {
			stranger.Link(0).Inject(neighbourFrame(t, true, everyone, stranger.MAC(), vip, vip))
			return h.Status().Warns("announces")
		})
		wantFindings(t, h, "warning one-candidate", fmt.Sprintf("broken stranger %s announces %s holds", stranger.MAC(), vip))
	})
}

func TestDoctorFindsAnAddressThatTheDaemonLeavesAlone(t *testing.T) {
	l, h := loneHost(t, func(l *lab.Lab) string { return lab.Group("web", l.Addrs(100, 3)...) })
	stranger := l.Client()
	h.Link(0).AddAddr(netip.PrefixFrom(l.Addr(100), 32))
	stranger.Link(0).AddAddr(netip.PrefixFrom(l.Addr(101), 32))
	h.Start()
	want := []string{"warning one-candidate", fmt.Sprintf("broken address-in-use %s not taken program", l.Addr(100))}
	waitFindings(t, h, append(want, fmt.Sprintf("broken stranger %s %s", l.Addr(101), stranger.MAC()))...)
	// With no valid file doctor sends no probe, and knows only what the daemon says.
	h.WriteConfig("grops: {}")
	waitFindings(t, h, append(want, "broken file", fmt.Sprintf("broken stranger %s not taken %s", l.Addr(101), stranger.MAC()))...)
}

func TestDoctorFindsGossipBlockedOnTheWayIn(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	hosts := l.Hosts("a", "b")
	a, b := hosts[0], hosts[1]
	hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", l.Addr(10)) + "    nodes: b\n"})
	hosts.Start()
	waitAgreed(hosts, l.Addr(10))
	a.Block(lab.GossipPort, lab.TCP, lab.UDP)
	wantFix := func(words string) {
		t.Helper()
		lab.Eventually(t, "a finding of blocked gossip, with the fix "+words, func() bool {
			return slices.ContainsFunc(runDoctor(t, a).Findings, func(f struct{ Severity, Kind, Problem, Fix string }) bool {
				return f.Severity == "broken" && f.Kind == "gossip-blocked" && strings.Contains(f.Problem, b.Addr().String()) && strings.Contains(f.Fix, words)
			})
		})
	}
	wantFix("on the way in")
	a.WriteConfig("grops: {}") // doctor now asks no peer
	wantFix("firewalls of both hosts")
}

func TestDoctorPassesOnTheDaemonsOtherWarnings(t *testing.T) {
	_, h := loneHost(t, func(*lab.Lab) string { return "metrics: {listen: 9947}\ngroups: {}" })
	h.Listen("tcp", ":9947")
	h.Start()
	waitFindings(t, h, "warning daemon 9947")
}

func TestDoctorFindsASocketThatGivesNoStatus(t *testing.T) {
	_, h := loneHost(t, bothFamilies)
	h.Socket = h.Dir + "/other.sock"
	other := h.Listen("unix", h.Socket)
	go func() {
		for conn, err := other.Accept(); err == nil; conn, err = other.Accept() {
			conn.Close()
		}
	}()
	wantFindings(t, h, "broken daemon no status")
}

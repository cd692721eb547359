//go:build vm

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"vipd/internal/lab"
)

func TestVMDoctorWithIPVS(t *testing.T) {
	l := lab.New(t, lab.IPv4)
	hosts, vip := l.Hosts("a", "b"), l.Addr(10)
	a := hosts[0]
	configure := func(scheduler string) {
		hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vip) +
			fmt.Sprintf("    ports: [{port: 53, protocol: udp, scheduler: %s, backends: {port: 7}}]\n", scheduler)})
	}
	for _, h := range hosts {
		if err := os.Symlink("/", h.Dir+"/root"); err != nil {
			t.Fatal(err)
		}
	}
	configure("nosuch")
	waitFindings(t, a, noDaemon, "warning peer-stopped", "broken module ip_vs_nosuch", "warning file nosuch")
	configure("sed")
	waitFindings(t, a, noDaemon, "warning peer-stopped")
	if _, err := os.Stat("/sys/module/ip_vs_sed"); err == nil {
		t.Error("doctor has loaded a module")
	}
	hosts.Start()
	waitAgreed(hosts, vip)
	for _, h := range hosts {
		waitFindings(t, h)
	}
	for _, line := range []string{"link add kube-ipvs0 type dummy", "address add 10.96.0.1/32 dev kube-ipvs0"} {
		if result := a.Run("ip", strings.Fields(line)...); result.Code != 0 {
			t.Fatal(result)
		}
	}
	waitFindings(t, a, "warning kube-proxy IPVS "+vip.String())
}

// The rules are as nft compiles them, and a client says what they do.
func TestVMDoctorAgreesWithTheFirewall(t *testing.T) {
	l := lab.New(t, lab.IPv4)
	h, backend, client, vip := l.Host("a"), l.Host("backend"), l.Client(), l.Addr(10)
	h.Configure(lab.Config{Body: "balancer: {engine: nftables}\n" + lab.Group("web", vip) +
		fmt.Sprintf("    ports: [{port: 53, protocol: udp, backends: [%s:7]}]\n", backend.Addr())})
	h.Start()
	served := func() bool { return client.AskPort(netip.AddrPortFrom(vip, 53)) == backend.Name }
	lab.Eventually(t, "the port to work", served)
	const replies = "policy drop; ct state established,related accept; "
	for rules, passes := range map[string]bool{
		replies:                                                         false,
		replies + "udp dport {7, 9} accept":                             true,
		replies + "udp dport {6, 9} accept":                             false,
		replies + "udp dport {1-8, 100} accept":                         true,
		replies + "udp dport {1-6, 100} accept":                         false,
		replies + "udp dport 8-99 accept":                               false,
		replies + "tcp dport 7 accept":                                  false,
		replies + "ip daddr 192.0.2.0/25 accept":                        true,
		replies + "ip daddr 192.0.3.0/24 accept":                        false,
		replies + `iifname "eth*" accept`:                               true,
		replies + "ct status dnat accept; reject":                       true,
		"policy drop; udp dport 7 accept":                               false,
		"policy drop; ct state vmap {new: accept, established: accept}": true,
		"policy accept; ip saddr 203.0.113.0/24 drop":                   true,
		"policy accept; counter reject":                                 false,
	} {
		file := h.WriteFile("rules.nft", "table inet own\ndelete table inet own\ntable inet own {\nchain forward {\ntype filter hook forward priority 0; "+rules+"\n}\n}\n")
		if result := h.Run("nft", "-f", file); result.Code != 0 {
			t.Fatal(result)
		}
		want := []string{"warning one-candidate"}
		if passes {
			lab.Eventually(t, "the port to work under "+rules, served)
		} else if want = append(want, "broken firewall forwarded"); served() {
			t.Errorf("the port works under %s", rules)
		}
		if d := runDoctor(t, h); d.mismatch(want) != "" {
			t.Errorf("under %s: %s in %s", rules, d.mismatch(want), d.text)
		}
	}
}

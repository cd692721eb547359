package sessions

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	exam "vipd/internal/doctor"
	"vipd/internal/lab"
)

// doctor returns a line for each finding, and for each thing skipped. It sees the host's folder as /.
func doctor(t *testing.T, h *lab.Host) string {
	t.Helper()
	h.Env = []string{"VIPD_HOST_ROOT=" + h.Dir}
	report := decode[exam.Report](t, h.Vipd("doctor", "--json").Stdout)
	var lines strings.Builder
	for _, f := range report.Findings {
		fmt.Fprintf(&lines, "%s %s: %s %s\n", f.Severity, f.Kind, f.Problem, f.Fix)
	}
	for _, text := range report.Unchecked {
		fmt.Fprintf(&lines, "skipped: %s\n", text)
	}
	return lines.String()
}

func TestDoctorOnRacks(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		hosts, addr := l.Racks("a", "b").Hosts, l.Routed(10)[0]
		a, b := hosts[0], hosts[1]
		body := lab.Group("web", addr) + "    routed: true\n    mode: anycast\n"
		hosts.Configure(lab.Config{Peers: hosts, Body: body})
		// That would be wrong for an address on the link.
		a.Sysctl("net.ipv4.conf.all.drop_gratuitous_arp", "1")
		hosts.Start()
		lab.Eventually(t, "both hosts to hold", func() bool { return a.Holds(addr) && b.Holds(addr) })
		wantText(t, doctor(t, a), `^skipped: [^\n]* must export vipd's routes from table 198\.\n$`)
		wantText(t, a.MustVipd("check"), `(?s)Routes go to table 198, for another routing daemon.*web +anycast `)

		b.Sysctl("net.ipv4.icmp_echo_ignore_all", "1")
		b.Sysctl("net.ipv6.icmp.echo_ignore_all", "1")
		wantText(t, doctor(t, a), `^warning echo-blocked: ICMP echo to `+b.Addr().String()+` `)
	})
}

func TestDoctorSeesThatRoutedIsNotReloaded(t *testing.T) {
	t.Parallel()
	h := lab.New(t, lab.IPv4).Host("a")
	h.Configure(lab.Config{Body: lab.Group("web", vip)})
	h.Start()
	h.Configure(lab.Config{Body: lab.Group("web", vip) + "    routed: true\n"})
	wantText(t, doctor(t, h), `(?m)^warning not-reloaded: .* differ in group web`)
}

func TestDoctorBeforeTheFirstStart(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h := l.Host("a")
	h.Configure(lab.Config{Body: peers + lab.Group("web", l.Addr(10), vip) + "    routed: true\n"})
	wantText(t, h.MustVipd("check"), `(?s)for vipd-bgp to advertise\.\nThis host is in AS 65001, and peers with gateway \(AS 65000\)\..*web +together,routed `)
	found := doctor(t, h)
	wantText(t, found, `(?m)^broken bgp-speaker: .*vipd-bgp is not installed`)
	wantText(t, found, `(?m)^warning subnet: A subnet of eth0 has the routed `+l.Addr(10).String()+`\. `)

	if err := os.MkdirAll(filepath.Join(h.Dir, "usr/bin"), 0o700); err != nil {
		t.Fatal(err)
	}
	h.WriteFile("usr/bin/vipd-bgp", "")
	wantText(t, doctor(t, h), `(?m)^warning bgp-speaker: vipd-bgp is not running.* systemctl enable`)
}

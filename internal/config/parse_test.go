package config

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

const (
	testKey = "q83vEjRWeJCrze8SNFZ4kKvN7xI0VniQq83vEjRWeJA="
	head    = "cluster:\n  key: " + testKey + "\n"
)

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	cfg, err := Parse("f.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func same(t *testing.T, want, got any) {
	t.Helper()
	values := cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{})
	if diff := cmp.Diff(want, got, values, cmpopts.IgnoreFields(Config{}, "Files")); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("want an error with %q, got: %v", part, err)
		}
	}
	if err != nil && strings.Contains(err.Error(), testKey[:16]) {
		t.Errorf("the error shows the key: %v", err)
	}
}

func TestEveryKey(t *testing.T) {
	ip := netip.MustParseAddr
	check := func(c Check) Check {
		c.Interval, c.Timeout, c.Rise, c.Fall = time.Second, time.Second, 2, 2
		return c
	}
	hosts := Hosts{Roles: []string{"master"}, Nodes: []string{"m*"}, Selector: Selector{{Key: "site", Values: []string{"fra1", "tor1"}}}}
	got := mustParse(t, fixture(t, "full.yaml"))
	same(t, 2, len(got.Cluster.Keys))
	same(t, testKey, got.Cluster.Keys[0].Base64())
	same(t, &Config{
		Cluster: Cluster{
			Name: "edge", Keys: got.Cluster.Keys, Port: 7000, Failover: 50 * time.Millisecond, Lease: 4 * time.Second, Fence: time.Second,
			Peers: []Peer{{Addr: ip("192.0.2.11"), Port: 7000}, {Addr: ip("2001:db8::12"), Port: 7000}, {Name: "lb3.example.com", Port: 7000}},
			Bind:  Bind{Subnet: netip.MustParsePrefix("192.0.2.0/24")},
		},
		Node:     Node{Name: "m1", Roles: []string{"etcd", "master"}, Labels: map[string]string{"site": "tor1", "version": "1.10", "spare": "yes"}},
		Announce: Announce{Rate: 20, Table: MainTable},
		BGP: BGP{ASN: 65546, RouterID: ip("192.0.2.11"), HoldTime: 3 * time.Second, InUse: true, Peers: []BGPPeer{
			{Address: ip("192.0.2.1"), ASN: 65546, Port: 1179, PasswordFile: "/md5", Multihop: 3, BFD: true},
			{Gateway: true, ASN: 65000, Port: 179},
			{Interface: "eth1", ASN: 4200000000, Port: 179},
		}},
		Balancer:   Balancer{Engine: EngineIPVS, Modules: []string{"ip_vs_lc", "ip_vs_sed"}},
		Control:    Control{Group: "monitor"},
		Metrics:    Metrics{Listen: ":9100"},
		DNS:        DNS{Listen: "192.0.2.11:53", Zone: "vip.example.com", TTL: 10 * time.Second},
		Kubernetes: Kubernetes{Node: "m1"},
		LogLevel:   slog.LevelDebug,
		Groups: []Group{{
			Name: "syslog", Mode: Host, IfAllFail: Hold, Connections: Reset,
			Ports: []Port{{
				Port: 6514, Protocol: TCP, MemberPort: 514, Scheduler: "rr", Forward: NAT,
				Members: Hosts{Selector: Selector{{Key: "spare", Not: true}, {Key: "a", Values: []string{"b", "c"}}}},
			}},
		}, {
			Name: "web", Hosts: hosts, Interface: "eth0", Mode: PerNode, Priority: 100, Preempts: true, Preempt: 30 * time.Second,
			IfAllFail: Release, Connections: Leave, Egress: true, PriorityHosts: []string{"m1", "m2"},
			Addresses: []Address{
				{Addr: ip("192.0.2.10"), Bits: 24, Interface: "eth0"},
				{Addr: ip("192.0.2.96"), FromBlock: true, Interface: "eth0"}, {Addr: ip("192.0.2.97"), FromBlock: true, Interface: "eth0"},
				{Addr: ip("2001:db8::10"), Interface: "eth1"}, {Addr: ip("2001:db8::11"), Interface: "eth1"},
			},
			Checks: []Check{
				{Kind: CheckTCP, Target: "127.0.0.1:6443", Interval: 200 * time.Millisecond, Timeout: 100 * time.Millisecond, Rise: 1, Fall: 3},
				check(Check{Kind: CheckHTTP, Target: "https://u:pw@[::1]:6443/readyz", Status: []int{200, 201, 401}, CAFile: "/ca.crt", ServerName: "api"}),
				check(Check{Kind: CheckExec, Command: Command{"sh", "-c", "test -e /ok"}}),
				check(Check{Kind: CheckSystemd, Target: "kubelet.service"}),
				check(Check{Kind: CheckLink, Target: "eth1"}),
			},
			OnAcquire: []Command{{"sh", "-c", `echo "$VIPD_GROUP"`}, {"logger", "-t", "vipd"}},
			OnRelease: []Command{{"sh", "-c", "/bin/true"}},
			Ports: []Port{
				{Port: 80, Protocol: TCP, Members: hosts, MemberPort: 80, Scheduler: "rr", Forward: NAT, Check: new(check(Check{Kind: CheckTCP}))},
				{Port: 80, Protocol: UDP, Members: hosts, MemberPort: 8080, Scheduler: "rr", Forward: NAT},
				{
					Port: 443, Protocol: TCP, Members: hosts, MemberPort: 443, Scheduler: "wlc", Forward: Direct, Persistence: 5 * time.Minute,
					Backends: []Backend{{Addr: netip.MustParseAddrPort("192.0.2.21:443"), Weight: 1}, {Addr: netip.MustParseAddrPort("[2001:db8::22]:443"), Weight: 3}},
					Check:    new(check(Check{Kind: CheckHTTP, Target: "https:///healthz", Insecure: true})),
				},
			},
		}, {
			Name: "x", Mode: Anycast, Routed: true, IfAllFail: Hold, Connections: Leave, Addresses: []Address{{Addr: ip("203.0.113.10")}},
			BGP: RouteAttributes{
				Communities: []uint32{65000<<16 | 10, 0xFFFFFF01}, LargeCommunities: [][3]uint32{{4200000000, 1, 2}}, LocalPref: new(uint32(0)), Prepend: 2,
			},
		}},
	}, got)
}

func TestAsPeopleTypeIt(t *testing.T) {
	sample := fixture(t, "sample.yaml")
	swap := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(sample) }
	for name, text := range map[string]string{
		"CRLF":            swap("\n", "\r\n"),
		"CR":              swap("\n", "\r"),
		"BOM":             "\uFEFF" + sample,
		"UTF-16LE":        inUTF16(binary.LittleEndian, "\uFEFF"+sample),
		"UTF-16BE":        inUTF16(binary.BigEndian, sample),
		"Latin-1 comment": "# caf\xe9\n" + sample,
		"no-break spaces": swap(" ", "\u00a0"),
		"zero width":      swap("master", "mas\u200bter"),
		"curly quotes":    swap("role: master", "role: “master”"),
		"en dash":         swap("100-192", "100 – 192"),
		"short range":     swap("-192.0.2.116", "-116"),
		"fence":           "```yaml\n" + sample + "```\n",
		"margin":          "    ---\n    " + swap("\n", "\n    "),
		"markers":         "---\n" + sample + "...\n---\n",
		"letter case":     swap("master", "MASTER", "spread", "Spread", "groups", "Groups"),
		"list of one":     swap("[192.0.2.10]", "192.0.2.10", "role: worker", "role: [worker,]"),
		"no final break":  strings.TrimSpace(sample),
	} {
		t.Run(name, func(t *testing.T) { same(t, mustParse(t, sample), mustParse(t, text)) })
	}
}

func TestUnquotedSyntax(t *testing.T) {
	const text = head + "  peers: [<[2001:db8::1]:7000>]\nmetrics:\n  listen: <[::1]:9100>\ndns:\n  zone: a\n  listen: <::>\n" +
		"groups:\n  a:\n    selector: <!spare,b=c>\n    addresses: [<2001:db8::>, <2001:db8::5>]\n"
	same(t, mustParse(t, strings.NewReplacer("<", `"`, ">", `"`).Replace(text)), mustParse(t, strings.NewReplacer("<", "", ">", "").Replace(text)))
}

func TestProblems(t *testing.T) {
	top := func(text string) string { return head + text + "\ngroups: {}\n" }
	group := func(text string) string { return head + "groups:\n  a:\n    " + text + "\n" }
	with := func(text string) string { return group(text + "\n    addresses: 192.0.2.1") }
	bomb := "x-0: &a0 [x, x]\n"
	for i := range 9 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	many := head + "groups:\n"
	for i := range maxGroups + 1 {
		many += fmt.Sprintf("  g%d: {mode: host}\n", i)
	}
	for _, c := range [][2]string{
		{"", "f.yaml:1: the file is empty"},
		{"# nothing\n", "vipd keygen"},
		{"groups: {}", "cluster.key is missing"},
		{head, "no groups section"},
		{head + "groups:\n", "f.yaml:3: groups: has no value"},
		{head + "groups: {a: {addresses: [192.0.2.1", "never closed"},
		{head + "grou", "f.yaml:3: this line has no colon"},
		{"```\n" + top(""), "code fence"},
		{top("\tport: 1"), "f.yaml:3: this line is indented with a tab"},
		{top("---"), "second YAML document"},
		{top("  key: x"), "f.yaml:3: cluster.key: repeated key, first on line 2"},
		{top("  peers: [192.0.2.1],"), "f.yaml:3: there is stray punctuation"},
		{top("  peer: a"), "did you mean peers?"},
		{top("peers: a"), "peers belongs under cluster"},
		{top("  peers: 192.0.2.11-13"), "not an IP address"},
		{top("  bind: 0.0.0.0"), "unspecified"},
		{top("  failover: 5ms"), "at least 20ms"},
		{top("  lease: 2500ms"), "whole number of seconds"},
		{top("  name: " + testKey), "(hidden)"},
		{top("  " + testKey + ": x"), "unknown key"},
		{strings.Replace(top(""), "eJA=", "", 1), "has 30 bytes"},
		{top("node: {name: \"a\\x07\"}"), "U+0007"},
		{top("dns: {listen: 53}"), "needs dns.zone"},
		{top("metrics: {listen: 7947}"), "metrics.listen: 7947 is the port that the hosts gossip on"},
		{top("  bind: 192.0.2.1\ndns: {zone: a, listen: '192.0.2.1:7947'}"), "dns.listen: 7947 is the port"},
		{top("metrics: {listen: 53}\ndns: {zone: a, listen: 192.0.2.1}"), "the same as metrics.listen"},
		{head + "groups: {selector: {Mode: spread, mode: host}}", "repeated key"},
		{top(bomb), "aliases expanded"},
		{top("x-a: &a [*a]"), "aliases expanded"},
		{top(strings.Repeat("#", maxBytes)), "4 MiB"},
		{many, "the limit is 1024"},
		{group("mode: spread"), "f.yaml:4: groups.a: has no addresses"},
		{group("addresses: 224.0.0.1"), "multicast"},
		{group("addresses: fe80::1"), "link-local"},
		{group("addresses: ::ffff:192.0.2.1"), "IPv4-mapped"},
		{group("addresses: 2001:db8::/64"), "limit of 4096"},
		{group("addresses: [10.0.0.0/20, 10.1.0.1]"), "limit of 4096"},
		{group("addresses: 192.0.2.9-3"), "backwards"},
		{group("addresses: 192.0.2.255/24"), "broadcast"},
		{group("addresses: 192.0.2.010"), "leading zero"},
		{group("addresses: 192.0.2.1, 192.0.2.2"), "as a list"},
		{group("addresses: 192.0.2.1\n  b: {addresses: 192.0.2.0/30}"), `f.yaml:6: groups.b.addresses: 192.0.2.1 is also in group "a", at line 5`},
		{group("{mode: host, egress: true}"), "no address to send from"},
		{group("{mode: host, ports: 80}\n  b: {mode: host, ports: 80}"), "80/tcp is already in groups.a.ports"},
		{with("mode: host"), "has no addresses"},
		{with("mode: per_node"), "did you mean per-node?"},
		{with("role: master,"), "stray comma"},
		{with("role: master, worker"), "as a list"},
		{with("role: ｍaster"), "full-width"},
		{with("role: []"), "is empty"},
		{with("selector: site="), "is empty"},
		{with("selector: {site: }"), "is empty"},
		{with("on_acquire: echo “a”"), "curly quotes"},
		{with("on_acquire: ! grep a b"), "as a tag"},
		{with("on_acquire: [logger, -t]"), "is an option"},
		{with("on_acquire:\n    - a\n      - b"), "indented too far"},
		{with("checks: {tcp: 1, link: eth0}"), "one check has tcp and link"},
		{with("checks: {http: /healthz}"), "not an http or https URL"},
		{with("ports: {port: 80, check: {tcp: 'a:1'}}"), "goes to each backend"},
		{with("ports: {port: 80, forward: direct, backends: {port: 81}}"), "cannot change the port"},
		{with("ports: {port: 80, backends: '2001:db8::1'}"), "has no IPv6 address"},
		{with("ports: {port: 80, scheduler: lc}") + "balancer: {engine: nftables}", "no scheduler lc"},
		{with("ports: {port: 80, forward: direct}") + "balancer: {engine: nftables}", "cannot forward direct"},
	} {
		t.Run(c[1], func(t *testing.T) {
			_, err := Parse("f.yaml", []byte(c[0]))
			wantError(t, err, c[1])
		})
	}
}

func TestAllProblemsInOnePass(t *testing.T) {
	_, err := Parse("f.yaml", []byte(head+"  port: x\ngroups:\n  a:\n    adresses: 192.0.2.1\n    egress: maybe\n"))
	wantError(t, err, "f.yaml:3:", "f.yaml:6:", "f.yaml:7:")
	same(t, 2, strings.Count(fmt.Sprint(err), "\n"))
}

func TestOwnAddressOnlyWarns(t *testing.T) {
	cfg := mustParse(t, head+"  peers: 192.0.2.1\n  bind: 192.0.2.2\ngroups: {a: {addresses: 192.0.2.1-3}}")
	same(t, 2, len(cfg.Warnings))
}

func TestBracketedAddressWithNoPort(t *testing.T) {
	const text = head + "  peers:\n    - <2001:db8::1>\ndns:\n  zone: a\n  listen: <::1>\ngroups: {}"
	same(t, mustParse(t, strings.NewReplacer("<", "", ">", "").Replace(text)), mustParse(t, strings.NewReplacer("<", "[", ">", "]").Replace(text)))
}

func TestValidButNotWhatWasMeant(t *testing.T) {
	for text, want := range map[string]string{
		"on_acquire: [systemctl, start, haproxy]":                             "these are 3 commands",
		"on_release: [/etc/notify, backup]":                                   "these are 2 commands",
		"on_acquire: [/etc/one, /etc/two]":                                    "",
		"on_acquire: [echo a, sync]":                                          "",
		"on_acquire:\n    - sync\n    - reboot":                               "",
		"checks: {exec: [systemctl is-active a]}":                             "spaces and all",
		"checks: {exec: [/bin/test -e /ok]}":                                  "spaces and all",
		"checks: {exec: [/opt/my app/ok, a b]}":                               "",
		"checks: {exec: pgrep -f nginx}":                                      "match the shell",
		"checks: {exec: /bin/pkill -0 -f nginx >/dev/null}":                   "match the shell",
		"checks: {exec: pgrep nginx && test -f /ok}":                          "",
		"checks: {exec: exec pgrep -f nginx}":                                 "",
		`checks: {exec: "pgrep -f '[n]ginx'"}`:                                "",
		"checks: {exec: [pgrep, -f, nginx]}":                                  "",
		"ports: {port: 80, scheduler: leastconn}":                             "no scheduler leastconn",
		"ports: {port: 80, scheduler: mine}\nbalancer: {modules: ip_vs_mine}": "",
	} {
		got := strings.Join(mustParse(t, head+"groups:\n  a:\n    mode: host\n    "+text).Warnings, "\n")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: want the warning %q, got %q", text, want, got)
		}
	}
}

func TestSecretsAreHidden(t *testing.T) {
	cfg := mustParse(t, fixture(t, "full.yaml"))
	out, err := cfg.JSON()
	if err != nil || strings.Contains(string(out), ":pw@") || strings.Contains(fmt.Sprintf("%s %+v %#v", out, cfg, cfg), testKey) {
		t.Errorf("a secret shows, or JSON failed: %v", err)
	}
	key := NewKey()
	same(t, "(hidden) (hidden) (hidden)", fmt.Sprintf("%v %x %#v", key, key, key))
}

func TestHosts(t *testing.T) {
	node := Node{Name: "LB-1", Roles: []string{"worker"}, Labels: map[string]string{"site": "fra1"}}
	for rule, why := range map[string]string{
		"role: [a, Worker], nodes: lb-*":              "",
		"selector: 'site,a!=b,c notin (d),!e'":        "",
		"role: master":                                "role is worker, not master",
		"nodes: [m1, m2]":                             "name is LB-1, not m1 or m2",
		"selector: {site: tor1}":                      "label site is fra1, not tor1",
		"selector: pool==a":                           "has no label pool, needs a",
		"selector: '!site'":                           "has label site, which the selector excludes",
		"role: worker, selector: 'site notin (fra1)'": "label site is fra1, which the selector excludes",
	} {
		h := mustParse(t, head+"groups: {a: {mode: host, "+rule+"}}").Groups[0].Hosts
		same(t, why, h.Explain(node))
		same(t, why == "", h.Match(node))
	}
	g := mustParse(t, head+"groups:\n a: {mode: host, selector: 'y in (1),x==2'}\n b: {mode: host, selector: {x: 2, y: 1}}").Groups
	same(t, []string{"selector x=2,y=1", "selector x=2,y=1", "any host"}, []string{g[0].Hosts.String(), g[1].Hosts.String(), Hosts{}.String()})
}

func TestDiff(t *testing.T) {
	full := fixture(t, "full.yaml")
	old := mustParse(t, full)
	same(t, 0, len(Diff(old, mustParse(t, "# a comment\n"+full))))
	same(t, []Change{
		{"cluster.name", "cluster.name: changes from edge to core", true},
		{"cluster.key", "cluster.key: removes 1; encrypts with another key", false},
		{"groups.syslog", "groups.syslog: is removed", false},
		{"groups.logs", "groups.logs: is added", false},
		{"groups.web.addresses", "groups.web: adds 192.0.2.5-192.0.2.9", false},
		{"groups.web.checks", "groups.web.checks: changes", false},
		{"groups.web.ports", "groups.web.ports: 443/tcp changes its scheduler", false},
	}, Diff(old, mustParse(t, strings.NewReplacer(
		"edge", "core", testKey+", ", "", "syslog", "logs", "192.0.2.10/24", "192.0.2.10/24, 192.0.2.5-9", ":pw@", ":new@", "wlc", "sed",
	).Replace(full))))
}

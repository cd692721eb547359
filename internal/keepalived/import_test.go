package keepalived

import (
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unicode"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"vipd/internal/config"
)

var update = flag.Bool("update", false, "rewrite the .want files")

func conf(text string) File { return File{Name: "k.conf", Path: "/srv/k.conf", Data: []byte(text)} }

func load(t testing.TB, root fstest.MapFS, files ...File) (Result, *config.Config) {
	t.Helper()
	result, err := Import(root, config.Key{1}, files...)
	if err != nil {
		t.Fatalf("%v\n%s", err, Report(result.Notes))
	}
	cfg, err := config.Parse("out.yaml", result.YAML)
	if err != nil {
		t.Fatalf("%v\n%s", err, result.YAML)
	}
	return result, cfg
}

func flatReport(r Result) string { return strings.Join(strings.Fields(Report(r.Notes)), " ") }

func addressesOf(cfg *config.Config) string {
	var all []string
	for _, g := range cfg.Groups {
		for _, a := range g.Addresses {
			all = append(all, a.Addr.String())
		}
	}
	return strings.Join(all, " ")
}

func instance(body string) string {
	return "vrrp_instance web {\ninterface eth0\nvirtual_ipaddress {\n192.0.2.10\n}\n" + body + "\n}\n"
}

func vips(lines string) string {
	return "vrrp_instance web {\ninterface eth0\nvirtual_ipaddress {\n" + lines + "\n}\n}\n"
}

func fixtures(t testing.TB) map[string]string {
	names, _ := filepath.Glob("testdata/*.conf")
	texts := map[string]string{}
	for _, name := range names {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		texts[strings.TrimSuffix(name, ".conf")] = string(data)
	}
	if len(texts) == 0 {
		t.Fatal("no fixtures")
	}
	return texts
}

func TestFixtures(t *testing.T) {
	for name, text := range fixtures(t) {
		result, _ := load(t, nil, conf(text))
		got := string(result.YAML) + "\n" + Report(result.Notes)
		if *update {
			if err := os.WriteFile(name+".want", []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		want, _ := os.ReadFile(name + ".want")
		if diff := cmp.Diff(string(want), got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
		for line := range strings.Lines(Report(result.Notes)) {
			if len(line) > 80 || strings.Contains(line, "hunter2") {
				t.Errorf("%s: too wide, or secret: %s", name, line)
			}
		}
	}
}

// inUTF16 starts with a byte-order mark.
func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestBadBytesInACommandAreRefused(t *testing.T) {
	text := instance("notify_master /bin/caf\xe9")
	for _, variant := range []string{text, "\ufeff" + text} {
		if _, err := Import(fstest.MapFS{}, config.Key{1}, conf(variant)); err == nil || !strings.Contains(err.Error(), "not valid UTF-8") {
			t.Errorf("%q gave the error %v", variant, err)
		}
	}
}

func TestSavedAnotherWay(t *testing.T) {
	for name, text := range fixtures(t) {
		want, _ := load(t, nil, conf(text))
		for way, variant := range map[string]string{
			"CRLF":            strings.ReplaceAll(text, "\n", "\r\n"),
			"CR":              strings.ReplaceAll(text, "\n", "\r"),
			"BOM":             "\ufeff" + text,
			"UTF-16":          inUTF16(binary.LittleEndian, text),
			"UTF-16BE":        inUTF16(binary.BigEndian, text),
			"UTF-16, cut":     strings.TrimSuffix(inUTF16(binary.LittleEndian, text), "\x00"),
			"UTF-16 and a LF": inUTF16(binary.LittleEndian, text) + "\n",
			"BOM and Latin-1": "\ufeff# caf\xe9\n" + text,
			"tabs":            strings.ReplaceAll(text, "    ", "\t"),
			"no-break space":  strings.ReplaceAll(text, " ", "\u00a0"),
			"tight braces":    strings.ReplaceAll(text, " {", "{"),
			"brace below":     strings.ReplaceAll(text, " {\n", "\n{\n"),
			"no last break":   strings.TrimSpace(text),
			"Latin-1":         "# caf\xe9 \\\n" + text,
			"comments":        strings.ReplaceAll(text, "{\n", "{! a \"} here\n"),
		} {
			if got, _ := load(t, nil, conf(variant)); string(got.YAML) != string(want.YAML) {
				t.Errorf("%s, %s:\n%s", name, way, cmp.Diff(string(want.YAML), string(got.YAML)))
			}
		}
	}
}

func TestAddresses(t *testing.T) {
	for text, want := range map[string]string{
		vips("192.0.2.96/28\n192.0.2.255/24\n2001:db8::/64"):                 "192.0.2.96 192.0.2.255 2001:db8::",
		vips("192.0.2.1/255.255.255.0 brd 192.0.2.255;\n192.0.2.2/0"):        "192.0.2.1 192.0.2.2",
		vips("192.0.2.1, 192.0.2.2 dev eth1 192.0.2.1\nfe80::1\n{{ vip }}"):  "192.0.2.1 192.0.2.2 fe80::1",
		vips("~SEQ(A, 2) ~SEQ(B, 9, -4, 5) 192.0.${A}.$B"):                   "192.0.1.9 192.0.1.5 192.0.2.9 192.0.2.5",
		vips("$END=0xb\n~SEQx(A, 9, ${END}) 2001:db8::${A}"):                 "2001:db8::9 2001:db8::a 2001:db8::b",
		vips("$A=192.0.${B}\n$B=2\n${A}.1\n$B=3\n${A}.1\n~LST(C,7) ${A}.$C"): "192.0.2.1 192.0.3.1 192.0.3.7",
		"vrrp_instance a{interface eth0 virtual_ipaddress{192.0.2.1}}}":      "192.0.2.1",
		"vrrp_instance a {\nvirtual_ipaddress {\n192.0.2.1\n" + instance(""): "192.0.2.1 192.0.2.10",
		"old { a { b } }\n" + instance("") + vips("192.0.2.2"):               "192.0.2.10 192.0.2.2",
	} {
		if _, cfg := load(t, nil, conf(text)); addressesOf(cfg) != want {
			t.Errorf("got %s, want %s, from:\n%s", addressesOf(cfg), want, text)
		}
	}
}

func TestMeaning(t *testing.T) {
	const (
		script  = "vrrp_script s {\nscript /bin/ok\nweight -20\n}\n"
		process = "vrrp_track_process p { process haproxy }\n"
		synced  = "vrrp_sync_group g { group { web } }\n"
	)
	server := func(body string) string {
		return instance("") + "virtual_server 192.0.2.10 80 { protocol TCP\n" + body + "\n}\n"
	}
	for _, tt := range []struct{ text, has, lacks, note string }{
		{instance(""), "preempt: 0s", "priority", "k.conf:1: pre-emption"},
		{instance("state MASTER\nnopreempt"), "web:", "preempt", "k.conf:7: nopreempt with state MASTER"},
		{instance("priority 255"), "priority: 255", "nodes", "k.conf:6: priority 255"},
		{instance("priority {{ p }}"), "priority: 100", "{{", "Not a whole number"},
		{instance("interface $LINK"), "web:", "interface:", "k.conf:6: interface $LINK"},
		{instance("prioity 5"), "web:", "priority", "k.conf:6: prioity"},
		{instance("unicast_peer { 192.0.2.12 fe80::1 }\nunicast_src_ip 192.0.2.11"), "peers: [192.0.2.11, 192.0.2.12]", "To do", "peer fe80::1"},
		{instance(""), "discover: true", "bind", "k.conf:1: cluster.discover"},
		{instance("virtual_ipaddress_excluded { 198.51.100.1 dev eth1 }"), "bind: eth0", "peers", ""},
		{instance("unicast_peer { 192.0.2.12 }"), "peers: [192.0.2.12]", "discover", ""},
		{instance("unicast_peer { 192.0.2.12 }") + strings.Replace(vips("2001:db8::10"), "eth0", "eth0\nunicast_peer { 2001:db8::c }", 1), "peers: [192.0.2.12]", "::c", "leaves out 2001:db8::c"},
		{"vrrp_instance web { virtual_ipaddress { fe80::1 192.0.2.10 } }", "[192.0.2.10]", "fe80", "needs a link's name"},
		{vips("192.0.2.10/24 brd 192.0.2.127 noprefixroute"), "192.0.2.10/24", "127", "k.conf:4: noprefixroute"},
		{instance("virtual_router_id 7\nuse_vmac") + strings.Replace(vips("192.0.2.20"), "eth0", "eth0\nvirtual_router_id 7\nuse_vmac b", 1), "mac: '00:00:5e:00:01:07'\n    addresses: [192.0.2.10]", "07'\n    addresses: [192.0.2.20]", "belongs to one group"},
		{instance("virtual_routes { 10.0.0.0/8 via 192.0.2.1 or 192.0.2.2 }"), "ip route replace 10.0.0.0/8 nexthop via 192.0.2.1 nexthop via 192.0.2.2", "routes:", "cannot express"},
		{instance("virtual_routes {\ndefault via 192.0.2.1\n0.0.0.0/0 via 192.0.2.2\n}"), "routes: [{to: default, via: 192.0.2.1}]", "192.0.2.2", "already has a route"},
		{instance("virtual_routes {\ndefault via GATEWAY\n{{ net }} dev eth0\n}"), "web:", "route", "k.conf:8: {{ net }} dev eth0"},
		{instance("virtual_routes {\n10.0.0.0/8 dev eth1\n10.1.0.0/16 dev eth2 no_track\n}"), "link: eth1", "link: eth2", ""},
		{instance("virtual_rules { from 10.0.0.0/8 }"), "web:", "rule", "keepalived skips it too"},
		{instance("track_script { s }") + script, "exec: /bin/ok\n        weight: 20", "if_all_fail", ""},
		{instance("track_script { s weight 7 }\nnopreempt") + script, "weight: 7", "!", "weights with nopreempt"},
		{instance("track_script { s weight -200 reverse }") + script, "exec: '! (/bin/ok)'\n        weight: 200", "if_all_fail", "pass priority 1 or 254"},
		{instance("track_script { s }\npriority 255") + script, "web:", "checks", "at priority 255"},
		{instance("track_script { s }") + script + synced, "g:", "checks", "on an instance of a sync group"},
		{instance("track_interface { eth1 weight -5 }") + synced, "link: eth1\n        weight: 5", "if_all_fail", "outranked for 1.5 s"},
		{instance("track_process { p weight -5 }") + process + synced, "pgrep -x haproxy\n        weight: 5", "if_all_fail", ""},
		{instance("track_interface { eth1 weight -5 }\ntrack_process { p weight -5 }\npriority 255") + process + synced, "g:", "checks", "at priority 255"},
		{instance("priority 255") + script + "vrrp_sync_group g { group { web } track_script { s } }", "if_all_fail: release", "weight", "drops the weight"},
		{instance("track_script { s slow }") + script + "vrrp_script slow { script /bin/slow interval 10 weight 1 }", "interval: 10s", "if_all_fail", "outranked for 10.5 s"},
		{instance("state MASTER\npreempt_delay 300"), "preempt: 0s", "5m", "k.conf:7: preempt_delay"},
		{instance("priority 255\npreempt_delay 300"), "preempt: 0s", "5m", "k.conf:7: preempt_delay"},
		{instance("dont_track_primary"), "web:", "checks", "k.conf:6: dont_track_primary"},
		{instance("") + "virtual_server 192.0.2.10 80 { real_server 192.0.2.21 { HTTP_GET { } } }", "protocol: udp", "off", "k.conf:8: virtual_server with no protocol"},
		{server("real_server 192.0.2.21\nreal_server 192.0.2.22 { weight 1 }\nweight 5"), "192.0.2.21, port: 80, weight: 5", "udp", ""},
		{instance("track_interface { eth1 weight -5 }"), "link: eth1\n        weight: 5", "if_all_fail", ""},
		{instance("track_script { s weight 0 }") + script, "if_all_fail: release", "!", ""},
		{instance("track_script { s weight 0 reverse }") + script, "exec: '! (/bin/ok)'", "nodes", ""},
		{instance("track_script { s }\ntrack_interface { eth1 }") + script, "if_all_fail: release", "nodes", ""},
		{instance("track_script { typo }") + script, "web:", "checks", "k.conf:6: track_script typo"},
		{instance("track_process { p }") + process, "exec: pgrep -x haproxy", "nodes", "vrrp_track_process p"},
		{instance(`notify_fault "/bin/x | tee log"`), "sh -c '/bin/x | tee log' ;;", "on_acquire", "shell syntax"},
		{instance("notify_master /bin/x master"), "- /bin/x\n", "x master", "as a user"},
		{instance("notify_master /bin/x ; reboot"), "- /bin/x\n", "reboot", "seems not to be one"},
		{server("real_server 192.0.2.21"), "masquerade: false", "forward", "NAT forwarding"},
		{server("real_server 192.0.2.21\nsorry_server 127.0.0.1 8080"), "{address: 127.0.0.1, port: 8080, backup: true}", "forward", "listen on the wildcard address"},
		{server("real_server 192.0.2.21\nsorry_server 192.0.2.10"), "backends: [192.0.2.21:80]", "backup", "the balanced port itself"},
		{server("real_server 192.0.2.21 80 { HTTP_GET { url { regex up|ok } } }"), "http: /", "body", "k.conf:9: regex"},
		{"virtual_server 192.0.2.11 80 { lb_kind DR real_server 192.0.2.21 }", "mode: host", "discover", "forwarding by DR"},
		{server("lb_kind TUN\nlb_algo best\nreal_server 192.0.2.21 80"), "scheduler: wlc", "masquerade", "forwarding by TUN"},
		{server("lb_kind DR\nreal_server 192.0.2.21 8080"), "backends: [192.0.2.21:80]", "8080", ""},
		{server("protocol SCTP\nreal_server 192.0.2.21 80"), "web:", "ports", "k.conf:9: protocol SCTP"},
		{server("real_server 127.0.0.1 80"), "web:", "ports", "k.conf:9: real_server 127.0.0.1 80"},
		{server("real_server 192.0.2.10 80"), "web:", "ports", "the balanced port itself"},
		{server("real_server 192.0.2.11 80") + "vrrp_instance b { virtual_ipaddress { 192.0.2.11 } }\nvrrp_sync_group s { group { web b } }", "s:", "ports", "the balanced port itself"},
		{server("protocol UDP\nreal_server 192.0.2.21 53 { TCP_CHECK { } }"), "tcp: 53", "off", ""},
		{server("real_server 192.0.2.21 53 { DNS_CHECK { name example.com } }"), "-q example.com -t SOA", "off", "Install dig"},
		{server("real_server 192.0.2.21 80 { HTTP_GET { url { path /a digest 00 } } }"), "http: /a", "digest", "k.conf:9: digest"},
		{server("real_server 192.0.2.21 80 { TCP_CHECK { } }\nreal_server 192.0.2.22 80"), "interval: 60s", "off", "They differ"},
		{instance("") + "virtual_server 192.0.2.99 80 { real_server 192.0.2.21 80 }", "web:", "ports", "No vrrp_instance has this address"},
		{instance("@a priority 150\n@^a priority 100"), "priority: {a: 50}", "nodes", "lowered by 100"},
		{instance("@a priority 50\n@a nopreempt"), "priority: {a: -50}\n    preempt: 0s", "nodes", "lowered by 100"},
		{instance("@a priority 150\n@b priority 50"), "priority: {a: 150, b: 50}", "nodes", "had 100, and now has 0"},
		{instance("@a unicast_peer { 192.0.2.12 }\n@^a unicast_peer { 192.0.2.11 }"), "peers: [192.0.2.11, 192.0.2.12]", "To do", ""},
		{instance(`notify_master '/bin/test ! -f /a#b' ! it's a comment`), "/bin/test '!' -f '/a#b'", "comment", ""},
		{instance("track_script { p }") + `vrrp_script p { script "/usr/bin/pgrep -f nginx" }`, "exec: exec /usr/bin/pgrep -f nginx", "nodes", ""},
		{server("protocol UDP\nreal_server 192.0.2.21 53 { TCP_CHECK { } }\nreal_server 192.0.2.22 54 { TCP_CHECK { } }"), "tcp: 53", "off", "They differ"},
		{instance("@a interface eth1\n@b interface eth2"), "priority: {a: 100, b: 100}", "interface:", "differ between hosts"},
		{instance("@a notify_master /bin/a\n@b notify_master /bin/b"), "/bin/a", "/bin/b", "It differs in on_acquire"},
		{instance("") + "@a vrrp_instance x { virtual_ipaddress { 192.0.2.1 } }", "x:\n    nodes: [a]", "web:\n    nodes", ""},
	} {
		result, _ := load(t, nil, conf(tt.text))
		yaml, report := string(result.YAML), flatReport(result)
		if _, body, _ := strings.Cut(yaml, "# secret"); !strings.Contains(body, tt.has) || strings.Contains(body, tt.lacks) || !strings.Contains(report, tt.note) {
			t.Errorf("want %q, no %q, and a note %q:\n%s\n%s\n%s", tt.has, tt.lacks, tt.note, tt.text, yaml, Report(result.Notes))
		}
	}
}

func TestNotesAreTrue(t *testing.T) {
	for text, untrue := range map[string]string{
		instance("") + "virtual_server 192.0.2.10 53 dev eth0 { real_server 192.0.2.21 }":         "Not carried over",
		instance("") + "group web {\nvirtual_server 192.0.2.10 80\nreal_server 192.0.2.21 { }\n}": "brace",
		instance("") + "virtual_server 192.0.2.10 80 { weight 5 real_server 192.0.2.21 }":         "Not carried over",
		instance("notify /bin/x") + "global_defs { script_user backup }":                          "root",
		instance("virtual_router_id 9\nsmtp_alert off\nstrict_mode off"):                          "k.conf:7",
	} {
		if result, _ := load(t, nil, conf(text)); strings.Contains(flatReport(result), untrue) {
			t.Errorf("%s\n%s", text, Report(result.Notes))
		}
	}
}

func TestTablesByName(t *testing.T) {
	root := fstest.MapFS{"etc/iproute2/rt_tables": {Data: []byte("# names\n0x10 isp\n")}}
	result, cfg := load(t, root, conf(instance("virtual_rules {\nfrom 10.0.0.0/8 table isp\nfrom 10.0.0.0/8 table other\n}")))
	if g := cfg.Groups[0]; len(g.Rules) != 1 || g.Rules[0].Table != 16 || !strings.Contains(g.OnAcquire[0][2], "table other") {
		t.Errorf("got:\n%s", result.YAML)
	}
}

// Work that grew faster than the file would use up the import's budget.
func TestLongListsFitTheBudget(t *testing.T) {
	for want, text := range map[string]string{
		"backends":   instance("") + "virtual_server 192.0.2.10 80 {\n~SEQ(A, 50) ~SEQ(B, 200) real_server 10.0.${A}.$B 80 { TCP_CHECK { } }\n}",
		"ports":      instance("") + "~SEQ(P, 7000) virtual_server 192.0.2.10 ${P} { real_server 10.0.0.1 }",
		"groups":     vips("~SEQ(A, 1000) 2001:db8::${A}") + "~SEQ(A, 1000) virtual_server 2001:db8::${A} 80 { real_server 2001:db8:1::${A} }",
		"checks":     instance("track_interface {\n~SEQ(A, 9000) e${A}\n}"),
		"on_acquire": "vrrp_sync_group g { group {\n~SEQ(A, 3000) i${A}\n} }\n~SEQ(A, 3000) vrrp_instance i${A} { virtual_ipaddress { 2001:db8::${A} } notify_master /bin/${A} }",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			if result, err := Import(fstest.MapFS{}, config.Key{1}, conf(text)); !strings.Contains(string(result.YAML), want+":") {
				t.Errorf("no %s in the YAML; the error is %v", want, err)
			}
		})
	}
}

func TestBracesInAPassword(t *testing.T) {
	for _, end := range []string{"ab}secret\n}", "ab{secret\n}", "secret}\n}", "{secret\n}", "secret}", "secret }"} {
		result, cfg := load(t, nil, conf("vrrp_instance a {\nauthentication {\nauth_pass "+end+"\npriority 7\nvirtual_ipaddress { 192.0.2.1 }\n}\n"))
		if report := Report(result.Notes); cfg.Groups[0].Priority != 7 || strings.Contains(report, "secret") || strings.Contains(report, "brace") {
			t.Errorf("%q:\n%s\n%s", end, result.YAML, report)
		}
	}
}

func TestTheManualsExample(t *testing.T) {
	page, err := os.ReadFile("../../docs/keepalived.md")
	if err != nil {
		t.Fatal(err)
	}
	block := func(kind string) string {
		_, rest, _ := strings.Cut(string(page), "```"+kind+"\n")
		text, _, _ := strings.Cut(rest, "```")
		return text
	}
	result, _ := load(t, nil, conf(block("text")))
	got := regexp.MustCompile(`(?m)^ *#.*\n|  #.*`).ReplaceAllString(string(result.YAML), "")
	got = strings.Replace(got, config.Key{1}.Base64(), "<output of vipd keygen>", 1)
	if diff := cmp.Diff(block("yaml"), got); diff != "" {
		t.Errorf("(-manual +importer):\n%s", diff)
	}
}

func TestFilesThatOnlyBalanceBecomeOneGroup(t *testing.T) {
	a, b := conf("virtual_server 192.0.2.11 80 { real_server 192.0.2.21 }"), conf("virtual_server 192.0.2.12 80 { real_server 192.0.2.21 }")
	a.Host, b.Host = "a", "b"
	if result, cfg := load(t, nil, a, b); len(cfg.Groups) != 1 || cfg.Groups[0].Mode != config.Host || len(cfg.Groups[0].Ports) != 1 {
		t.Errorf("got:\n%s", result.YAML)
	}
}

func TestOneFileForEachHost(t *testing.T) {
	a := conf(instance("priority 90\nnopreempt\nunicast_peer { 192.0.2.12 }"))
	b := conf(strings.Replace(instance("priority 150\npreempt_delay 5\nunicast_peer { 192.0.2.11 }"), "web", "other_name", 1))
	a.Host, b.Host = "a", "b"
	result, cfg := load(t, nil, a, b)
	for _, want := range []string{"peers: [192.0.2.11, 192.0.2.12]", "priority: {a: 90, b: 150}", "preempt: 5s"} {
		if !strings.Contains(string(result.YAML), want) || len(cfg.Groups) != 1 {
			t.Errorf("want one group and %s:\n%s", want, result.YAML)
		}
	}
}

// The shell must hand a script the arguments that keepalived would have.
func TestScriptArgumentsSurviveTheShell(t *testing.T) {
	_, cfg := load(t, nil, conf(instance(`notify "printf [%s] 'a b' $HOME * \"c#d\" it\\'s 'x;y' u?a=1&b \x41"`)))
	argv := cfg.Groups[0].OnAcquire[0]
	out, err := exec.Command(argv[0], argv[1:]...).Output()
	if want := "[a b][$HOME][*][c#d][it's][x;y][u?a=1&b][A][INSTANCE][web][MASTER][100]"; err != nil || string(out) != want {
		t.Fatalf("%q printed %s (%v), want %s", argv, out, err, want)
	}
}

func TestIncludes(t *testing.T) {
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }
	root := fstest.MapFS{
		"srv/conf.d/a.conf":    file(vips("include vips/{x,y}") + "oddity"),
		"srv/conf.d/.old.conf": file(vips("192.0.2.99")),
		"srv/conf.d/pipe.conf": {Mode: os.ModeNamedPipe},
		"srv/conf.d/vips/x":    file("${NET}.1"),
		"srv/conf.d/vips/y":    file("${NET}.2"),
		"srv/copied.conf":      file(instance("notify_master ${_PWD}/up")),
	}
	result, cfg := load(t, root, conf("$NET=192.0.2\ninclude conf.d/*.conf\nincludea gone\ninclude /etc/keepalived/copied.conf"))
	if got := addressesOf(cfg); got != "192.0.2.1 192.0.2.2 192.0.2.10" || !slices.Contains(cfg.Groups[1].OnAcquire[0], "/srv/up") {
		t.Errorf("got:\n%s", result.YAML)
	}
	for _, want := range []string{"conf.d/a.conf:7: oddity", "k.conf:3: include gone", "not a regular file", "Read from beside"} {
		if report := Report(result.Notes); !strings.Contains(report, want) {
			t.Errorf("no %q in:\n%s", want, report)
		}
	}
}

func TestRefusals(t *testing.T) {
	root := fstest.MapFS{"srv/a": {Data: []byte("include b")}, "srv/b": {Data: []byte("\ninclude a")}}
	doubling := "$V0=xxxxxxxx\n"
	for i := range 30 {
		root[fmt.Sprint("srv/f", i)] = &fstest.MapFile{Data: fmt.Appendf(nil, "include f%d\ninclude f%[1]d", i+1)}
		doubling += fmt.Sprintf("$V%d=${V%d}${V%[2]d}\n", i+1, i)
	}
	for text, want := range map[string]string{
		"": "found no vrrp_instance",
		"vrrp_script s { script " + strings.Repeat("a", 60000) + " }\n" + instance("track_script {\n~SEQ(A, 20000) s\n}"): "expands to too much",

		"include a":                         "b:2: the includes form a loop",
		"include f0":                        "the includes look at more than",
		"$A=${A}\n$A":                       "k.conf:2: variables or includes nest too deeply",
		"$A= \\\nx \\\n$A\n$A":              "k.conf:4: variables or includes nest too deeply",
		doubling + "$V30":                   "nest too deeply",
		"~SEQ(A, 1, 99999999999)":           "k.conf:1: the file expands to too much",
		"~SEQ(A, 1, 0, 5) x":                "the step is 0",
		"~SEQ(A, x) x":                      "not a number",
		strings.Repeat("a {", 100):          "blocks nest too deeply",
		strings.Repeat("a", 100000):         "the line is longer",
		"$H=@h${A} x\n~SEQ(A, 99) $H":       "more than 64 hosts",
		vips("~SEQx(A, 5000) 2001:db8::$A"): "at most 4096 addresses",
	} {
		result, err := Import(root, config.Key{1}, conf(text))
		if err == nil || !strings.Contains(err.Error(), want) || result.YAML != nil {
			t.Errorf("%.60q: got %v, want %s", text, err, want)
		}
	}
	if _, err := ReadFile(strings.NewReader(strings.Repeat("\n", maxFile+1))); err == nil {
		t.Error("an oversized file was read")
	}
}

func FuzzImport(f *testing.F) {
	for _, text := range fixtures(f) {
		f.Add(text, "")
	}
	f.Add(vips("include other"), "~SEQ(A, 3) 192.0.2.$A")
	f.Add(instance("track_process { p }\nnotify \"/bin/x 'a'\" user")+"include *", "vrrp_track_process p { process a b }")
	f.Fuzz(func(t *testing.T, text, other string) {
		result, err := Import(fstest.MapFS{"srv/other": {Data: []byte(other)}}, config.Key{1}, conf(text))
		shown := string(result.YAML) + Report(result.Notes)
		if err != nil {
			// Only size may make the importer's own output invalid.
			if shown += err.Error(); strings.Contains(err.Error(), "vipd would refuse") && !strings.Contains(err.Error(), "limit") {
				t.Fatal(err)
			}
		} else if cfg, err := config.Parse("out.yaml", result.YAML); err != nil {
			t.Fatal(err)
		} else if findsOwnShell(cfg) {
			t.Fatal(cfg.Warnings)
		}
		if strings.ContainsFunc(shown, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Fatalf("a control character in %q", shown)
		}
	})
}

package needs

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"vipd/internal/config"
	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// noSuchAttribute is to today's kernel what IFA_RT_PRIORITY is to one before 4.18.
const noSuchAttribute = 1000

const everything = `groups:
  elsewhere: {addresses: [192.0.2.9], role: other}
  web:
    addresses: [192.0.2.10, "2001:db8::10"]
    mac: auto
    connections: keep
    rules: [{to: 203.0.113.0/24, table: 100}, {to: "2001:db8:1::/64", table: 100}]
  worldwide: {addresses: [10.100.0.10, "2001:db8:100::10"], routed: true}
`

func TestTheKernelIsAskedAndNothingChanges(t *testing.T) {
	h := lab.Single(t)
	h.Configure(lab.Config{Body: everything})
	cfg, err := config.Load(h.ConfigPath)
	if err != nil {
		t.Fatal(err)
	}
	count := func() [2]int {
		links, err := h.Netlink().LinkList()
		if err != nil {
			t.Fatal(err)
		}
		return [2]int{len(links), len(h.Addresses())}
	}
	before := count()
	for name, c := range map[string]struct {
		kernel
		want string
	}{
		"this one":                  {kernel: runningKernel()},
		"an old one that has all":   {kernel: kernel{"3.10.0-1160.el7.x86_64", unix.IFA_RT_PRIORITY}},
		"an old one with no metric": {kernel{"4.9.0-19-amd64", noSuchAttribute}, "Group web needs addresses with a metric"},
	} {
		var lacks []Lack
		if err := h.Do(func() error { lacks = c.lacks(cfg); return nil }); err != nil {
			t.Fatal(err)
		}
		wantOnly(t, name, lacks, c.want)
	}
	if after := count(); after != before {
		t.Errorf("the counts of links and addresses went from %v to %v", before, after)
	}
}

func TestUnitLacks(t *testing.T) {
	const loaded, usual = "LoadState=loaded\n", "SystemCallFilter=read socket write\n"
	for name, c := range map[string]struct{ shown, want string }{
		"systemd 244":       {loaded + usual + "RestartKillSignal=12\n", ""},
		"systemd 239":       {loaded + usual, "systemctl restart vipd is a stop"},
		"another signal":    {loaded + usual + "RestartKillSignal=15\n", "systemctl restart vipd is a stop"},
		"no filter":         {loaded + "RestartKillSignal=12\nSystemCallFilter=~\n", ""},
		"an unknown filter": {loaded + "RestartKillSignal=12\nSystemCallFilter=execve exit socketcall\n", "cannot start"},
		"no unit":           {"LoadState=not-found\nRestartKillSignal=15\n", ""},
	} {
		wantOnly(t, name, unitLacks(c.shown), c.want)
	}
}

// wantOnly wants one lack with that text, or with no text none.
func wantOnly(t *testing.T, name string, lacks []Lack, text string) {
	t.Helper()
	right := len(lacks) == 0
	if text != "" {
		right = len(lacks) == 1 && strings.Contains(lacks[0].Problem, text)
	}
	if !right {
		t.Errorf("%s: got %v, want %q", name, lacks, text)
	}
}

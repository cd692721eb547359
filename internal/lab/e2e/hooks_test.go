package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

// tellingHooks are a group's keys for hooks that each add a line to the host's file "hooks".
func tellingHooks(h *lab.Host) (keys string) {
	for _, hook := range []string{"acquire", "release", "standby"} {
		keys += fmt.Sprintf("    on_%s: 'echo \"%[1]s $VIPD_REASON $VIPD_FROM>$VIPD_TO\" >> %s/hooks'\n", hook, h.Dir)
	}
	return keys
}

// wantHooks waits for the hooks to have written that many lines, and compares them.
func wantHooks(t *testing.T, h *lab.Host, lines ...string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("the hooks of %s to write %q", h, lines), func() bool { return strings.Count(hostFile(h, "hooks"), "\n") >= len(lines) })
	if got, want := hostFile(h, "hooks"), strings.Join(lines, "\n")+"\n"; got != want {
		t.Fatalf("the hooks of %s wrote\n%swant\n%s", h, got, want)
	}
}

func TestHooksHearOfAStandbyARestoredAddressAndBothHosts(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		hosts, vip := l.Hosts("a", "b", "c"), l.Addr(10)
		a, b, c := hosts[0], hosts[1], hosts[2]
		l.Gateway()
		for _, h := range hosts {
			check, turn := switchedCheck(t, h)
			// After a stall of F/3 an address is rightly not put back, and a busy machine stalls for 100 ms.
			h.Configure(lab.Config{Peers: hosts, Failover: 1500 * time.Millisecond, Body: lab.Group("web", vip) + "    priority: {a: 1}\n" + check + tellingHooks(h)})
			if h == c {
				turn(false)
			}
		}
		hosts.Start()
		wantHooks(t, a, "acquire unheld >a")
		wantHooks(t, b, "standby standby >a")
		wantHooks(t, c, "standby unhealthy >a")

		a.Link(0).RemoveAddr(vip)
		wantHooks(t, a, "acquire unheld >a", "acquire restored >a")

		a.Restart()
		waitAgreed(hosts, vip)
		a.MustVipd("drain")
		wantHooks(t, a, "acquire unheld >a", "acquire restored >a", "release drained a>b")
		wantHooks(t, b, "standby standby >a", "acquire drained a>b")
	})
}

func TestARestartPassesAHooksHostsOn(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		hosts, vip := l.Hosts("a", "b"), l.Addr(10)
		a, b := hosts[0], hosts[1]
		group := lab.Group("web", vip) + "    priority: {a: 1}\n"
		a.Configure(lab.Config{Peers: hosts, Body: group})
		b.Configure(lab.Config{Peers: hosts, Body: group +
			fmt.Sprintf("    on_acquire: cd %s; until test -e go; do sleep 0.1; done; echo $VIPD_FROM $VIPD_TO >> hooks\n", b.Dir)})
		hosts.Start()
		waitAgreed(hosts, vip)
		a.MustVipd("drain")
		b.Restart()
		b.WriteFile("go", "")
		wantHooks(t, b, "a b")
	})
}

// The guest's tests run commands as another user, which takes a real root.
func TestAnUnknownUserRunsNothingAndStatusSaysSo(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		h := l.Host("a")
		h.Configure(lab.Config{Body: lab.Group("web", l.Addr(10)) + tellingHooks(h) +
			fmt.Sprintf("    user: ghost\n    checks: [{exec: 'echo check >> %s/hooks', fall: 1}]\n", h.Dir)})
		h.Start()
		h.WaitStatus("both failures", func(s lab.Status) bool {
			return s.Warns("on_acquire", "cannot run as ghost: no such user") && s.Warns("unhealthy", "cannot run as ghost")
		})
		if ran := hostFile(h, "hooks"); ran != "" {
			t.Errorf("commands ran: %q", ran)
		}
	})
}

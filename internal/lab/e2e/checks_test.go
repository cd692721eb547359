package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// checkedPair starts two hosts, of which the first is preferred and takes the
// address back at once. Only the first has the given keys in its group.
func checkedPair(t *testing.T, l *lab.Lab, hosts lab.Hosts, keys string) netip.Addr {
	vip := l.Addr(10)
	l.Gateway()
	group := lab.Group("web", vip) + fmt.Sprintf("    priority: {%s: 1}\n    preempt: 0s\n", hosts[0])
	hosts[0].Configure(lab.Config{Peers: hosts, Body: group + keys})
	hosts[1].Configure(lab.Config{Peers: hosts, Body: group})
	hosts.Start()
	hosts.WaitJoined()
	waitHeldOnlyBy(t, hosts[0], vip)
	return vip
}

// switchedCheck is an exec check that passes until it is turned off.
func switchedCheck(t *testing.T, h *lab.Host) (keys string, turn func(on bool)) {
	path := filepath.Join(h.Dir, "down")
	return fmt.Sprintf("    checks: [{exec: [test, '!', -e, %s], interval: 200ms, timeout: 5s, rise: 1, fall: 1}]\n", path), func(on bool) {
		if !on {
			h.WriteFile("down", "")
		} else if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
}

// The control plane's recipe has http, and the guest's tests have systemd.
func TestEachKindOfCheckMovesTheAddress(t *testing.T) {
	t.Parallel()
	for kind, prepare := range map[string]func(*testing.T, *lab.Host) (keys string, turn func(on bool)){
		"exec": switchedCheck,
		"tcp": func(_ *testing.T, h *lab.Host) (string, func(bool)) {
			target := netip.AddrPortFrom(h.Addr(), 5432).String()
			listener := h.Listen("tcp", target)
			return fmt.Sprintf("    checks: [{tcp: %q, interval: 200ms}]\n", target), func(on bool) {
				if listener.Close(); on {
					listener = h.Listen("tcp", target)
				}
			}
		},
		"link": func(_ *testing.T, h *lab.Host) (string, func(bool)) {
			uplink := h.Plug(h.Lab().Segment())
			return "    checks: [{link: eth1, interval: 200ms}]\n", func(on bool) {
				if on {
					uplink.Heal()
				} else {
					uplink.Unplug()
				}
			}
		},
	} {
		t.Run(kind, func(t *testing.T) {
			lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
				hosts, client := l.Hosts("a", "b"), l.Client()
				keys, turn := prepare(t, hosts[0])
				vip := checkedPair(t, l, hosts, keys)
				stream := client.StreamEvery(vip, gentleRate)
				turn(false)
				waitHeldOnlyBy(t, hosts[1], vip)
				waitWhy(t, hosts[1], "web", "a ", "unhealthy", kind)
				turn(true)
				waitHeldOnlyBy(t, hosts[0], vip)
				stream.WaitServedBy(hosts[0])
				wantNoLoss(t, stream.Stop())
			})
		})
	}
}

func TestUnrulyCheckFailsAndIsEnded(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		hosts := l.Hosts("a", "b")
		h := hosts[0]
		script := filepath.Join(h.Dir, "check")
		become := func(body string) {
			next := h.WriteFile("check.new", "#!/bin/sh\n"+body+"\n")
			if err := os.Chmod(next, 0o700); err != nil {
				t.Fatal(err)
			}
			if err := os.Rename(next, script); err != nil {
				t.Fatal(err)
			}
		}
		become("exit 0")
		const interval = time.Second
		vip := checkedPair(t, l, hosts, fmt.Sprintf("    checks: [{exec: [%s], interval: %v, timeout: 600ms, rise: 1}]\n", script, interval))

		// It hangs, ignores SIGTERM, and has a child that does the same.
		began := time.Now()
		become(fmt.Sprintf("trap '' TERM; sleep 600 & echo $$ $! >> %s/runs; wait", h.Dir))
		waitHeldOnlyBy(t, hosts[1], vip)
		waitWhy(t, hosts[1], "web", "a ", "timed out")
		lab.Eventually(t, "five runs", func() bool { return strings.Count(hostFile(h, "runs"), "\n") >= 5 })
		if took := time.Since(began); took > 8*interval {
			t.Errorf("five runs took %v", took)
		}

		// It passes, but leaves a child behind.
		become(fmt.Sprintf("sleep 600 & echo $! >> %s/runs", h.Dir))
		waitHeldOnlyBy(t, h, vip)

		if err := os.Remove(script); err != nil {
			t.Fatal(err)
		}
		waitHeldOnlyBy(t, hosts[1], vip)
		waitWhy(t, hosts[1], "web", "a ", "unhealthy", "no such file")
		for word := range strings.FieldsSeq(hostFile(h, "runs")) {
			pid, err := strconv.Atoi(word)
			if err != nil {
				t.Fatal(err)
			}
			lab.Eventually(t, "process "+word+" to end", func() bool { return unix.Kill(pid, 0) != nil })
		}
	})
}

func TestIfAllFailHoldsOrReleases(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		hosts, held, released := l.Hosts("a", "b"), l.Addr(100), l.Addr(101)
		l.Gateway()
		var turns []func(bool)
		for _, h := range hosts {
			check, turn := switchedCheck(t, h)
			turns = append(turns, turn)
			h.Configure(lab.Config{Peers: hosts, Body: lab.Group("held", held) + check +
				"  released:\n    if_all_fail: release\n    addresses: " + lab.List(released) + "\n" + check})
		}
		hosts.Start()
		waitAgreed(hosts, held, released)
		observer := l.Observe(held)
		turns[0](false)
		turns[1](false)
		hosts[0].WaitStatus("both groups in trouble", func(s lab.Status) bool {
			return s.Warns("released", "no eligible host") && s.Warns("held", "no healthy host")
		})
		lab.Eventually(t, "the release", func() bool { return len(l.Holders(released)) == 0 })
		hosts[1].Reboot() // with no verdict yet, it must not take the address either
		lab.Consistently(t, 2*time.Second, "nobody to hold it", func() bool { return len(l.Holders(released)) == 0 })
		waitHeldOnlyBy(t, hosts[0], held)
		observer.Lap()

		turns[1](true)
		waitHeldOnlyBy(t, hosts[1], released)
		waitHeldOnlyBy(t, hosts[1], held)
		if holding := observer.Stop(); holding.Gaps > 0 {
			t.Errorf("want the held address always on a host: %v", holding)
		}
	})
}

func TestFlappingHostIsHeldBackForAGrowingTime(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	hosts := l.Hosts("a", "b")
	keys, turn := switchedCheck(t, hosts[0])
	vip := checkedPair(t, l, hosts, keys)
	for _, wait := range []time.Duration{0, 0, 5 * time.Second, 10 * time.Second} {
		turn(false)
		waitHeldOnlyBy(t, hosts[1], vip)
		began := time.Now()
		turn(true)
		if wait > 0 {
			waitWhy(t, hosts[1], "web", "a ", fmt.Sprintf("held back for %v", wait), "flapping")
		}
		waitHeldOnlyBy(t, hosts[0], vip)
		if took := time.Since(began); took < wait {
			t.Errorf("it took the address back after %v, want %v", took, wait)
		}
	}
}

func TestHooksGetTheirValuesFromTheEnvironment(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, addrs := l.Host("a"), l.Addrs(100, 2)
		say := func(what string) string {
			return fmt.Sprintf(`'echo "%s/$VIPD_GROUP/$VIPD_ADDRESSES/$VIPD_NODE/$VIPD_REASON" >> %s/hooks'`, what, h.Dir)
		}
		file := lab.Config{Body: lab.Group("web", addrs...) + fmt.Sprintf("    on_acquire: [%s, 'echo no luck; exit 3', %s]\n    on_release: %s\n",
			say("first"), say("second"), say("release"))}
		var want string
		ran := func(reason string, hooks ...string) {
			t.Helper()
			for _, hook := range hooks {
				want += fmt.Sprintf("%s/web/%s %s/a/%s\n", hook, addrs[0], addrs[1], reason)
			}
			lab.Eventually(t, "the hooks to run", func() bool { return strings.Count(hostFile(h, "hooks"), "\n") >= strings.Count(want, "\n") })
			if got := hostFile(h, "hooks"); got != want {
				t.Fatalf("the hooks wrote\n%swant\n%s", got, want)
			}
		}
		h.Configure(file)
		h.Start()
		ran("unheld", "first", "second")
		h.WaitStatus("the failed command", func(s lab.Status) bool { return s.Warns("web", "on_acquire", "no luck") })
		h.Restart()
		h.MustVipd("drain", "--force")
		ran("drained", "release")
		h.MustVipd("resume")
		ran("unheld", "first", "second")

		h.Configure(lab.Config{Body: "groups: {}"})
		h.MustVipd("reload")
		ran("not-configured", "release")
		h.Configure(file)
		h.MustVipd("reload")
		ran("unheld", "first", "second")
		h.Stop()
		ran("stopping", "release")
	})
}

func TestFailedHookOfARemovedGroupIsForgotten(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h := l.Host("a")
	h.Configure(lab.Config{Body: lab.Group("web", l.Addr(10)) + "    on_acquire: exit 1\n"})
	h.Start()
	h.WaitStatus("the failed command", func(s lab.Status) bool { return s.Warns("on_acquire") })
	h.Configure(lab.Config{Body: "groups: {}"})
	h.MustVipd("reload")
	if warnings := h.Status().Warnings; len(warnings) > 0 {
		t.Errorf("status still warns: %q", warnings)
	}
}

func TestOwnershipFlipsWhileASlowHookRuns(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		hosts, client, vip := l.Hosts("a", "b"), l.Client(), l.Addr(10)
		l.Gateway()
		for _, h := range hosts {
			hook := func(name string) string {
				return fmt.Sprintf("cd %s; echo begin-%s >> hooks; until test -e go; do sleep 0.2; done; echo end-%[2]s >> hooks", h.Dir, name)
			}
			h.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vip) +
				fmt.Sprintf("    on_acquire: %s\n    on_release: %s\n", hook("acquire"), hook("release"))})
		}
		hosts.Start()
		first := waitAgreed(hosts, vip)[vip]
		second := hosts.Without(first)[0]
		stream := client.StreamEvery(vip, gentleRate)
		for _, to := range (lab.Hosts{second, first, second}) {
			first.MustVipd("move", "web", "--to", to.Name)
			stream.WaitServedBy(to)
		}
		wantNoLoss(t, stream.Lap())
		second.Link(0).Unplug()
		stream.WaitServedBy(first)
		wantOutageUnder(t, stream.Stop(), looseFailover)
		waitHeldOnlyBy(t, first, vip)

		for h, turns := range map[*lab.Host]int{first: 5, second: 4} {
			if got := hostFile(h, "hooks"); got != "begin-acquire\n" {
				t.Errorf("while the first hook of %s ran, the hooks wrote %q", h, got)
			}
			h.WriteFile("go", "")
			want := slices.Repeat([]string{"begin-acquire", "end-acquire", "begin-release", "end-release"}, 3)[:2*turns]
			lab.Eventually(t, "the hooks to catch up", func() bool { return len(strings.Fields(hostFile(h, "hooks"))) >= len(want) })
			if got := strings.Fields(hostFile(h, "hooks")); !slices.Equal(got, want) {
				t.Errorf("the hooks of %s ran as %q, want %q", h, got, want)
			}
		}
	})
}

func TestARestartMakesUpForTheHooksThatItCutShort(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, vip := l.Host("a"), l.Addr(10)
		hook := func(name string) string {
			return fmt.Sprintf("cd %s; until test -e go; do sleep 0.1; done; rm go; echo %s $VIPD_ADDRESSES $VIPD_REASON >> hooks", h.Dir, name)
		}
		h.Configure(lab.Config{Body: lab.Group("web", vip) + fmt.Sprintf("    on_acquire: %s\n    on_release: %s\n", hook("acquire"), hook("release"))})
		var want string
		finish := func(name, reason string) {
			t.Helper()
			want += fmt.Sprintln(name, vip, reason)
			h.WriteFile("go", "")
			lab.Eventually(t, "the hook to run", func() bool { return strings.Count(hostFile(h, "hooks"), "\n") >= strings.Count(want, "\n") })
			if got := hostFile(h, "hooks"); got != want {
				t.Fatalf("the hooks wrote\n%swant\n%s", got, want)
			}
		}
		h.Start()
		waitAgreed(lab.Hosts{h}, vip)
		h.Restart()
		finish("acquire", "unheld")

		h.MustVipd("drain", "--force")
		h.Restart()
		finish("release", "drained")

		h.Restart()
		h.WriteFile("go", "")
		lab.Consistently(t, quietPeriod, "no hook to run twice", func() bool { return hostFile(h, "hooks") == want })
	})
}

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

func TestTwentyReloadsApplyOnlyTheDifference(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, client, vip, extra := l.Host("a"), l.Client(), l.Addr(10), l.Addrs(100, 20)
		file := func(n int) lab.Config {
			return lab.Config{Body: lab.Group("web", append(extra[:n:n], vip)...) + fmt.Sprintf(`
				    checks: [{exec: "echo >> %s/checks", interval: 1h}]
				    on_release: echo >> %[1]s/released`, h.Dir)}
		}
		h.Configure(file(0))
		h.Start()
		stream, observer := client.StreamEvery(vip, gentleRate), l.Observe(append(extra[:20:20], vip)...)

		h.Configure(file(1))
		if out := h.MustVipd("reload", "--dry-run"); !hasLineWith(out, "", "web", "adds", extra[0].String()) {
			t.Errorf("a dry run said:\n%s", out)
		}
		time.Sleep(time.Second)
		wantNoChange(t, observer.Lap())
		for n := range 20 {
			h.Configure(file(n + 1))
			if out := h.MustVipd("reload"); !strings.HasSuffix(out, "adds "+extra[n].String()+"\n") {
				t.Errorf("reload %d said:\n%s", n+1, out)
			}
		}
		l.WaitPlacement(extra...)
		for range 20 {
			h.Signal(unix.SIGHUP)
		}
		if out := h.MustVipd("reload"); !strings.Contains(out, "Nothing changed") {
			t.Errorf("a reload of the same file said:\n%s", out)
		}
		if changes := observer.Stop().Changes; len(changes) != 20 || slices.ContainsFunc(changes, func(c lab.Change) bool { return !c.Added }) {
			t.Errorf("want twenty additions and no more: %v", changes)
		}
		wantNoLoss(t, stream.Stop())
		if checks, released := hostFile(h, "checks"), hostFile(h, "released"); checks != "\n" || released != "" {
			t.Errorf("the check ran %d times and on_release %d, want 1 and 0", len(checks), len(released))
		}
	})
}

func TestReloadOfABadFileChangesNothing(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, client, addrs := l.Host("a"), l.Client(), l.Addrs(100, 2)
		good := lab.Config{Body: fmt.Sprintf("groups:\n  web:\n    addresses:\n      - %s\n      - %s\n", addrs[0], addrs[1])}.String()
		h.WriteConfig(good)
		h.Start()
		l.WaitPlacement(addrs...)
		stream, observer := client.StreamEvery(addrs[1], gentleRate), l.Observe(addrs...)
		write := func(text string) func() error {
			return func() error { return os.WriteFile(h.ConfigPath, []byte(text), 0o600) }
		}
		for name, damage := range map[string]func() error{
			"empty":                     write(""),
			"cut off after a key":       write(good[:strings.Index(good, "  web")]),
			"cut off within an address": write(good[:len(good)-2]),
			"mistyped":                  write(good + "    mdoe: spread\n"),
			"missing":                   func() error { return nil },
			"unreadable":                func() error { return os.Mkdir(h.ConfigPath, 0o700) },
			"writable by others":        func() error { return errors.Join(write(good)(), os.Chmod(h.ConfigPath, 0o666)) },
		} {
			if err := errors.Join(os.Remove(h.ConfigPath), damage()); err != nil {
				t.Fatal(err)
			}
			l.Notef("the file is %s", name)
			wantRefusal(t, h.Vipd("reload", "--dry-run"), h.ConfigPath)
			if h.Status().Warns("reload") {
				t.Errorf("%s: a dry run left a warning", name)
			}
			h.Signal(unix.SIGHUP)
			h.WaitStatus("the failed reload", func(s lab.Status) bool { return s.Warns("reload failed") })
			wantRefusal(t, h.Vipd("reload"), h.ConfigPath)
			if err := errors.Join(os.RemoveAll(h.ConfigPath), write(good)()); err != nil {
				t.Fatal(err)
			}
			if out := h.MustVipd("reload"); !strings.Contains(out, "Nothing changed") {
				t.Errorf("%s: going back to the good file said:\n%s", name, out)
			}
		}
		wantNoChange(t, observer.Stop())
		wantNoLoss(t, stream.Stop())
	})
}

func TestAddressThatLeavesTheFileLeavesTheKernel(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h, addrs := l.Host("a"), l.Addrs(100, 4)
		// The lease is too long to be what removes them.
		keep := func(n int) { h.Configure(lab.Config{Lease: 10 * time.Minute, Body: lab.Group("web", addrs[:n]...)}) }
		left := func(n int) {
			t.Helper()
			lab.Eventually(t, fmt.Sprint("the kernel to have ", addrs[:n]), func() bool { return slices.Equal(h.Held(), addrs[:n]) })
		}
		keep(4)
		h.Start()
		left(4)
		observer := l.Observe(addrs[0])

		keep(3)
		h.Signal(unix.SIGHUP)
		left(3)
		keep(2)
		h.Restart()
		left(2)
		h.Kill()
		keep(1)
		h.Start()
		left(1)
		wantNoChange(t, observer.Stop())

		h.Configure(lab.Config{Body: "groups: {}"})
		h.MustVipd("reload")
		left(0)
	})
}

func TestFilesThatDifferLeaveOneHolderAndAreNamed(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		hosts, shared, only := l.Hosts("old-1", "old-2", "new-1"), l.Addr(100), l.Addr(101)
		l.Gateway()
		hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", shared)})
		renamed := lab.Config{Peers: hosts, Body: lab.Group("front", shared, only) + "    mode: spread\n"}
		hosts[2].Configure(renamed)
		observer := l.Observe(shared, only)
		hosts.Start()
		holder := waitAgreed(hosts, shared)[shared]
		waitHeldOnlyBy(t, hosts[2], only)
		hosts[0].WaitStatus("the difference", func(s lab.Status) bool { return s.Warns("new-1", shared.String(), "front", "web") })
		hosts[2].WaitStatus("the difference", func(s lab.Status) bool { return s.Warns("old-1 and old-2", shared.String(), "front", "web") })

		holder.PowerOff()
		l.WaitHolder(shared)
		holder.PowerOn()
		waitAgreed(hosts, shared)
		l.WaitHolder(only)
		if holding := observer.Lap(); holding.Overlaps > 0 {
			t.Errorf("want never two holders: %v", holding)
		}

		hosts.Configure(renamed)
		for _, h := range hosts {
			h.MustVipd("reload")
		}
		for _, h := range hosts {
			h.WaitStatus("no warning", func(s lab.Status) bool { return len(s.Warnings) == 0 })
		}
		wantNoChange(t, observer.Stop())
	})
}

func TestReloadNamesWhatNeedsARestart(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	s := startSite(l, lab.Config{})
	added := l.Addr(100)
	s.holder.Configure(lab.Config{Peers: s.hosts, Cluster: "port: 8000\nname: other", Body: lab.Group("web", s.vip, added)})
	_, later, _ := strings.Cut(s.holder.MustVipd("reload"), "Needs a restart")
	if !strings.Contains(later, "cluster.port") || !strings.Contains(later, "cluster.name") || strings.Contains(later, "web") {
		t.Errorf("what needs a restart is given as %q", later)
	}
	waitHeldOnlyBy(t, s.holder, added)
	lab.Consistently(t, 2*time.Second, "the cluster to stay whole, and the warning to stay", func() bool {
		time.Sleep(200 * time.Millisecond)
		status := s.holder.Status()
		return status.Alive() == 3 && status.Warns("restart", "cluster.port", "cluster.name")
	})

	s.holder.Configure(lab.Config{Peers: s.hosts, Body: lab.Group("web", s.vip)})
	s.holder.MustVipd("reload")
	s.holder.WaitStatus("no warning", func(s lab.Status) bool { return len(s.Warnings) == 0 })
}

func TestKeysRotateWithNoMove(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		fresh := strings.TrimSpace(s.holder.MustVipd("keygen"))
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)
		for _, keys := range []string{"[" + lab.Key + ", " + fresh + "]", "[" + fresh + ", " + lab.Key + "]", fresh} {
			for _, h := range s.hosts {
				h.Configure(lab.Config{Key: keys, Peers: s.hosts, Body: lab.Group("web", s.vip)})
				if out := h.MustVipd("reload"); !strings.Contains(out, "cluster.key") || strings.Contains(out+h.Log(), fresh) {
					t.Errorf("want the change named and the key hidden:\n%s", out)
				}
				time.Sleep(400 * time.Millisecond) // more than a failover
				if status := h.Status(); status.Alive() != 3 || status.Warns("key") {
					t.Errorf("with the keys %s, %s has %s", keys, h, status.JSON)
				}
			}
		}
		// A restarted host knows only the new key, and a host with only the old one stays out.
		s.standbys()[0].Restart()
		s.hosts.WaitJoined()
		late := l.Host("late")
		late.Configure(lab.Config{Peers: s.hosts, Body: "groups: {}"})
		late.Start()
		s.holder.WaitStatus("the old key refused", func(st lab.Status) bool { return st.Warns(late.Addr().String(), "wrong key") })
		wantNoChange(t, observer.Stop())
		wantNoLoss(t, stream.Stop())
	})
}

func TestDaemonRefusesAWritableFileAndWarnsOfAReadableKey(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h, vip := l.Host("a"), netip.MustParseAddr("192.0.2.10")
	h.Configure(lab.Config{Body: lab.Group("web", vip)})
	chmod := func(mode os.FileMode) {
		if err := os.Chmod(h.ConfigPath, mode); err != nil {
			t.Fatal(err)
		}
	}
	for _, mode := range []os.FileMode{0o620, 0o602} {
		chmod(mode)
		wantRefusal(t, h.Launch().Wait(), h.ConfigPath, "chmod")
	}
	chmod(0o644)
	h.Start()
	waitHeldOnlyBy(t, h, vip)
	if status := h.Status(); !status.Warns(h.ConfigPath, "key", "read") {
		t.Errorf("want a warning of the key: %q", status.Warnings)
	}
	chmod(0o600)
	h.MustVipd("reload")
	if warnings := h.Status().Warnings; len(warnings) > 0 {
		t.Errorf("status still warns: %q", warnings)
	}
}

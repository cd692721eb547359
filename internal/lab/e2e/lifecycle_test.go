package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestStopLosesNoPacket(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		stream, observer := s.client.Stream(s.vip), l.Observe(s.vip)

		for holder, rest := s.holder, s.standbys(); len(rest) > 0; rest = rest.Without(holder) {
			holder.Stop()
			if holder.Holds(s.vip) {
				t.Fatalf("%s kept the address after its stop", holder)
			}
			rest[0].WaitStatus("that the host left", func(s lab.Status) bool { return s.Member(holder.Name).State == "left" })
			holder = stream.WaitServedBy(rest...)
		}

		wantNoLoss(t, stream.Stop())
		if holding := observer.Stop(); holding.Moves != 2 || holding.Gaps != 0 {
			t.Errorf("want two moves, and always a holder: %v", holding)
		}
	})
}

func TestRestartOfEachHostMovesNothing(t *testing.T) {
	testRestart(t, func(s *site) {
		for _, h := range s.hosts {
			h.Restart()
			s.hosts.WaitJoined()
		}
	})
}

func TestRestartOfAllHostsAtOnceMovesNothing(t *testing.T) {
	testRestart(t, func(s *site) { s.hosts.Restart() })
}

func testRestart(t *testing.T, restart func(*site)) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		const lease = 5 * time.Second
		s := startSite(l, lab.Config{Lease: lease})
		stream, observer := s.client.Stream(s.vip), l.Observe(s.vip)

		restart(s)
		time.Sleep(lease + 2*time.Second) // an address that nobody adopted is gone by now
		waitAgreed(s.hosts, s.vip)

		wantNoLoss(t, stream.Stop())
		wantNoChange(t, observer.Stop())
	})
}

func TestHostsThatJoinReturnOrRebootMoveNothing(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		founders, newcomer, vips := l.Hosts("a", "b"), l.Host("c"), l.Addrs(100, 12)
		hosts := append(slices.Clone(founders), newcomer)
		hosts.Configure(lab.Config{Peers: founders, Body: lab.Group("web", vips...) + "    mode: spread"})
		founders.Start()
		waitAgreed(founders, vips...)
		observer := l.Observe(vips...)
		staysPut := func() {
			t.Helper()
			waitAgreed(hosts, vips...)
			time.Sleep(2 * time.Second)
			wantNoChange(t, observer.Lap())
		}
		failsOver := func(lost *lab.Host) {
			lab.Eventually(t, "the addresses to leave "+lost.Name, func() bool { return len(lost.Held()) == 0 })
			l.WaitPlacement(vips...)
			observer.Lap()
		}

		newcomer.Start()
		staysPut()

		newcomer.Reboot()
		staysPut()

		founders[0].PowerOff()
		failsOver(founders[0])
		founders[0].PowerOn()
		staysPut()

		founders[1].Cut()
		failsOver(founders[1])
		founders[1].Heal()
		staysPut()
	})
}

func TestHolderRebootsFasterThanItsLossIsNoticed(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		stream, observer := s.client.StreamEvery(s.vip, gentleRate), l.Observe(s.vip)

		s.holder.Reboot()
		stream.WaitServedBy()
		waitAgreed(s.hosts, s.vip)
		time.Sleep(2 * time.Second)

		wantOutageUnder(t, stream.Stop(), looseFailover)
		if holding := observer.Stop(); holding.Moves > 1 || holding.Overlaps > 0 {
			t.Errorf("want at most one move, and never two holders: %v", holding)
		}
	})
}

func TestControlSocketIsForRootOnly(t *testing.T) {
	t.Parallel()
	host := lab.Single(t)
	host.Configure(lab.Config{Body: lab.Group("web", host.Lab().Addr(10))})
	host.Start()
	info, err := os.Stat(host.Socket)
	if err != nil {
		t.Fatal(err)
	}
	if owner := info.Sys().(*syscall.Stat_t).Uid; info.Mode().Perm() != 0o600 || owner != 0 {
		t.Errorf("the socket has mode %v and owner %d", info.Mode(), owner)
	}
}

func TestRunNamesTheMissingCapabilities(t *testing.T) {
	t.Parallel()
	host := lab.Single(t)
	host.Configure(lab.Config{Body: lab.Group("web", host.Lab().Addr(10))})
	// In a user namespace of its own the daemon is an ordinary user that owns the files.
	cmd := exec.Command(lab.Binary(t), host.RunArgs()...)
	user := []syscall.SysProcIDMap{{ContainerID: 1000, HostID: 0, Size: 1}}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: user, GidMappings: user}

	got := host.SpawnCmd(cmd).Wait()
	if got.Code != 1 || !strings.Contains(got.Stderr, "CAP_NET_ADMIN") || !strings.Contains(got.Stderr, "CAP_NET_RAW") {
		t.Errorf("want exit 1 and both capabilities named, got %v", got)
	}
}

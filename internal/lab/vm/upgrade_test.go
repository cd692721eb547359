//go:build vm

package vm

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"vipd/internal/doctor"
)

// changeUnit adds lines to the unit until the test ends.
func changeUnit(t *testing.T, lines string) {
	const folder = "/run/systemd/system/vipd.service.d"
	if err := os.MkdirAll(folder, 0o755); err != nil {
		t.Fatal(err)
	}
	writeFile(t, folder+"/test.conf", "[Service]\n"+lines)
	sh(t, "systemctl daemon-reload")
	t.Cleanup(func() { sh(t, "rm -r "+folder+"; systemctl daemon-reload") })
}

// actAsSystemd239 gives each setting that systemd 239 ignores the value that it then has in effect.
func actAsSystemd239(t *testing.T) {
	changeUnit(t, `RestartKillSignal=SIGTERM
TimeoutAbortSec=90s
OOMPolicy=continue
ProtectKernelLogs=no
ProtectClock=no
RestrictSUIDSGID=no
`)
}

// test.sh builds the first release's packages in first/ for the test of this name.
// dpkg has no terminal, so the upgrade also fails if a change to the sample file makes it ask.
func TestVMPackageFirstRelease(t *testing.T) {
	s := newStory(t, format{upgrade: "dpkg -i new/*.deb", oldSystemd: true})
	sh(t, "dpkg -i first/*.deb")
	runSteps(t, []step{
		{"edit and enable", s.bringsTheAddressesUp},
		{"upgrade on an old systemd", s.upgrades},
		{"advice for an old systemd", advisesForAnOldSystemd},
		{"checks see other users' processes", checksSeeOtherUsersProcesses},
		{"policy-rc.d forbids restart and stop", s.obeysPolicy},
	})
}

func advisesForAnOldSystemd(t *testing.T) {
	if out := sh(t, checkStart); strings.Contains(out, "warning") {
		t.Errorf("with the unit as shipped, check said:\n%s", out)
	}
	t.Run("239", func(t *testing.T) {
		const restart = "systemctl kill --kill-who=main --signal=USR2 vipd"
		actAsSystemd239(t)
		wantContains(t, findings(t, doctor.Systemd), "warning", "systemctl restart vipd is a stop", restart)
	})
	t.Run("238", func(t *testing.T) {
		changeUnit(t, "SystemCallFilter=\nSystemCallFilter=@group-of-a-later-systemd\n")
		wantContains(t, sh(t, checkStart), "the service cannot start")
	})
}

// The group gets its address only if each tool names the process. That is nobody's, has a
// path of its own, and is the only owner of a listening socket.
func checksSeeOtherUsersProcesses(t *testing.T) {
	const nobody = 65534
	sh(t, "cp /bin/sleep /usr/local/bin/other")
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 7100})
	if err != nil {
		t.Fatal(err)
	}
	socket, err := listener.File()
	if err != nil {
		t.Fatal(err)
	}
	other := exec.Command("/usr/local/bin/other", "infinity")
	other.ExtraFiles = []*os.File{socket}
	other.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if err := errors.Join(other.Start(), socket.Close(), listener.Close()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_, _ = other.Process.Kill(), other.Wait() // it can end in no other way
		sh(t, "rm /usr/local/bin/other /etc/vipd.d/other.yaml")
	})

	var checks strings.Builder
	for _, tool := range []string{
		"ss -Hltnp sport = :7100",
		"netstat -ltnp | grep :7100",
		"lsof -t -i tcp:7100",
		"fuser -n tcp 7100",
		"pidof /usr/local/bin/other",
	} {
		fmt.Fprintf(&checks, "      - {exec: '%s | grep -w %d', timeout: 60s, interval: 1h, rise: 1}\n", tool, other.Process.Pid)
	}
	fmt.Fprintf(&checks, "      - {exec: '%s >/run/favours', timeout: 60s, interval: 1h, rise: 1}\n", showFavours("self"))
	writeFile(t, "/etc/vipd.d/other.yaml", "groups:\n  other:\n    addresses: [192.0.2.9]\n    if_all_fail: release\n    checks:\n"+checks.String())
	sh(t, "systemctl reload vipd")
	defer func() {
		if t.Failed() {
			t.Log(sh(t, "vipd why other || true"))
		}
	}()
	sh(t, "ip netns exec client ping -c 1 -w 90 192.0.2.9")
	onlyTheDaemonIsFavoured(t)
}

// showFavours is a command that prints what a process has of the daemon's favours.
func showFavours(pid string) string {
	return fmt.Sprintf("(cd /proc/%s; cat stat oom_score_adj status limits)", pid)
}

func onlyTheDaemonIsFavoured(t *testing.T) {
	type favours struct {
		nice, oomScore, niceLimit string
		locked, mayLock           bool
	}
	parse := func(text string) favours {
		after := func(name string) string {
			_, rest, _ := strings.Cut(text, name)
			return strings.Fields(rest)[0]
		}
		capabilities, _ := strconv.ParseUint(after("CapPrm:"), 16, 64)
		return favours{
			nice: strings.Fields(text)[18], oomScore: after("\n"), niceLimit: after("Max nice priority"),
			locked: after("VmLck:") != "0", mayLock: capabilities&(1<<unix.CAP_IPC_LOCK) != 0,
		}
	}
	if got := parse(sh(t, "cat /run/favours")); got != (favours{"0", "0", "0", false, false}) {
		t.Errorf("a check has %+v", got)
	}
	waitFor(t, "the daemon has its favours", func() bool {
		return parse(sh(t, showFavours(strconv.Itoa(mainPID(t))))) == favours{"-10", "-900", "0", true, true}
	})
}

func (s story) obeysPolicy(t *testing.T) {
	sh(t, `printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d`)
	t.Cleanup(func() { sh(t, "rm /usr/sbin/policy-rc.d") })
	daemon := mainPID(t)
	wantContains(t, sh(t, s.upgrade), "policy-rc.d forbids a restart")
	wantContains(t, sh(t, "dpkg --remove vipd"), "policy-rc.d forbids a stop")
	if mainPID(t) != daemon || held(t, guest) != len(vips) || rules(t) == "" {
		t.Error("the daemon, its addresses or its rules are gone")
	}
	// The message names this command, which must work though the unit's file is gone.
	wantHandover(t, func() { sh(t, "systemctl stop vipd") })
}

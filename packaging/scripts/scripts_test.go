// Package scripts tests the packages' scripts against a stand-in for systemd.
// The tests in the guest run them under the real one.
package scripts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// system is a host on which systemd says that vipd is running.
type system struct {
	*lab.Host
	t   *testing.T
	pkg string // whose scripts run
}

func newSystem(t *testing.T) system {
	t.Parallel()
	s := system{lab.Single(t), t, "vipd"}
	s.Configure(lab.Config{Body: lab.Group("web", s.Lab().Addr(10))})
	s.program("systemctl", `echo "systemctl $*" >>"$DIR/calls"
		case "$1 $2" in
		"--quiet is-active") [ -z "$STOPPED" ] ;;
		"show --property=ExecStart") echo "{ path=vipd ; argv[]=vipd run --config `+s.ConfigPath+` ; ignore_errors=no }" ;;
		"show --property=RestartKillSignal") [ -n "$BEFORE_244" ] || echo 12 ;;
		"show --property=MainPID") if grep -q USR2 "$DIR/calls"; then echo 0; else echo 4321; fi ;;
		esac`)
	s.program("systemd-detect-virt", `[ -n "$CHROOT" ]`)
	s.program("vipd", `echo "vipd $1" >>"$DIR/calls"; [ "$1" = remove-rules ] || exec "`+lab.Binary(t)+`" "$@"`)
	s.WriteFile("run/systemd/system/unit", "")
	s.WriteFile("var/lib/vipd/state.json", "{}")
	s.Env = append(s.Env, "DIR="+s.Dir, "PATH="+s.Dir+"/bin:"+os.Getenv("PATH"))
	return s
}

func (s system) program(name, text string) {
	s.chmod(s.WriteFile("bin/"+name, "#!/bin/sh\n"+text+"\n"), 0o755)
}

func (s system) chmod(path string, mode os.FileMode) {
	if err := os.Chmod(path, mode); err != nil {
		s.t.Fatal(err)
	}
}

// run runs a script with its paths moved into the host's folder, and returns
// the programs that it called and what it said.
func (s system) run(script string, args ...string) (calls, said string) {
	s.t.Helper()
	text, err := os.ReadFile(script + ".sh")
	if err != nil {
		s.t.Fatal(err)
	}
	moved := strings.NewReplacer("\npackage=vipd ", "\npackage="+s.pkg+" ",
		"/usr/bin/", s.Dir+"/bin/", "/usr/sbin/", s.Dir+"/bin/",
		"/run/", s.Dir+"/run/", "/var/", s.Dir+"/var/", "/etc/", s.Dir+"/etc/")
	log := s.WriteFile("calls", "")
	result := s.Run("sh", append([]string{s.WriteFile("script", moved.Replace(string(text)))}, args...)...)
	if text, err = os.ReadFile(log); err != nil || result.Code != 0 {
		s.t.Fatalf("%s %v: %v, %v", script, args, result, err)
	}
	return string(text), result.Stdout + result.Stderr
}

func exists(parts ...string) bool {
	_, err := os.Stat(filepath.Join(parts...))
	return err == nil
}

func TestUpgradeRestartsOnlyWhatWouldStart(t *testing.T) {
	s := newSystem(t)
	if calls, said := s.run("postinstall", "configure", "1.0.0"); !strings.Contains(calls, "try-restart") || said != "" || len(s.Held()) > 0 {
		t.Errorf("with a good file it took %v, called\n%sand said\n%s", s.Held(), calls, said)
	}
	s.chmod(s.ConfigPath, 0o644)
	if calls, said := s.run("postinstall", "2"); !strings.Contains(calls, "try-restart") || strings.Contains(calls, "vipd run") || strings.Count(said, "others can read") != 1 {
		t.Errorf("want one warning, a restart and no daemon of its own; it called\n%sand said\n%s", calls, said)
	}
	refuses := func(why string) {
		t.Helper()
		if calls, said := s.run("postinstall", "2"); strings.Contains(calls, "restart") || !strings.Contains(said, why) || !strings.Contains(said, "keeps running") {
			t.Errorf("want a refusal for %q; it called\n%sand said\n%s", why, calls, said)
		}
	}
	s.chmod(s.ConfigPath, 0o660)
	refuses("others can write")
	s.chmod(s.ConfigPath, 0o600)
	s.Configure(lab.Config{Body: lab.Group("web", s.Lab().Addr(10)) + "    ports: [{port: 80, scheduler: nosuch}]\n"})
	refuses("nosuch")
	s.WriteConfig("no_such_key: 1\n")
	refuses("no_such_key")
}

func TestOnlyRemovalStopsAndOnlyPurgeForgets(t *testing.T) {
	s := newSystem(t)
	for _, script := range []string{"preremove", "postremove"} {
		for _, upgrade := range []string{"upgrade", "failed-upgrade", "1"} {
			if calls, _ := s.run(script, upgrade); calls != "" {
				t.Errorf("%s %s called\n%s", script, upgrade, calls)
			}
		}
	}
	if calls, _ := s.run("preremove", "remove"); !strings.HasPrefix(calls, "systemctl stop vipd.service\nvipd remove-rules\n") || !strings.Contains(calls, "disable") {
		t.Errorf("removal called\n%s", calls)
	}
	if s.run("postremove", "remove"); !exists(s.Dir, "var/lib/vipd") {
		t.Error("the state is gone before a purge")
	}
	if s.run("postremove", "purge"); exists(s.Dir, "var/lib/vipd") {
		t.Error("a purge left the state")
	}
}

func TestTheCompanionsUpgradeRestartsOnlyTheCompanion(t *testing.T) {
	s := newSystem(t)
	s.pkg = "vipd-kube"
	if calls, said := s.run("postinstall", "2"); !strings.Contains(calls, "try-restart vipd-kube.service") || strings.Contains(calls, "vipd.service") || said != "" {
		t.Errorf("with a good file it called\n%sand said\n%s", calls, said)
	}
	s.WriteConfig("no_such_key: 1\n")
	if calls, said := s.run("postinstall", "2"); strings.Contains(calls, "restart") || !strings.Contains(said, "the old vipd-kube keeps running") {
		t.Errorf("with a bad file it called\n%sand said\n%s", calls, said)
	}
}

func TestTheCompanionsRemovalLeavesTheDaemonAlone(t *testing.T) {
	s := newSystem(t)
	s.pkg = "vipd-kube"
	const want = "systemctl stop vipd-kube.service\nsystemctl reset-failed vipd-kube.service\n" +
		"systemctl --quiet --no-reload disable vipd-kube.service\n"
	if calls, _ := s.run("preremove", "remove"); calls != want {
		t.Errorf("removal called\n%s", calls)
	}
	for _, purge := range []string{"purge", "0"} {
		if s.run("postremove", purge); !exists(s.Dir, "var/lib/vipd/state.json") {
			t.Errorf("postremove %s took the daemon's state", purge)
		}
	}
}

func TestAChrootLeavesTheRunningSystemAlone(t *testing.T) {
	s := newSystem(t)
	s.Env = append(s.Env, "CHROOT=1")
	installed, _ := s.run("postinstall", "configure")
	removed, _ := s.run("preremove", "remove")
	if calls := installed + removed; calls != "systemctl --quiet --no-reload disable vipd.service\n" {
		t.Errorf("the scripts called\n%s", calls)
	}
}

func TestAnotherRootLeavesTheRunningSystemAlone(t *testing.T) {
	s := newSystem(t)
	root := s.Dir + "/image"
	state := s.WriteFile("image"+s.Dir+"/var/lib/vipd/state.json", "{}")
	s.Env = append(s.Env, "DPKG_ROOT="+root)
	installed, _ := s.run("postinstall", "configure")
	removed, _ := s.run("preremove", "remove")
	purged, _ := s.run("postremove", "purge")
	if calls := installed + removed + purged; calls != "systemctl --root="+root+" --quiet --no-reload disable vipd.service\n" {
		t.Errorf("the scripts called\n%s", calls)
	}
	if exists(state) || !exists(s.Dir, "var/lib/vipd/state.json") {
		t.Error("the purge should take the image's state, and only that")
	}
}

// Such a systemd prints nothing for a property that it does not know.
func TestBeforeSystemd244AnUpgradeSendsTheSignalItself(t *testing.T) {
	s := newSystem(t)
	s.Env = append(s.Env, "BEFORE_244=1")
	const signal = "systemctl kill --kill-who=main --signal=USR2 vipd"
	for _, upgrade := range []string{"configure", "2"} {
		calls, said := s.run("postinstall", upgrade)
		if !strings.Contains(calls, signal) || !strings.HasSuffix(calls, "systemctl start vipd.service\n") || strings.Contains(calls, "restart") || said != "" {
			t.Errorf("postinstall %s called\n%sand said\n%s", upgrade, calls, said)
		}
	}
	s.pkg = "vipd-bgp"
	if calls, _ := s.run("postinstall", "2"); !strings.Contains(calls, signal+"-bgp.service") || strings.Contains(calls, "vipd.service") || strings.Contains(calls, "restart") {
		t.Errorf("the speaker's upgrade called\n%s", calls)
	}
	s.pkg = "vipd-kube" // which SIGUSR2 would not end
	if calls, _ := s.run("postinstall", "2"); !strings.Contains(calls, "try-restart") || strings.Contains(calls, "USR2") {
		t.Errorf("the companion's upgrade called\n%s", calls)
	}
	s.pkg = "vipd"
	s.WriteConfig("no_such_key: 1\n")
	if calls, said := s.run("postinstall", "2"); strings.Contains(calls, "USR2") || !strings.Contains(said, signal) {
		t.Errorf("with a bad file it called\n%sand said\n%s", calls, said)
	}
}

func TestOnlyTheDebsObeyPolicyRcD(t *testing.T) {
	s := newSystem(t)
	for _, s.pkg = range []string{"vipd", "vipd-kube"} {
		for _, status := range []string{"0", "101", "104", "1"} {
			s.program("policy-rc.d", `echo "policy $*" >>"$DIR/calls"; exit `+status)
			for _, c := range []struct {
				script, arg, action string
				deb                 bool
			}{
				{"postinstall", "configure", "restart", true},
				{"preremove", "remove", "stop", true},
				{"postinstall", "2", "restart", false},
				{"preremove", "0", "stop", false},
			} {
				calls, said := s.run(c.script, c.arg)
				forbidden := c.deb && status == "101"
				asked := strings.Contains(calls, "policy "+s.pkg+".service "+c.action+"\n")
				acted := strings.Contains(calls, c.action+" "+s.pkg+".service\n") || strings.Contains(calls, "remove-rules")
				told := strings.Contains(said, "policy-rc.d forbids a "+c.action)
				if asked != c.deb || acted == forbidden || told != forbidden {
					t.Errorf("with status %s, %s's %s %s called\n%sand said\n%s", status, s.pkg, c.script, c.arg, calls, said)
				}
			}
		}
	}
}

func TestSystemdForgetsOnlyAUnitThatHasStopped(t *testing.T) {
	s := newSystem(t)
	if calls, _ := s.run("postremove", "remove"); strings.Contains(calls, "daemon-reload") {
		t.Errorf("beside a running daemon it called\n%s", calls)
	}
	s.Env = append(s.Env, "STOPPED=1")
	if calls, _ := s.run("postremove", "remove"); !strings.Contains(calls, "daemon-reload") {
		t.Errorf("after a stop it called\n%s", calls)
	}
}

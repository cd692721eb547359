package keepalived

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"vipd/internal/config"
)

// run returns what commands print, with these variables set.
func run(t *testing.T, commands []config.Command, env ...string) string {
	t.Helper()
	var printed []byte
	for _, argv := range commands {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Env = append(os.Environ(), env...)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%q: %v: %s", argv, err, out)
		}
		printed = append(printed, out...)
	}
	return strings.Join(strings.Fields(string(printed)), " ")
}

func TestEachNotifyScriptRunsForItsCause(t *testing.T) {
	const told = " INSTANCE web "
	_, cfg := load(t, nil, conf(instance(`@a priority 150
		@b priority 90
		notify_master "echo master"
		notify_backup "echo backup; true # a comment"
		notify_fault "echo 'fault)'"
		notify_stop "[[ -d / ]] && echo stop"
		notify_deleted "echo deleted"
		notify_master_rx_lower_pri "echo rival"
		notify "true && echo"`)))
	g := cfg.Groups[0]
	hooks := map[string][]config.Command{"acquire": g.OnAcquire, "release": g.OnRelease, "standby": g.OnStandby}
	for _, tt := range []struct{ hook, reasons, want string }{
		{"acquire", "unheld holder-lost preempt", "master" + told + "MASTER"},
		{"acquire", "conflict", "master rival" + told + "MASTER"},
		{"release", "preempt outranked drained move conflict", "backup" + told + "BACKUP"},
		{"release", "unhealthy link-down disconnected no-such-link no-link-on-subnet cannot-add", "fault)" + told + "FAULT"},
		{"release", "stopping", "stop" + told + "STOP"},
		{"release", "not-configured", "deleted" + told + "DELETED"},
		{"standby", "standby drained", "backup" + told + "BACKUP"},
		{"standby", "unhealthy link-down", "fault)" + told + "FAULT"},
	} {
		for reason := range strings.FieldsSeq(tt.reasons) {
			for host, priority := range map[string]string{"a": " 150", "b": " 90"} {
				if got := run(t, hooks[tt.hook], "VIPD_REASON="+reason, "VIPD_NODE="+host); got != tt.want+priority {
					t.Errorf("%s for %s on %s: got %q, want %q", tt.hook, reason, host, got, tt.want+priority)
				}
			}
		}
	}
}

func TestNotifyBackupStandsInForAFaultButNotForAStop(t *testing.T) {
	_, cfg := load(t, nil, conf(instance(`notify_backup "echo backup"`)))
	for reason, want := range map[string]string{"unhealthy": "backup", "preempt": "backup", "stopping": ""} {
		if got := run(t, cfg.Groups[0].OnRelease, "VIPD_REASON="+reason); got != want {
			t.Errorf("%s: got %q, want %q", reason, got, want)
		}
	}
}

func TestAScriptWithNoShebangGetsTheShellThatItNeeds(t *testing.T) {
	path := filepath.Join(t.TempDir(), "script")
	for text, shell := range map[string]string{`echo "$1"`: "sh", `[[ -d / ]] && echo "$1"`: "bash"} {
		if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
		root := fstest.MapFS{path[1:]: {Data: []byte(text), Mode: 0o700}}
		result, cfg := load(t, root, conf(instance(`notify_master "`+path+` ran"`)))
		if got := run(t, cfg.Groups[0].OnAcquire); got != "ran" || !strings.Contains(flatReport(result), "vipd runs it with "+shell+".") {
			t.Errorf("%s printed %q:\n%s", text, got, Report(result.Notes))
		}
	}
}

func TestWhatTheUnitForbidsHasANote(t *testing.T) {
	for text, want := range map[string]string{
		"mount /dev/drbd0 /srv":              "systemd-run --wait",
		"/sbin/modprobe dummy":               "systemd-run --wait",
		"echo 1 >/etc/role":                  "ReadWritePaths=",
		"ln -sf /srv/a.conf /etc/nginx/a":    "ReadWritePaths=",
		"sudo -u postgres pg_ctl promote":    "delete the sudo",
		"nohup /opt/agent &":                 "Make that process a unit",
		"# mount it\ncp /etc/hosts /run/x":   "",
		"systemctl start nginx >/dev/null\n": "",
	} {
		root := fstest.MapFS{"opt/up": {Data: []byte("#!/bin/sh\n" + text), Mode: 0o700}}
		result, _ := load(t, root, conf(instance("notify_master /opt/up")))
		if report := flatReport(result); !strings.Contains(report, want) || strings.Contains(report, "sandbox") != (want != "") {
			t.Errorf("%q: want %q in:\n%s", text, want, Report(result.Notes))
		}
	}
}

func TestScriptUsers(t *testing.T) {
	const tracked = "track_script { s }\n}\nvrrp_script s {\nscript /bin/ok\n"
	withDefault := fstest.MapFS{"etc/passwd": {Data: []byte("root:x:0:0::/:\nkeepalived_script:x:9:9::/:\n")}}
	withBackup := fstest.MapFS{"etc/passwd": {Data: []byte("backup:x:34:34::/:\n")}}
	for _, tt := range []struct {
		root               fstest.MapFS
		text, hooks, check string
	}{
		{nil, instance("notify /bin/x\n" + tracked), "", ""},
		{withDefault, instance("notify /bin/x\n" + tracked), "keepalived_script", "keepalived_script"},
		{withDefault, instance("notify /bin/x root\n"+tracked) + "global_defs { script_user app staff }", "", "app:staff"},
		{nil, instance("notify /bin/x app\n" + tracked), "app", "root"},
		{nil, instance("notify /bin/x app\nnotify_stop /bin/y db\n" + tracked + "user db"), "", "db"},
		{nil, instance("notify /bin/x\n"+tracked) + "global_defs { script_user backup }", "backup", "backup"},
		{nil, instance("notify /bin/x backup\n" + tracked + "user backup"), "", "backup"},
		{withBackup, instance("notify /bin/x backup backup\n" + tracked), "backup:backup", "root"},
		{withBackup, instance("notify /bin/x backup a/b\n" + tracked + "user a/b"), "nobody", "nobody"},
		{nil, instance("notify /bin/x\n"+tracked) + "global_defs { script_user a/b }", "nobody", "nobody"},
	} {
		result, cfg := load(t, tt.root, conf(tt.text))
		if g := cfg.Groups[0]; g.User.String() != tt.hooks || g.Checks[0].User.String() != tt.check {
			t.Errorf("want hooks by %q and the check by %q:\n%s", tt.hooks, tt.check, result.YAML)
		}
	}
}

//go:build tools

package e2e

import (
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

// answer sends a request as another program would, and reads until the daemon hangs up.
func answer(conn net.Conn, request string) string {
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	_, _ = io.WriteString(conn, request) // the daemon may hang up first
	text, _ := io.ReadAll(conn)
	return string(text)
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if got := info.Mode().Perm(); got != want {
		t.Errorf("%s has mode %04o, want %04o", path, got, want)
	}
}

func TestMembersReadAndDoNothingElse(t *testing.T) {
	l, hosts := newLab(t, "a")
	h := hosts[0]
	h.Configure(file(l, nil, readers, ""))
	startLikeTheUnit(h, 0o022)
	h.WaitStatus("the holder", func(s lab.Status) bool { return s.Holder(l.Addr(10)) == "a" })
	for _, u := range []user{byPrimary, bySupplementary} {
		for _, line := range []string{"status", "status web --json", "why web"} {
			u.want(t, h, line, 0, l.Addr(10).String())
		}
		u.want(t, h, "events", 0, "")
		u.want(t, h, "events --since 1h --json", 0, "started")
		for _, line := range []string{"reload", "reload --dry-run", "drain --force", "resume", "move web --to a", "rebalance"} {
			u.want(t, h, line, 1, "may only read")
		}
	}
	byPrimary.want(t, h, "drain --json", 1, `"kind":"refused"`)
	byPrimary.want(t, h, "check", 1, "sudo")
	byPrimary.want(t, h, "doctor", 1, "sudo")
	for _, command := range []string{"kubernetes", "bgp", "a-later-one", "STATUS", ""} {
		if got := answer(byPrimary.dial(t, h, 1)[0], fmt.Sprintf(`{"command":%q}`, command)); !strings.Contains(got, `"refused":true`) {
			t.Errorf("the command %q got %s", command, got)
		}
	}
	if s := h.Status(); s.Member("a").Drained || len(s.Warnings) > 0 || !h.Holds(l.Addr(10)) {
		t.Errorf("after the refusals: %s", s.JSON)
	}

	outsider.want(t, h, "status", 1, "only root may use")
	must(t, os.Chmod(h.Socket, 0o666))
	outsider.want(t, h, "status", 1, "not in control.group")
}

func TestMembersReachASocketInFoldersThatTheDaemonMakes(t *testing.T) {
	for _, umask := range []int{0, 0o077} {
		t.Run(fmt.Sprintf("umask %03o", umask), func(t *testing.T) {
			l, hosts := newLab(t, "a")
			h := hosts[0]
			h.Socket = filepath.Join(h.Dir, "new", "folder", "vipd.sock")
			use := func(group any) { h.Configure(file(l, nil, group, "")); h.MustVipd("reload") }
			h.Configure(file(l, nil, "none", ""))
			startLikeTheUnit(h, umask)
			byPrimary.want(t, h, "status", 1, "only root may use")
			use(readers)
			byPrimary.want(t, h, "status", 0, "web")
			wantMode(t, h.Socket, 0o660)
			h.Restart()
			h.Status()
			byPrimary.want(t, h, "status", 0, "web")
			use("none")
			wantMode(t, h.Socket, 0o600)
			wantMode(t, filepath.Dir(h.Socket), 0o700)

			// A folder with other files in it is not the daemon's to open.
			must(t, os.WriteFile(filepath.Join(h.Dir, "new", "private"), nil, 0o644))
			use(readers)
			wantMode(t, filepath.Join(h.Dir, "new"), 0o700)
			if s := h.Status(); !s.Warns("may not enter", filepath.Join(h.Dir, "new")) {
				t.Errorf("status warns of %q", s.Warnings)
			}
		})
	}
}

func TestAReloadChangesWhoMayFollow(t *testing.T) {
	l, hosts := newLab(t, "a")
	h := hosts[0]
	use := func(group any) { h.Configure(file(l, nil, group, "")); h.MustVipd("reload") }
	h.Configure(file(l, nil, readers, ""))
	startLikeTheUnit(h, 0o022)
	inBoth := user{Uid: 54103, Gid: readers, Groups: []uint32{others}}
	stays := inBoth.spawn(t, h, "events --follow --since 1h")
	goes := byPrimary.spawn(t, h, "events --follow --since 1h")
	watch := byPrimary.spawn(t, h, "status --watch --json")
	shows := func(p *lab.Process, words string) {
		t.Helper()
		lab.Eventually(t, fmt.Sprintf("%s to show %q", p, words), func() bool { return strings.Contains(p.Stdout()+p.Stderr(), words) })
	}
	use(readers)
	shows(stays, "nothing changes")
	shows(goes, "nothing changes")
	shows(watch, "web")
	following, silent := byPrimary.dial(t, h, 1)[0], byPrimary.dial(t, h, 1)[0]
	_, err := io.WriteString(following, `{"command":"events","follow":true}`)
	must(t, err)

	use(others)
	h.MustVipd("rebalance")
	shows(stays, "vipd rebalance")
	shows(watch, `"kind":"refused"`)
	for _, got := range []string{answer(following, ""), answer(silent, `{"command":"status"}`)} {
		if !strings.Contains(got, `"refused":true`) {
			t.Errorf("a connection from before the reload got %s", got)
		}
	}
	if strings.Contains(goes.Stdout(), "rebalance") || stays.Stderr() != "" {
		t.Errorf("the follower that lost the right got %q, and the one that kept it %q", goes.Stdout(), stays.Stderr())
	}
	outsider.want(t, h, "status", 0, "web")
}

func TestAnUnknownGroupIsAProblemUntilItExists(t *testing.T) {
	l, hosts := newLab(t, "a")
	h := hosts[0]
	// This getent stands for a directory such as LDAP, which may also hang.
	entry := filepath.Join(h.Dir, "entry")
	script := fmt.Sprintf("#!/bin/sh\n[ \"$2\" != slow ] || exec sleep 60\nexec cat %s\n", entry)
	if r := h.Run("sh", "-c", `printf %s "$1" >"$2" && chmod +x "$2"`, "sh", script, filepath.Join(h.Dir, "getent")); r.Code != 0 {
		t.Fatal(r)
	}
	h.Env = append(h.Env, "PATH="+h.Dir+":"+os.Getenv("PATH"))
	h.Configure(lab.Config{Body: lab.Recipe(t, "recipes.md", "Monitoring without root") + lab.Group("web", l.Addr(10))})
	startLikeTheUnit(h, 0o022)
	h.WaitStatus("the unknown group", func(s lab.Status) bool {
		return s.Warns("vipd-read", "no such group") && strings.Contains(s.JSON, "control-not-shared")
	})
	byPrimary.want(t, h, "status", 1, "only root may use")

	must(t, os.WriteFile(entry, fmt.Appendf(nil, "vipd-read:x:%d:\n", readers), 0o644))
	h.WaitStatus("no warning", func(s lab.Status) bool { return len(s.Warnings) == 0 })
	byPrimary.want(t, h, "status", 0, "web")

	h.Configure(file(l, nil, "slow", ""))
	h.MustVipd("reload")
	byPrimary.want(t, h, "status", 1, "only root may use")
	if s := h.Status(); !s.Warns("slow") || !h.Holds(l.Addr(10)) {
		t.Errorf("while the directory hangs: %s", s.JSON)
	}
	h.Stop()
}

func TestMembersCannotLockRootOut(t *testing.T) {
	l, hosts := newLab(t, "a")
	h := hosts[0]
	h.Configure(file(l, nil, readers, ""))
	startLikeTheUnit(h, 0o022)
	large := `{"command":"status","target":"` + strings.Repeat("x", 1<<20) + `"}`
	if got := answer(byPrimary.dial(t, h, 1)[0], large); !strings.Contains(got, "read the request") {
		t.Errorf("a large request got %.200s", got)
	}

	// The last client's place may come free only after the followers have taken the others.
	var followers []net.Conn
	lab.Eventually(t, "no room for a member", func() bool {
		for _, conn := range byPrimary.dial(t, h, 100) {
			_, _ = io.WriteString(conn, `{"command":"events","follow":true}`) // those over the limit are closed
			followers = append(followers, conn)
		}
		return byPrimary.run(t, h, "status").Code != 0
	})
	byPrimary.want(t, h, "status", 1, "too many clients")
	h.MustVipd("reload")
	h.Status()
	for _, conn := range followers {
		conn.Close()
	}
	lab.Eventually(t, "room for a member", func() bool { return byPrimary.run(t, h, "status").Code == 0 })

	began := time.Now()
	for range 21 {
		answer(byPrimary.dial(t, h, 1)[0], `{"command":"status"}`)
	}
	if took := time.Since(began); took < 200*time.Millisecond {
		t.Errorf("21 requests took only %v", took)
	}
}

func TestMembersSeeNoSecret(t *testing.T) {
	l, hosts := newLab(t, "a", "b")
	groups := fmt.Sprintf(`
		    on_acquire: ["echo hunter1; false"]
		    ports: [{port: 80, backends: ["%s:80"], check: {exec: "hunter2"}}]
		  db:
		    addresses: [%s]
		    checks: [{exec: "PGPASSWORD=hunter3@HOST false"}]
		  api:
		    addresses: [%s]
		    checks: [{http: "http://hunter4@127.0.0.1:1/hunter5?token=hunter6", headers: {X-Key: hunter7}}]
		  minor:
		    addresses: [%s]
		    checks: [{exec: [no-such-program -u hunter8], weight: 5}]
		notify:
		  - webhook: http://127.0.0.1:1/hunter10
		  - exec: echo hunter11; false
		`, l.Client().Addr(), l.Addr(20), l.Addr(21), l.Addr(22))
	for _, h := range hosts {
		h.Configure(file(l, hosts, readers, strings.ReplaceAll(groups, "HOST", h.Name)))
	}
	hosts.Start()
	h := l.WaitHolder(l.Addr(10))
	hosts.WaitJoined()
	for _, h := range hosts {
		h.Configure(file(l, hosts, readers, "    checks: [{http: 'http://127.0.0.1/', timeout: hunter9"+h.Name+"}]\n"))
		if r := h.Vipd("reload"); r.Code != 1 {
			t.Fatalf("the reload of a bad file: %v", r)
		}
	}

	lines := []string{"status --json", "status", "why db --json", "why api", "why minor --json", "events --json", "events --since 1h --json"}
	quoted := []string{"hunter1", "hunter2", "hunter3@a", "hunter3@b", "hunter4", "hunter5", "hunter6", "hunter8", "hunter9" + h.Name}
	var all string
	for _, secret := range quoted {
		lab.Eventually(t, "root to see "+secret, func() bool {
			if !strings.Contains(all, secret) {
				all += h.Status().JSON + h.MustVipd("events", "--since", "1h")
			}
			return strings.Contains(all, secret)
		})
	}
	h.WaitStatus("a failed notification", func(s lab.Status) bool { return strings.Contains(s.JSON, `"notify-`) })
	for _, line := range lines {
		r := bySupplementary.run(t, h, line)
		if text := r.Stdout + r.Stderr; r.Code != 0 || strings.Contains(text, "hunter") || strings.Contains(text, lab.Key) {
			t.Errorf("vipd %s: %v", line, r)
		}
	}
	byPrimary.want(t, h, "why api", 0, "http://127.0.0.1:1/(hidden): connection refused")
}

package proc

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"vipd/internal/config"
)

// directory puts a getent and an id on the path that know a user who is in no file.
func directory(t *testing.T) {
	dir := t.TempDir()
	for name, script := range map[string]string{
		"getent": `case "$1 $2" in
			"passwd ldap-ann"|"passwd 54321") echo 'ldap-ann:*:54321:54322:Ann:/home/ann:/bin/sh';;
			"passwd 4294967296") echo 'root:x:0:0::/root:/bin/sh';;
			"group ldap-ops") echo 'ldap-ops:*:54323:';;
			*) exit 2;; esac`,
		"id": `test "$3" = ldap-ann && echo 54322 54324`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
}

func TestUsersAreFoundByNameOrNumber(t *testing.T) {
	directory(t)
	for text, want := range map[string]string{
		"ldap-ann":          "ldap-ann /home/ann 54321 54322 [54322 54324]",
		"54321:ldap-ops":    "ldap-ann /home/ann 54321 54323 [54322 54324]",
		"54399:54398":       "54399 / 54399 54398 []",
		"54399":             "no such user; give a group too, like 54399:54399",
		"stranger":          "no such user",
		"4294967295:1":      "no such user",
		"4294967296":        "no such user",
		"ldap-ann:stranger": "no such group",
	} {
		name, group, _ := strings.Cut(text, ":")
		a, err := lookUp(t.Context(), config.User{Name: name, Group: group})
		got := fmt.Sprint(a.name, " ", a.home, " ", a.uid, a.gid, a.groups)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestACommandOfAnUnknownUserDoesNotRun(t *testing.T) {
	ran := filepath.Join(t.TempDir(), "ran")
	err := Command{Argv: []string{"touch", ran}, User: config.User{Name: "no-such-user"}}.Run(t.Context())
	if _, statErr := os.Stat(ran); statErr == nil || fmt.Sprint(err) != "cannot run as no-such-user: no such user" {
		t.Errorf("got %v, and for its file %v", err, statErr)
	}
}

// Only root can change user. Anyone else must be told why not.
func TestACommandRunsAsItsUserUntilItsTimeIsUp(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	script := `echo $(id -u) $(id -G) $USER $LOGNAME $HOME $(grep -E '^Cap(Inh|Prm|Amb)' /proc/self/status | cut -f2 | sort -u) >/dev/stderr; sleep 600`
	err := Command{Argv: shell(script), User: config.User{Name: "54399", Group: "54398"}}.Run(ctx)
	want := "context deadline exceeded: 54399 54398 54399 54399 / 0000000000000000"
	if os.Geteuid() != 0 {
		want = "cannot run as 54399:54398: operation not permitted; vipd needs CAP_SETUID and CAP_SETGID"
	}
	if fmt.Sprint(err) != want {
		t.Errorf("got %q, want %q", err, want)
	}
}

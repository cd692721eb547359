package keepalived

import (
	"crypto/rand"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"vipd/internal/config"
)

func TestAnOperatorWithinAWordIsText(t *testing.T) {
	t.Chdir(t.TempDir())
	for word := range strings.FieldsSeq("-pab>c u?a=1;b=2 a|b a&&b a& <html> a`b`c a$(b) a>/b") {
		for rest, isShell := range map[string]bool{"": false, " 2>&1 | cat": true, "; true </dev/null": true} {
			result, cfg := load(t, nil, conf(instance(`notify_master "echo `+word+rest+`"`)))
			if got := run(t, cfg.Groups[0].OnAcquire); got != word || strings.Contains(flatReport(result), "shell syntax") != isShell {
				t.Errorf("%s printed %q:\n%s\n%s", word+rest, got, result.YAML, Report(result.Notes))
			}
		}
	}
}

func TestUsualShellFormsWork(t *testing.T) {
	for text, want := range map[string]string{
		"echo a >/dev/null 2>&1 && echo b":             "b",
		"echo a > /dev/null || echo b":                 "",
		"echo a &>/dev/null; echo b":                   "b",
		"(false || echo a >/dev/null) && echo b":       "b",
		"if [ $(echo a|wc -l) = 1 ]; then echo b; fi":  "b",
		"echo `echo a | tr a b` $((1 + (2))) 'c  | d'": "b 3 c | d",
	} {
		result, cfg := load(t, nil, conf(instance(`notify_master "`+text+`"`)))
		if got := run(t, cfg.Groups[0].OnAcquire); got != want {
			t.Errorf("%s printed %q, want %q:\n%s", text, got, want, result.YAML)
		}
	}
}

func TestAMiscCheckIsToldEachBackend(t *testing.T) {
	for text, want := range map[string]string{
		`echo \"it's 10.0.0.1\" 10.0.0.1:80 10.0.0.11`:     "it's B B:80 10.0.0.11",
		`echo it\\'s 10.0.0.1 'u?h=10.0.0.1&x'`:            "it's B u?h=B&x",
		`echo \"it's 10.0.0.1\" '10.0.0.1' 10.0.0.1 | cat`: "it's B B B",
		`echo it\\'s;10.0.0.1 10.0.0.1 &>/dev/stdout`:      "it's;B B",
	} {
		result, cfg := load(t, nil, conf(instance("")+`virtual_server 192.0.2.10 80 { real_server 10.0.0.1 { MISC_CHECK { misc_path "`+text+`" } } }`))
		if got := run(t, []config.Command{cfg.Groups[0].Ports[0].Check.Command}, "VIPD_BACKEND_ADDRESS=B"); got != want {
			t.Errorf("%s printed %q, want %q:\n%s", text, got, want, result.YAML)
		}
	}
}

func findsOwnShell(cfg *config.Config) bool {
	return slices.ContainsFunc(cfg.Warnings, func(w string) bool { return strings.Contains(w, "can match the shell") })
}

func TestPgrepFindsTheProcessAndNoShell(t *testing.T) {
	name := rand.Text()
	type search struct {
		command  config.Command
		reversed bool
	}
	var searches []search
	for _, text := range []string{"pgrep -f X", "pgrep -f X >/dev/null", "pgrep -u $(id -u) -f X | grep -q .", "[[ -d / ]] && pgrep -f X && true # X"} {
		text = `"` + strings.ReplaceAll(text, "X", name) + `"`
		result, cfg := load(t, nil, conf(instance("track_script {\ns\ns weight 0 reverse\n}\nnotify_fault "+text+"\nnotify "+text)+"vrrp_script s { script "+text+" }"))
		if findsOwnShell(cfg) {
			t.Errorf("%q:\n%s", cfg.Warnings, result.YAML)
		}
		g := cfg.Groups[0]
		searches = append(searches, search{g.Checks[0].Command, false}, search{g.Checks[1].Command, true}, search{g.OnRelease[0], false})
	}
	expect := func(running bool) {
		for _, s := range searches {
			cmd := exec.Command(s.command[0], s.command[1:]...)
			cmd.Env = append(os.Environ(), "VIPD_REASON=unhealthy")
			if out, err := cmd.CombinedOutput(); (err == nil) != (running != s.reversed) {
				t.Errorf("with the process running: %t, %q gave %v: %s", running, s.command, err, out)
			}
		}
	}
	expect(false)
	process := exec.CommandContext(t.Context(), "sleep", "60")
	process.Args[0] = name
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = process.Wait() }) // the context's end kills it
	expect(true)
}

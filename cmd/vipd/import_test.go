package main

import (
	"os"
	"strings"
	"testing"

	"vipd/internal/config"
)

func TestImportKeepalived(t *testing.T) {
	t.Chdir(t.TempDir())
	const instance = "vrrp_instance web {\n include vips\n notify_master \"touch ran\"\n smtp_alert\n priority "
	for name, text := range map[string]string{
		"a.conf":   instance + "150\n}\n",
		"x=b.conf": instance + "100\n}\n",
		"vips":     "virtual_ipaddress { 192.0.2.10 }",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	keys := map[config.Key]bool{}
	for _, tt := range []struct {
		args           string
		code           int
		stdout, stderr string
	}{
		{"a.conf", 0, "priority: 150", "a.conf:4: smtp_alert"},
		{"x=b.conf", 0, "priority: 100", "every host needs the same one"},
		{"a=a.conf b=x=b.conf", 0, "priority: {a: 150, b: 100}", "x=b.conf:4"},
		{"", exitUsage, "", "name the file"},
		{"a.conf vips", exitUsage, "", "its own host"},
		{"a=a.conf a=a.conf", exitUsage, "", "its own host"},
		{"gone.conf", exitFailed, "", "gone.conf: no such file"},
		{".", exitFailed, "", "is a folder"},
		{"vips", exitFailed, "", "found no vrrp_instance"},
	} {
		var stdout, stderr strings.Builder
		code := execute(strings.Fields("import keepalived "+tt.args), &stdout, &stderr)
		if code != tt.code || !strings.Contains(stdout.String(), tt.stdout) || !strings.Contains(stderr.String(), tt.stderr) || code != 0 && stdout.Len() > 0 {
			t.Errorf("%q: exit %d\n%s\n%s", tt.args, code, &stdout, &stderr)
		}
		if code != 0 {
			continue
		}
		cfg, err := config.Parse("stdout", []byte(stdout.String()))
		if err != nil {
			t.Fatal(err)
		}
		if keys[cfg.Cluster.Keys[0]] {
			t.Error("two imports made the same key")
		}
		keys[cfg.Cluster.Keys[0]] = true
	}
	if _, err := os.Stat("ran"); err == nil {
		t.Error("the import ran a script")
	}
}

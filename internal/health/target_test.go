package health

import (
	"net/netip"
	"testing"

	"vipd/internal/config"
)

func TestAim(t *testing.T) {
	for _, tt := range []struct {
		kind                  config.CheckKind
		target, backend, want string
	}{
		{config.CheckTCP, "", "192.0.2.1:80", "192.0.2.1:80"},
		{config.CheckTCP, ":514", "[2001:db8::1]:80", "[2001:db8::1]:514"},
		{config.CheckTCP, "192.0.2.9:1", "192.0.2.1:80", "192.0.2.9:1"},
		{config.CheckHTTP, "https:///a%2Fb?x=1", "[2001:db8::1]:80", "https://[2001:db8::1]:80/a%2Fb?x=1"},
		{config.CheckHTTP, "http://u:p@:8080/up", "192.0.2.1:80", "http://u:p@192.0.2.1:8080/up"},
		{config.CheckLink, "eth0", "192.0.2.1:80", "eth0"},
	} {
		if got := Aim(config.Check{Kind: tt.kind, Target: tt.target}, netip.MustParseAddrPort(tt.backend)); got.Target != tt.want {
			t.Errorf("%s %q: got %q, want %q", tt.kind, tt.target, got.Target, tt.want)
		}
	}
}

func TestDescribe(t *testing.T) {
	for want, check := range map[string]config.Check{
		"http https://127.0.0.1:6443/readyz":     {Kind: config.CheckHTTP, Target: "https://127.0.0.1:6443/readyz"},
		"http http://me:xxxxx@[::1]:80/a@b":      {Kind: config.CheckHTTP, Target: "http://me:p@ss@[::1]:80/a@b"},
		"exec curl http://me:xxxxx@[::1]/ && ok": {Kind: config.CheckExec, Command: config.Command{"sh", "-c", "curl http://me:secret@[::1]/ &&\nok"}},
		"exec pidof haproxy":                     {Kind: config.CheckExec, Command: config.Command{"pidof", "haproxy"}},
		"systemd haproxy":                        {Kind: config.CheckSystemd, Target: "haproxy"},
	} {
		if got := Describe(check); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

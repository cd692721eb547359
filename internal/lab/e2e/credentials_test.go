package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"vipd/internal/lab"
)

func TestCheckWaitsForItsTokenAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	h := lab.New(t, lab.IPv4).Host("a")
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer s3cret-token" || r.Header.Get("X-Key") != "s3cret-new" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, "ready")
	}))
	api.Listener.Close()
	api.Listener = h.Listen("tcp", "127.0.0.1:6443")
	api.StartTLS()
	t.Cleanup(api.Close)
	configure := func(key string) {
		h.Configure(lab.Config{Body: "groups:\n  api:\n    mode: host\n    checks: {http: 'https://127.0.0.1:6443/readyz', insecure: true, " +
			"token_file: token, headers: {X-Key: " + key + "}, body: ready, interval: 50ms}\n"})
	}
	waitLogged := func(words ...string) {
		t.Helper()
		lab.Eventually(t, fmt.Sprint("a log line with ", words), func() bool { return len(h.LogLines(words...)) > 0 })
	}

	configure("s3cret-old")
	shown := h.MustVipd("check", "--json")
	h.Start()
	waitLogged("checks fail", "token_file", "no such file")
	shown += h.Vipd("status", "--json").Stdout
	configure("s3cret-new")
	shown += h.MustVipd("reload")
	h.WriteFile("token", "s3cret-token\n")
	waitLogged("checks pass")
	if shown += h.Log(); strings.Contains(shown, "s3cret") {
		t.Errorf("a secret shows in:\n%s", shown)
	}
}

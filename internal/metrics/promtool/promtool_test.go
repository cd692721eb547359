//go:build tools

package promtool

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"vipd/internal/lab"
)

const packaging = "../../../packaging/"

func TestMain(m *testing.M) { lab.Main(m) }

func promtool(t *testing.T, input []byte, args ...string) {
	t.Helper()
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = bytes.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", cmd, err, out)
	}
}

func read(t *testing.T, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(packaging + name)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestADaemonsPage(t *testing.T) {
	l := lab.New(t, lab.IPv4)
	h := l.Host("a")
	h.Configure(lab.Config{Body: "metrics: {listen: 9100}\n" + lab.Group("web", l.Addr(10)) +
		"    checks: {link: eth0}\n    ports: [{port: 53, protocol: udp, backends: {port: 7}}]\n"})
	h.Start()
	client := http.Client{Transport: &http.Transport{DialContext: h.DialContext}}
	var page []byte
	lab.Eventually(t, "a page with a holder, a verdict and a backend", func() bool {
		reply, err := client.Get("http://127.0.0.1:9100/metrics")
		if err != nil {
			return false
		}
		defer reply.Body.Close()
		page, _ = io.ReadAll(reply.Body)
		return regexp.MustCompile(`(?s)vipd_address_held\{.*vipd_backend_up\{.*vipd_group_checks_passing\{`).Match(page)
	})
	promtool(t, page, "check", "metrics")
}

func TestAlertRules(t *testing.T) {
	promtool(t, nil, "check", "rules", packaging+"alerts.yaml")
	promtool(t, nil, "test", "rules", packaging+"testdata/alerts_test.yaml")
	tests := read(t, "testdata/alerts_test.yaml")
	for _, m := range regexp.MustCompile(`alert: (\w+)`).FindAllSubmatch(read(t, "alerts.yaml"), -1) {
		if !bytes.Contains(tests, []byte("alertname: "+string(m[1])+"\n")) {
			t.Errorf("%s has no test", m[1])
		}
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal(read(t, "dashboard.json"), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("no panels: %v", err)
	}
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, p := range dashboard.Panels {
		for j, target := range p.Targets {
			rules += fmt.Sprintf("  - {record: panel%d:%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	promtool(t, nil, "check", "rules", lab.Single(t).WriteFile("rules.yaml", rules))
}

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"vipd/internal/lab"
)

// metricsPage fetches a path from a port on the host's loopback. The code is 0 if
// nothing answers.
func metricsPage(h *lab.Host, port int, path string) (code int, body string) {
	client := http.Client{Transport: &http.Transport{DialContext: h.DialContext}, Timeout: lab.Patience}
	reply, err := client.Get(fmt.Sprintf("http://127.0.0.1:%d%s", port, path)) //nolint:noctx // the client has a timeout
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text)
}

// metricValue reads one series, written as on the page. It is -1 if absent.
func metricValue(h *lab.Host, series string) float64 {
	_, page := metricsPage(h, 9100, "/metrics")
	for line := range strings.Lines(page) {
		if text, ok := strings.CutPrefix(line, series+" "); ok {
			value, _ := strconv.ParseFloat(strings.TrimSpace(text), 64)
			return value
		}
	}
	return -1
}

func waitMetric(t *testing.T, h *lab.Host, series string, want float64) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("%s to be %v on %s", series, want, h), func() bool { return metricValue(h, series) == want })
}

func TestMetricsFollowAFailover(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		hosts, vip := l.Hosts("a", "b"), l.Addr(10)
		hosts.Configure(lab.Config{Peers: hosts, Body: "metrics: {listen: 9100}\n" + lab.Group("web", vip)})
		hosts.Start()
		old := waitAgreed(hosts, vip)[vip]
		next, held := hosts.Without(old)[0], fmt.Sprintf(`vipd_address_held{address="%s",group="web"}`, vip)
		waitMetric(t, old, held, 1)
		waitMetric(t, next, held, -1)
		waitMetric(t, next, `vipd_members{state="alive"}`, 2)
		waitMetric(t, next, `vipd_group_candidates{group="web"}`, 2)
		waitMetric(t, next, `vipd_moves_total{cause="holder-lost"}`, 0)
		waitMetric(t, next, `vipd_gossip_dropped_total{reason="wrong-key"}`, 0)

		old.PowerOff()
		lab.Eventually(t, "the failover", func() bool { return next.Holds(vip) })
		waitMetric(t, next, held, 1)
		waitMetric(t, next, `vipd_moves_total{cause="holder-lost"}`, 1)
		waitMetric(t, next, `vipd_group_moves_total{group="web"}`, 1)
		waitMetric(t, next, `vipd_failover_duration_seconds_count`, 1)
		waitMetric(t, next, `vipd_members{state="alive"}`, 1)

		next.MustVipd("drain", "--force")
		waitMetric(t, next, `vipd_drained`, 1)
		waitMetric(t, next, `vipd_group_addresses_unheld{group="web"}`, 1)
		waitMetric(t, next, held, -1)
	})
}

func TestMetricsFollowReloads(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	h, vip := l.Host("a"), l.Addr(10)
	pool := fmt.Sprintf("  pool: {mode: per-node, addresses: %s}\n  sick: {mode: host, checks: {exec: 'false'}}\n", lab.List(l.Addrs(20, 3)...))
	listenOn := func(port int) {
		h.Configure(lab.Config{Body: fmt.Sprintf("metrics: {listen: %d}\n", port) + lab.Group("web", vip) + pool})
	}
	answers := func(port, want int) {
		t.Helper()
		lab.Eventually(t, fmt.Sprintf("/healthz on port %d to give %d", port, want), func() bool {
			code, _ := metricsPage(h, port, "/healthz")
			return code == want
		})
	}
	squatter := h.Listen("tcp", ":9100")
	listenOn(9100)
	h.Start()
	l.WaitHolder(vip)
	h.WaitStatus("a warning", func(s lab.Status) bool { return s.Warns("metrics", "in use") })
	squatter.Close()
	answers(9100, http.StatusOK)
	h.WaitStatus("no warning", func(s lab.Status) bool { return !s.Warns("metrics") })
	waitMetric(t, h, `vipd_group_addresses_held{group="pool"}`, 1)
	waitMetric(t, h, `vipd_group_addresses_unheld{group="pool"}`, 0)
	waitMetric(t, h, `vipd_group_checks_passing{group="sick"}`, 0)
	for _, series := range []string{"go_goroutines", "process_open_fds", "vipd_config_last_reload_successful"} {
		if got := metricValue(h, series); got < 1 {
			t.Errorf("%s is %v", series, got)
		}
	}

	h.WriteConfig("grops: {}")
	h.Vipd("reload")
	waitMetric(t, h, "vipd_config_last_reload_successful", 0)
	listenOn(9100)
	h.MustVipd("reload")
	waitMetric(t, h, "vipd_config_last_reload_successful", 1)

	listenOn(9101)
	h.MustVipd("reload")
	answers(9101, http.StatusOK)
	answers(9100, 0)
	h.Configure(lab.Config{Body: lab.Group("web", vip)})
	h.MustVipd("reload")
	answers(9101, 0)
}

//go:build vm

package guest

import (
	"fmt"
	"net/netip"
	"os"
	"testing"
	"time"

	"vipd/internal/lab"
)

const (
	// The guest's processor is emulated, so everything is slower than elsewhere.
	failover = 2 * time.Second
	rate     = 50 * time.Millisecond
	// repeatsEnd is when a holder has finished repeating an announcement.
	repeatsEnd = 4 * time.Second
)

func TestMain(m *testing.M) {
	if _, err := os.Stat("/usr/local/sbin/vm-job"); err != nil {
		fmt.Fprintln(os.Stderr, "These tests set the clock, so they run only in the guest: use make test-vm.")
		os.Exit(1)
	}
	lab.Patience = 90 * time.Second
	lab.Main(m)
}

// eachFamily runs one lab at a time, since the guest has one processor.
func eachFamily(t *testing.T, story func(*testing.T, *lab.Lab)) {
	for _, family := range []lab.Family{lab.IPv4, lab.IPv6} {
		t.Run(string(family), func(t *testing.T) { story(t, lab.New(t, family)) })
	}
}

// sh runs a script on a host.
func sh(t *testing.T, h *lab.Host, format string, args ...any) {
	t.Helper()
	script := fmt.Sprintf(format, args...)
	h.Lab().Notef("%s: %s", h, script)
	if got := h.Run("sh", "-ec", script); got.Code != 0 {
		t.Fatalf("%s on %s: %v", script, h, got)
	}
}

// serve starts the hosts, and waits until the first, which is named a, holds vip and is quiet.
func serve(hosts lab.Hosts, vip netip.Addr) {
	hosts.Configure(lab.Config{Peers: hosts, Failover: failover, Body: lab.Group("web", vip) + "    priority: {a: 10}\n    preempt: 1s"})
	hosts.Start()
	for _, h := range hosts {
		h.WaitStatus("all members, and the holder", func(s lab.Status) bool {
			return s.Alive() == len(hosts) && s.Holder(vip) == hosts[0].Name
		})
	}
	time.Sleep(repeatsEnd)
}

func wantNoChange(t *testing.T, holding lab.Holding) {
	t.Helper()
	if len(holding.Changes) > 0 {
		t.Errorf("want no address added or removed: %v", holding)
	}
}

func wantOutageUnder(t *testing.T, traffic lab.Traffic, limit time.Duration) {
	t.Helper()
	t.Log(traffic)
	if traffic.Outage > limit+traffic.Stall {
		t.Errorf("want an outage under %v: %v", limit, traffic)
	}
}

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestRecipeMajorAndMinorChecks(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		hosts, client, vip := l.Hosts("a", "b"), l.Client(), l.Addr(10)
		l.Gateway()
		uplinks, stopService, second := map[*lab.Host]*lab.Link{}, map[*lab.Host]func() error{}, l.Segment()
		for _, h := range hosts {
			uplinks[h], stopService[h] = h.Plug(second), h.Listen("tcp", "127.0.0.1:443").Close
		}
		recipe := strings.ReplaceAll(placementRecipe(t, l, "Major and minor checks"), "weight: 20", "weight: 20\n        interval: 200ms")
		giveFile(recipe+"metrics: {listen: '127.0.0.1:9947'}\n", hosts...)
		hosts.Start()
		first := waitAgreed(hosts, vip)[vip]
		other := hosts.Without(first)[0]
		stream, observer := client.StreamEvery(vip, gentleRate), l.Observe(vip)

		uplinks[first].Unplug()
		waitHeldOnlyBy(t, other, vip)
		waitWhy(t, other, "web", first.Name+" ", "eligible", "priority lowered from 0 to -20", "no carrier")
		if priority, moves := first.Counter(9947, `vipd_group_priority{group="web"}`), other.Counter(9947, `vipd_moves_total{cause="outranked"}`); priority != -20 || moves != 1 {
			t.Errorf("the metrics show the priority %v, and %v moves", priority, moves)
		}

		// With the minor check failing on both, the major one still counts.
		uplinks[other].Unplug()
		first.WaitStatus("both lowered", func(s lab.Status) bool { return s.Warns("on a", "lowered") && s.Warns("on b", "lowered") })
		if err := stopService[other](); err != nil {
			t.Fatal(err)
		}
		waitHeldOnlyBy(t, first, vip)
		waitWhy(t, first, "web", "  why", "unhealthy")
		stream.WaitServedBy(first)
		wantNoLoss(t, stream.Stop())
		if holding := observer.Stop(); holding.Moves != 2 || len(first.LogLines("priority lowered")) != 1 {
			t.Errorf("want two moves, and one line in the log: %v", holding)
		}
	})
}

// giveService writes the recipe with a script in place of systemd. The service runs while the
// host has the file "running", and cannot start while it has "broken". "calls" lists the calls.
func giveService(t *testing.T, h *lab.Host, grace time.Duration) {
	script := h.WriteFile("service", fmt.Sprintf(`cd %s; echo $1 $VIPD_REASON >> calls
		case $1 in start) test -e broken || touch running;; stop) rm -f running;; check) test -e running;; esac`, h.Dir))
	h.WriteConfig(strings.NewReplacer(
		"systemctl", "sh "+script,
		"systemd: haproxy", fmt.Sprintf("exec: sh %s check\n        interval: 100ms\n        timeout: 5s", script),
		"grace: 10s", fmt.Sprint("grace: ", grace),
	).Replace(placementRecipe(t, h.Lab(), "A service that runs only on the holder")))
}

func removeHostFile(t *testing.T, h *lab.Host, name string) {
	t.Helper()
	if err := os.Remove(filepath.Join(h.Dir, name)); err != nil {
		t.Fatal(err)
	}
}

func TestRecipeAServiceOnlyOnTheHolder(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		hosts, client, vip := l.Hosts("a", "b"), l.Client(), l.Addr(10)
		l.Gateway()
		for _, h := range hosts {
			giveService(t, h, time.Second)
		}
		hosts.Start()
		first := waitAgreed(hosts, vip)[vip]
		other := hosts.Without(first)[0]
		called := func(h *lab.Host, call string) func() bool {
			return func() bool { return strings.Contains(hostFile(h, "calls"), call) }
		}
		lab.Eventually(t, "the holder's check to run", called(first, "check"))
		if calls, warnings := hostFile(other, "calls"), other.Status().Warnings; calls != "stop standby\n" || len(warnings) > 0 {
			t.Fatalf("the standby made the calls %q, and warns of %q", calls, warnings)
		}

		// The service dies, and cannot start on the other host either.
		stream := client.StreamEvery(vip, gentleRate)
		other.WriteFile("broken", "")
		removeHostFile(t, first, "running")
		waitHeldOnlyBy(t, other, vip)
		lab.Eventually(t, "the old holder to stop its service", called(first, "stop backing-off"))
		other.WaitStatus("both backing off", func(s lab.Status) bool {
			return s.Warns("on a", "backing off for 5s") && s.Warns("on b", "backing off for 5s") && s.Warns("no healthy host")
		})

		waitHeldOnlyBy(t, first, vip)
		lab.Eventually(t, "the service to start again", called(first, "start backing-off"))
		stream.WaitServedBy(first)
		wantNoLoss(t, stream.Stop())
	})
}

func TestALoneHolderStartsItsDeadServiceAgain(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		h := l.Host("a")
		giveService(t, h, 500*time.Millisecond)
		h.WriteFile("broken", "")
		h.Start()
		h.WaitStatus("the back-off", func(s lab.Status) bool { return s.Warns("backing off") })
		observer := l.Observe(l.Addr(10))
		removeHostFile(t, h, "broken")
		lab.Eventually(t, "a retry and its check", func() bool {
			return strings.Contains(hostFile(h, "calls"), "start retry\n") && len(h.LogLines("holder's checks pass")) > 0
		})
		wantNoChange(t, observer.Stop())
	})
}

func TestRestartsNeitherShortenNorRenewAGrace(t *testing.T) {
	lab.BothFamilies(t, func(t *testing.T, l *lab.Lab) {
		const grace = 3 * time.Second
		h, vip := l.Host("a"), l.Addr(10)
		h.Configure(lab.Config{Body: lab.Group("web", vip) +
			fmt.Sprintf("    if_all_fail: release\n    checks: [{exec: 'false', when: holding, grace: %v, fall: 1}]\n", grace)})
		observer := l.Observe(vip)
		h.Start()
		waitHeldOnlyBy(t, h, vip)
		lab.Eventually(t, "the release, between restarts", func() bool {
			h.Restart()
			time.Sleep(grace / 6)
			return len(h.LogLines("released", "backing-off")) > 0
		})
		if changes := observer.Stop().Changes; len(changes) < 2 || changes[1].At.Sub(changes[0].At) < grace*9/10 {
			t.Errorf("want the address kept for the grace: %v", changes)
		}
	})
}

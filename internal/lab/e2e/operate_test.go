package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

func wantRefusal(t *testing.T, result lab.Result, words ...string) {
	t.Helper()
	if result.Code != 1 || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(result.Stderr, w) }) {
		t.Errorf("want exit code 1 and an error with %q: %v", words, result)
	}
}

func decodeAs[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// printedMove is a move as the commands' JSON has it. A null host is empty.
type printedMove struct {
	Time                   time.Time
	Group, From, To, Cause string
	Addresses              []netip.Addr
	Seconds                float64
}

func TestMoveWorksFromAnyHostAndLosesNoPacket(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		stream, observer := s.client.Stream(s.vip), l.Observe(s.vip)
		from := s.holder
		for asker := range 3 { // the holder, its successor, and a third host
			others := s.hosts.Without(from)
			to := others[0]
			out := lab.Hosts{from, to, others[1]}[asker].MustVipd("move", s.vip.String(), "--to", to.Name, "--json")
			if holders := l.Holders(s.vip); !slices.Equal(holders, lab.Hosts{to}) {
				t.Fatalf("when the move to %s returned, %v held the address", to, holders)
			}
			moves := decodeAs[struct{ Moves []printedMove }](t, out).Moves
			if len(moves) != 1 || moves[0].From != from.Name || moves[0].To != to.Name || !slices.Equal(moves[0].Addresses, []netip.Addr{s.vip}) {
				t.Errorf("the move from %s to %s printed %s", from, to, out)
			}
			from = stream.WaitServedBy(to)
		}
		wantNoLoss(t, stream.Stop())
		if holding := observer.Lap(); holding.Moves != 3 || holding.Gaps > 0 {
			t.Errorf("want three moves and no gap: %v", holding)
		}

		others := s.hosts.Without(from)
		others[0].MustVipd("drain")
		others[1].Stop()
		from.WaitStatus("a drained member", func(st lab.Status) bool { return st.Member(others[0].Name).Drained })
		wantRefusal(t, from.Vipd("move", "web", "--to", others[0].Name), "drained")
		wantRefusal(t, from.Vipd("move", "web", "--to", others[1].Name), "not running")
		wantRefusal(t, from.Vipd("move", "web", "--to", "nobody"), "no member named nobody")
		wantRefusal(t, from.Vipd("move", "wbe", "--to", from.Name), "wbe", "web")
		wantRefusal(t, from.Vipd("why", l.Addr(99).String()), "in no group")
		if out := from.MustVipd("move", "WEB", "--to", strings.ToUpper(from.Name)); !strings.Contains(out, "already") {
			t.Errorf("a move to the holder said %q", out)
		}
		wantNoChange(t, observer.Stop())
	})
}

func TestDrainLosesNoPacketAndOutlastsAReboot(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		l.Gateway()
		s := newSite(l, lab.Config{}, "a", "b").start()
		drained, other := s.holder, s.standbys()[0]
		stream := s.client.Stream(s.vip)
		drained.MustVipd("drain")
		if drained.Holds(s.vip) || !other.Holds(s.vip) {
			t.Fatalf("when drain returned, %v held the address", l.Holders(s.vip))
		}
		stream.WaitServedBy(other)
		wantNoLoss(t, stream.Stop())
		if state := decodeAs[struct{ Format int }](t, hostFile(drained, "state/state.json")); state.Format != 1 {
			t.Errorf("the state file has format %d", state.Format)
		}

		drained.Reboot()
		s.hosts.WaitJoined()
		waitWhy(t, other, "web", drained.Name, "drained")
		if text := other.MustVipd("status"); !hasLineWith(text, drained.Name, "alive", "drained") {
			t.Errorf("status does not show the drain:\n%s", text)
		}
		wantRefusal(t, other.Vipd("drain"), "web", "--force")
		if !other.Holds(s.vip) || other.Status().Member(other.Name).Drained {
			t.Error("a refused drain changed something")
		}

		other.MustVipd("drain", "--force")
		lab.Consistently(t, quietPeriod, "nobody to hold the address", func() bool { return len(l.Holders(s.vip)) == 0 })
		wantRefusal(t, other.Vipd("move", "web", "--to", other.Name), "drained")
		drained.MustVipd("resume")
		waitHeldOnlyBy(t, drained, s.vip)
		drained.Reboot()
		waitHeldOnlyBy(t, drained, s.vip)
	})
}

func TestEventsGiveEachMoveWithItsCause(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := startSite(l, lab.Config{})
		next, witness := s.standbys()[0], s.standbys()[1]
		follow := witness.Spawn(lab.Binary(t), "events", "--follow", "--json", "--socket", witness.Socket)
		witness.MustVipd("move", "web", "--to", next.Name)
		lab.Eventually(t, "the move to be printed", func() bool { return strings.Contains(follow.Stdout(), `"move"`) })
		next.PowerOff()
		lab.Eventually(t, "the failover to be printed", func() bool { return strings.Contains(follow.Stdout(), `"holder-lost"`) })
		last := l.WaitHolder(s.vip)
		follow.Signal(unix.SIGINT)
		result := follow.Wait()
		if result.Code != 0 {
			t.Errorf("Ctrl-C ended events --follow with %v", result)
		}

		var followed []printedMove
		for line := range strings.Lines(result.Stdout) {
			followed = append(followed, decodeAs[printedMove](t, line))
		}
		want := []string{fmt.Sprint(" ", s.holder, " unheld"), fmt.Sprint(s.holder, " ", next, " move"), fmt.Sprint(next, " ", last, " holder-lost")}
		for _, moves := range [][]printedMove{
			followed, decodeAs[[]printedMove](t, witness.MustVipd("events", "--json")), decodeAs[[]printedMove](t, s.holder.MustVipd("events", "--json")),
		} {
			var got []string
			for _, m := range moves {
				got = append(got, m.From+" "+m.To+" "+m.Cause)
				if m.Group != "web" || !slices.Equal(m.Addresses, []netip.Addr{s.vip}) || time.Since(m.Time).Abs() > time.Hour ||
					m.Cause == "holder-lost" && m.Seconds < 0.1 {
					t.Errorf("a wrong event: %+v", m)
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("the events are %q, want %q", got, want)
			}
		}
		if text := witness.MustVipd("events"); !hasLineWith(text, "", s.vip.String(), next.Name+" -> "+last.Name, "holder-lost") {
			t.Errorf("events printed:\n%s", text)
		}
	})
}

func TestStatusWatchPrintsChangesAndOutlastsARestart(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	s := newSite(l, lab.Config{}, "a").start()
	h := s.holder
	watch := h.Spawn(lab.Binary(t), "status", "--watch", "--socket", h.Socket)
	lab.Eventually(t, "the first status", func() bool { return hasLineWith(watch.Stdout(), "web", s.vip.String()) })
	time.Sleep(2 * time.Second)
	if n := strings.Count(watch.Stdout(), "MEMBER"); n != 1 {
		t.Errorf("with no change, the status was printed %d times", n)
	}
	h.Stop()
	lab.Eventually(t, "word of the stop", func() bool { return strings.Contains(watch.Stderr(), "not running") })
	h.Start()
	h.MustVipd("drain", "--force")
	lab.Eventually(t, "the drain to show", func() bool { return hasLineWith(watch.Stdout(), "a ", "drained") })
	watch.Signal(unix.SIGINT)
	if result := watch.Wait(); result.Code != 0 || strings.Contains(result.Stdout, "\x1b") {
		t.Errorf("want exit code 0 and plain text: %v", result)
	}
}

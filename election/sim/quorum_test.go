package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/election"
)

// quorumStory has a cluster in which h0 has served the address for a while. The judge looks only for
// two hosts that serve.
func quorumStory(t *testing.T, hosts, voters int, fence time.Duration, prepare func(*node)) *world {
	t.Helper()
	cluster := fmt.Sprintf("hosts %d addresses 1 mode together%s voters %d fence %s\n", hosts, strings.TrimSuffix(usual, "\n"), voters, fence)
	w := story(t, cluster+notYetCalm, func(h *node) {
		h.file.Groups[1].Priority = -h.index
		if prepare != nil {
			prepare(h)
		}
	})
	w.wantServer(t, 8*time.Second, w.nodes[0])
	return w
}

func (w *world) server() *node {
	for _, h := range w.hostNodes() {
		if w.serves(h, vip(0)) {
			return h
		}
	}
	return nil
}

// wantServer waits, and checks who serves then. With nil, nobody must. It returns how long nobody did.
func (w *world) wantServer(t *testing.T, after time.Duration, want *node) (unserved time.Duration) {
	t.Helper()
	w.after(after, func() {})
	const eventsPerSecond = 3000 // several times what these clusters need
	most := w.serial + int((1+after.Seconds())*eventsPerSecond)
	for end := w.now + after; w.now < end; {
		before, served := w.now, w.server() != nil
		if w.advance(); !served {
			unserved += w.now - before
		}
		if w.serial > most {
			t.Fatalf("at %v the hosts spin", w.now)
		}
	}
	if got := w.server(); got != want || w.violation != "" {
		name := "nobody"
		if got != nil {
			name = got.file.Name
		}
		t.Fatalf("at %v %s serves. %s", w.now, name, w.violation)
	}
	return unserved
}

func (w *world) wantNoGap(t *testing.T, after time.Duration, want *node) {
	t.Helper()
	if gap := w.wantServer(t, after, want); gap > 0 {
		t.Fatalf("before %v nobody served for %v", w.now, gap)
	}
}

// cause begins a fault, and returns once it has struck.
func (w *world) cause(kind string, a, b int, lasts time.Duration) {
	w.begin(fault{kind: kind, a: a, b: b, lasts: lasts})
	w.after(0, func() {})
	w.wait(time.Microsecond)
}

func (w *world) giveVoters(list string, hosts ...*node) {
	for _, h := range hosts {
		h.list = strings.Fields(list)
		w.deliver(h, election.Configured{Settings: w.settings(h)})
	}
}

// hooksOf lists what a host's hooks were told of the main group.
func hooksOf(h *node) (told []string) {
	names := map[election.MoveKind]string{election.Acquired: "acquire", election.Released: "release", election.Reasserted: "again"}
	for _, m := range h.moves {
		if name := names[m.Kind]; name != "" && m.Group == "main" {
			told = append(told, fmt.Sprintf("%s %s to %s", name, m.Cause, m.To))
		}
	}
	return told
}

func wantHooks(t *testing.T, h *node, want ...string) {
	t.Helper()
	if got := hooksOf(h); !slices.Equal(got, want) {
		t.Errorf("the hooks of %s were told %q, want %q", h.file.Name, got, want)
	}
}

func TestAQuorumFailsOverInLittleMoreThanTheFence(t *testing.T) {
	for _, kind := range []string{"power", "cut", "pause", "crash"} {
		var times []time.Duration
		for i := range 11 {
			w := quorumStory(t, 3, 3, time.Second, nil)
			w.wait(time.Duration(i) * 97 * time.Millisecond)
			w.cause(kind, 0, 0, forever)
			began := w.now
			for w.server() != w.nodes[1] && w.now < began+3*time.Second {
				w.advance()
			}
			times = append(times, w.now-began)
			w.wantNoGap(t, time.Second, w.nodes[1])
		}
		if slices.Sort(times); times[len(times)/2] > 1200*time.Millisecond || times[len(times)-1] > 1300*time.Millisecond {
			t.Errorf("after %s the failovers took %v", kind, times)
		}
	}
}

func TestAMinorityServesNothingAndSaysWhy(t *testing.T) {
	w := quorumStory(t, 5, 5, time.Second, nil)
	w.cause("split", 1, 0, 6*time.Second)
	w.wantServer(t, 4*time.Second, w.nodes[2])
	wantHooks(t, w.nodes[0], "acquire unheld to h0", "release no-quorum to ")
	for _, h := range w.nodes[:2] {
		if got := h.standing().Reason.String(); got != "no quorum: it reaches 2 of 5 voters, and needs 3" {
			t.Errorf("%s says %q", h.file.Name, got)
		}
	}
	w.wantNoGap(t, 6*time.Second, w.nodes[2])
	if got := w.nodes[2].daemon.View().Members[0].Record.Voting.Backers; len(got) != 5 {
		t.Errorf("after the heal the holder has the votes of %v", got)
	}
}

func TestTheBestHostGetsTheVotesOfVotersThatHaveJustStarted(t *testing.T) {
	w := quorumStory(t, 3, 3, time.Second, func(h *node) { h.ledger = nil })
	wantHooks(t, w.nodes[1])
	wantHooks(t, w.nodes[2])
}

func TestRestartsLoseNothingEvenWithNoVoteToSpare(t *testing.T) {
	w := quorumStory(t, 3, 3, time.Second, nil)
	w.cause("power", 2, 0, forever)
	for range 5 {
		for h := range 2 {
			w.cause("restart", h, 0, time.Millisecond)
			w.wantNoGap(t, 6*time.Second, w.nodes[0])
		}
	}
	wantHooks(t, w.nodes[0], "acquire unheld to h0")
}

func TestAHoldersRestartMayTakeLongerThanTheFence(t *testing.T) {
	w := quorumStory(t, 3, 3, 200*time.Millisecond, nil)
	w.cause("restart", 0, 0, time.Millisecond)
	w.wantNoGap(t, 10*time.Millisecond, w.nodes[0])
	w.cause("crash", 0, 0, 3*time.Second) // the next process is slow to come
	w.wantNoGap(t, 10*time.Second, w.nodes[0])
}

func TestAPlannedMoveHasAGapOfMillisecondsAndNoConflict(t *testing.T) {
	for kind, cause := range map[string]string{"move": "move", "drain": "drained", "stop": "stopping", "unhealthy": "unhealthy"} {
		w := quorumStory(t, 3, 3, time.Second, nil)
		w.cause(kind, 0, 1, forever)
		if gap := w.wantServer(t, 3*time.Second, w.nodes[1]); gap == 0 || gap > 5*time.Millisecond {
			t.Errorf("a %s left a gap of %v", kind, gap)
		}
		wantHooks(t, w.nodes[0], "acquire unheld to h0", "release "+cause+" to h1")
		wantHooks(t, w.nodes[1], "acquire "+cause+" to h1")
		if n := w.nodes[1].daemon.Counts().Conflicts; n > 0 || w.shutOut(w.nodes[0], vip(0)) {
			t.Errorf("a %s left %d conflicts, and the gates %v", kind, n, w.nodes[0].gates)
		}
	}
}

func TestAFencedHolderRunsItsHookOnceItCan(t *testing.T) {
	for _, c := range []struct {
		kind  string
		lasts time.Duration
	}{{"pause", 3 * time.Second}, {"crash", 3 * time.Second}, {"crash", 20 * time.Second}} {
		w := quorumStory(t, 3, 3, time.Second, nil)
		w.cause(c.kind, 0, 0, c.lasts)
		w.wantServer(t, c.lasts+time.Second, w.nodes[1])
		told := hooksOf(w.nodes[0])
		if len(told) != 2 || !strings.HasPrefix(told[1], "release no-quorum") || w.shutOut(w.nodes[0], vip(0)) {
			t.Errorf("after a %s of %v the hooks were told %q, and the gates are %v", c.kind, c.lasts, told, w.nodes[0].gates)
		}
	}
}

// h0 and h1 cannot reach each other, so h2 decides between them. Its next process may hear h1 first.
func TestAVoterThatRestartsKeepsItsWord(t *testing.T) {
	for _, kind := range []string{"crash", "restart"} {
		w := quorumStory(t, 3, 3, 3*time.Second, func(h *node) {
			if h.index == 2 {
				h.file.Groups[1].Excluded = "its role"
			}
		})
		w.cause("partial", 0, 1, forever)
		w.wantNoGap(t, 5*time.Second, w.nodes[0])
		w.cause("partial", 0, 2, forever)
		w.cause(kind, 2, 0, time.Millisecond)
		w.wantServer(t, 15*time.Second, w.nodes[1])
	}
}

func TestTwoHostsWithOneVotersNameHaveNoVote(t *testing.T) {
	w := quorumStory(t, 4, 3, time.Second, func(h *node) {
		if h.index == 3 {
			h.file.Name = "h2"
		}
	})
	if got := w.nodes[0].daemon.View().Quorum.Voters[2]; got.State != election.VoterAmbiguous {
		t.Errorf("the third voter is %+v", got)
	}
	w.cause("partial", 0, 1, forever)
	w.cause("partial", 0, 3, forever)
	w.cause("partial", 1, 2, forever)
	w.wantServer(t, 5*time.Second, nil)
}

func TestAHostThatIsListedByNameAndByAddressHasOneVote(t *testing.T) {
	w := quorumStory(t, 2, 2, time.Second, func(h *node) { h.list = []string{"192.0.2.1", "h0", "h1"} })
	w.cause("cut", 1, 0, forever)
	w.wantServer(t, 2*time.Second, nil)
}

func TestAHostWhoseKernelCannotFenceStandsAside(t *testing.T) {
	w := quorumStory(t, 3, 3, time.Second, func(h *node) { h.noFence = h.index == 1 })
	w.cause("power", 0, 0, forever)
	w.wantServer(t, 2*time.Second, w.nodes[2])
	if got := w.nodes[1].standing().Reason.String(); !strings.Contains(got, "cannot be fenced: no nftables") {
		t.Errorf("h1 says %q", got)
	}
}

// Each of three candidates has its own vote, and can reach only the two witnesses.
func TestRivalsThatShareTheVotesTakeTurns(t *testing.T) {
	for seed := range 30 {
		cluster := "hosts 5 addresses 1 mode together" + strings.TrimSuffix(usual, "\n") + " voters 5 fence 1s\n" + notYetCalm
		w := story(t, cluster+"0s partial 1h 0 1\n0s partial 1h 0 2\n0s partial 1h 1 2\n", func(h *node) {
			if h.ledger = nil; h.index > 2 {
				h.file.Groups[1].Excluded = "its role"
			}
		})
		for i, h := range w.nodes[3:5] { // and each witness has promised to another of them
			promise := election.Promise{To: w.nodes[(seed+i)%3].id(), Addrs: w.vips[:1], For: 5 * time.Second}
			h.ledger = &election.Ledger{Name: h.file.Name, Host: h.id(), Promises: []election.Promise{promise}}
		}
		if w.wait(12 * time.Second); w.server() == nil || w.violation != "" {
			t.Fatalf("in run %d nobody serves. %s", seed, w.violation)
		}
	}
}

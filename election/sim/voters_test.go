package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/election"
)

// With the option "voters N", both groups have a quorum, and the first N hosts vote.

const (
	// While host a stumbles, its daemon may pause within any step, and around any order for its gates.
	stumbling = "stumble"
	// The files get host a as a further voter, or lose it as one. They are reloaded one by one.
	newVoters = "new-voters"
)

var quorumKinds = []string{stumbling, newVoters}

// voting is the world's part.
type voting struct {
	list      []string // what the files have, or are getting
	changes   int
	changedBy time.Duration // when the last file gets it
}

// votingHost is a host's part.
type votingHost struct {
	list     []string
	heldPlan func() // what a pause keeps it from carrying out

	// Only stories set these.
	unfenced bool // its file has no quorum
	flushed  bool // its gates were taken away, so the promise does not hold for it
	noFence  bool // its kernel refuses tickets
}

// drawQuorum gives a scenario voters, and more of the faults that could give two hosts a majority.
func drawQuorum(seed uint64) scenario {
	s, r := draw(seed), rand.New(rand.NewPCG(seed, 19))
	if s.hosts > 12 {
		s = draw(seed + 1<<40)
		s.seed = seed
	}
	s.hosts = max(s.hosts, 2+r.IntN(2))
	s.voters = min(s.hosts, []int{1, 2, 3, 3, 3, 3, 3, 4, 5, 5}[r.IntN(10)])
	s.fence = time.Duration([]int{300, 500, 1000, 1000}[r.IntN(4)]) * time.Millisecond
	s.pool, s.ports = false, false
	s.faults = slices.DeleteFunc(s.faults, func(f fault) bool { return f.kind == "pods" })
	millis := func(high int) time.Duration { return time.Duration(1+r.IntN(high)) * time.Millisecond }
	likely := []string{stumbling, stumbling, stumbling, newVoters, "split", "partial", "deaf", "mute", "cut", "crash", "restart", "pause"}
	for range 1 + r.IntN(5) {
		f := fault{at: time.Second + millis(5000), lasts: millis(3000), kind: likely[r.IntN(len(likely))], a: r.IntN(s.hosts), b: r.IntN(s.hosts)}
		if f.kind == "crash" || f.kind == newVoters {
			f.lasts = millis(400)
		}
		s.faults = append(s.faults, f)
	}
	return s
}

func TestSeedsQuorum(t *testing.T) { runSeeds(t, max(*quorumSeeds, (*seeds+3)/4), drawQuorum) }

func TestTheChecksCatchATimerThatStartsAfterTheVotes(t *testing.T) {
	for seed := uint64(1); seed < 1000; seed++ {
		s := drawQuorum(seed)
		if got := newWorld(s, timerAfterVotes, nil).run(); strings.Contains(got, "both serve") && newWorld(s, intact, nil).run() == "" {
			t.Logf("seed %d: %s", seed, got)
			return
		}
	}
	t.Error("no seed noticed")
}

// prepareVoters gives the hosts their list, and clocks that differ by up to 1%. Most clusters
// begin as after a clean stop, so that the faults find a holder.
func (w *world) prepareVoters() {
	if w.voters == 0 {
		return
	}
	for i := range w.voters {
		w.list = append(w.list, fmt.Sprintf("h%d", i))
	}
	slices.Sort(w.list)
	for _, h := range w.hostNodes() {
		h.list, h.drift = w.list, []float64{-1, 1, 2*w.rand.Float64() - 1}[w.rand.IntN(3)]*0.0049
		if w.seed%10 != 0 {
			h.ledger = &election.Ledger{Name: h.file.Name, Host: h.id()}
		}
	}
}

func (w *world) giveQuorum(h *node, s election.Settings) election.Settings {
	s.Voters, s.Fence, s.Groups = h.list, w.fence, slices.Clone(s.Groups)
	for i := range s.Groups {
		s.Groups[i].Quorum = !h.unfenced
	}
	return s
}

// changeVoters is an operator who begins a change only when every host has the last one.
func (w *world) changeVoters(f *fault) {
	name := fmt.Sprintf("h%d", f.a)
	unread := slices.ContainsFunc(w.hostNodes(), func(h *node) bool { return h.paused })
	if unread || w.now <= w.changedBy || slices.Equal(w.list, []string{name}) {
		return
	}
	list := slices.DeleteFunc(slices.Clone(w.list), func(n string) bool { return n == name })
	if len(list) == len(w.list) {
		list = slices.Sorted(slices.Values(append(list, name)))
	}
	w.list, w.changes, w.changedBy = list, w.changes+1, w.now+f.lasts
	for _, h := range w.hostNodes() {
		w.after(w.upTo(f.lasts), func() {
			w.logf("h%d gets the voters %v", h.index, list)
			h.list = list
			w.deliver(h, election.Configured{Settings: w.settings(h)})
		})
	}
}

// stumble pauses h's daemon now and then, for up to three tickets.
func (w *world) stumble(h *node) {
	if w.voters == 0 || h.paused || !w.suffers(h, stumbling) || w.rand.IntN(12) != 0 {
		return
	}
	pause := &fault{at: w.now, lasts: w.upTo(3 * w.fence), kind: "pause", a: h.index}
	w.logf("h%d stumbles for %v", h.index, pause.lasts)
	w.active, w.calmAt, h.paused = append(w.active, pause), max(w.calmAt, w.now+pause.lasts), true
	w.after(pause.lasts, func() { w.end(pause) })
}

// resume carries out the plan in which h's daemon was paused.
func (w *world) resume(h *node) {
	if held := h.heldPlan; held != nil {
		h.heldPlan = nil
		held()
	}
	w.workOnGates(h)
}

// hasQuorum reports whether enough voters run.
func (w *world) hasQuorum() bool {
	running := 0
	for _, h := range w.hostNodes() {
		if h.daemon != nil && slices.Contains(w.list, h.file.Name) {
			running++
		}
	}
	return w.voters == 0 || running > len(w.list)/2
}

// mayRefuse reports whether the hosts may remember one that died two lists ago.
func (w *world) mayRefuse() bool {
	return w.changes > 1 && slices.ContainsFunc(w.hostNodes(), func(h *node) bool { return h.daemon == nil })
}

// votersWait is what a quorum adds to the time to settle: a voter's wait after a crash, and one try in vain.
func (w *world) votersWait() time.Duration {
	if w.voters == 0 {
		return 0
	}
	return election.LongestFence + 2*w.fence
}

// servedWithoutQuorum is all that can be wrong where nobody need serve.
func (w *world) servedWithoutQuorum() string {
	for _, a := range w.vips {
		if !w.hasQuorum() && slices.ContainsFunc(w.hostNodes(), func(h *node) bool { return w.serves(h, a) }) {
			return fmt.Sprintf("%s is served with no quorum", a)
		}
	}
	return ""
}

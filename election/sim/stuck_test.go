package sim

import (
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// These stories are about kernels that do not do as they are told, and a slow first verdict.

const leaseAndSlack = 13 * time.Second // of the usual cluster

func (w *world) afflict(h *node, kind string, lasts time.Duration) {
	w.schedule(&fault{kind: kind, a: h.index, lasts: lasts})
	w.wait(time.Millisecond)
}

// watch fails as soon as the main group's first address has too few or too many holders.
func (w *world) watch(t *testing.T, d time.Duration, fewest, most int) {
	t.Helper()
	for end := w.now + d; w.now < end; w.advance() {
		if n := len(w.holders(w.vips[0])); n < fewest || n > most {
			t.Fatalf("at %v, there are %d holders", w.now, n)
		}
	}
}

// servingPair is two hosts, of which one has served three addresses for a while.
func servingPair(t *testing.T) (w *world, holder, standby *node) {
	t.Helper()
	w = story(t, "hosts 2 addresses 3 mode together"+usual, nil)
	w.wait(5 * time.Second)
	holder = w.holder(t, vip(0))
	return w, holder, w.nodes[1-holder.index]
}

func (w *world) wantAllOn(t *testing.T, h *node) {
	t.Helper()
	for _, a := range w.vips[:w.addresses] {
		if got := w.holder(t, a); got != h {
			t.Fatalf("at %v, %s is on h%d, not h%d", w.now, a, got.index, h.index)
		}
	}
}

func wantCannotAdd(t *testing.T, h *node) {
	t.Helper()
	if g := h.daemon.View().Members[0].Record.Group("main"); g.Reason.Code != election.CannotAdd {
		t.Errorf("the record of h%d gives the reason %q", h.index, g.Reason.Code)
	}
}

func TestAClaimEndsWithALeaseThatIsNotRenewed(t *testing.T) {
	for _, kind := range []string{stuckKernel, failingKernel} {
		t.Run(kind, func(t *testing.T) {
			w, holder, standby := servingPair(t)
			w.afflict(holder, kind, 20*time.Second)
			w.watch(t, leaseAndSlack, 0, 1)
			w.wantAllOn(t, standby)
			wantCannotAdd(t, holder)

			w.watch(t, time.Minute, 1, 1)
			w.afflict(standby, "power", forever)
			w.wait(2 * time.Second)
			w.wantAllOn(t, holder)
		})
	}
}

// A busy host makes its next try late, so the kernel may drop the address first.
func TestALeaseThatEndsBetweenTwoFailedRenewalsIsExplained(t *testing.T) {
	for failsFor := 4 * time.Second; failsFor < 10*time.Second; failsFor += 500 * time.Millisecond {
		w, holder, standby := servingPair(t)
		w.afflict(holder, failingKernel, forever)
		w.wait(failsFor)
		w.afflict(holder, slowKernel, forever)
		w.watch(t, leaseAndSlack-failsFor, 0, 1)
		w.wantAllOn(t, standby)
		wantCannotAdd(t, holder)
	}
}

// Some addresses of that round have a new lease, though the election never hears of it.
func TestAKernelThatSticksInARoundOfRenewalMakesNoSecondHolder(t *testing.T) {
	for slowFor := time.Duration(0); slowFor < 11*time.Second; slowFor += 500 * time.Millisecond {
		w, holder, standby := servingPair(t)
		w.afflict(holder, slowKernel, forever)
		w.wait(slowFor)
		w.afflict(holder, stuckKernel, forever)
		w.watch(t, 2*leaseAndSlack, 0, 1)
		w.wantAllOn(t, standby)
	}
}

func TestAHostThatCannotAddStandsAsideAndItsLateAddIsUndone(t *testing.T) {
	w := story(t, "hosts 3 addresses 3 mode together"+usual, nil)
	w.wait(5 * time.Second)
	dead := w.holder(t, vip(0))
	stuck, spare := w.nodes[(dead.index+1)%3], w.nodes[(dead.index+2)%3]
	w.afflict(spare, "drain", time.Second) // so that the stuck host is the first to try
	w.afflict(stuck, stuckKernel, 10*time.Second)
	w.afflict(dead, "power", forever)
	w.wait(4 * time.Second)
	w.wantAllOn(t, spare)
	wantCannotAdd(t, stuck)

	w.wait(6500 * time.Millisecond)
	if _, added := stuck.acquired[vip(0)]; !added {
		t.Fatal("no add came late")
	}
	w.wantAllOn(t, spare)
	for _, c := range w.clients() {
		if c.cache[vip(0)] != spare {
			t.Error("a client does not look for the address on its holder")
		}
	}
}

func TestAStopEndsThoughTheKernelRemovesNothing(t *testing.T) {
	for _, kind := range []string{stuckKernel, failingKernel} {
		t.Run(kind, func(t *testing.T) {
			w, holder, standby := servingPair(t)
			w.afflict(holder, kind, forever)
			w.afflict(holder, "stop", forever)
			if w.watch(t, leaseAndSlack, 1, 2); holder.daemon != nil {
				t.Error("the daemon still runs")
			}
			w.wantAllOn(t, standby)
		})
	}
}

func TestASlowKernelIsNotTakenForStuck(t *testing.T) {
	w := story(t, "hosts 1 addresses 20 mode together"+usual, nil)
	h := w.nodes[0]
	w.afflict(h, slowKernel, forever)
	for w.now < time.Minute {
		if w.advance(); h.daemon != nil && h.daemon.KernelStuck() {
			t.Fatalf("at %v, it counts as stuck", w.now)
		}
	}
	if w.wantAllOn(t, h); w.acquisitions != 1 {
		t.Errorf("the group was taken %d times", w.acquisitions)
	}
}

// restartUnjudged replaces h's daemon with one that gets no verdict until h.file is restored.
func (w *world) restartUnjudged(h *node, unjudgedRuns int) {
	h.daemon, h.file, h.unjudgedRuns = nil, w.file(h.index, 0), unjudgedRuns
	w.start(h)
	h.file.Groups = slices.Clone(h.file.Groups)
	h.file.Groups[1].Name = "no group of the daemon's"
}

func TestASlowFirstVerdictLosesNothing(t *testing.T) {
	w, holder, _ := servingPair(t)
	w.restartUnjudged(holder, 0)
	w.watch(t, 3*leaseAndSlack, 1, 1)
	holder.file = w.file(holder.index, 0)
	w.check(holder)
	w.watch(t, leaseAndSlack, 1, 1)
	if w.wantAllOn(t, holder); w.acquisitions != 1 {
		t.Errorf("the group was taken %d times", w.acquisitions)
	}
}

func TestADaemonThatKeepsCrashingBeforeItsVerdictLetsGo(t *testing.T) {
	w, holder, standby := servingPair(t)
	for run := range 7 {
		w.restartUnjudged(holder, run)
		w.watch(t, 4*time.Second, 0, 1)
	}
	w.wantAllOn(t, standby)
}

package lease

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"vipd/election/internal/timing"
)

const (
	ms     = time.Millisecond
	second = time.Second
)

// host has a book with a lease of 9 s, and is its Holder.
type host struct {
	*Book
	clock  *timing.Clock
	start  timing.Instant
	terms  []*Term
	moving bool
}

func (h *host) Renewable() []*Term { return h.terms }
func (h *host) Moving() bool       { return h.moving }

func binding(n byte) Binding {
	return Binding{Prefix: netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 0, 2, n}), 32), Link: 2}
}

// holding has added one address at time 0.
func holding() *host {
	h := &host{clock: timing.NewClock(0), terms: []*Term{{Binding: binding(1)}}}
	h.clock.Configure(240*ms, 9*second)
	h.Book, h.start = New(h.clock), h.clock.Now()
	h.renewsAt(0)
	h.Added(h.terms[0])
	h.Counted(Count{V4: 1})
	return h
}

// renewsAt takes a step, and reports whether a round began in it.
func (h *host) renewsAt(now time.Duration) bool {
	h.clock.Advance(now)
	h.Renew(h)
	return len(h.Flush().Renew) > 0
}

func (h *host) restartAt(now time.Duration) (renews, done bool) {
	h.clock.Advance(now)
	done = h.RenewForRestart(h)
	return len(h.Flush().Renew) > 0, done
}

func (h *host) expiry() time.Duration { return h.terms[0].Expires().Sub(h.start) }

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestARoundComesAfterEachThirdOfTheLease(t *testing.T) {
	h := holding()
	for _, due := range []time.Duration{3 * second, 6 * second} {
		want(t, "a round just before", h.renewsAt(due-ms), false)
		want(t, "the sleep", h.clock.Sleep(), ms)
		want(t, "a round on time", h.renewsAt(due), true)
		h.Renewed(ms)
	}
}

func TestARoundCountsOnceItIsDoneAndFromWhenItBegan(t *testing.T) {
	h := holding()
	h.renewsAt(3 * second)
	want(t, "a second round during the first", h.renewsAt(7*second), false)
	want(t, "the expiry during the round", h.expiry(), 9*second)
	h.Renewed(ms)
	want(t, "the expiry after it", h.expiry(), 12*second)
}

func TestARoundWithNothingToRenewDoesNotHoldUpTheNext(t *testing.T) {
	h := holding()
	terms := h.terms
	h.terms = nil
	want(t, "a round of nothing", h.renewsAt(3*second), false)
	h.terms = terms
	h.RenewNow()
	want(t, "the round that was asked for", h.renewsAt(3*second+ms), true)
}

func TestOlderAddressesAreRenewedWithNewOnesOnlyWhereThatIsCheap(t *testing.T) {
	for count, aligned := range map[int]bool{10: true, 2000: false} {
		h := holding()
		h.Counted(Count{V4: count})
		h.Align()
		want(t, "a round at once", h.renewsAt(99*ms), false)
		want(t, "a round after 100ms", h.renewsAt(100*ms), aligned)
	}
}

func TestTheLeaseStretchesToFifteenRoundsInWholeSteps(t *testing.T) {
	for _, tc := range []struct {
		name       string
		count      Count
		took, want time.Duration
	}{
		{"rounds of 30ms", Count{V4: 1000}, 0, 9 * second},
		{"rounds of 1.6s by estimate", Count{V6: 2000}, 0, 27 * second},
		{"rounds of 1s by measure", Count{V6: 1000}, second, 18 * second},
		{"bulk addresses", Count{Bulk6: 4096}, 30 * ms, 9 * second},
		{"bulk addresses that the kernel has as ordinary ones", Count{Bulk6: 2000}, second, 18 * second},
		{"a busy machine with few addresses", Count{V4: 5}, 5 * second, 9 * second},
	} {
		h := holding()
		h.Counted(tc.count)
		h.Renewed(tc.took)
		want(t, tc.name, h.Length(), tc.want)
	}
}

func TestAStretchedLeaseTakesEffectAtOnceAndLastsUntilTheCountChanges(t *testing.T) {
	h := holding()
	h.Counted(Count{V6: 1000})
	h.renewsAt(3 * second)
	want(t, "a slow round changes the lease", h.Renewed(second), true)
	want(t, "another round at once", h.renewsAt(4*second), true)
	want(t, "a quick round changes it", h.Renewed(ms), false)
	want(t, "the expiry", h.expiry(), 22*second)

	h.Counted(Count{V6: 999})
	h.Renewed(ms)
	want(t, "the lease at a new count", h.Length(), 9*second)
}

func TestARestartIsDoneAfterOneLastRound(t *testing.T) {
	h := holding()
	h.renewsAt(3 * second)
	step := func(what string, now time.Duration, wantRound, wantDone bool) {
		t.Helper()
		if round, done := h.restartAt(now); round != wantRound || done != wantDone {
			t.Errorf("%s: a round is %v and done is %v", what, round, done)
		}
	}
	step("during an earlier round", 3001*ms, false, false)
	h.Renewed(ms)
	step("after it", 4*second, true, false)
	step("during the last round", 4001*ms, false, false)
	h.Renewed(ms)
	step("after it", 4002*ms, false, true)
	want(t, "the expiry", h.expiry(), 13*second)
}

func TestARestartWaitsASecondForAHandover(t *testing.T) {
	h := holding()
	h.moving = true
	h.restartAt(0)
	renews, _ := h.restartAt(999 * ms)
	want(t, "the last round within the second", renews, false)
	want(t, "the sleep", h.clock.Sleep(), ms)
	renews, _ = h.restartAt(second)
	want(t, "the last round after it", renews, true)
}

func TestARemoveTakesBackAnAddOfTheSameStep(t *testing.T) {
	h := holding()
	kept, dropped := &Term{Binding: binding(2)}, &Term{Binding: binding(3)}
	h.Add(kept)
	h.Add(dropped)
	h.Remove(dropped)
	if o := h.Flush(); !slices.Equal(o.Add, []Binding{binding(2)}) || !slices.Equal(o.Remove, []Binding{binding(3)}) {
		t.Errorf("the orders are %v", o)
	}
	want(t, "in the kernel before it says so", kept.InKernel(), false)
}

func TestWhatAnEarlierProcessLeftIsAdoptedOrRemovedOnce(t *testing.T) {
	h := holding()
	h.terms[0] = h.Adopt(Lease{Binding: binding(2), Left: 4 * second})
	want(t, "in the kernel", h.terms[0].InKernel(), true)
	want(t, "the expiry", h.expiry(), 4*second)

	h.Discard(binding(3))
	if o := h.Flush(); len(o.Add) > 0 || !slices.Equal(o.Remove, []Binding{binding(3)}) {
		t.Errorf("the orders are %v", o)
	}
	want(t, "removals in the next step", len(h.Flush().Remove), 0)
}

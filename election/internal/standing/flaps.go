package standing

import (
	"fmt"
	"time"

	"vipd/election/internal/timing"
)

// flapLimit is how many failures, each within timing.FlapMemory of the last, get a
// host held back when it recovers.
const flapLimit = 3

// flaps counts how often this host has failed in a group.
type flaps struct {
	working   bool // at the last assessment that could tell
	failures  int
	failedAt  timing.Instant
	heldFor   time.Duration
	heldUntil timing.Instant
}

func (f *flaps) fail(now timing.Instant) {
	if !f.working {
		return
	}
	if now.Sub(f.failedAt) > timing.FlapMemory {
		f.failures = 0
	}
	f.working, f.failures, f.failedAt = false, f.failures+1, now
}

func (f *flaps) recover(now timing.Instant) {
	if !f.working && f.failures >= flapLimit {
		f.heldFor = timing.HoldBack(f.failures - flapLimit)
		f.heldUntil = now.Add(f.heldFor)
	}
	f.working = true
}

func (f *flaps) String() string {
	return fmt.Sprintf("%v after flapping %d times", f.heldFor, f.failures)
}

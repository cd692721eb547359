// Package timing is the election's time: instants, timers, the clock that all
// parts share, and one table of every duration.
//
// Asking about a time never arms a timer. A part that waits says both:
//
//	clock.WakeAt(deadline)
//	if clock.Reached(deadline) { … }
package timing

import "time"

// Instant is a reading of this host's monotonic clock.
type Instant time.Duration

// Never is the zero Instant. It lies long before the first real one, so that
// "never answered" needs no test of its own beside "answered long ago".
const Never Instant = 0

// epoch is how long before.
const epoch = 10_000 * time.Hour

// Add returns the instant d after t.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(d) }

// Sub returns how long after u it is at t.
func (t Instant) Sub(u Instant) time.Duration { return time.Duration(t - u) }

// Timer keeps the earliest of the deadlines that it is given. The zero Timer has expired.
type Timer struct{ deadline Instant }

// At makes the timer expire no later than the given time.
func (t *Timer) At(deadline Instant) { t.deadline = min(t.deadline, deadline) }

// Clear forgets all deadlines.
func (t *Timer) Clear(now Instant) { t.deadline = now.Add(epoch) }

// Deadline is when the timer expires.
func (t *Timer) Deadline() Instant { return t.deadline }

// Expired reports whether the deadline has come.
func (t *Timer) Expired(now Instant) bool { return t.deadline <= now }

// Clock is the time of the current step, and the time at which the next is needed.
type Clock struct {
	Table
	now     Instant
	wake    Timer
	resumed Instant // when the last long stall ended
	grown   Instant // when the failover time in effect last grew
}

// NewClock starts a clock at a monotonic time.
func NewClock(now time.Duration) *Clock {
	start := Never.Add(epoch + now)
	return &Clock{now: start, wake: Timer{start}}
}

// Advance begins a step. If the step comes so late that this process must have
// stalled, it returns for how long. Otherwise it returns zero.
func (c *Clock) Advance(now time.Duration) (stall time.Duration) {
	c.now = max(c.now, Never.Add(epoch+now))
	late := c.Since(c.wake.Deadline())
	c.wake = Timer{c.now.Add(MaxSleep)}
	if late <= c.Stall() {
		return 0
	}
	if late > c.longStall() {
		c.resumed = c.now
	}
	return late
}

// Now is the time of this step.
func (c *Clock) Now() Instant { return c.now }

// After is the instant d from now.
func (c *Clock) After(d time.Duration) Instant { return c.now.Add(d) }

// Since is how long ago t was.
func (c *Clock) Since(t Instant) time.Duration { return c.now.Sub(t) }

// Reached reports whether t has come.
func (c *Clock) Reached(t Instant) bool { return t <= c.now }

// CaughtUpAt is when the members have had time to tell what this process missed
// in its last long stall.
func (c *Clock) CaughtUpAt() Instant { return c.resumed.Add(c.catchUp()) }

// Stretch is Table.Stretch, and notes when the failover time grows.
func (c *Clock) Stretch(failover time.Duration) {
	if failover > c.failover {
		c.grown = c.now
	}
	c.Table.Stretch(failover)
}

// SteadyAt is when the failover time has stopped growing for long enough to be trusted.
// Until then a queue may still be filling, and no silence shows a loss.
func (c *Clock) SteadyAt() Instant { return c.grown.Add(c.configured) }

// WakeAt asks for a step at t. If t has come, this step is that step.
func (c *Clock) WakeAt(t Instant) {
	if !c.Reached(t) {
		c.wake.At(t)
	}
}

// WakeNow asks for another step straight after this one.
func (c *Clock) WakeNow() { c.wake.At(c.now) }

// Sleep is the longest that the next step may wait.
func (c *Clock) Sleep() time.Duration { return c.wake.Deadline().Sub(c.now) }

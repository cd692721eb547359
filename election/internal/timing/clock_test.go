package timing

import (
	"testing"
	"time"
)

const ms = time.Millisecond

// newClock is in its first step, at time 0, with a failover of 240 ms.
func newClock() *Clock {
	c := NewClock(0)
	c.Configure(240*ms, 10*time.Second)
	c.Advance(0)
	return c
}

func wantDuration(t *testing.T, what string, got, want time.Duration) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func TestAskingAboutATimeArmsNothing(t *testing.T) {
	c := newClock()
	soon := c.After(10 * ms)
	if c.Reached(soon) || !c.Reached(c.Now()) {
		t.Error("the present should be reached, and the future not")
	}
	wantDuration(t, "the time since", c.Since(soon), -10*ms)
	wantDuration(t, "the sleep", c.Sleep(), 500*ms)
}

func TestTheEarliestWakeEndsTheSleep(t *testing.T) {
	c := newClock()
	for _, d := range []time.Duration{30 * ms, 10 * ms, 20 * ms, time.Hour} {
		c.WakeAt(c.After(d))
	}
	wantDuration(t, "the sleep", c.Sleep(), 10*ms)
}

func TestOnlyWakeNowAsksForAStepAtOnce(t *testing.T) {
	c := newClock()
	c.WakeAt(Never)
	c.WakeAt(c.Now())
	wantDuration(t, "the sleep after times that have come", c.Sleep(), 500*ms)
	c.WakeNow()
	wantDuration(t, "the sleep after WakeNow", c.Sleep(), 0)
}

func TestAWakeLastsForOneStep(t *testing.T) {
	c := newClock()
	c.WakeAt(c.After(10 * ms))
	c.Advance(ms)
	wantDuration(t, "the sleep", c.Sleep(), 500*ms)
}

func TestTheClockNeverRunsBack(t *testing.T) {
	c := newClock()
	start := c.Now()
	c.Advance(100 * ms)
	c.Advance(40 * ms)
	wantDuration(t, "the time since the start", c.Since(start), 100*ms)
}

func TestNeverIsLongAgoEvenAtTheStart(t *testing.T) {
	if ago := newClock().Since(Never); ago < 365*24*time.Hour {
		t.Errorf("Never was only %v ago", ago)
	}
}

func TestAStepThatComesLateIsAStall(t *testing.T) {
	for _, tc := range []struct {
		name        string
		late, stall time.Duration
		catchUp     bool
	}{
		{name: "early", late: -50 * ms},
		{name: "an eighth of failover is no stall", late: 30 * ms},
		{name: "more is", late: 31 * ms, stall: 31 * ms},
		{name: "a round of probes misses nothing", late: 80 * ms, stall: 80 * ms},
		{name: "more calls for catching up", late: 81 * ms, stall: 81 * ms, catchUp: true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := newClock()
			c.WakeAt(c.After(100 * ms))
			wantDuration(t, "the stall", c.Advance(100*ms+tc.late), tc.stall)
			if tc.catchUp {
				wantDuration(t, "the time to catch up", c.CaughtUpAt().Sub(c.Now()), 240*ms)
			} else if !c.Reached(c.CaughtUpAt()) {
				t.Error("the clock has not caught up")
			}
		})
	}
}

func TestATimerKeepsItsEarliestDeadline(t *testing.T) {
	now := newClock().Now()
	var timer Timer
	if !timer.Expired(now) {
		t.Error("the zero Timer has not expired")
	}
	timer.Clear(now)
	if timer.Expired(now.Add(24 * time.Hour)) {
		t.Error("a cleared Timer expires")
	}
	timer.At(now.Add(10 * ms))
	timer.At(now.Add(20 * ms))
	wantDuration(t, "the deadline", timer.Deadline().Sub(now), 10*ms)
	if timer.Expired(now.Add(9*ms)) || !timer.Expired(now.Add(10*ms)) {
		t.Error("the Timer does not expire at its deadline")
	}
}

package daemon

import (
	"fmt"
	"time"

	"vipd/internal/quiet"
)

// busyFor is how long the tasks beside the loop are taken to work on what it gave them.
const busyFor = 50 * time.Millisecond

// alarm wakes the loop. A quiet timer is cheap, but is late while other goroutines
// have work. So at such times one of Go's timers runs beside it.
type alarm struct {
	idle      *quiet.Timer
	busy      *time.Timer
	busyUntil time.Time
}

// newAlarm returns one that rings at once.
func newAlarm() (*alarm, error) {
	idle, err := quiet.NewTimer()
	if err != nil {
		return nil, fmt.Errorf("make the loop's timer: %w", err)
	}
	return &alarm{idle: idle, busy: time.NewTimer(0)}, nil
}

// expectWork says that the loop has given other tasks something to do.
func (a *alarm) expectWork() {
	quiet.Busy()
	a.busyUntil = time.Now().Add(busyFor)
}

func (a *alarm) set(due time.Time) {
	a.idle.Set(due)
	if due.Before(a.busyUntil) {
		a.busy.Reset(time.Until(due))
	} else {
		a.busy.Stop()
	}
}

func (a *alarm) close() {
	a.busy.Stop()
	a.idle.Close()
}

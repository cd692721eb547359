package daemon

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"vipd/internal/bgp"
	"vipd/internal/config"
	"vipd/internal/speaker"
)

// speakerCalls is the daemon's side of vipd-bgp. It gives a speaker.Watch the calls and
// the time, and passes its verdict to the election.
type speakerCalls struct {
	inputs  *inputs
	changed chan struct{} // has a signal when keepTime's next tick may be too late

	mu     sync.Mutex
	watch  speaker.Watch
	steady speaker.Steady
	again  time.Duration // until the verdict changes by itself, or 0
	at     time.Time     // of the watch
	inUse  bool
	loaded uint64
}

func newSpeakerCalls(in *inputs) *speakerCalls {
	return &speakerCalls{inputs: in, changed: make(chan struct{}, 1), at: time.Now(), loaded: rand.Uint64()}
}

// update brings the watch to the present, and lets change act on it. It needs mu.
func (c *speakerCalls) update(change func()) {
	now := time.Now()
	c.watch.Advance(now.Sub(c.at))
	c.at = now
	change()
	next, again := c.steady.Verdict(now, c.watch.Verdict())
	c.again = again
	if old := c.inputs.sessions.Load(); old == nil || *old != next {
		c.inputs.sessions.Store(&next)
		signal(c.changed)
		c.inputs.wakeLoop()
	}
}

// configure must come before the loop can see the file.
func (c *speakerCalls) configure(file config.BGP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inUse = file.InUse
	c.loaded++
	c.update(func() { c.watch.Configure(file) })
	signal(c.changed)
}

func (c *speakerCalls) answer(report *bgp.Report) (bgp.Reply, error) {
	if report == nil {
		return bgp.Reply{}, errors.New("the request has no report")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.update(func() { c.watch.Hear(*report) })
	return bgp.Reply{Loaded: c.loaded}, nil
}

// keepTime notices when the calls stop. With no bgp.peers it sleeps.
func (c *speakerCalls) keepTime(ctx context.Context) error {
	for {
		var tick <-chan time.Time
		c.mu.Lock()
		if c.update(func() {}); c.inUse {
			tick = time.After(min(speaker.Tick, cmp.Or(c.again, speaker.Tick)))
		}
		c.mu.Unlock()
		select {
		case <-tick:
		case <-c.changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func (c *speakerCalls) state() speaker.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.watch.State()
}

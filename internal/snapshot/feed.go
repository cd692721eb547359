package snapshot

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// A snapshot in which nothing has changed still ages, so it is taken anew after this.
	maxAge = 200 * time.Millisecond
	// Followers look again this often by themselves, and so retry what failed.
	followEvery = 10 * time.Second
)

// Feed hands a loop's snapshots to the tasks beside it. However many ask, the
// loop takes at most one snapshot for each change.
type Feed struct {
	take   func() *Snapshot
	inLoop func(context.Context, func()) error
	began  time.Time

	followers []chan struct{}
	changes   atomic.Uint64
	latest    atomic.Pointer[taken]
}

type taken struct {
	snap    *Snapshot
	changes uint64 // that came before it
}

// NewFeed returns a feed that calls take only in the loop. inLoop runs a function
// there, and fails once the loop has ended.
func NewFeed(take func() *Snapshot, inLoop func(context.Context, func()) error) *Feed {
	return &Feed{take: take, inLoop: inLoop, began: time.Now()}
}

// Changed tells the followers. Only the loop calls it, and it never blocks.
func (f *Feed) Changed() {
	f.changes.Add(1)
	for _, follower := range f.followers {
		select {
		case follower <- struct{}{}:
		default:
		}
	}
}

// Take makes a new snapshot. Call it in the loop, or while the loop does not run.
func (f *Feed) Take() *Snapshot {
	snap := f.take()
	f.latest.Store(&taken{snap, f.changes.Load()})
	return snap
}

// Current returns the present state. Call it outside the loop.
func (f *Feed) Current(ctx context.Context) (*Snapshot, error) {
	snap := f.fresh()
	if snap != nil {
		return snap, nil
	}
	err := f.inLoop(ctx, func() {
		if snap = f.fresh(); snap == nil {
			snap = f.Take()
		}
	})
	return snap, err
}

// fresh returns the latest snapshot, or nil if that is out of date.
func (f *Feed) fresh() *Snapshot {
	if t := f.latest.Load(); t != nil && t.changes == f.changes.Load() && time.Since(t.snap.At) < maxAge {
		return t.snap
	}
	return nil
}

// Follow returns a task that gives use a snapshot after each change, at most once
// in every gap. It must be called before the loop starts.
func (f *Feed) Follow(ctx context.Context, gap time.Duration, use func(*Snapshot)) func() error {
	changed := make(chan struct{}, 1)
	f.followers = append(f.followers, changed)
	return func() error {
		for {
			snap, err := f.Current(ctx)
			if err != nil {
				return nil // the loop has ended
			}
			use(snap)
			used := time.Now()
			select {
			case <-changed:
			case <-time.After(followEvery - time.Since(f.began)%followEvery): // all at once, for one wake-up
			case <-ctx.Done():
				return nil
			}
			// The gap is waited out only now, so that it wakes no idle daemon.
			select {
			case <-time.After(gap - time.Since(used)):
			case <-ctx.Done():
				return nil
			}
			select {
			case <-changed: // the next snapshot has that change too
			default:
			}
		}
	}
}

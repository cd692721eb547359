package main

import (
	"context"
	"sync"
	"time"
)

// gatherTime lets a burst of changes come in, so that one pass over the Services covers it.
const gatherTime = 20 * time.Millisecond

// broadcast wakes all who wait for a change. The zero value is ready.
type broadcast struct {
	mu     sync.Mutex
	signal chan struct{}
}

// send never blocks.
func (b *broadcast) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.signal != nil {
		close(b.signal)
		b.signal = nil
	}
}

// next is closed at the next change. Take it before reading the state, so that none is missed.
func (b *broadcast) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.signal == nil {
		b.signal = make(chan struct{})
	}
	return b.signal
}

// waitFor reports whether ready became true before ctx ended.
func (b *broadcast) waitFor(ctx context.Context, ready func() bool) bool {
	for ctx.Err() == nil {
		changed := b.next()
		if ready() {
			return true
		}
		await(ctx, changed, time.Hour)
	}
	return false
}

// await returns a moment after changed is closed, or after limit, or when ctx ends.
func await(ctx context.Context, changed <-chan struct{}, limit time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(limit):
	case <-changed:
		time.Sleep(gatherTime)
	}
}

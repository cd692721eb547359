package netif

import (
	"context"
	"slices"
	"time"

	"vipd/election"
)

// localWait is how long new IPv6 addresses may lack their local routes before adding
// pauses for them, and then the longest pause. After it they are reported anyway.
const localWait = 100 * time.Millisecond

// arrivals are batches that have been added, and for which the kernel may not take packets
// yet. Even without DAD, IPv6 leaves their local routes to a work queue, which can lag on
// a busy host; clients sent here before that lose packets.
//
// Adding goes on meanwhile. The same queue joins their multicast groups, and each joined
// group makes every later add slower.
type arrivals struct{ batches []arrival }

type arrival struct {
	set []election.Binding
	at  time.Time
}

func (a *arrivals) note(set []election.Binding) {
	a.batches = append(a.batches, arrival{set, time.Now()})
}

// local takes out the batches that are ready, or overdue.
func (a *arrivals) local(ctx context.Context) (ready []election.Binding) {
	for ; len(a.batches) > 0; a.batches = a.batches[1:] {
		if first := a.batches[0]; time.Since(first.at) > localWait {
			awaitLocal(ctx, first.set)
		} else if !areLocal(first.set) {
			break
		}
		ready = append(ready, a.batches[0].set...)
	}
	return ready
}

// all waits for the rest.
func (a *arrivals) all(ctx context.Context) (rest []election.Binding) {
	for _, b := range a.batches {
		awaitLocal(ctx, b.set)
		rest = append(rest, b.set...)
	}
	a.batches = nil
	return rest
}

func awaitLocal(ctx context.Context, added []election.Binding) {
	for deadline := time.Now().Add(localWait); !areLocal(added) && ctx.Err() == nil && time.Now().Before(deadline); {
		time.Sleep(200 * time.Microsecond)
	}
}

// areLocal asks only about the last IPv6 address, since the work queue keeps order.
func areLocal(added []election.Binding) bool {
	for _, b := range slices.Backward(added) {
		if a := b.Prefix.Addr(); a.Is6() {
			return isLocal(a)
		}
	}
	return true
}

package lease

import (
	"net/netip"
	"time"

	"vipd/election/internal/timing"
)

// Thousands of addresses take the kernel many seconds. So the deadline is not for the
// end of an order, but for the next sign of progress on any.

// Order is a kind of order that the kernel answers address by address.
type Order uint8

// The orders.
const (
	ToAdd Order = iota + 1
	ToRemove
)

// progress follows the orders that the kernel has not answered.
type progress struct {
	unanswered map[netip.Addr]Order // the last order for each address
	expected   int                  // how many it should have room for
	since      timing.Instant       // the last sign, or the first order after a rest; Never at rest
	stuck      bool                 // it has missed a deadline, and not caught up since

	longerWait time.Duration // replaces timing.OrderWait for a while after it has caught up
	caughtUpAt timing.Instant
}

func (p *progress) await(o Order, a netip.Addr) {
	if p.unanswered == nil {
		p.unanswered = make(map[netip.Addr]Order, p.expected)
		p.expected = 0
	}
	p.unanswered[a] = o
}

// Expect says that about n orders are to follow.
func (b *Book) Expect(n int) { b.progress.expected = n }

// Answered says that the kernel has carried out or refused an order for these addresses.
func (b *Book) Answered(o Order, addrs []netip.Addr) {
	p := &b.progress
	for _, a := range addrs {
		if p.unanswered[a] == o {
			delete(p.unanswered, a)
		}
	}
	if len(p.unanswered) == 0 {
		p.unanswered = nil // a map never shrinks
	}
	b.Progressed()
}

// Progressed says that the kernel is at work. It may have renewed any address of the round
// under way, even if that round never ends.
func (b *Book) Progressed() {
	b.mayBeRenewed()
	b.progress.since = timing.Never
	if b.busy() {
		b.progress.since = b.clock.Now()
	}
}

// Stalled says that this process has not run for a while, which is not the kernel's fault.
func (b *Book) Stalled(stall time.Duration) {
	if p := &b.progress; p.since != timing.Never && !p.stuck {
		p.since = min(p.since.Add(stall), b.clock.Now())
	}
}

func (b *Book) busy() bool { return b.progress.unanswered != nil || b.renewing != nil }

func (b *Book) wait() time.Duration {
	if b.clock.Since(b.progress.caughtUpAt) < timing.FlapMemory {
		return b.progress.longerWait
	}
	return timing.OrderWait
}

func (b *Book) deadline() timing.Instant { return b.progress.since.Add(b.wait()) }

// armDeadline ends a step.
func (b *Book) armDeadline() {
	if !b.busy() {
		return
	}
	if b.progress.since == timing.Never {
		b.progress.since = b.clock.Now()
	}
	b.clock.WakeAt(b.deadline())
}

// Overdue reports whether the kernel has orders, and has shown no progress for too long.
func (b *Book) Overdue() bool {
	return b.progress.since != timing.Never && b.clock.Reached(b.deadline())
}

// Stuck reports whether the kernel has been overdue, and has not answered every order
// since. Only Judge changes it.
func (b *Book) Stuck() bool { return b.progress.stuck }

// JudgeDue reports whether Judge would change Stuck.
func (b *Book) JudgeDue() bool {
	if b.progress.stuck {
		return !b.busy()
	}
	return b.Overdue()
}

// Judge brings Stuck up to date, and reports whether the kernel has just caught up.
func (b *Book) Judge() (caughtUp bool) {
	if !b.JudgeDue() {
		return false
	}
	p := &b.progress
	if p.stuck = !p.stuck; !p.stuck {
		p.longerWait, p.caughtUpAt = timing.NextOrderWait(b.wait(), b.Length()), b.clock.Now()
	}
	return !p.stuck
}

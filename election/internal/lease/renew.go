package lease

import (
	"time"

	"vipd/election/internal/timing"
)

// RenewNow brings the next round forward to this step.
func (b *Book) RenewNow() { b.renewAt = timing.Never }

// Align renews older addresses along with new ones, where that is cheap. If the
// daemon dies, all then expire together, and a probe for one speaks for the rest.
func (b *Book) Align() {
	if b.roundCost() < timing.CheapRound {
		b.renewAt = min(b.renewAt, b.clock.After(timing.AlignWithin))
	}
}

// Renew begins a round, if one is due and none is under way.
func (b *Book) Renew(h Holder) {
	if b.renewing != nil {
		return
	}
	length := b.Length()
	// A lease that has changed is put into effect at once.
	due := length != b.granted || b.clock.Reached(b.renewAt)
	if due || b.Total() == 0 {
		b.granted, b.renewAt = length, b.clock.After(timing.RenewEvery(length))
	}
	if b.Total() == 0 {
		return
	}
	b.clock.WakeAt(b.renewAt)
	if !due {
		return
	}
	b.renewing, b.promised = h.Renewable(), b.clock.After(length)
	for _, t := range b.renewing {
		b.orders.Renew = append(b.orders.Renew, t.Binding)
	}
}

// RenewForRestart stands in for Renew before a restart. It makes one last round, so
// that the next process finds whole leases, and reports whether that round is done.
func (b *Book) RenewForRestart(h Holder) (done bool) {
	if b.renewing != nil {
		return false
	}
	if b.restartAt == timing.Never {
		b.restartAt = b.clock.After(timing.RestartWait)
	}
	// A handover that is cut short would leave the address on both hosts.
	if h.Moving() && !b.clock.Reached(b.restartAt) {
		b.clock.WakeAt(b.restartAt)
		return false
	}
	b.RenewNow()
	if b.lastRoundBegun {
		return true
	}
	b.lastRoundBegun = true
	b.clock.WakeNow()
	b.Renew(h)
	return false
}

// Renewed ends the round, on which the kernel worked for the given time. It reports
// whether that changes Length.
func (b *Book) Renewed(took time.Duration) (changed bool) {
	for _, t := range b.renewing {
		t.expires = b.promised
	}
	before := b.Length()
	if b.measured != b.count {
		b.measured, b.slowest = b.count, 0
	}
	b.renewing, b.slowest = nil, max(b.slowest, took)
	return b.Length() != before
}

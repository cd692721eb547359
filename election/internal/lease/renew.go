package lease

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election/internal/timing"
)

// unjudgedRunsMax is how many processes in a row may renew what they adopted, and end
// before their checks have a verdict. A daemon that keeps crashing must not keep a dead
// service's address alive.
const unjudgedRunsMax = 3

// ChecksBegun says how many processes in a row, just before this one, ended with no verdict.
func (b *Book) ChecksBegun(unjudgedRuns int) { b.renewsUnjudged = unjudgedRuns < unjudgedRunsMax }

// RenewsUnjudged reports whether adopted addresses are renewed before the first verdict.
func (b *Book) RenewsUnjudged() bool { return b.renewsUnjudged }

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
	if b.Overdue() {
		return true // the next process may do better
	}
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

// NotRenewed takes addresses out of the round under way, and brings the next one forward.
func (b *Book) NotRenewed(addrs []netip.Addr, text string) {
	failed := make(map[netip.Addr]bool, len(addrs))
	for _, a := range addrs {
		failed[a] = true
	}
	b.renewing = slices.DeleteFunc(b.renewing, func(t *Term) bool {
		if failed[t.Prefix.Addr()] {
			t.renewalError = text
		}
		return failed[t.Prefix.Addr()]
	})
	b.renewAt = min(b.renewAt, b.clock.After(timing.RetryRenewal))
}

// Renewed ends the round, on which the kernel worked for the given time. It reports
// whether that changes Length.
func (b *Book) Renewed(took time.Duration) (changed bool) {
	b.mayBeRenewed()
	for _, t := range b.renewing {
		t.expires, t.renewalError = b.promised, ""
	}
	before := b.Length()
	if b.measured != b.count {
		b.measured, b.slowest = b.count, 0
	}
	b.renewing, b.slowest = nil, max(b.slowest, took)
	b.latest = took
	b.Progressed()
	return b.Length() != before
}

// mayBeRenewed allows for a new lease from now on, for each address of the round under way.
func (b *Book) mayBeRenewed() {
	for _, t := range b.renewing {
		if t.goneBy != timing.Never { // a renewal brings nothing back
			t.goneBy = b.clock.After(b.granted + timing.ExpirySlack)
		}
	}
}

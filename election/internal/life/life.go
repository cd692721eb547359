// Package life follows this daemon from its start to its end:
//
//	Starting → Running → Stopping → Left
//
// A restart is no phase. The members are not told of it, because the addresses stay.
package life

import (
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Life is the daemon's phase.
type Life struct {
	clock *timing.Clock
	peers *peers.Table

	phase           record.Phase
	restarting      bool
	started, leftAt timing.Instant
}

// New begins in phase Starting.
func New(clock *timing.Clock, table *peers.Table) *Life {
	return &Life{clock: clock, peers: table, phase: record.Starting, started: clock.Now()}
}

// Phase is the current phase.
func (l *Life) Phase() record.Phase { return l.phase }

// Started is when this daemon started.
func (l *Life) Started() timing.Instant { return l.started }

// Ending reports whether the daemon is stopping, or has left.
func (l *Life) Ending() bool { return l.phase >= record.Stopping }

// Restarting reports whether the daemon is about to leave its addresses to the next process.
func (l *Life) Restarting() bool { return l.restarting }

// Stop begins a stop, which calls off a restart. It reports whether that is news.
func (l *Life) Stop() bool {
	if l.Ending() {
		return false
	}
	l.phase, l.restarting = record.Stopping, false
	return true
}

// Restart begins a restart. It reports false if the daemon is stopping instead.
func (l *Life) Restart() bool {
	l.restarting = !l.Ending()
	return l.restarting
}

// Leave ends a stop, and reports whether there was one. Call it when this host claims nothing.
func (l *Life) Leave() (left bool) {
	if l.phase != record.Stopping {
		return false
	}
	l.phase, l.leftAt = record.Left, l.clock.Now()
	return true
}

// Tick moves on from Starting when it is time, and reports whether it did.
func (l *Life) Tick() (nowRunning bool) {
	switch l.phase {
	case record.Starting:
		if l.settled() {
			l.phase = record.Running
			return true
		}
		l.wakeToSettle()
	case record.Left:
		if !l.peers.AllUpToDate() {
			l.clock.WakeAt(l.leftAt.Add(timing.GoodbyeWait))
		}
	}
	return false
}

// Over reports whether the daemon has left, and the members know or have had their time.
func (l *Life) Over() bool {
	return l.phase == record.Left && (l.peers.AllUpToDate() || l.clock.Since(l.leftAt) >= timing.GoodbyeWait)
}

// settled reports whether a starting host knows enough of the cluster to take its share.
func (l *Life) settled() bool {
	waited := l.clock.Since(l.started)
	alone := len(l.peers.Others()) == 0 && !l.peers.AnyUnknown()
	if alone || waited >= l.clock.SettleLimit() {
		return true
	}
	everyoneHeard := !l.anyAbsent() || waited >= timing.SettleMax
	return waited >= timing.SettleMin && everyoneHeard && !l.moreArriving()
}

func (l *Life) anyAbsent() bool {
	return l.peers.AnyUnknown() || l.peers.Any(func(p *peers.Member) bool { return p.Record() == nil })
}

// openEnded reports whether the file is no guide to who will come: it seldom lists all of a
// large cluster, and need list nobody that is discovered.
func (l *Life) openEnded() bool { return l.clock.Crowded() || l.peers.Discovering() }

// moreArriving reports whether such a cluster is still growing. Hosts that act on
// different lists of members would probe for the same addresses.
func (l *Life) moreArriving() bool {
	if !l.openEnded() {
		return false
	}
	onlyHeardOf := func(p *peers.Member) bool { return p.Record() == nil && !p.Listed() }
	return l.clock.Since(l.peers.LastNewcomer()) < timing.SettleMin || l.peers.Any(onlyHeardOf)
}

func (l *Life) wakeToSettle() {
	l.clock.WakeAt(l.started.Add(timing.SettleMin))
	l.clock.WakeAt(l.started.Add(l.clock.SettleLimit()))
	if l.anyAbsent() {
		l.clock.WakeAt(l.started.Add(timing.SettleMax))
	}
	if l.openEnded() {
		l.clock.WakeAt(l.peers.LastNewcomer().Add(timing.SettleMin))
	}
}

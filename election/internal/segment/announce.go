package segment

import (
	"slices"
	"time"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

const (
	// framesPerStep keeps a step short, so that heartbeats pass between bulk sends.
	framesPerStep = 64
	maxBursts     = 2048
)

// announcer sends announcements, and paces all frames that come in bulk.
type announcer struct {
	*shared
	reminders *reminders

	first  []*address // added, and never announced
	queue  []queued
	bursts []*burst
	sendAt timing.Instant // of the next frame, under announce.rate

	reannounceAt, reannouncedAt timing.Instant
	refresh                     time.Duration
	refreshedAt                 timing.Instant
}

type queued struct {
	*address
	of   *claim
	kind FrameKind
	to   record.MAC
}

// burst is the repeats that follow an announcement.
type burst struct {
	addrs []*address
	began timing.Instant
	done  int
}

// configured starts the refresh period anew, if it has changed.
func (an *announcer) configured() {
	if refresh := an.Catalog.Settings().Refresh; refresh != an.refresh {
		an.refresh, an.refreshedAt = refresh, an.Clock.Now()
	}
}

// announceFirst announces an address that clients are waiting for.
func (an *announcer) announceFirst(a *address) {
	a.claim.unannounced, an.first = true, append(an.first, a)
}

// busy reports whether there are such addresses. No probe may take their turn.
func (an *announcer) busy() bool { return len(an.first) > 0 }

func (an *announcer) announce(addrs []*address) {
	for _, a := range addrs {
		an.enqueue(a, Announcement, everyone)
	}
	an.repeat(addrs)
}

// announceOnce has no repeats, and so sends both of ARP's forms at once.
func (an *announcer) announceOnce(addrs []*address) {
	for _, a := range addrs {
		an.enqueue(a, Announcement, everyone)
		if a.Addr.Is4() {
			an.enqueue(a, AnnouncementReply, everyone)
		}
	}
}

func (an *announcer) repeat(addrs []*address) {
	an.reminders.restart(addrs)
	if len(addrs) > 0 && len(an.bursts) < maxBursts {
		an.bursts = append(an.bursts, &burst{addrs: addrs, began: an.Clock.Now()})
		an.Clock.WakeNow()
	}
}

// enqueue adds a frame about a claimed address, unless one of its kind is waiting.
func (an *announcer) enqueue(a *address, kind FrameKind, to record.MAC) {
	if an.state(a) != record.Unclaimed && a.claim.queued&(1<<kind) == 0 {
		a.claim.queued |= 1 << kind
		an.queue = append(an.queue, queued{a, a.claim, kind, to})
	}
}

// reannounceSoon announces everything after a reconnection.
func (an *announcer) reannounceSoon() {
	if an.reannounceAt == timing.Never && an.Claims.Holding() > 0 {
		earliest := an.reannouncedAt.Add(an.Clock.ReannounceGap(an.addressCount()))
		an.reannounceAt = max(an.Clock.After(an.Clock.ReannounceWait()), earliest)
	}
}

func (an *announcer) addressCount() int { return len(an.Catalog.Entries()) }

// reserve takes one frame from the allowance, and reports whether it could. If it could
// not, it asks for a step when it can.
func (an *announcer) reserve() bool {
	if len(an.out.Frames) >= framesPerStep {
		an.Clock.WakeNow()
		return false
	}
	rate := an.Catalog.Settings().Rate
	if rate <= 0 {
		return true
	}
	if !an.Clock.Reached(an.sendAt) {
		an.Clock.WakeAt(an.sendAt)
		return false
	}
	// Catching up by a timer's error keeps high rates exact.
	an.sendAt = max(an.sendAt, an.Clock.After(-timing.TimerError)).Add(timing.AnnounceGap(rate))
	return true
}

func (an *announcer) tick() {
	an.reminders.tick() // these are no ARP, so announce.rate does not count them
	if an.sendFirst(); an.busy() {
		return
	}
	an.tickReannounce()
	an.tickRefresh()
	for _, b := range an.bursts {
		an.tickBurst(b)
	}
	an.bursts = slices.DeleteFunc(an.bursts, func(b *burst) bool { return b.done == timing.RepeatCount })
	an.sendQueue()
}

func (an *announcer) sendFirst() {
	for ; len(an.first) > 0; an.first = an.first[1:] {
		if a := an.first[0]; an.state(a) == record.Adding && a.claim.unannounced {
			if reserved := an.reserve(); !reserved {
				return
			}
			an.sendAbout(a, Announcement, everyone)
			a.claim.unannounced, a.announced = false, announced{}
			an.Reports.Advertised(a.Entry)
		}
	}
	an.first = nil
}

func (an *announcer) sendQueue() {
	// After a stall another host may have the address. Hear from the members first.
	if len(an.queue) > 0 && !an.Clock.Reached(an.Clock.CaughtUpAt()) {
		an.Clock.WakeAt(an.Clock.CaughtUpAt())
		return
	}
	for ; len(an.queue) > 0; an.queue = an.queue[1:] {
		q := an.queue[0]
		if an.stillDue(q) {
			if reserved := an.reserve(); !reserved {
				return
			}
			an.sendAbout(q.address, q.kind, q.to)
		}
		q.of.queued &^= 1 << q.kind
	}
	an.queue = nil
}

// sendAbout sends a frame about a claimed address. An announcement points at its virtual MAC.
func (an *announcer) sendAbout(a *address, kind FrameKind, to record.MAC) {
	f := Frame{Kind: kind, Link: a.claim.link.Index, Addr: a.Addr, Peer: to}
	if kind != Probe {
		f.Virtual = a.claim.mac
	}
	an.transmit(f)
}

// stillDue reports whether q should go out. A late announcement would pull clients
// back from a new holder.
func (an *announcer) stillDue(q queued) bool {
	held := q.claim == q.of && an.state(q.address) == record.Held
	return held && (q.kind == Probe || !an.Claims.Outranked(q.Entry))
}

func (an *announcer) tickReannounce() {
	an.Clock.WakeAt(an.reannounceAt)
	if an.reannounceAt == timing.Never || !an.Clock.Reached(an.reannounceAt) {
		return
	}
	an.reannounceAt, an.reannouncedAt = timing.Never, an.Clock.Now()
	held := an.inState(record.Held)
	if len(held) <= timing.ManyAddresses && an.Clock.AnnounceAll(an.addressCount()) == 0 {
		an.announce(held)
	} else {
		an.announceOnce(held) // this is a precaution, and every holder takes it at once
	}
}

func (an *announcer) tickRefresh() {
	if an.refresh <= 0 {
		return
	}
	every := an.refresh
	if held := an.Claims.Holding(); held > 0 && an.Peers.AnyOutOfTouch() {
		every = min(every, an.Clock.RefreshWhileApart(held, an.addressCount()))
	}
	if at := an.refreshedAt.Add(every); !an.Clock.Reached(at) {
		an.Clock.WakeAt(at)
		return
	}
	an.refreshedAt = an.Clock.Now()
	mayBeDeaf := func(a *address) bool { return a.claim.link.mayBeDeaf() }
	an.announceOnce(slices.DeleteFunc(an.inState(record.Held), mayBeDeaf))
}

// tickBurst queues the repeats that are due. Some devices honour only ARP's request
// form, and some only the reply, so the repeats take turns. NDP has one form, and does
// without the repeat that would follow at once.
func (an *announcer) tickBurst(b *burst) {
	for repeats := timing.Repeats(); b.done < len(repeats); b.done++ {
		if at := b.began.Add(repeats[b.done]); !an.Clock.Reached(at) {
			an.Clock.WakeAt(at)
			return
		}
		for _, a := range b.addrs {
			if a.Addr.Is4() && b.done%2 == 0 {
				an.enqueue(a, AnnouncementReply, everyone)
			} else if b.done > 0 {
				an.enqueue(a, Announcement, everyone)
			}
		}
	}
}

package segment

import (
	"slices"

	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// reminders keep the switches pointed at this host's virtual MACs. A switch sends a MAC's
// frames to the port on which it last saw that MAC. A holder's replies leave from its own
// MAC, so the switch would forget. And one late frame from the last holder would mislead it.
type reminders struct {
	*shared
	all []*reminder
}

// reminder is for one virtual MAC on one link.
type reminder struct {
	link  *link
	mac   record.MAC
	addrs map[*address]bool // that were held on it; some may have gone
	// sharedAt is when another machine may last have had the MAC too.
	sharedAt, next timing.Instant
}

// restart follows an announcement of addresses that another machine may have had just now.
func (rs *reminders) restart(addrs []*address) {
	for _, a := range addrs {
		if a.claim == nil || a.claim.mac.IsZero() {
			continue
		}
		i := slices.IndexFunc(rs.all, func(r *reminder) bool { return r.serves(a) })
		if i < 0 {
			i, rs.all = len(rs.all), append(rs.all, &reminder{link: a.claim.link, mac: a.claim.mac, addrs: map[*address]bool{}})
		}
		r := rs.all[i]
		r.addrs[a], r.sharedAt, r.next = true, rs.Clock.Now(), rs.Clock.After(timing.ReminderGap(0, len(rs.all)))
	}
}

func (r *reminder) serves(a *address) bool { return a.claim.link == r.link && a.claim.mac == r.mac }

func (rs *reminders) tick() {
	for _, r := range rs.all {
		if rs.Clock.Reached(r.next) {
			rs.remind(r)
		}
		rs.Clock.WakeAt(r.next)
	}
	rs.all = slices.DeleteFunc(rs.all, func(r *reminder) bool { return len(r.addrs) == 0 })
}

func (rs *reminders) remind(r *reminder) {
	if slices.ContainsFunc(rs.Peers.Others(), r.sharedWith) {
		r.sharedAt = rs.Clock.Now()
	}
	r.next = rs.Clock.After(timing.ReminderGap(rs.Clock.Since(r.sharedAt), len(rs.all)))
	// After a stall, or with nobody replying, another host may have the MAC by now.
	inTouch := rs.Clock.Reached(rs.Clock.CaughtUpAt()) && !r.link.mayBeDeaf()
	if held := rs.review(r); held && inTouch {
		rs.transmit(Frame{Kind: Reminder, Link: r.link.Index, Virtual: r.mac})
	}
}

// review forgets addresses that have left r's MAC, and reports whether clients belong here
// for one of the rest.
func (rs *reminders) review(r *reminder) (held bool) {
	for a := range r.addrs {
		switch state := rs.state(a); {
		case !record.Firm(state) || !r.serves(a):
			delete(r.addrs, a)
		case state == record.Held && !rs.Claims.Outranked(a.Entry):
			held = true
		}
	}
	return held
}

// sharedWith reports whether p offers a takeover of r's MAC. Nothing says when the program
// that has it there sends its last frame. A member's own claim ends with a new announcement.
func (r *reminder) sharedWith(p *peers.Member) bool {
	if !p.Responsive() || p.Record() == nil {
		return false
	}
	theirs := r.link.counterpart(p.Record())
	return theirs != nil && slices.ContainsFunc(theirs.Virtual, func(v record.VirtualMAC) bool { return v.Foreign && v.MAC == r.mac })
}

package segment

import (
	"cmp"
	"slices"

	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// This file keeps a host's identity apart from the virtual MACs that it serves on.
//
// The rest of the segment knows every machine by its own MAC. But a kernel answers for an
// address with a virtual MAC only at that MAC, and from it. So identify turns the sender of
// each frame into a machine's own MAC, and reach turns that back for a probe. Both go by the
// members' records, and by the announcements, which a daemon signs with its own MAC.

// announced is another machine's last announcement of an address on a virtual MAC.
type announced struct {
	at      timing.Instant
	virtual record.MAC
	by      record.MAC // the virtual MAC again, if it was not signed
}

// identify returns the own MAC of the machine that sent f, which is about a. If that is
// not known, it returns the MAC that f came from.
func (s *senders) identify(a *address, f Frame) record.MAC {
	switch {
	case f.Kind == Probe || f.Kind == Defence: // a daemon sends these from its own MAC
	case f.Kind != Announcement:
		return s.behind(a, f.Peer)
	case !f.Virtual.IsZero():
		a.announced = announced{at: s.Clock.Now(), virtual: f.Virtual, by: f.Peer}
	case f.Peer == a.MAC:
		a.announced = announced{at: s.Clock.Now(), virtual: f.Peer, by: f.Peer}
	default:
		a.announced = announced{}
	}
	return f.Peer
}

// behind is the machine that has a on mac now: the member that says so, unless another
// machine has announced it since that member last answered.
func (s *senders) behind(a *address, mac record.MAC) record.MAC {
	own, since := mac, timing.Never
	if a.announced.virtual == mac {
		own, since = a.announced.by, a.announced.at
	}
	for _, p := range s.Peers.Others() {
		if theirs, virtual := servesOn(p, a); virtual == mac && p.Confirmed() >= since {
			own, since = theirs, p.Confirmed()
		}
	}
	return own
}

// reach is where a probe for a must go, to be answered by the machine with the given MAC.
func (s *senders) reach(a *address, own record.MAC) record.MAC {
	if own == everyone {
		return everyone
	}
	if p := s.owner(own); p != nil {
		if _, virtual := servesOn(p, a); !virtual.IsZero() || holds(p, a) {
			return cmp.Or(virtual, own)
		}
	}
	if a.announced.by == own {
		return a.announced.virtual
	}
	return own
}

// servesOn returns the virtual MAC on which p says that it has a, and p's own MAC on that
// link. Both are zero if there is none.
func servesOn(p *peers.Member, a *address) (own, virtual record.MAC) {
	if p.Record() == nil {
		return own, virtual
	}
	for _, l := range p.Record().Links {
		for _, v := range l.Virtual {
			if v.Addrs.Contains(a.Addr) && len(l.MACs) > 0 {
				return l.MACs[0], v.MAC
			}
		}
	}
	return own, virtual
}

// aim is where the next probe of w's round goes. If another machine has taken the virtual MAC
// of the round's address, probes no longer reach w's member there. So the round turns to
// another address, or else it proves less.
func (ws *watches) aim(w *watch) record.MAC {
	reaches := func(a *address) bool { return w.isTarget(ws.senders.behind(a, ws.senders.reach(a, w.target()))) }
	a := ws.virtualOn(w.link, w.round.addr)
	if a == nil {
		return w.target()
	}
	if !reaches(a) {
		if i := slices.IndexFunc(w.addrs, reaches); i >= 0 {
			a, w.round.addr = w.addrs[i], w.addrs[i].Addr
		} else {
			w.partial = true
		}
	}
	return ws.senders.reach(a, w.target())
}

// virtualRecords are for l's entry in this host's record.
func (ls *links) virtualRecords(l *link) (all []record.VirtualMAC) {
	for _, a := range l.virtual {
		foreign := ls.offersTakeover(a)
		if !record.Firm(ls.state(a)) && !foreign {
			continue
		}
		i := slices.IndexFunc(all, func(v record.VirtualMAC) bool { return v.MAC == a.MAC })
		if i < 0 {
			i, all = len(all), append(all, record.VirtualMAC{MAC: a.MAC, Foreign: foreign})
		}
		all[i].Addrs = record.Append(all[i].Addrs, a.Addr) // one group has the MAC, so they come in order
	}
	return all
}

func (l *link) virtualMACs() (macs []record.MAC) {
	for _, a := range l.virtual {
		if !slices.Contains(macs, a.MAC) {
			macs = append(macs, a.MAC)
		}
	}
	return macs
}

// otherUserOfMAC is the link that keeps this host from using a's virtual MAC, or nil. It is
// a's own link, or a macvlan on that one which vipd did not make, such as keepalived's.
func (ls *links) otherUserOfMAC(a *address) *link {
	if a.MAC.IsZero() || a.link == nil {
		return nil
	}
	for _, l := range ls.all {
		if l.mac() == a.MAC && (l == a.link || l.Parent == a.link.Index) {
			return l
		}
	}
	return nil
}

// offersTakeover reports whether another program has a's virtual MAC on this host, and a
// drain has asked for all addresses to leave. Then the program's copy bars nobody, and this
// host's record accounts for its answers. So another host takes a while the copy still
// serves, as in a handover. Clients notice nothing, since the MAC stays the same.
func (ls *links) offersTakeover(a *address) bool {
	user := ls.otherUserOfMAC(a)
	return ls.Reach.Drained() && user != nil && user != a.link
}

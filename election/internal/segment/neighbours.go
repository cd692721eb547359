package segment

import (
	"slices"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// maxNeighbours keeps a record small, and lets a host ask them all within two seconds.
const maxNeighbours = 16

// acquaintances are the machines on a link that are not members. A holder meets the
// clients, and a standby may never do so. So the holder shares them in its record.
type acquaintances struct {
	neighbours []Neighbour // that this host has met, the newest first
	told       []Neighbour // that members have shared, the newest first

	published   []Neighbour
	publishedAt timing.Instant
	unpublished bool // the first two may have changed since
}

// noteNeighbour takes a machine that has not replied yet, and asks it if a reply is needed.
func (ls *links) noteNeighbour(l *link, n Neighbour) {
	isNew := ls.meet(l, n)
	if isNew && l.wanted && ls.Clock.Since(l.witnessed.at) > ls.Clock.AskNewNeighbourAfter() {
		ls.query(l, n)
	}
}

// meet remembers a neighbour, and reports whether it is new.
func (ls *links) meet(l *link, n Neighbour) (isNew bool) {
	if slices.Contains(l.neighbours, n) || !ls.isOutsider(l, n) {
		return false
	}
	l.neighbours, l.unpublished = putFirst(l.neighbours, n), true
	return true
}

func putFirst(list []Neighbour, n Neighbour) []Neighbour {
	return slices.Insert(list[:min(len(list), maxNeighbours-1)], 0, n)
}

// acquainted lists each machine once, and first those that this host has met itself.
func (a *acquaintances) acquainted() (list []Neighbour) {
	for _, n := range slices.Concat(a.neighbours, a.told) {
		if !slices.ContainsFunc(list, func(o Neighbour) bool { return o.MAC == n.MAC }) {
			list = append(list, n)
		}
	}
	return list
}

// isOutsider reports whether n is a machine's own address, and that machine is no member.
func (ls *links) isOutsider(l *link, n Neighbour) bool {
	ownAddress := n.Addr.IsValid() && !n.Addr.IsUnspecified() && ls.virtualOn(l, n.Addr) == nil
	return ownAddress && ls.senders.owner(n.MAC) == nil && !ls.isOurs(n.MAC)
}

// forgetGuest drops a neighbour that has turned out to be on this host's own bridge.
func (l *link) forgetGuest(mac record.MAC) {
	guest := func(n Neighbour) bool { return n.MAC == mac }
	l.neighbours, l.told, l.unpublished = slices.DeleteFunc(l.neighbours, guest), slices.DeleteFunc(l.told, guest), true
}

// reviewNeighbours follows new records.
func (ls *links) reviewNeighbours(l *link) {
	for _, m := range l.members {
		for _, n := range m.link.Neighbours[:min(len(m.link.Neighbours), maxNeighbours)] {
			if !slices.Contains(l.told, n) {
				l.told, l.unpublished = putFirst(l.told, n), true
			}
		}
	}
	// A member that was heard before its record came was taken for a neighbour. Once
	// it is lost, it would take turns from those who can still reply.
	insider := func(n Neighbour) bool { return !ls.isOutsider(l, n) }
	l.neighbours, l.told = slices.DeleteFunc(l.neighbours, insider), slices.DeleteFunc(l.told, insider)
}

// shareNeighbours brings the list in the record up to date. A full one is seldom renewed,
// since on a busy link there are always newer neighbours.
func (ls *links) shareNeighbours(l *link) {
	if !l.unpublished {
		return
	}
	if at := l.publishedAt.Add(timing.ShareEvery(len(l.published) == maxNeighbours)); !ls.Clock.Reached(at) {
		ls.Clock.WakeAt(at)
		return
	}
	list := l.acquainted()
	list = list[:min(len(list), maxNeighbours)]
	if l.unpublished = false; slices.Equal(list, l.published) {
		return
	}
	l.published, l.publishedAt = list, ls.Clock.Now()
	if ls.Claims.Holding() > 0 {
		ls.Reports.Reconsider() // to publish it
	}
}

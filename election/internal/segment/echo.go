package segment

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election/internal/peers"
	"vipd/election/internal/timing"
)

// This file spares a holder's daemon the heartbeats. A watcher sends them as ICMP echo
// requests, which the holder's kernel answers, on each link where it watches addresses.
//
// An echo only stands in for a ping. One that is not answered in time counts as an unanswered
// ping, and its repeats go by gossip. So do the heartbeats after it, until an echo is answered
// again. So a false answer cannot keep an address where it is: the daemon is still pinged, and
// once it is silent, only probes count.

// maxEchoLinks is how many links to one holder get echoes. With more, pings are cheaper.
const maxEchoLinks = 4

// Echo is an ICMP echo request, to a member's own address on a link.
type Echo struct {
	Link int
	To   netip.Addr
	// Serial tells it from the others. The answer repeats it.
	Serial uint32
}

// echoes keeps a path for each link to each holder that this host is a watcher of.
type echoes struct {
	*shared
	links   *links
	watches *watches

	holders []*echoedHolder
	serial  uint32
}

type echoedHolder struct {
	member *peers.Member
	paths  []*echoPath
}

// echoPath is the way to one holder on one link.
type echoPath struct {
	link *link
	to   netip.Addr

	sentAt     timing.Instant
	unanswered uint32        // the serial of the last echo, or 0
	awaited    bool          // that one is neither answered nor missed
	stalledFor time.Duration // how long this process has stalled since it was sent

	workingSince timing.Instant // or Never, if the last echo was missed
	pause        time.Duration  // after the last miss
}

func (p *echoPath) works() bool { return p.workingSince != timing.Never }

// follow makes the paths fit the watches. Those that stay keep what they have found.
func (es *echoes) follow() {
	before := es.holders
	es.holders = nil
	for _, h := range before {
		h.member.Echoing(false)
	}
	for _, member := range es.Peers.Others() {
		if !member.Watched() {
			continue
		}
		h := &echoedHolder{member: member, paths: es.pathsTo(member, es.watches.byMember[member])}
		if i := slices.IndexFunc(before, func(old *echoedHolder) bool { return old.member == member }); i >= 0 {
			h.keep(before[i].paths)
		}
		if len(h.paths) > 0 {
			es.holders = append(es.holders, h)
			h.tellPeers()
		}
	}
}

// pathsTo has a path for each link of the watches, or none if some link cannot have one.
func (es *echoes) pathsTo(member *peers.Member, all []*watch) (paths []*echoPath) {
	for _, w := range all {
		if len(w.addrs) == 0 || slices.ContainsFunc(paths, func(p *echoPath) bool { return p.link == w.link }) {
			continue
		}
		to, found := es.echoTarget(member, w)
		if !found || len(paths) == maxEchoLinks {
			return nil
		}
		paths = append(paths, &echoPath{link: w.link, to: to})
	}
	return paths
}

// echoTarget picks an address of the member on w's link. The gossip address is best, since it
// is surely the member's alone. One that this host has too would be answered by this host.
// memberLink.neighbour can take any address, since ARP and NDP need no route and go to a MAC.
func (es *echoes) echoTarget(member *peers.Member, w *watch) (best netip.Addr, found bool) {
	if w.theirs == nil {
		return best, false
	}
	for _, own := range w.theirs.Addrs {
		a := own.Addr()
		if a == member.ID().Addr() {
			return a, true
		}
		reachable := w.link.covers(a) || a.Is6() && a.IsLinkLocalUnicast()
		if !found && reachable && !es.links.hasAddress(a) {
			best, found = a, true
		}
	}
	return best, found
}

func (ls *links) hasAddress(a netip.Addr) bool {
	return slices.ContainsFunc(ls.all, func(l *link) bool { return listsAddress(l.Addrs, a) })
}

func (h *echoedHolder) keep(old []*echoPath) {
	for i, p := range h.paths {
		if j := slices.IndexFunc(old, func(o *echoPath) bool { return o.link == p.link && o.to == p.to }); j >= 0 {
			h.paths[i] = old[j]
		}
	}
}

func (h *echoedHolder) allWork() bool {
	return !slices.ContainsFunc(h.paths, func(p *echoPath) bool { return !p.works() })
}

func (h *echoedHolder) tellPeers() { h.member.Echoing(h.allWork()) }

func (es *echoes) tick() {
	for _, h := range es.holders {
		for _, p := range h.paths {
			if p.awaited {
				es.await(h, p)
			}
		}
		// A silent holder is being probed, and an answer to an echo would change nothing.
		pingsAreRare := es.Clock.Heartbeat(true).Patience >= timing.DaemonPing(h.member.Record().Lease)
		if h.member.Silent() || pingsAreRare {
			for _, p := range h.paths {
				p.workingSince, p.awaited = timing.Never, false
			}
		} else {
			es.sendDue(h)
		}
		h.tellPeers()
	}
}

// await gives up on p's echo when its time is over.
func (es *echoes) await(h *echoedHolder, p *echoPath) {
	since := p.sentAt.Add(p.stalledFor)
	if deadline := since.Add(es.Clock.EchoWithin()); !es.Clock.Reached(deadline) {
		es.Clock.WakeAt(deadline)
		return
	}
	if h.member.Echoes() {
		es.Peers.EchoMissed(h.member, since)
	}
	if p.works() && es.Clock.Since(p.workingSince) > timing.LongestEchoPause {
		p.pause = 0
	}
	p.awaited, p.workingSince, p.pause = false, timing.Never, timing.EchoPause(p.pause)
}

// sendDue sends on all of a holder's paths in one step. After a miss, all of them pause.
func (es *echoes) sendDue(h *echoedHolder) {
	var dueAt timing.Instant
	for _, p := range h.paths {
		if p.awaited {
			return
		}
		wait := es.Clock.Heartbeat(true).Patience
		if !p.works() {
			wait = max(wait, p.pause)
		}
		dueAt = max(dueAt, p.sentAt.Add(wait))
	}
	if !es.Clock.Reached(dueAt) {
		es.Clock.WakeAt(dueAt)
		return
	}
	for _, p := range h.paths {
		es.serial = max(es.serial+1, 1)
		p.sentAt, p.unanswered, p.awaited, p.stalledFor = es.Clock.Now(), es.serial, true, 0
		es.out.Echoes = append(es.out.Echoes, Echo{Link: p.link.Index, To: p.to, Serial: es.serial})
	}
	es.Clock.WakeAt(es.Clock.After(es.Clock.EchoWithin()))
}

// answered takes the answer to an echo.
func (es *echoes) answered(from netip.Addr, serial uint32) {
	for _, h := range es.holders {
		for _, p := range h.paths {
			if serial == 0 || p.unanswered != serial || p.to != from {
				continue
			}
			if p.unanswered = 0; p.awaited {
				es.answeredInTime(h, p)
			} else {
				es.answeredLate(h, p)
			}
			// Other links have questions of their own, which also measure them.
			if es.links.provenBy[h.member] == p.link {
				es.links.prove(p.link, p.sentAt, fromAnchor)
			}
		}
	}
}

func (es *echoes) answeredInTime(h *echoedHolder, p *echoPath) {
	if p.awaited = false; !p.works() {
		p.workingSince = es.Clock.Now()
	}
	if h.allWork() {
		es.Peers.EchoAnswered(h.member, p.sentAt)
	}
}

// answeredLate shows that nothing drops echoes on p, so they are soon tried again.
func (es *echoes) answeredLate(h *echoedHolder, p *echoPath) {
	p.pause = timing.EchoPause(0)
	if silenceEnded := es.Peers.EchoCameLate(h.member, p.sentAt); silenceEnded {
		es.watches.callOff(h.member)
	}
}

// stalled keeps a stall of this process from being counted against the echoes.
func (es *echoes) stalled(stall time.Duration) {
	for _, h := range es.holders {
		for _, p := range h.paths {
			p.stalledFor += stall
		}
	}
}

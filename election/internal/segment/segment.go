// Package segment is the medium for hosts on one Ethernet segment. It has all the
// rules for ARP and NDP, and none of their encoding. It has eight parts:
//
//	links      where each address goes, whether that link is connected, and how slow it is
//	senders    which member a frame is from, and whether its daemon lives
//	echoes     heartbeats that a holder's kernel answers
//	watches    asking a silent holder's kernel whether it still has its addresses
//	probes     asking about an address before this host takes it
//	announcer  sending clients to this host, at a bounded pace
//	reminders  keeping the switches pointed at this host's virtual MACs
//	conflicts  finding and settling a second holder, without gossip
package segment

import (
	"net/netip"
	"slices"
	"time"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// Segment joins the parts, and implements medium.Medium, which describes its methods.
type Segment struct {
	*shared
	links     *links
	senders   *senders
	echoes    *echoes
	watches   *watches
	probes    *probes
	announcer *announcer
	conflicts *conflicts
}

// New starts with no link.
func New(host medium.Host) *Segment {
	sh := &shared{Host: host}
	s := &Segment{shared: sh, senders: newSenders(sh)}
	s.announcer = &announcer{shared: sh, reminders: &reminders{shared: sh}}
	s.links = &links{shared: sh, senders: s.senders, announcer: s.announcer, bids: map[string]timing.Instant{}}
	s.watches = &watches{shared: sh, senders: s.senders, links: s.links, byMember: map[*peers.Member][]*watch{}}
	s.echoes = &echoes{shared: sh, links: s.links, watches: s.watches}
	s.probes = &probes{shared: sh, senders: s.senders, links: s.links, announcer: s.announcer}
	s.conflicts = &conflicts{shared: sh, links: s.links, senders: s.senders, announcer: s.announcer}
	return s
}

// Output is what a step asks of the daemon. It is valid until the next step.
type Output struct {
	Frames         []Frame
	Echoes         []Echo
	ListNeighbours []int // links
	Changed        bool  // Intruders or uplinks may differ from before
}

// Flush ends a step, and returns its output.
func (s *Segment) Flush() Output {
	out := s.out
	s.out = Output{Frames: out.Frames[:0], Echoes: out.Echoes[:0]}
	return out
}

// Observe looks at the links first, because a watch trusts only a link that is connected.
func (s *Segment) Observe() {
	s.links.tick()
	s.echoes.tick()
	s.watches.tick()
	s.conflicts.tick()
}

// Act sends frames. The scan comes last, since its probe waits in the announcer's
// queue for the next step.
func (s *Segment) Act() {
	s.probes.tick()
	s.announcer.tick()
	s.conflicts.scan()
}

// Stalled distrusts what the wire said before the stall, and does not count the
// stall against the links.
func (s *Segment) Stalled(stall time.Duration) {
	s.probes.stalled(stall)
	s.links.stalled(stall)
	s.echoes.stalled(stall)
}

// Hear passes news of the members to the parts that it concerns.
func (s *Segment) Hear(n peers.News) {
	switch n.Kind {
	case peers.Met, peers.Relisted, peers.NewStanding, peers.NewLinks:
		s.links.membersChanged()
	case peers.Forgotten:
		s.links.membersChanged()
		s.senders.reset(n.Member)
	case peers.Answered:
		s.senders.reset(n.Member)
		s.links.memberAnswered(n.Member)
		s.watches.daemonAnswered(n.Member)
	case peers.Slow:
		s.links.gossipIsSlow(n.Member)
	case peers.Sought:
		s.AskKernel(n.Member)
	case peers.RanApart:
		s.announcer.reannounceSoon()
	case peers.Suspected:
		s.watches.suspected(n.Member, n.Hint, n.From)
	case peers.Vouched:
		s.watches.vouched(n.Hint, n.From)
	}
}

// Heard takes a frame from another machine.
func (s *Segment) Heard(f Frame) {
	l := s.links.find(f.Link)
	if l == nil || len(l.MACs) == 0 || s.links.isOurs(f.Peer) {
		return
	}
	if f.Kind == Query {
		if l.side(f.Port) != fromGuest || f.Port == UnknownPort {
			s.links.noteNeighbour(l, Neighbour{Addr: f.Asker, MAC: f.Peer})
		}
		// A request from one of our addresses points caches at its sender (RFC 5227, 2.4).
		f.Addr = f.Asker
	}
	a := s.virtualOn(l, f.Addr)
	if a != nil {
		f.Peer = s.senders.identify(a, f)
	}
	if f.Kind == Answer || f.Kind == Defence {
		s.links.replied(l, f)
		s.senders.answered(f, a != nil)
		s.watches.answered(l, f)
	}
	if a == nil {
		return
	}
	if f.Kind == Answer {
		s.watches.answeredLate(a, f)
	}
	if f.Kind == Announcement || f.Kind == Probe {
		a.sought(s.Clock.Now(), f.Peer)
	}
	state := s.state(a)
	if state == record.Unclaimed || a.claim.link != l {
		return
	}
	switch {
	case state == record.Probing:
		s.probes.heard(a, f)
	case f.Kind == Probe && record.Firm(state) && state != record.Removing:
		s.conflicts.probed(a, f)
		s.links.probed(a, f)
	case state == record.Held && !s.harmless(a, f):
		s.conflicts.heard(a, f)
	}
}

// EchoAnswered takes the answer to one of Output.Echoes.
func (s *Segment) EchoAnswered(from netip.Addr, serial uint32) { s.echoes.answered(from, serial) }

// harmless reports whether f, about an address that we hold, is only a member's kernel
// answering our probe. It may have a copy on another link, as kube-proxy makes. If its
// daemon holds the address, a defence follows. What comes from our own virtual MAC, and is
// no announcement, is the last holder's kernel, or a fabric that answers for us.
func (s *Segment) harmless(a *address, f Frame) bool {
	if f.Peer == a.claim.mac {
		return f.Kind != Announcement
	}
	return f.Kind == Answer && s.senders.owner(f.Peer) != nil
}

// Configured follows new settings in the catalog.
func (s *Segment) Configured() { s.announcer.configured() }

// SetLinks takes a list of all of this host's links.
func (s *Segment) SetLinks(all []Link) { s.links.set(all) }

// AddNeighbours answers Output.ListNeighbours.
func (s *Segment) AddNeighbours(index int, neighbours []Neighbour) {
	if l := s.links.find(index); l != nil {
		for _, n := range neighbours {
			s.links.noteNeighbour(l, n)
		}
	}
}

// Records describe the links in use, for this host's record.
func (s *Segment) Records() []record.LinkRecord { return s.links.records() }

// Links lists the links on which frames are sent and must be heard.
func (s *Segment) Links() []LinkView { return s.links.views() }

// LinksInVRFs lists all of the host's links that are in a VRF.
func (s *Segment) LinksInVRFs() []Link {
	var found []Link
	for _, l := range s.links.all {
		if l.VRF != "" {
			found = append(found, l.Link)
		}
	}
	return found
}

// Intruders lists the machines that announce addresses of ours, and would not yield.
func (s *Segment) Intruders() []Intruder { return s.conflicts.intruders() }

// Conflicts counts those that gossip did not settle.
func (s *Segment) Conflicts() uint64 { return s.conflicts.count }

// Locate picks a link for each address.
func (s *Segment) Locate(groups []*catalog.Group, into medium.Locations) {
	s.links.locate(groups, into)
}

// SiteOf finds the binding's link.
func (s *Segment) SiteOf(b lease.Binding) medium.Site { return s.links.site(s.links.find(b.Link)) }

// Open starts afresh on e.
func (s *Segment) Open(e *catalog.Entry, at medium.Site) {
	s.address(e).claim = &claim{link: at.(site).link, mac: e.MAC}
}

// Unproven reports whether no witness has shown that e's link works.
func (s *Segment) Unproven(e *catalog.Entry) bool { return !s.address(e).claim.link.proven() }

// RoundTrip is the longest that was last measured on a link.
func (s *Segment) RoundTrip() time.Duration { return s.links.roundTrip() }

// Check begins to probe for e.
func (s *Segment) Check(e *catalog.Entry, lost *peers.Member) {
	a := s.address(e)
	if lost != nil {
		a.claim.lastHolder = s.watches.find(keyFor(lost, a)).target()
	}
	s.probes.begin(a)
}

// Recheck asks the member whose MAC blocks e, if it is a member's.
func (s *Segment) Recheck(e *catalog.Entry) {
	a := s.address(e)
	s.probes.consultOwner(a, a.claim.blocker.MAC)
}

// Disproved reports whether that member says it does not hold e, or its lease is over.
func (s *Segment) Disproved(e *catalog.Entry) bool {
	a := s.address(e)
	return s.probes.isFalse(a, a.claim.blocker.MAC)
}

// Watch makes a watch for each member, link and family in the list.
func (s *Segment) Watch(list medium.Watchlist) {
	s.watches.replace(list)
	s.echoes.follow()
}

// Lost reports whether a round of probes to p went unanswered.
func (s *Segment) Lost(p *peers.Member) bool {
	return slices.ContainsFunc(s.watches.byMember[p], (*watch).isLost)
}

// Loss reports whether that was on e's link, and in its family.
func (s *Segment) Loss(p *peers.Member, e *catalog.Entry) (medium.Loss, bool) {
	return s.watches.loss(p, s.address(e))
}

// Prepare has nothing to do: a frame needs the address in the kernel.
func (*Segment) Prepare(*catalog.Entry) {}

// Generation is 0, since clients follow the last announcement.
func (*Segment) Generation(*catalog.Entry) uint64 { return 0 }

// Overlap is short, since an announcement reaches all clients at once.
func (*Segment) Overlap() time.Duration { return timing.Linger }

// Retreat has nothing to wait for. The successor's announcement has sent the clients away.
func (s *Segment) Retreat(*catalog.Entry) timing.Instant { return s.Clock.Now() }

// Advertise announces e ahead of all other frames.
func (s *Segment) Advertise(e *catalog.Entry) { s.announcer.announceFirst(s.address(e)) }

// Acquired repeats the first announcements, and checks who could hear them.
func (s *Segment) Acquired(entries []*catalog.Entry) {
	addrs := s.addressesOf(entries)
	s.announcer.repeat(addrs)
	var last *link // addresses come in long runs
	for _, a := range addrs {
		if a.claim.link != last {
			last = a.claim.link
			s.links.beginRollCall(last)
			s.links.forgetDefeat(a)
		}
	}
	s.watches.bidSoon()
}

// Readvertise announces, with repeats.
func (s *Segment) Readvertise(entries []*catalog.Entry) { s.announcer.announce(s.addressesOf(entries)) }

// Withdraw sends nothing. An announcement cannot be taken back: the next holder's
// replaces it. Those that are still queued are dropped when their turn comes.
func (s *Segment) Withdraw(e *catalog.Entry) { s.address(e).claim.withdrawn = true }

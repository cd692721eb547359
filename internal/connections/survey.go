package connections

import (
	"errors"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/flows"
	"vipd/internal/netif"
	"vipd/internal/sockets"
)

// survey is one reading of the kernel, for some of the addresses.
type survey struct {
	roles  *roles
	covers func(netip.Addr, role) bool
	at     time.Time
	local  func() map[netip.Addr]bool
	lists  map[netip.Addr]*list

	isBeyondKeptLink func(netip.Addr) bool
	lull             *lull // nil if the caller needs every socket

	// Connections of the last lists always fit. room is how many more do.
	last          map[netip.Addr]*list
	room, leftOut int

	// masquerades says that some flow would be kept, if its source were a virtual address.
	masquerades bool
}

func newSurvey(now *roles, covers func(netip.Addr, role) bool, last map[netip.Addr]*list, limit int) *survey {
	s := &survey{roles: now, covers: covers, at: time.Now(), local: sync.OnceValue(netif.LocalAddrs), lists: map[netip.Addr]*list{}, last: last, room: limit}
	s.isBeyondKeptLink = beyondKeptLinks(now)
	for _, l := range last {
		s.room -= l.size()
	}
	return s
}

// role returns that of an address, if the survey covers it.
func (s *survey) role(addr netip.Addr) (role, bool) {
	r, ok := s.roles.byAddr[addr]
	return r, ok && s.covers(addr, r)
}

// read fills the lists. It also shows the caller each flow of the covered addresses that NAT has
// changed, and perhaps others. socket gets every socket of the host. It is nil if s has a lull.
func (s *survey) read(socket func(sockets.Socket), translated func(flows.Flow)) error {
	var covered []netip.Addr
	var keeps, direct bool
	for addr, r := range s.roles.byAddr {
		if s.covers(addr, r) {
			covered = append(covered, addr)
			keeps, direct = keeps || r.keep, direct || r.hasDirectPort()
		}
	}
	if covered == nil {
		return nil
	}
	errs := []error{s.readSockets(covered, socket)}
	visit := func(f flows.Flow) {
		if isTranslated(f) {
			translated(f)
			s.addFlow(f)
		}
	}
	switch {
	case !flows.Tracked():
	case keeps || s.roles.keepsAny: // a gateway's flows may go anywhere
		errs = append(errs, flows.Each(visit))
	default:
		targets := make([]flows.Target, len(covered))
		for i, addr := range covered {
			targets[i] = flows.Target{Protocol: unix.IPPROTO_TCP, Addr: addr}
		}
		errs = append(errs, flows.EachTo(targets, visit))
	}
	if direct {
		errs = append(errs, flows.EachOfIPVS(func(f flows.Flow) {
			if r, covered := s.role(f.Front.Addr()); covered && !r.translates(f) {
				s.addToReset(f.Client, f.Front)
			}
		}))
	}
	return errors.Join(errs...)
}

func (s *survey) readSockets(covered []netip.Addr, all func(sockets.Socket)) error {
	add := func(found sockets.Socket) { s.addToReset(found.Remote, found.Local) }
	if all == nil {
		return s.lull.each(covered, add)
	}
	return sockets.Each(func(found sockets.Socket) {
		all(found)
		add(found)
	})
}

func isTranslated(f flows.Flow) bool {
	return f.Zone == 0 && (f.Server != f.Front || f.ReplyTo != f.Client)
}

func (s *survey) addFlow(f flows.Flow) {
	isTCP := f.Protocol == unix.IPPROTO_TCP
	if !f.CarriesData() || !isTCP && f.Protocol != unix.IPPROTO_UDP {
		return
	}
	switch addr, ok := s.keeperOf(f); {
	case ok:
		s.add(addr, connectionOf(f))
	case isTCP && f.Server != f.Front:
		s.addToReset(f.Client, f.Front)
	case f.Server == f.Front && !s.masquerades:
		s.masquerades = s.isMasqueraded(f)
	}
}

// isMasqueraded reports whether this host, as the gateway of a group with keep, has given a flow its own address.
func (s *survey) isMasqueraded(f flows.Flow) bool {
	client, source := f.Client.Addr(), f.ReplyTo.Addr()
	if !s.roles.keepsAny || s.roles.byAddr[source].group != nil {
		return false
	}
	return s.local()[source] && !s.local()[client] && s.isBeyondKeptLink(client)
}

func connectionOf(f flows.Flow) connection {
	return connection{Protocol: f.Protocol, Client: f.Client, Front: f.Front, Server: f.Server, ReplyTo: f.ReplyTo, Mark: f.Mark}
}

// keeperOf returns the address with which a translated flow can move, if there is one.
// Both directions must find the next holder, and the client must not be this host.
func (s *survey) keeperOf(f flows.Flow) (netip.Addr, bool) {
	addr := f.Front.Addr()
	if s.roles.byAddr[addr].group == nil {
		addr = f.ReplyTo.Addr() // a gateway's NAT
	}
	r, covered := s.role(addr)
	if !covered || !r.keep {
		return addr, false
	}
	_, fromVirtual := s.role(f.Client.Addr())
	repliesToVirtual := s.roles.byAddr[f.ReplyTo.Addr()].keeps()
	return addr, (repliesToVirtual || s.repliesAreRouted(r, f)) && !fromVirtual && !s.local()[f.Client.Addr()]
}

// repliesAreRouted reports whether the server sees the client's address, and has a virtual one for its router.
// Where another program forwards the port, the server may as well be a container on this host.
func (s *survey) repliesAreRouted(r role, f flows.Flow) bool {
	server := f.Server.Addr()
	if f.ReplyTo.Addr() != f.Client.Addr() || s.local()[server] {
		return false
	}
	return r.translates(f) || s.isBeyondKeptLink(server)
}

func (s *survey) addToReset(client, front netip.AddrPort) {
	// A link-local address means nothing without its link, which has another index on the next holder.
	reachable := client.Addr() != front.Addr() && !client.Addr().IsLinkLocalUnicast()
	if _, covered := s.role(front.Addr()); covered && reachable {
		s.add(front.Addr(), connection{Protocol: unix.IPPROTO_TCP, Client: client, Front: front})
	}
}

func (s *survey) add(addr netip.Addr, c connection) {
	if !s.last[addr].has(c) {
		if s.room <= 0 {
			s.leftOut++
			return
		}
		s.room--
	}
	if s.lists[addr] == nil {
		s.lists[addr] = s.listOf(addr)
		s.lists[addr].conns = set{}
	}
	s.lists[addr].conns[c] = struct{}{}
}

// listOf returns an empty list for an address that has no connections.
func (s *survey) listOf(addr netip.Addr) *list {
	if l := s.lists[addr]; l != nil {
		return l
	}
	r := s.roles.byAddr[addr]
	return &list{surveyedAt: s.at, at: s.at, leaving: r.claim >= election.Leaving}
}

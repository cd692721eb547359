package segment

import (
	"net/netip"

	"vipd/election/internal/catalog"
	"vipd/election/internal/medium"
	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// shared is what all of the segment's parts use.
type shared struct {
	medium.Host
	addresses catalog.Column[*address]
	out       Output
}

// address is what the segment knows about one address.
type address struct {
	*catalog.Entry
	link  *link  // where this host would put it, or nil
	claim *claim // for this host's claim or, if it has none, its last

	// Another machine last announced it, or probed for it.
	soughtAt timing.Instant
	soughtBy record.MAC

	announced announced

	unanswered unanswered
}

// claim is the segment's side of one claim.
type claim struct {
	link      *link
	mac       record.MAC // virtual, or zero
	withdrawn bool

	// Kept by probes.
	probe      addressProbe
	lastHolder record.MAC // for the next probe, if known
	blocker    medium.Blocker

	// Kept by the announcer.
	unannounced bool  // the kernel has it, and no announcement has gone out
	queued      uint8 // a bit for each kind of frame that waits in the queue
}

func (a *address) sought(at timing.Instant, by record.MAC) { a.soughtAt, a.soughtBy = at, by }

func (s *shared) address(e *catalog.Entry) *address {
	a := s.addresses.Get(e)
	if a == nil {
		a = &address{Entry: e}
		s.addresses.Set(e, a)
	}
	return a
}

// virtualOn finds the virtual address that addr means on l, or nil. A link-local address
// means something else on every other link: fe80::1 is often the provider's router too.
func (s *shared) virtualOn(l *link, addr netip.Addr) *address {
	e := s.Catalog.Find(addr)
	if e == nil || addr.IsLinkLocalUnicast() && e.Interface != l.Name {
		return nil
	}
	return s.address(e)
}

func (s *shared) addressesOf(entries []*catalog.Entry) []*address {
	addrs := make([]*address, len(entries))
	for i, e := range entries {
		addrs[i] = s.address(e)
	}
	return addrs
}

func entriesOf(addrs []*address) []*catalog.Entry {
	entries := make([]*catalog.Entry, len(addrs))
	for i, a := range addrs {
		entries[i] = a.Entry
	}
	return entries
}

// state is that of this host's claim on a, if that claim uses the segment.
func (s *shared) state(a *address) record.ClaimState {
	if a == nil || a.claim == nil {
		return record.Unclaimed
	}
	state := s.Claims.State(a.Entry)
	if a.claim.withdrawn && state != record.Removing {
		return record.Unclaimed // any new claim is another medium's
	}
	return state
}

// inState lists, in order, the addresses whose claims are in a state.
func (s *shared) inState(state record.ClaimState) (addrs []*address) {
	for _, e := range s.Catalog.Entries() {
		if a := s.addresses.Get(e); s.state(a) == state {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

// heldOn lists, in order, what this host holds on a link.
func (s *shared) heldOn(l *link) (addrs []*address) {
	for _, a := range s.inState(record.Held) {
		if a.claim.link == l {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

func (s *shared) send(kind FrameKind, l *link, about netip.Addr, to record.MAC) {
	s.transmit(Frame{Kind: kind, Link: l.Index, Addr: about, Peer: to})
}

func (s *shared) transmit(f Frame) {
	s.out.Frames = append(s.out.Frames, f)
	if f.Kind != Probe {
		return
	}
	if a := s.addresses.Get(s.Catalog.Find(f.Addr)); a != nil {
		a.unanswered = unanswered{}
	}
}

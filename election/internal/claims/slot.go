package claims

import (
	"net/netip"

	"vipd/election/internal/catalog"
	"vipd/election/internal/lease"
	"vipd/election/internal/medium"
	"vipd/election/internal/peers"
	"vipd/election/internal/record"
)

// slot is what this host knows about the claims on one address.
type slot struct {
	entry    *catalog.Entry
	addr     netip.Addr
	group    *group          // nil for an orphan
	claim    *claim          // this host's, or nil
	location medium.Location // as of the last survey
	findings
	sharers []theirClaim // in mode anycast, the other hosts' firm claims. Then best is none.
	vacancy vacancy
	history history

	// The last host seen to hold it, and the highest counter.
	holderName string
	holderID   record.HostID
	counter    uint64
}

// findings are worked out anew by each survey.
type findings struct {
	best     theirClaim // the best claim of another host that may still stand
	server   theirClaim // the best of them that serves it
	lost     theirClaim // the best claim of a host that the medium found lost
	loss     medium.Loss
	leaving  bool          // a present member is still letting go of it
	barred   record.Reason // why no host may take it
	barredBy *peers.Member
}

// claim is this host's hold on one address, or its attempt at one.
type claim struct {
	state  record.ClaimState // only become assigns it
	batch  *batch
	group  string
	medium medium.Medium
	site   medium.Site
	term   *lease.Term

	blocker    medium.Blocker // while Blocked
	unproven   bool           // see unproven.go
	fenced     bool           // see quorum.go
	pinned     bool           // see pin.go
	tolerance  tolerance      // see outranked.go
	shared     bool           // its group has, or last had, mode anycast
	advertised bool
	reported   bool // its acquisition was reported, so its release will be
	restored   bool // see restored.go
	departure  departure
	rival      rival
}

func (cl *claim) joinGroup(g *group) { cl.group, cl.shared = g.Name, g.Mode == record.Anycast }

func (c *Claims) find(a netip.Addr) *slot { return c.byAddr[a] }

// state is that of this host's claim. s may be nil.
func (s *slot) state() record.ClaimState {
	if s == nil || s.claim == nil {
		return record.Unclaimed
	}
	return s.claim.state
}

func (s *slot) claimed() bool { return s.claim != nil }

// wanted reports whether this host has ordered s from the kernel, and not out again.
func (s *slot) wanted() bool { return record.Firm(s.state()) && s.state() != record.Removing }

// free reports whether nobody claims s, and somebody may.
func (s *slot) free() bool { return s.claim == nil && !s.best.exists() && s.barred.IsZero() }

// blocked reports whether a machine outside the cluster's control answers for s.
func (s *slot) blocked() bool { return s.state() == record.Blocked || s.best.state() == record.Blocked }

// inMode reports whether s is in a group of the given mode.
func (s *slot) inMode(mode record.Mode) bool { return s.group != nil && s.group.Mode == mode }

// atRest reports whether a claim in this state stays so until something happens.
func atRest(state record.ClaimState) bool { return state == record.Held || state == record.Blocked }

// theirClaim is a member's claim. The zero value is none.
type theirClaim struct {
	*record.Claim
	by *peers.Member
}

func (b theirClaim) exists() bool { return b.Claim != nil }

func (b theirClaim) state() record.ClaimState {
	if !b.exists() {
		return record.Unclaimed
	}
	return b.State
}

// leavingTo reports whether its holder has named the given successor.
func (b theirClaim) leavingTo(p *peers.Member) bool {
	return b.state() == record.Leaving && b.To == p.ID()
}

// strength ranks claims. The zero strength is that of none.
type strength struct {
	firm    bool
	counter uint64
	by      *peers.Member
}

func (b theirClaim) strength() strength {
	if !b.exists() {
		return strength{}
	}
	return strength{record.Firm(b.State), b.Counter, b.by}
}

func (c *Claims) ownStrength(s *slot) strength {
	if s.claim == nil {
		return strength{}
	}
	return strength{record.Firm(s.claim.state), s.claim.counter(), c.Peers.Self()}
}

// beats prefers a firm claim, then the higher counter, then the lower name.
func (a strength) beats(b strength) bool {
	switch {
	case a.by == nil || b.by == nil:
		return a.by != nil
	case a.firm != b.firm:
		return a.firm
	case a.counter != b.counter:
		return a.counter > b.counter
	}
	return peers.Compare(a.by, b.by) < 0
}

// outranked reports whether a member has a better claim on s than this host.
func (c *Claims) outranked(s *slot) bool { return s.best.strength().beats(c.ownStrength(s)) }

func addrsOf(slots []*slot) []netip.Addr {
	addrs := make([]netip.Addr, len(slots))
	for i, s := range slots {
		addrs[i] = s.addr
	}
	return addrs
}

// tellMedia gives each medium those of the slots whose claims use it.
func (c *Claims) tellMedia(tell func(medium.Medium, []*catalog.Entry), slots []*slot) {
	for _, m := range c.Media.All {
		var entries []*catalog.Entry
		for _, s := range slots {
			if s.claim.medium == m {
				entries = append(entries, s.entry)
			}
		}
		if entries != nil {
			tell(m, entries)
		}
	}
}

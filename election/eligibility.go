package election

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"
)

// A host that fails flapLimit times, each within flapMemory of the last, is
// ranked last for a time that doubles with every further failure.
const (
	flapLimit   = 3
	flapMemory  = 10 * time.Minute
	holdBackMin = 5 * time.Second
	holdBackMax = 5 * time.Minute
)

type flaps struct {
	failures  int
	failedAt  instant
	sound     bool // at the last assessment
	failed    bool
	heldUntil instant
	heldFor   time.Duration
}

// assess works out where this host would put each address, and its standing in
// each group.
func (m *Machine) assess() {
	m.reassessAt = m.now + epoch
	wanted := map[*link]bool{}
	for _, l := range m.links {
		wanted[l] = l.wanted
		l.wanted, l.used, l.sample = false, l.has(m.self.id.Addr()), nil
	}
	taken := m.takenAddresses()
	records := make([]GroupRecord, len(m.groups))
	for i, g := range m.groups {
		r := &records[i]
		*r = GroupRecord{Name: g.Name, Mode: g.Mode, Priority: g.Priority, Terms: g.Terms}
		for _, s := range g.slots {
			m.locate(s, taken)
			r.offer(s)
		}
		m.rank(g, r)
		if i := slices.IndexFunc(m.memory.Last, g.addrs.Contains); i >= 0 && g.Mode == PerNode {
			r.Last = m.memory.Last[i]
		}
		g.record = r
	}
	for _, l := range m.links {
		if l.wanted && !wanted[l] {
			l.upSince, l.trouble = m.now, Connecting
		}
	}
	if !reflect.DeepEqual(records, m.groupRecords) {
		m.stirred = m.now
	}
	m.groupRecords = records
	m.regroupLinks = true
	m.due(m.now + time.Millisecond) // for tickLinks to see all this
}

func (m *Machine) lasts(until instant) bool {
	if until <= m.now {
		return false
	}
	m.reassessAt = min(m.reassessAt, until)
	return true
}

// offer files s under its link and trouble.
func (r *GroupRecord) offer(s *slot) {
	var name string
	if s.link != nil {
		name = s.link.Name
	}
	for i := range r.Offers {
		o := &r.Offers[i]
		// The detail of NoLinkOnSubnet names only the first such address.
		if o.Link == name && (o.Reason == s.trouble || o.Reason.Code == NoLinkOnSubnet && s.trouble.Code == NoLinkOnSubnet) {
			o.Addrs = o.Addrs.with(s.Addr)
			return
		}
	}
	r.Offers = append(r.Offers, Offer{NewSet(s.Addr), name, s.trouble})
}

type presence struct {
	link *link
	bits int
}

// takenAddresses finds the file's addresses that something else put on a link.
func (m *Machine) takenAddresses() map[netip.Addr][]presence {
	taken := map[netip.Addr][]presence{}
	for _, l := range m.links {
		for _, p := range l.Addrs {
			if m.byAddr[p.Addr()] != nil {
				taken[p.Addr()] = append(taken[p.Addr()], presence{l, p.Bits()})
			}
		}
	}
	return taken
}

// locate finds the link for s, and whatever stands in the way of using it.
func (m *Machine) locate(s *slot, taken map[netip.Addr][]presence) {
	var subnet netip.Prefix
	s.link, subnet = m.findLink(s.Address)
	// Where the link has the subnet, a host prefix keeps the address from becoming
	// a source address or a primary that takes others with it.
	if s.bits = s.Addr.BitLen(); !subnet.IsValid() && s.Bits > 0 {
		s.bits = s.Bits
	}
	l := s.link
	if l != nil {
		l.used, l.wanted = true, l.wanted || s.group.Excluded == ""
		if n := len(l.sample); n == 0 || m.byAddr[l.sample[n-1]].group != s.group {
			l.sample = append(l.sample, s.Addr)
		}
	}
	switch occupied := m.occupant(s, taken[s.Addr]); {
	case !occupied.IsZero():
		s.trouble = occupied
	case l == nil && s.Interface != "":
		s.trouble = Reason{NoSuchLink, s.Interface}
	case l == nil:
		s.trouble = Reason{NoLinkOnSubnet, s.Addr.String()}
	case reserved(subnet, s.Addr):
		s.trouble = Reason{Reserved, subnet.Masked().String()}
	case !l.Up:
		s.trouble = Reason{LinkDown, l.Name}
	case l.trouble != "" && s.group.Excluded == "":
		s.trouble = Reason{l.trouble, l.Name}
	case s.refusal.link == l && m.lasts(s.refusal.until):
		s.trouble = Reason{CannotAdd, s.refusal.text}
	default:
		s.trouble = Reason{}
	}
}

// findLink picks the named link, or else the one with the longest subnet that
// holds the address. It also returns that subnet, if the link has one.
func (m *Machine) findLink(a Address) (best *link, subnet netip.Prefix) {
	named := netip.PrefixFrom(a.Addr, a.Bits)
	bestScore := -1
	for _, l := range m.links {
		if len(l.MACs) == 0 || a.Interface != "" && l.Name != a.Interface {
			continue
		}
		var found netip.Prefix
		fits := a.Interface != ""
		for _, p := range l.Addrs {
			if p.Contains(a.Addr) && !p.IsSingleIP() && p.Bits() > found.Bits() {
				found, fits = p, true
			}
			fits = fits || a.Bits > 0 && named.Contains(p.Addr()) && p.Addr() != a.Addr
		}
		// Another program's macvlan, such as keepalived's, yields to the link beneath.
		score := (found.Bits() + 1) * 4
		if l.Up {
			score += 2
		}
		if l.Parent == 0 {
			score++
		}
		if fits && score > bestScore {
			best, subnet, bestScore = l, found, score
		}
	}
	return best, subnet
}

// occupant says whether s is this host's own address, or another program's. A
// lone copy on an unrelated link, as kube-proxy and direct routing make, is neither.
func (m *Machine) occupant(s *slot, places []presence) Reason {
	for _, at := range places {
		l := at.link
		other := slices.ContainsFunc(l.Addrs, func(p netip.Prefix) bool {
			return p.Addr().Is4() == s.Addr.Is4() && !p.Addr().IsLinkLocalUnicast() && m.byAddr[p.Addr()] == nil
		})
		switch single := at.bits == s.Addr.BitLen(); {
		case s.Addr == m.self.id.Addr():
			return Reason{OwnAddress, l.Name}
		case s.link != nil && l.Parent == s.link.Index:
			return Reason{OtherProgram, l.Name}
		case len(l.MACs) == 0 || single && l != s.link:
		case other || single:
			return Reason{OtherProgram, l.Name}
		default:
			return Reason{OwnAddress, l.Name}
		}
	}
	return Reason{}
}

// reserved reports whether a is a subnet's network address (in IPv6, its routers'
// anycast address) or broadcast address.
func reserved(subnet netip.Prefix, a netip.Addr) bool {
	if !subnet.IsValid() || subnet.Bits() >= a.BitLen()-1 {
		return false
	}
	return a == subnet.Masked().Addr() || a.Is4() && !subnet.Contains(a.Next())
}

// rank fills in this host's tier in g.
func (m *Machine) rank(g *group, r *GroupRecord) {
	lastResort := Unfit
	if g.Release {
		lastResort = Barred
	}
	cut, partial := r.obstacles()
	refused := slices.IndexFunc(g.slots, func(s *slot) bool {
		return s.refusal.link == s.link && !s.refusal.forgiven && m.lasts(s.refusal.until+flapMemory)
	})
	m.countFlaps(g, g.verdict == Failing || cut.Code == LinkDown || cut.Code == Disconnected,
		g.verdict == Passing && cut.IsZero())

	switch {
	case g.Excluded != "":
		r.Tier, r.Reason = Barred, Reason{NotSelected, g.Excluded}
	case m.phase >= Stopping:
		r.Tier, r.Reason = Barred, Reason{Code: IsStopping}
	case m.memory.Drained:
		r.Tier, r.Reason = Barred, Reason{Code: IsDrained}
	case !cut.IsZero():
		r.Tier, r.Reason = Barred, cut
	case g.verdict == Failing:
		r.Tier, r.Reason = lastResort, Reason{Unhealthy, g.detail}
	case g.verdict == Pending && g.Release:
		r.Tier, r.Reason = Barred, Reason{Code: ChecksPending}
	case !partial.IsZero():
		r.Tier, r.Reason = Unfit, partial
	case g.verdict == Pending:
		r.Tier, r.Reason = Unsure, Reason{Code: ChecksPending}
	case refused >= 0 && g.Mode == Together:
		r.Tier, r.Reason = Flapped, Reason{CannotAdd, g.slots[refused].refusal.text}
	case m.lasts(g.heldUntil):
		r.Tier, r.Reason = Flapped, Reason{HeldBack, fmt.Sprintf("%v after flapping %d times", g.heldFor, g.failures)}
	}

	if r.Tier != Fit {
		g.fitSince = 0
	} else if g.fitSince == 0 {
		g.fitSince = m.now
	}
	r.Ripe = r.Tier == Fit && g.Preempts && !m.lasts(g.fitSince+g.Preempt)
}

// obstacles finds what cuts the host out of the whole group: trouble on all its
// links or, in a together group, a fault on any. It also finds what leaves it only
// part of a together group. That makes it a last resort, so that one mistyped
// address does not take the others down on every host.
func (r *GroupRecord) obstacles() (cut, partial Reason) {
	var usable bool
	var fault Reason
	for _, o := range r.Offers {
		switch code := o.Reason.Code; {
		case code == NoLinkOnSubnet || code == NoSuchLink:
			partial, cut = o.Reason, cmp.Or(cut, o.Reason)
		case code.aboutLink():
			if fault.IsZero() || fault.Code == Connecting {
				fault = o.Reason
			}
		case code == CannotAdd:
			partial, usable = o.Reason, true
		case !code.barsEveryone():
			usable = true
		}
	}
	switch {
	case !usable:
		return cmp.Or(fault, cut), Reason{}
	case r.Mode == Together:
		return fault, partial
	}
	return Reason{}, Reason{}
}

func (m *Machine) countFlaps(g *group, failing, sound bool) {
	switch {
	case failing && g.sound:
		if m.now-g.failedAt > flapMemory {
			g.failures = 0
		}
		g.failures++
		g.failedAt, g.sound, g.failed = m.now, false, true
	case sound:
		if g.failed && g.failures >= flapLimit {
			g.heldFor = min(holdBackMin<<min(g.failures-flapLimit, 10), holdBackMax)
			g.heldUntil = m.now + g.heldFor
		}
		g.sound, g.failed = true, false
	}
}

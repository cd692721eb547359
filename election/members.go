package election

import (
	"net/netip"
	"reflect"
	"slices"
	"time"
)

const (
	maxMembers = 1024
	// A member that is gone is remembered this long: for status, and so that its
	// per-node address is given away last.
	forgetAfter = time.Hour
	// A first message is believed only if it echoes one of ours this recent.
	handshakeWithin = 5 * time.Second
)

// member is what this host knows of another. Machine.self is one too, with only
// the fields that placement reads.
type member struct {
	id                HostID
	instance, retired uint64
	rec               *Record // nil until it has sent one
	version           uint64  // of rec
	hash              uint64  // of its name
	listed            bool
	dead              bool // by memberlist's word
	known             instant

	stamp time.Duration // its newest
	skew  time.Duration // our clock minus its
	// confirmed is when we sent the newest message that it has echoed. fresh is
	// the same, but only where we held its current record by then.
	confirmed, fresh instant
	via              *link // the link that our messages to it prove, if any
	heartbeat

	// On the wire: when its kernel last answered, and since when its kernel has
	// been answering with no defence from its daemon.
	answered, undefended instant
	watches              []*watch

	// Worked out by survey.
	standings      map[*group]*GroupRecord
	held, together int // addresses, and together groups
	lost           bool
	considered     *slot // the last of its addresses for which we might have watched it
}

func (p *member) name() string {
	if p.rec == nil {
		return p.id.String()
	}
	return p.rec.Name
}

func (p *member) left() bool { return p.rec != nil && p.rec.Phase == Left }

// present members count in placement. A short silence does not change this,
// because only some hosts notice it, and all must compute the same.
func (p *member) present() bool { return p.rec != nil && !p.left() && !p.away && !p.lost }

func (p *member) responsive() bool { return p.present() && !p.silent }

// standing finds p's record for g: under the same name or, while files differ,
// under another that shares an address with it.
func (p *member) standing(g *group) *GroupRecord {
	if p.rec == nil {
		return nil
	}
	if r := p.rec.Group(g.Name); r != nil {
		return r
	}
	r, ok := p.standings[g]
	if !ok {
		if i := slices.IndexFunc(p.rec.Groups, func(r GroupRecord) bool { return r.overlaps(g.addrs) }); i >= 0 {
			r = &p.rec.Groups[i]
		}
		if p.standings == nil {
			p.standings = map[*group]*GroupRecord{}
		}
		p.standings[g] = r
	}
	return r
}

func (m *Machine) meet(id HostID) *member {
	p := m.byID[id]
	if p != nil || id == m.self.id || !id.IsValid() || len(m.members) >= maxMembers {
		return p
	}
	p = &member{id: id, known: m.now, heartbeat: heartbeat{ask: true}}
	i, _ := slices.BinarySearchFunc(m.members, id, func(p *member, id HostID) int { return p.id.Compare(id) })
	m.members = slices.Insert(m.members, i, p)
	m.byID[id] = p
	m.regroupLinks = true
	m.decideSoon()
	return p
}

func (m *Machine) forget(gone func(*member) bool) {
	m.members = slices.DeleteFunc(m.members, func(p *member) bool {
		if !gone(p) {
			return false
		}
		delete(m.byID, p.id)
		m.regroupLinks, m.dirty = true, true
		return true
	})
}

func (m *Machine) owner(mac MAC) *member {
	var found *member
	for _, p := range m.members {
		if p.rec != nil && p.rec.HasMAC(mac) && (found == nil || p.confirmed > found.confirmed) {
			found = p
		}
	}
	return found
}

func (e PeersListed) apply(m *Machine) {
	m.unresolved = e.Unresolved
	m.forget(func(p *member) bool { return p.listed && p.rec == nil && !slices.Contains(e.Peers, p.id) })
	for _, p := range m.members {
		p.listed = false
	}
	for _, id := range e.Peers {
		if p := m.meet(id); p != nil {
			p.listed = true
		}
	}
	m.regroupLinks, m.dirty = true, true
}

func (e Discovered) apply(m *Machine) {
	if p := m.meet(e.Host); p != nil {
		p.dead, p.ask = false, !p.left()
		m.decideSoon()
	}
}

func (e Died) apply(m *Machine) {
	// A host that we only heard of is no loss. If it returns, it is discovered anew.
	m.forget(func(p *member) bool { return p.id == e.Host && p.rec == nil && !p.listed })
	if p := m.byID[e.Host]; p != nil {
		p.dead, p.ask, m.dirty = true, !p.left(), true
	}
}

func (e Received) apply(m *Machine) {
	msg := &e.Message
	if msg.From == m.self.id {
		m.counts.Stale++
		return
	}
	var echo instant
	if msg.EchoOf == m.instance && msg.Echo <= m.stamp {
		echo = msg.Echo
	}
	p := m.byID[msg.From]
	if p == nil || p.instance != msg.Instance {
		if p = m.greet(p, msg, echo); p == nil {
			return
		}
	}
	// A large record comes by stream, and later packets may overtake it.
	if msg.Record != nil && msg.Version > p.version {
		m.learn(p, msg.Record, msg.Version)
	}
	if msg.Stamp <= p.stamp {
		if msg.Record == nil {
			m.counts.Stale++
		}
		return
	}
	p.stamp, p.skew = msg.Stamp, m.now-msg.Stamp
	p.owed = p.owed || msg.Ask
	if msg.EchoOf == m.instance {
		p.have = msg.Have
	}
	if echo > p.confirmed {
		m.confirm(p, echo)
	}
	if msg.Version == p.version && echo > p.fresh {
		p.fresh = echo
		if p.consulted {
			m.decideSoon()
		}
		p.consulted = false
	}
	for _, h := range msg.Suspects {
		m.suspected(p, h)
	}
	for _, h := range msg.Vouches {
		m.vouched(h)
	}
	for _, t := range msg.Transfers {
		m.wish(t)
	}
}

// greet handles a message from a daemon that we do not know. Anyone can replay
// such a message, so it counts only if it echoes a recent one of ours. Otherwise
// we send it something to echo, and keep no state.
func (m *Machine) greet(p *member, msg *Message, echo instant) *member {
	if p != nil && p.retired == msg.Instance {
		m.counts.Stale++
		return nil
	}
	if echo < m.now-handshakeWithin || p != nil && echo <= p.confirmed {
		m.plan.Send = append(m.plan.Send, Envelope{msg.From, Message{
			From: m.self.id, Instance: m.instance, Stamp: m.nextStamp(),
			Echo: msg.Stamp, EchoOf: msg.Instance, Ask: true,
		}})
		return nil
	}
	if p = m.meet(msg.From); p == nil {
		return nil
	}
	if p.instance != 0 {
		m.reannounceSoon() // its last run may have held our addresses, unknown to us
	}
	// The old record stands until the new one comes: a restart frees nothing.
	p.retired, p.instance = p.instance, msg.Instance
	p.version, p.stamp, p.have, p.sentVersion = 0, 0, 0, 0
	p.ask = true
	return p
}

func (m *Machine) learn(p *member, rec *Record, version uint64) {
	old := p.rec
	p.rec, p.version, p.hash, p.standings = rec, version, hashName(rec.Name), nil
	p.owed = true
	m.decideSoon()
	if old == nil {
		m.newcomer = m.now
	}
	if old == nil && rec.Phase != Starting {
		m.reannounceSoon() // it has been running apart from us
	}
	for _, c := range rec.Claims {
		m.highest = max(m.highest, c.Counter)
	}
	if old == nil || old.Name != rec.Name || !reflect.DeepEqual(old.Groups, rec.Groups) {
		m.stirred, m.regroupLinks = m.now, true
	}
	if old == nil || p.left() != (old.Phase == Left) || !reflect.DeepEqual(old.Links, rec.Links) {
		m.regroupLinks = true
	}
	if p.left() {
		p.heartbeat = heartbeat{owed: true, have: p.have}
	}
}

// tidy forgets hosts that are long gone, and a host's former self once it is
// back on a new address.
func (m *Machine) tidy() {
	all := slices.Clone(m.members)
	m.forget(func(p *member) bool {
		switch {
		case !p.away && !p.left():
			return false
		case p.rec != nil && (sameMachine(p, m.self) ||
			slices.ContainsFunc(all, func(q *member) bool { return q.responsive() && sameMachine(p, q) })):
			return true
		case p.listed:
			return false
		}
		return m.now-max(p.known, p.confirmed, p.answered) > forgetAfter
	})
}

func sameMachine(p, q *member) bool {
	return p.rec.Name == q.rec.Name && slices.ContainsFunc(p.rec.Links, func(l LinkRecord) bool {
		return slices.ContainsFunc(l.MACs, q.rec.HasMAC)
	})
}

// hashName is FNV-1a. Like mix and hashAddr, it must give the same on every
// host and in every release.
func hashName(name string) uint64 {
	h := uint64(14695981039346656037)
	for i := range len(name) {
		h = (h ^ uint64(name[i])) * 1099511628211
	}
	return mix(h)
}

func hashAddr(a netip.Addr) uint64 {
	b := a.As16()
	return hashName(string(b[:]))
}

// mix is the finaliser of SplitMix64.
func mix(h uint64) uint64 {
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}

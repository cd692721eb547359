package netif

import (
	"slices"

	"golang.org/x/sys/unix"

	"vipd/internal/nldump"
)

// hear judges the kernel's messages by the last listing. The methods below need the lock.
func (m *Monitor) hear(messages []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(messages) > 0 {
		var msg nldump.Message
		switch msg, messages = nldump.Next(messages); msg.Type {
		case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
			m.hearRoute(msg)
		case unix.RTM_NEWRULE:
			notify(m.Routes)
		case unix.RTM_DELRULE:
			notify(m.Routes)
			m.notifyHolding()
		case unix.RTM_NEWADDR, unix.RTM_DELADDR:
			m.hearAddress(msg)
		case unix.RTM_NEWLINK, unix.RTM_DELLINK:
			m.hearLink(msg)
		case unix.RTM_NEWNETCONF, unix.RTM_DELNETCONF:
			m.hearSetting(msg)
		default: // it was cut short
			m.forgetNews()
			m.notifyAll()
		}
	}
}

// follows is false for the guests that a crowded host's listing leaves out.
func (m *Monitor) follows(link int) bool {
	return !m.last.crowded || m.last.links[link] != nil || m.news.links[link]
}

func (m *Monitor) follow(link int) {
	if m.last.links[link] != nil {
		return
	}
	if m.news.links == nil {
		m.news.links = map[int]bool{}
	}
	m.news.links[link] = true
}

func (m *Monitor) hearLink(msg nldump.Message) {
	if len(msg.Body) < unix.SizeofIfInfomsg {
		return
	}
	l, gone := linkMessage(msg.Body), msg.Type == unix.RTM_DELLINK
	ofBridgePort := l[0] == unix.AF_BRIDGE // such a message does not give the link's kind
	if m.repeatsItself(l, gone) {
		return
	}
	if !ofBridgePort && !gone && (!l.mayBeGuest() || slices.Contains(m.needs.Names, l.name())) {
		m.follow(l.index())
	}
	if !m.follows(l.index()) {
		return
	}
	// The kernel does not tell of the routes that go with a link.
	if m.last.ways.links[l.index()] && (gone || l.flags()&working != m.last.links.flags(l.index())) {
		m.news.ways = true
	}
	m.notifyAbout(l.index())
}

// repeatsItself reports whether a bridge's message says what its last one did. Linux 7.3
// sends one whenever a guest joins the bridge or leaves it.
func (m *Monitor) repeatsItself(l linkMessage, gone bool) bool {
	if gone {
		delete(m.bridges, l.index())
	}
	if gone || l.kind() != "bridge" {
		return false
	}
	before := m.bridges[l.index()]
	m.bridges[l.index()] = l.gist()
	return m.bridges[l.index()] == before
}

func (m *Monitor) hearAddress(msg nldump.Message) {
	a, ok := parseAddress(msg.Body)
	if !ok {
		return
	}
	if !a.Prefix.Addr().IsLinkLocalUnicast() || a.virtual() {
		m.follow(a.Link)
	}
	if !m.follows(a.Link) {
		return
	}
	// Nor does it tell of those that go with an IPv4 address.
	if msg.Type == unix.RTM_DELADDR && a.Prefix.Addr().Is4() && m.last.ways.links[a.Link] {
		m.news.ways = true
	}
	if !a.ours(m.mark) {
		notify(m.Links)
	}
	if notify(m.Ours); !a.Prefix.Addr().IsLinkLocalUnicast() {
		notify(m.Routes)
	}
}

// hearSetting takes news of a link's sysctls, or of those for all links.
func (m *Monitor) hearSetting(msg nldump.Message) {
	const headerSize, attrLink, attrIgnoreLinkDown = 4, 1, 6 // of linux/netconf.h
	attrs := msg.Body[min(headerSize, len(msg.Body)):]
	link := int(int32(number(nldump.Find(attrs, attrLink))))
	forAll := link <= 0
	if !forAll && !m.follows(link) {
		return
	}
	if nldump.Find(attrs, attrIgnoreLinkDown) != nil && (forAll || m.last.ways.links[link]) {
		m.news.ways = true
	}
	if forAll {
		m.notifyAll()
	} else {
		m.notifyAbout(link)
	}
}

func (m *Monitor) hearRoute(msg nldump.Message) {
	if !isIPRoute(msg.Body) {
		return
	}
	r := routeMessage(msg.Body)
	if r.protocol() == AdvertProtocol { // it says nothing about any link, and egress has no use for it
		if msg.Type == unix.RTM_DELROUTE {
			m.notifyHolding()
		}
		return
	}
	newShadow := r.protocol() == shadowProtocol && msg.Type == unix.RTM_NEWROUTE
	if !newShadow && m.egress.concerns(r) {
		notify(m.Routes)
	}
	if m.changesWays(r, msg.Flags&unix.NLM_F_REPLACE != 0) {
		m.news.ways = true
		notify(m.Links)
	}
	if m.concernsHolding(r, msg.Type == unix.RTM_DELROUTE) {
		m.notifyHolding()
	}
}

// changesWays reports whether a message about a route can change what List returns.
func (m *Monitor) changesWays(msg routeMessage, replaces bool) bool {
	// A route that replaces another is the only news of that one's end.
	if isDefaultRoute(msg) || replaces && m.last.ways.subnets[msg.dst()] {
		return true
	}
	if !msg.mayLeadOntoLink() || m.last.ways.sifted && !surroundsAny(msg.dst(), m.last.own) {
		return false
	}
	r, _ := parseRoute(msg) // one that has expired, or is dead, may still be in the last listing
	return r.leadsOntoLink(m.mark)
}

// concernsHolding reports whether a message is about the loss of a route of ours, or about an
// operator's route. A routing daemon's routes change too often, and wait for the next renewal.
func (m *Monitor) concernsHolding(r routeMessage, gone bool) bool {
	if r.protocol() == m.mark.protocol() {
		return gone
	}
	return r.protocol() <= unix.RTPROT_STATIC && (r.link() == 0 || m.follows(r.link()))
}

func (m *Monitor) notifyAbout(link int) {
	if m.egress.concernsLink(link) {
		notify(m.Routes)
	}
	notify(m.Links)
	m.notifyHolding()
}

func (m *Monitor) notifyAll() {
	notify(m.Links, m.Routes)
	m.notifyHolding()
}

func (m *Monitor) notifyHolding() {
	if m.holdsMore {
		notify(m.Ours)
	}
}

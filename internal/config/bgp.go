package config

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	bgpPort         = 179
	defaultHoldTime = 9 * time.Second
	leastHoldTime   = 3 * time.Second // RFC 4271, section 4.2
	maxRouters      = 1024            // for all hosts together
)

// BGP is for vipd-bgp. The daemon opens no session.
type BGP struct {
	ASN      uint32     // 0 only if there are no Peers
	RouterID netip.Addr // zero leaves the choice to vipd-bgp
	HoldTime time.Duration
	// Peers are those that this host uses.
	Peers []BGPPeer
	// InUse says that the file lists peers, even if none is for this host. Then vipd-bgp must
	// have a session here. Otherwise some other program exports the routes.
	InUse bool
}

// BGPPeer is a router. Exactly one of Address, Gateway and Interface is set.
type BGPPeer struct {
	Address   netip.Addr
	Gateway   bool   // this host's default gateway, in each family that has one
	Interface string // unnumbered
	ASN       uint32
	Port      uint16
	// PasswordFile has the password for TCP MD5. Only vipd-bgp reads it.
	PasswordFile string
	Multihop     uint8 // the TTL, or 0 for a router on this host's link
	BFD          bool
}

// Name is the router's address, the word gateway, or the link's name.
func (p BGPPeer) Name() string {
	switch {
	case p.Gateway:
		return "gateway"
	case p.Address.IsValid():
		return p.Address.String()
	}
	return p.Interface
}

// Carries reports whether a session with p may carry the route for addr.
func (p BGPPeer) Carries(addr netip.Addr) bool { return sameFamily(addr, p.Address) }

func (r *reader) readBGP(section *value) {
	f := r.fields(section, bgpShape)
	b, peers := &r.cfg.BGP, f.get("peers")
	b.ASN, _ = byHost(r, f.get("asn"), "write it like 65001, or {m1: 65001, m2: 65002}", r.asn)
	b.RouterID = r.routerID(f.get("router_id"))
	b.HoldTime = r.seconds(f.get("hold_time"), defaultHoldTime, leastHoldTime, math.MaxUint16*time.Second)
	b.InUse, r.routing.peers = len(peers.entries()) > 0, peers
	switch {
	case len(peers.entries()) > maxRouters:
		r.fail(peers, "address: gateway is one entry for all racks", "has more than %d entries", maxRouters)
		return
	case b.InUse && f.lacks("asn"):
		r.fail(section, "add the hosts' own AS number, such as asn: 65001", "has peers, and no asn")
	case section != nil && f.lacks("peers"):
		r.warn(section, "has no effect without peers")
	}
	r.readRouters(peers)
	// This is no error, since one file serves many hosts and is checked on yet others.
	if asn := f.get("asn"); asn != nil && b.ASN == 0 && len(b.Peers) > 0 {
		r.warn(asn, "has no number for this host, %s, so it opens no session and holds no routed address", r.cfg.Node.Name)
		b.Peers, r.routing.noASN = nil, true
	}
}

// readRouters checks every entry, and keeps those for this host.
func (r *reader) readRouters(list *value) {
	b := &r.cfg.BGP
	for _, v := range list.entries() {
		peer, hosts, ok := r.router(v)
		if !ok {
			continue
		}
		r.routing.routers = append(r.routing.routers, routerEntry{peer.Address, v})
		sameRouter := func(p BGPPeer) bool { return p.Name() == peer.Name() && p.Gateway == peer.Gateway }
		switch {
		case !hosts.Match(r.cfg.Node):
		case slices.ContainsFunc(b.Peers, sameRouter):
			r.warn(v, "an earlier entry already gives this host the peer %s, so this one has no effect here", peer.Name())
		default:
			b.Peers = append(b.Peers, peer)
		}
	}
}

func (r *report) router(v *value) (BGPPeer, Hosts, bool) {
	const hint = "write it like {address: 192.0.2.1, asn: 65000}"
	before := r.failures
	if !r.is(v, mapKind, hint) {
		return BGPPeer{}, Hosts{}, false
	}
	f := r.fields(v, routerShape)
	p := BGPPeer{
		Gateway: isWord(f.get("address"), "gateway"), Interface: r.name(f.get("interface"), linkName),
		ASN: r.asn(f.get("asn")), Port: r.port(f.get("port"), bgpPort), PasswordFile: r.filePath(f.get("password_file")),
		Multihop: r.multihop(f.get("multihop")), BFD: r.boolean(f.get("bfd")),
	}
	if !p.Gateway {
		p.Address = r.routerAddr(f.get("address"))
	}
	hosts := r.hosts(f)
	switch {
	case f.lacks("address") && f.lacks("interface"):
		r.fail(v, hint, "the peer needs an address, or an interface for an unnumbered session")
	case f.get("address") != nil && f.get("interface") != nil:
		r.fail(v, "keep address, or keep interface for an unnumbered session", "the peer has both an address and an interface")
	case p.Interface != "" && p.Multihop > 0:
		r.fail(f.get("multihop"), "delete it, or give the router's address", "an unnumbered peer is on this host's link")
	}
	if f.lacks("asn") {
		r.fail(v, "add the router's AS number, such as asn: 65000", "the peer has no asn")
	}
	return p, hosts, r.failures == before
}

func (r *report) routerAddr(v *value) netip.Addr {
	const hint = "give the router's address alone, or the word gateway; its port is a key of its own"
	const unnumbered = "for an unnumbered session, give only the link, as interface"
	text, ok := r.text(v)
	if !ok {
		return netip.Addr{}
	}
	switch addr, err := parseAddr(text); {
	case err != nil && strings.Contains(text, "%"):
		r.fail(v, unnumbered, "%v", err)
	case err != nil:
		r.fail(v, hint, "%v", err)
	case addr.Is6() && addr.IsLinkLocalUnicast():
		r.fail(v, unnumbered, "%s is a link-local address, so any link could have it", addr)
	case !canGossip(addr):
		r.fail(v, hint, "%s is %s", addr, unusable(addr))
	default:
		return addr
	}
	return netip.Addr{}
}

// multihop returns a TTL, or 0 for a router on the link.
func (r *report) multihop(v *value) uint8 {
	text, ok := r.text(v)
	if !ok || isOff(v) {
		return 0
	}
	if isWord(v, "true", "yes", "on") {
		return math.MaxUint8
	}
	ttl, err := strconv.ParseUint(text, 10, 8)
	if err != nil || ttl < 2 {
		r.fail(v, "for a router on this host's link, delete the key", "%s is not true, false or a TTL from 2 to 255", quote(text))
		return 0
	}
	return uint8(ttl)
}

// asn reads an AS number, plain or with a dot (RFC 5396).
func (r *report) asn(v *value) uint32 {
	const asTrans = 23456 // RFC 6793
	text, ok := r.text(v)
	if !ok {
		return 0
	}
	switch n, ok := parseASN(strings.TrimPrefix(strings.ToUpper(text), "AS")); {
	case !ok:
		r.fail(v, "write it like 65001, 4200000001 or 64086.59905", "%s is not an AS number", quote(text))
	case n == 0, n == asTrans, n == math.MaxUint16, n == math.MaxUint32: // RFC 7607, RFC 7300
		r.fail(v, "the private ones are 64512 to 65534, and 4200000000 to 4294967294", "the AS number %d is reserved", n)
	default:
		return n
	}
	return 0
}

func parseASN(text string) (uint32, bool) {
	if high, low, dotted := strings.Cut(text, "."); dotted {
		return joinHalves(high, low)
	}
	n, err := strconv.ParseUint(text, 10, 32)
	return uint32(n), err == nil
}

// joinHalves makes one number of two that have 16 bits each.
func joinHalves(high, low string) (uint32, bool) {
	h, highErr := strconv.ParseUint(high, 10, 16)
	l, lowErr := strconv.ParseUint(low, 10, 16)
	return uint32(h<<16 | l), cmp.Or(highErr, lowErr) == nil
}

// routerID returns this host's.
func (r *reader) routerID(v *value) netip.Addr {
	const hint = "write it like 192.0.2.11, or {m1: 192.0.2.11, m2: 192.0.2.12}"
	owners := map[netip.Addr]string{}
	own, near := byHost(r, v, hint, func(v *value) netip.Addr {
		text, ok := r.text(v)
		if !ok {
			return netip.Addr{}
		}
		id, err := parseAddr(text)
		if err != nil || !id.Is4() || id.IsUnspecified() {
			r.fail(v, hint, "%s is not a router ID, which has the form of an IPv4 address and is not 0.0.0.0", quote(text))
			return netip.Addr{}
		}
		if other, taken := owners[id]; taken {
			r.warn(v, "%s is also the router ID of %s, and routers may take the two hosts for one", id, other)
		}
		owners[id] = v.key
		return id
	})
	if near != nil {
		r.warn(near, "this host's name is %s, so vipd-bgp chooses its router ID", r.cfg.Node.Name)
	}
	return own
}

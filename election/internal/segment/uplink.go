package segment

import (
	"maps"
	"slices"

	"vipd/election/internal/record"
	"vipd/election/internal/timing"
)

// uplinks are the ports of a bridge that lead to the network. A guest on the host's own
// bridge replies even when the cable is out, so it is no witness. Nothing in a port's
// type tells which is which. Where the members and the gateway are does.
type uplinks struct {
	memberPorts    map[record.MAC]int // where each was last heard
	uplinkLostAt   timing.Instant     // when the last of them lost its carrier; Never while one has it
	gatewayPort    int
	uplinkSoughtAt timing.Instant
	// unlisted are uplinks that no list of links has had yet. A host with many guests lists
	// a port of their kind only once it is known to be an uplink.
	unlisted []int
}

// grade is how much a reply shows. Each includes those before it.
type grade uint8

const (
	// fromGuest shows nothing.
	fromGuest grade = iota
	// fromGatewaysSide came by the gateway's port, which is no member's. The gateway may be
	// a guest, or the members may be. So it shows only that this host has someone to serve.
	fromGatewaysSide
	// fromMembersSide came by a member's port, or by a link that is no bridge, or before any
	// port was known.
	fromMembersSide
	// fromAnchor is a member's reply, or the gateway's from the members' side.
	fromAnchor
	// fromGateway is the latter, where the gateway decides.
	fromGateway
)

// noteUplink is learnUplink. It follows a new one, and tells the daemon of it.
func (ls *links) noteUplink(l *link, f Frame, member, gateway bool) {
	isNew := f.Port > 0 && (member || gateway) && !slices.Contains(l.uplinkPorts(), f.Port)
	l.learnUplink(f, member, gateway)
	if !isNew {
		return
	}
	ls.out.Changed = true
	if ls.find(f.Port) == nil {
		l.unlisted = append(l.unlisted, f.Port)
	}
	ls.followUplink(l)
}

// uplinkPorts lists the members' ports and the gateway's, in order.
func (u *uplinks) uplinkPorts() []int {
	ports := u.membersSide()
	if u.gatewayPort != 0 {
		ports = append(ports, u.gatewayPort)
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// learnUplink takes a reply, from a member, from the gateway or from neither.
func (u *uplinks) learnUplink(f Frame, member, gateway bool) {
	switch {
	case f.Port <= 0:
	case member && u.memberPorts == nil:
		u.memberPorts = map[record.MAC]int{f.Peer: f.Port}
	case member:
		u.memberPorts[f.Peer] = f.Port
	case gateway:
		u.gatewayPort = f.Port
	}
}

func (u *uplinks) forgetUplinks(gone func(record.MAC) bool) {
	maps.DeleteFunc(u.memberPorts, func(mac record.MAC, _ int) bool { return gone(mac) })
}

// side grades a frame by its Port alone.
func (u *uplinks) side(port int) grade {
	notBridged, nothingKnown := port == 0, len(u.memberPorts) == 0 && u.gatewayPort == 0
	switch {
	case notBridged || nothingKnown || slices.Contains(u.membersSide(), port):
		return fromMembersSide
	case port == u.gatewayPort:
		return fromGatewaysSide
	}
	return fromGuest
}

// membersSide lists the members' ports. Until one is known, the gateway's stands in.
func (u *uplinks) membersSide() []int {
	if len(u.memberPorts) == 0 && u.gatewayPort != 0 {
		return []int{u.gatewayPort}
	}
	return slices.Collect(maps.Values(u.memberPorts))
}

// followUplink takes a new list of links, or a new uplink. A bridge keeps its carrier while any
// guest runs. But when all its uplinks lose theirs, no earlier reply shows anything any more.
func (ls *links) followUplink(l *link) {
	ports := l.uplinkPorts()
	l.unlisted = slices.DeleteFunc(l.unlisted, func(index int) bool { return ls.find(index) != nil || !slices.Contains(ports, index) })
	hasCarrier := func(index int) bool {
		port := ls.find(index)
		return port != nil && port.Up || slices.Contains(l.unlisted, index)
	}
	switch {
	case len(ports) == 0 || slices.ContainsFunc(ports, hasCarrier):
		l.uplinkLostAt = timing.Never
	case l.uplinkLostAt == timing.Never:
		l.uplinkLostAt = ls.Clock.Now()
		l.forgetReplies()
	}
}

// lostUplinkInUse reports whether the uplinks lost their carrier after l came into use. An older
// loss shows nothing: the cable may have gone to another port while nobody listened.
func (l *link) lostUplinkInUse() bool { return l.uplinkLostAt > l.since }

// findUplink asks a member and the gateway now and then, since gossip does not show which
// port it uses.
func (ls *links) findUplink(l *link) {
	known := len(l.memberPorts) > 0 && l.uplinkLostAt == timing.Never
	if !l.Bridged || ls.Clock.Since(l.uplinkSoughtAt) < timing.FindUplinkEvery(known) {
		return
	}
	m, ok := l.nextMember()
	if !ok {
		return
	}
	l.uplinkSoughtAt = ls.Clock.Now()
	ls.query(l, m.neighbour())
	ls.askGateways(l)
}

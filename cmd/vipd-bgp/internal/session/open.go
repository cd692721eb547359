package session

import packet "github.com/osrg/gobgp/v4/pkg/packet/bgp"

// open is what a router's OPEN says.
type open struct {
	asn        uint32
	ipv4, ipv6 bool
	// extendedNextHop says that it takes IPv4 routes with an IPv6 next hop (RFC 8950).
	extendedNextHop bool
	gracefulRestart bool
}

func capabilities(m *packet.BGPOpen) (all []packet.ParameterCapabilityInterface) {
	for _, parameter := range m.OptParams {
		if p, ok := parameter.(*packet.OptionParameterCapability); ok {
			all = append(all, p.Capability...)
		}
	}
	return all
}

func readOpen(m *packet.BGPOpen) *open {
	o := &open{asn: uint32(m.MyAS)}
	namesFamilies := false
	for _, capability := range capabilities(m) {
		switch c := capability.(type) {
		case *packet.CapFourOctetASNumber:
			o.asn = c.CapValue
		case *packet.CapMultiProtocol:
			namesFamilies = true
			o.ipv4 = o.ipv4 || c.CapValue == packet.RF_IPv4_UC
			o.ipv6 = o.ipv6 || c.CapValue == packet.RF_IPv6_UC
		case *packet.CapExtendedNexthop:
			for _, t := range c.Tuples {
				if t.NLRIAFI == packet.AFI_IP && t.NLRISAFI == packet.SAFI_UNICAST && t.NexthopAFI == packet.AFI_IP6 {
					o.extendedNextHop = true
				}
			}
		case *packet.CapGracefulRestart:
			o.gracefulRestart = true
		}
	}
	o.ipv4 = o.ipv4 || !namesFamilies
	return o
}

// claimForwarding says that this host has gone on forwarding, which is always so: the kernel has
// the addresses. gobgp would set these flags only if it also held its routes back (RFC 4724, 4.1).
func claimForwarding(m *packet.BGPOpen, restarted bool) {
	const restartState, forwardingState = 0x08, 0x80
	for _, capability := range capabilities(m) {
		c, ok := capability.(*packet.CapGracefulRestart)
		if !ok {
			continue
		}
		if restarted {
			c.Flags |= restartState
		}
		for _, family := range c.Tuples {
			family.Flags |= forwardingState
		}
	}
}

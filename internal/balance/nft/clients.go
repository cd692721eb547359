package nft

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
)

// chainKeepClient gets the connections to backends in setSeeing. It accepts those that
// are to keep their client's address, and returns the others to the masquerade.
const chainKeepClient = "keep-client"

// addClientChains adds the chains that make sure that replies pass this host,
// if any backend sees its clients' addresses.
func (l layout) addClientChains(services []rules.Service) {
	found := map[netip.Prefix]bool{}
	for _, s := range services {
		for _, b := range s.Backends {
			if b.SeesClients {
				found[b.Subnet] = true
			}
		}
	}
	if len(found) == 0 {
		return
	}
	subnets := slices.SortedFunc(maps.Keys(found), netip.Prefix.Compare)
	keep := []clause{join(sourceIsLocal(), verdict(expr.VerdictReturn))}
	var redirects []clause
	for _, subnet := range subnets {
		f := familyOf(subnet.Addr().Is6())
		toSubnet := join(f.match(), f.inSubnet(f.dest, subnet))
		keep = append(keep, join(toSubnet, f.inSubnet(f.source, subnet), verdict(expr.VerdictReturn)))
		redirects = append(redirects, join(toSubnet, f.isRedirect(), verdict(expr.VerdictDrop)))
	}
	// The port decides, since a backend may also serve one that has the masquerade.
	for _, f := range families {
		if !l.has(setKeeping, f) {
			continue
		}
		for _, protocol := range []config.Protocol{config.TCP, config.UDP} {
			keep = append(keep, join(f.match(), protocolIs(protocol), f.loadOriginalPort(), in(setKeeping+f.suffix), verdict(expr.VerdictAccept)))
		}
	}

	version := fmt.Sprint(subnets) // which also shows the families
	l.chains[chainKeepClient] = chain{version: version, rules: func() []clause { return keep }}
	// Where the clients' router is on the backends' link, the kernel would tell the
	// backends to send their replies straight to it. IPv6 has no sysctl against that.
	l.chains["no-redirects"] = chain{
		hook:    &hook{nftables.ChainTypeFilter, nftables.ChainHookOutput, 0},
		version: version, rules: func() []clause { return redirects },
	}
}

func (f family) isRedirect() clause {
	messageType := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Len: 1}
	return join(equal(meta(expr.MetaKeyL4PROTO), f.icmp), equal(messageType, f.redirect))
}

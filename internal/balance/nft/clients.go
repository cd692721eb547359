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
	"vipd/internal/order"
)

// chainKeepClient gets the connections to backends in setSeeing. It accepts those that
// are to keep their client's address, and returns the others to the masquerade.
const chainKeepClient = "keep-client"

// addClientChains adds the chains that make sure that replies pass this host,
// if any backend sees its clients' addresses.
func (l layout) addClientChains(want rules.Set) {
	l.addKeepClient(want.Services)
	l.addNoRedirects(want)
}

// seeingSubnets returns the subnets of the backends that see their clients' addresses.
func seeingSubnets(services []rules.Service) []netip.Prefix {
	found := map[netip.Prefix]bool{}
	for _, s := range services {
		for _, b := range s.Backends {
			if b.SeesClients {
				found[b.Subnet] = true
			}
		}
	}
	return order.Sorted(maps.Keys(found), netip.Prefix.Compare)
}

func (l layout) addKeepClient(services []rules.Service) {
	subnets := seeingSubnets(services)
	if len(subnets) == 0 {
		return
	}
	keep := []clause{join(sourceIsLocal(), verdict(expr.VerdictReturn))}
	for _, subnet := range subnets {
		f := familyOf(subnet.Addr().Is6())
		toSubnet := join(f.match(), f.inSubnet(f.dest, subnet))
		keep = append(keep, join(toSubnet, f.inSubnet(f.source, subnet), verdict(expr.VerdictReturn)))
	}
	// The port decides, since a backend may also serve one that has the masquerade.
	for _, f := range families {
		if !l.has(setSeeing, f) {
			continue
		}
		for _, protocol := range []config.Protocol{config.TCP, config.UDP} {
			keep = append(keep, join(f.match(), protocolIs(protocol), f.loadOriginalPort(), in(setKeeping+f.suffix), verdict(expr.VerdictAccept)))
		}
	}

	version := fmt.Sprint(subnets) // which also shows the families
	l.chains[chainKeepClient] = chain{version: version, rules: func() []clause { return keep }}
}

// addNoRedirects covers a clients' router that is on the backends' link. The kernel would tell
// the backends to send their replies straight to it, and IPv6 has no sysctl against that.
func (l layout) addNoRedirects(want rules.Set) {
	subnets := seeingSubnets(slices.DeleteFunc(slices.Clone(want.Services), func(s rules.Service) bool { return len(s.Active) == 0 }))
	for _, r := range want.Retired {
		// The file no longer says where its backends are.
		if everywhere := netip.PrefixFrom(r.Addr.Addr(), 0).Masked(); r.SeesClients && !slices.Contains(subnets, everywhere) {
			subnets = append(subnets, everywhere)
		}
	}
	if len(subnets) == 0 {
		return
	}
	var redirects []clause
	for _, subnet := range subnets {
		f := familyOf(subnet.Addr().Is6())
		redirects = append(redirects, join(f.match(), f.inSubnet(f.dest, subnet), f.isICMP(f.redirect), verdict(expr.VerdictDrop)))
	}
	l.chains["no-redirects"] = chain{
		hook:    &hook{nftables.ChainTypeFilter, nftables.ChainHookOutput, 0},
		version: fmt.Sprint(subnets), rules: func() []clause { return redirects },
	}
}

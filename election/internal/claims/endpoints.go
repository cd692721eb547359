package claims

import (
	"net/netip"

	"vipd/election/internal/peers"
	"vipd/election/internal/record"
	"vipd/election/internal/standing"
)

// Some addresses of a pool work only on a host that has an endpoint for them. Such hosts
// say so in their records, and placement ranks them first. This file is the holder's side.
//
// A holder leaves only by its own knowledge that it has no endpoint. Hosts learn of a
// change at different moments, so another host's word alone would move working addresses.

// weighEndpoint chooses between this host's own reason for s to leave, and a missing endpoint.
func (c *Claims) weighEndpoint(s *slot, g *group, own standing.ReasonToLeave) standing.ReasonToLeave {
	anySuccessorWillDo := own.Worst >= record.Unfit
	if anySuccessorWillDo || !c.Standing.LacksEndpoint(s.entry) || !c.endpointElsewhere(g, s.addr) {
		return own
	}
	return standing.ReasonToLeave{Why: record.Cause(record.NoEndpoint), Worst: record.Unfit, NeedsEndpoint: true}
}

// endpointElsewhere reports whether a present member can take a, and has an endpoint for it.
func (c *Claims) endpointElsewhere(g *group, a netip.Addr) bool {
	return c.Peers.Any(func(p *peers.Member) bool { return p.Present() && servesLocally(g.standingOf(p), a) })
}

// missesEndpoint reports whether a host of standing r has no endpoint for a, though
// some candidate has.
func (c *Claims) missesEndpoint(g *group, r *record.GroupRecord, a netip.Addr) bool {
	return !r.Endpoints.Contains(a) && (servesLocally(g.own, a) || c.endpointElsewhere(g, a))
}

func servesLocally(r *record.GroupRecord, a netip.Addr) bool {
	return record.Accepts(r, a) && r.Endpoints.Contains(a)
}

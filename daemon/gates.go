package daemon

import (
	"net/netip"
	"slices"

	"vipd/election"
)

// warnOfLostGates explains why a new process is about to release addresses that it could otherwise keep.
func (s *session) warnOfLostGates(from origin) {
	var lost []netip.Addr
	for _, g := range from.Settings.Groups {
		if !g.Quorum {
			continue
		}
		for _, a := range g.Addresses {
			held := slices.ContainsFunc(from.Leases, func(l election.Lease) bool { return l.Prefix.Addr() == a.Addr })
			if held && !slices.ContainsFunc(from.Gates, func(g election.Gate) bool { return g.Addr == a.Addr }) {
				lost = append(lost, a.Addr)
			}
		}
	}
	if lost != nil {
		s.log.Warn("releasing addresses that have no fence; the quorum is new, or something flushed nftables while vipd did not run",
			"addresses", election.NewSet(lost...).String())
	}
}

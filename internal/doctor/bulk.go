package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"vipd/internal/bulk"
	"vipd/internal/problem"
)

const fixBulk = "Remove the cause that it names, or delete bulk from the group. The daemon tries again by itself."

// checkBulk finds the links on which bulk would not be in effect. A daemon says so only while it holds.
func (e *exam) checkBulk() {
	if e.status != nil && slices.ContainsFunc(e.status.Problems, func(p problem.Problem) bool { return p.Kind == problem.BulkNotUsed }) {
		return
	}
	inBulk := map[netip.Addr]bool{}
	for _, g := range e.ownGroups() {
		for _, a := range g.Addresses {
			inBulk[a.Addr] = g.Bulk
		}
	}
	isBulk := func(a netip.Addr) bool { return inBulk[a] }
	for _, l := range e.usedLinks() {
		if l.VRF != "" && slices.ContainsFunc(slices.Concat(l.v4, l.v6), isBulk) {
			e.add(Warning, Link, fmt.Sprintf("bulk has no effect on %s, which is in a VRF.", l.Name), "Delete bulk from its groups.")
		} else if err := bulk.CheckARP(l.Name); err != nil && slices.ContainsFunc(l.v4, isBulk) {
			e.add(Warning, Sysctl, fmt.Sprintf("bulk has no effect on the IPv4 addresses of %s: %v.", l.Name, err),
				"Set it to 0, unless a virtual MAC or kube-proxy needs it. Otherwise delete bulk from the group.")
		}
	}
}

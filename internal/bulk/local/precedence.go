package local

import (
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/internal/nlbatch"
)

// Serves reports whether a packet for a would take one of our routes, or if that is not known.
func Serves(a netip.Addr) bool {
	routes, err := netlink.RouteGetWithOptions(a.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
	return err != nil || len(routes) == 0 || routes[0].Protocol == Protocol
}

// PutLocalTableFirst makes IPv4's local routes win over all routes of the main table, as
// ordinary addresses do. Until a host has had a policy rule, Linux searches both tables as
// one, and so a longer prefix in the main table would take addresses out of a merged route.
// Adding a rule that does nothing, and removing it, ends that for good. A kernel without
// policy routing refuses both, and there is no other way there.
func PutLocalTableFirst() {
	const lastPriority = 1<<32 - 1
	rule := make([]byte, unix.SizeofRtMsg) // a rule's header has the same size
	rule[0], rule[7] = unix.AF_INET, unix.FR_ACT_NOP
	rule = appendNumber(rule, unix.FRA_PRIORITY, lastPriority)
	_, _ = nlbatch.Send(unix.NETLINK_ROUTE, []nlbatch.Request{
		{Type: unix.RTM_NEWRULE, Flags: unix.NLM_F_CREATE, Body: rule},
		{Type: unix.RTM_DELRULE, Body: rule},
	})
}

package lab

import "github.com/vishvananda/netlink"

// SnoopMulticast makes the LAN's switch snoop on IGMP and MLD. It sends no queries.
func (l *Lab) SnoopMulticast() {
	l.t.Helper()
	on := true
	bridge := &netlink.Bridge{LinkAttrs: linkAttrs(l.LAN.bridge.Name), MulticastSnooping: &on}
	l.must(l.fabric.netlink.LinkModify(bridge), "turn snooping on")
}

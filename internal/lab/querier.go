package lab

import (
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// MembershipLasts is how long the switch of QueryMulticast remembers a member that does not answer.
const MembershipLasts = 2500 * time.Millisecond

// QueryMulticast makes the LAN's switch snoop on MLD and send a query every second. It
// then passes IPv6 multicast only to a group's members, and has room for 16,384 groups.
func (l *Lab) QueryMulticast() {
	l.t.Helper()
	bridge := l.LAN.bridge
	l.must(l.fabric.sysctl("net.ipv6.conf."+bridge.Name+".disable_ipv6", "0"), "give the switch IPv6")
	source := &netlink.Addr{IPNet: toIPNet(netip.MustParsePrefix("fe80::5/64")), Flags: unix.IFA_F_NODAD}
	l.must(l.fabric.netlink.AddrAdd(bridge, source), "give the switch an address")
	hundredths := func(d time.Duration) []byte { return nl.Uint64Attr(uint64(d / (10 * time.Millisecond))) }
	for _, option := range []*nl.RtAttr{
		nl.NewRtAttr(unix.IFLA_BR_MCAST_HASH_MAX, nl.Uint32Attr(1<<14)),
		nl.NewRtAttr(unix.IFLA_BR_MCAST_MLD_VERSION, []byte{2}),
		nl.NewRtAttr(unix.IFLA_BR_MCAST_QUERY_INTVL, hundredths(time.Second)),
		nl.NewRtAttr(unix.IFLA_BR_MCAST_STARTUP_QUERY_INTVL, hundredths(time.Second)),
		nl.NewRtAttr(unix.IFLA_BR_MCAST_QUERY_RESPONSE_INTVL, hundredths(200*time.Millisecond)),
		nl.NewRtAttr(unix.IFLA_BR_MCAST_MEMBERSHIP_INTVL, hundredths(MembershipLasts)),
		nl.NewRtAttr(unix.IFLA_BR_MCAST_SNOOPING, []byte{1}),
		nl.NewRtAttr(unix.IFLA_BR_MCAST_QUERIER, []byte{1}),
	} {
		request, link := nl.NewNetlinkRequest(unix.RTM_NEWLINK, unix.NLM_F_ACK), nl.NewIfInfomsg(unix.AF_UNSPEC)
		link.Index = int32(bridge.Index)
		info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
		info.AddRtAttr(unix.IFLA_INFO_KIND, []byte("bridge"))
		info.AddRtAttr(unix.IFLA_INFO_DATA, nil).AddChild(option)
		request.AddData(link)
		request.AddData(info)
		l.must(l.fabric.do(func() error {
			_, err := request.Execute(unix.NETLINK_ROUTE, 0)
			return err
		}), "set option %d of the switch", option.Type)
	}
}

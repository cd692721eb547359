package lab

import (
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ReportCarriersLate makes the links that are added from now on behave like real network cards:
// the kernel holds back the news of a lost carrier until a second after the last such news.
// It treats a veth so if both ends have the same index.
func (l *Lab) ReportCarriersLate() { l.lateCarriers = true }

// addCable makes a veth whose first end is on the switch.
func (l *Lab) addCable(port *netlink.Veth, into *Host) error {
	if !l.lateCarriers {
		return l.fabric.netlink.LinkAdd(port)
	}
	// The library cannot give the second end an index.
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(port.Index)
	info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
	info.AddRtAttr(nl.IFLA_INFO_KIND, nl.NonZeroTerminated(port.Type()))
	peer := info.AddRtAttr(nl.IFLA_INFO_DATA, nil).AddRtAttr(nl.VETH_INFO_PEER, nil)
	peer.AddChild(header)
	peer.AddRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(port.PeerName))
	peer.AddRtAttr(unix.IFLA_ADDRESS, port.PeerHardwareAddr)
	peer.AddRtAttr(unix.IFLA_NET_NS_FD, nl.Uint32Attr(uint32(into.Namespace())))
	request := nl.NewNetlinkRequest(unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL|unix.NLM_F_ACK)
	request.AddData(header)
	request.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(port.Name)))
	request.AddData(nl.NewRtAttr(unix.IFLA_MASTER, nl.Uint32Attr(uint32(port.MasterIndex))))
	request.AddData(info)
	return l.fabric.do(func() error {
		_, err := request.Execute(unix.NETLINK_ROUTE, 0)
		return err
	})
}

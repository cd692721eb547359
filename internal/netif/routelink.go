package netif

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// The route link has a cluster's routed addresses, and their routes. When a link loses its last
// address, Linux drops its IPv4 routes, so those end with the leases. It is a bridge with no
// ports, since more kernels have that driver than dummy. Its link group is the cluster's mark.

const routeLinkPrefix = "vipd-route"

// RouteLinkName is that of the link for a cluster's routed addresses. It ends in cluster.port.
func RouteLinkName(mark Mark) string { return fmt.Sprint(routeLinkPrefix, uint32(mark-MarkFor(0))) }

// isRouteLink reports whether l is the route link of any cluster.
func isRouteLink(l netlink.Link) bool {
	return l.Type() == "bridge" && strings.HasPrefix(l.Attrs().Name, routeLinkPrefix) && Mark(l.Attrs().Group) >= MarkFor(0)
}

// findRouteLink returns nil if the cluster has none. Another program's link of that name is none.
func findRouteLink(mark Mark) (netlink.Link, error) {
	l, err := netlink.LinkByName(RouteLinkName(mark))
	if err != nil && !errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil, fmt.Errorf("look for the link %s: %w", RouteLinkName(mark), err)
	}
	if err != nil || !isRouteLink(l) {
		return nil, nil
	}
	return l, nil
}

// addRouteLink makes a link that is down.
func addRouteLink(mark Mark) (netlink.Link, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Group = RouteLinkName(mark), uint32(mark)
	err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs})
	if errors.Is(err, unix.EEXIST) {
		return nil, fmt.Errorf("make the bridge %s: another program's link has that name", attrs.Name)
	} else if err != nil {
		return nil, fmt.Errorf("make the bridge %s: %v", attrs.Name, err) //nolint:errorlint // a bare errno would not say what failed
	}
	l, err := findRouteLink(mark)
	if l == nil {
		return nil, cmp.Or(err, fmt.Errorf("make the bridge %s: something has removed it at once", attrs.Name))
	}
	// udev replaces a random MAC, unless a program has set it. A bridge with no ports loses
	// its carrier for good when its MAC changes, and so does one that is made with a MAC.
	_ = netlink.LinkSetHardwareAddr(l, l.Attrs().HardwareAddr) // a lost carrier is noticed
	return l, nil
}

// quietIPv6 keeps the link from having an address of its own, and so from looking for routers.
var quietIPv6 = []setting{{"addr_gen_mode", []string{"1"}}, {"accept_ra", []string{"0"}}, {"disable_ipv6", []string{"0"}}}

// raiseRouteLink brings the link up, without ARP. Adding an IPv6 address then joins no group.
func raiseRouteLink(l netlink.Link) (err error) {
	if l.Attrs().RawFlags&unix.IFF_NOARP == 0 {
		err = netlink.LinkSetARPOff(l)
	}
	if err == nil && l.Attrs().RawFlags&unix.IFF_UP == 0 {
		err = netlink.LinkSetUp(l)
	}
	if err == nil && l.Attrs().OperState != netlink.OperDormant {
		err = makeDormant(l)
	}
	if err != nil {
		return fmt.Errorf("bring up the link %s: %v", l.Attrs().Name, err) //nolint:errorlint // a bare errno would not say what failed
	}
	return nil
}

// makeDormant hides the link's addresses from FRR, and not its routes. For each address on a running
// link FRR makes up a route, prefers that to vipd's, and so exports no metric.
func makeDormant(l netlink.Link) error {
	const modeDormant = 1 // IF_LINK_MODE_DORMANT: the kernel then leaves the state alone
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(l.Attrs().Index)
	request.AddData(header)
	request.AddData(nl.NewRtAttr(unix.IFLA_LINKMODE, nl.Uint8Attr(modeDormant)))
	request.AddData(nl.NewRtAttr(unix.IFLA_OPERSTATE, nl.Uint8Attr(netlink.OperDormant)))
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// upWithoutCarrier reports whether l is up, and routing daemons will not use it all the same.
func upWithoutCarrier(l netlink.Link) bool { return l.Attrs().RawFlags&working == unix.IFF_UP }

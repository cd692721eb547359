package lab

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Segment is one Ethernet broadcast domain.
type Segment struct {
	Subnet4, Subnet6 netip.Prefix

	lab     *Lab
	index   int
	bridge  *netlink.Bridge
	gateway *Link
	links   []*Link // guarded by lab.mu, like loss
	loss    float64
}

// Link is a machine's interface, with its cable and its port on the switch.
type Link struct {
	Name    string // eth0, eth1 and so on
	Index   int
	MAC     net.HardwareAddr // as first set
	Host    *Host
	Segment *Segment
	// Uplink is empty unless the link is a bridge. It then names the port with the cable.
	Uplink string

	number int // ends the link's own addresses
	metric int // of the routes to its subnets; 0 leaves them to the kernel
	// port is on the switch, and plug is the far end of the host's cable. They are
	// one device, unless a delay line lies between them.
	port, plug netlink.Link
	line       *delayLine
	faults     linkFaults // guarded by lab.mu
}

// Segment adds a segment. The second has 198.51.100.0/24 and 2001:db8:1::/64.
func (l *Lab) Segment() *Segment {
	l.t.Helper()
	subnet := fmt.Sprintf("198.19.%d.0/24", len(l.segments))
	switch len(l.segments) {
	case 1:
		subnet = "198.51.100.0/24"
	case 2:
		subnet = "203.0.113.0/24"
	}
	return l.addSegment(netip.MustParsePrefix(subnet))
}

func (l *Lab) addSegment(subnet netip.Prefix) *Segment {
	l.t.Helper()
	index, snooping := len(l.segments), false
	s := &Segment{
		Subnet4: subnet,
		Subnet6: netip.MustParsePrefix(fmt.Sprintf("2001:db8:%x::/64", index)),
		lab:     l,
		index:   index,
		bridge:  &netlink.Bridge{LinkAttrs: linkAttrs(fmt.Sprint("br", index)), MulticastSnooping: &snooping},
	}
	l.must(l.fabric.netlink.LinkAdd(s.bridge), "add a bridge")
	l.must(l.fabric.netlink.LinkSetUp(s.bridge), "raise a bridge")
	l.segments = append(l.segments, s)
	return s
}

func linkAttrs(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	return attrs
}

// Addr returns the segment's address number n, in the lab's family.
func (s *Segment) Addr(n int) netip.Addr { return nth(s.Subnet(), n) }

// Addr4 returns the segment's IPv4 address number n.
func (s *Segment) Addr4(n int) netip.Addr { return nth(s.Subnet4, n) }

// Addr6 returns the segment's IPv6 address number n.
func (s *Segment) Addr6(n int) netip.Addr { return nth(s.Subnet6, n) }

// Subnet returns the segment's subnet in the lab's family.
func (s *Segment) Subnet() netip.Prefix { return s.subnets()[0] }

func (s *Segment) subnets() []netip.Prefix {
	switch s.lab.Family {
	case IPv4:
		return []netip.Prefix{s.Subnet4}
	case IPv6:
		return []netip.Prefix{s.Subnet6}
	default:
		return []netip.Prefix{s.Subnet4, s.Subnet6}
	}
}

func (s *Segment) contains(addr netip.Addr) bool {
	return s.Subnet4.Contains(addr) || s.Subnet6.Contains(addr)
}

func nth(subnet netip.Prefix, n int) netip.Addr {
	raw := subnet.Addr().AsSlice()
	low := raw[len(raw)-4:]
	binary.BigEndian.PutUint32(low, binary.BigEndian.Uint32(low)+uint32(n))
	addr, _ := netip.AddrFromSlice(raw)
	return addr
}

// Addr returns the link's own address in the lab's family.
func (k *Link) Addr() netip.Addr { return k.Segment.Addr(k.number) }

// Addr4 returns the link's own IPv4 address.
func (k *Link) Addr4() netip.Addr { return k.Segment.Addr4(k.number) }

// Addr6 returns the link's own IPv6 address.
func (k *Link) Addr6() netip.Addr { return k.Segment.Addr6(k.number) }

func (k *Link) String() string { return k.Host.Name + "/" + k.Name }

// Device returns the link as the kernel has it now, for use with Host.Netlink.
func (k *Link) Device() netlink.Link {
	l := k.Host.lab
	l.t.Helper()
	device, err := k.Host.Netlink().LinkByIndex(k.Index)
	l.must(err, "find %s", k)
	return device
}

// AddAddr adds a permanent address, as an operator would.
func (k *Link) AddAddr(addr netip.Prefix) {
	k.Host.lab.t.Helper()
	k.Host.lab.must(k.Host.Netlink().AddrAdd(k.Device(), kernelAddr(addr)), "add %s to %s", addr, k)
}

// RemoveAddr removes an address, whoever added it and whatever its length.
func (k *Link) RemoveAddr(addr netip.Addr) {
	l := k.Host.lab
	l.t.Helper()
	entry, ok := k.Host.Lookup(addr)
	if !ok {
		l.t.Fatalf("lab: %s does not have %s", k, addr)
	}
	l.Notef("%s: remove %s", k, addr)
	l.must(k.Host.Netlink().AddrDel(k.Device(), &netlink.Addr{IPNet: entry.IPNet}), "remove %s from %s", addr, k)
}

func kernelAddr(addr netip.Prefix) *netlink.Addr {
	entry := &netlink.Addr{IPNet: &net.IPNet{IP: addr.Addr().AsSlice(), Mask: net.CIDRMask(addr.Bits(), addr.Addr().BitLen())}}
	if addr.Addr().Is6() {
		entry.Flags = unix.IFA_F_NODAD
	}
	return entry
}

// Plug gives the host one more link, with an address on the segment.
func (h *Host) Plug(s *Segment) *Link {
	h.lab.t.Helper()
	return h.plug(s, h.number, 0)
}

// PlugTwice gives the host a second link on the segment of its first. Its address
// number is 50 above the host's, and its routes have a worse metric, so the kernel
// sends by the first link, even when that has no carrier.
func (h *Host) PlugTwice() *Link {
	h.lab.t.Helper()
	const above, worse = 50, 600
	return h.plug(h.links[0].Segment, h.number+above, worse)
}

func (h *Host) plug(s *Segment, number, metric int) *Link {
	h.lab.t.Helper()
	k := &Link{
		Name:    fmt.Sprint("eth", len(h.links)),
		MAC:     net.HardwareAddr{2, 0, byte(len(h.links)), byte(s.index), byte(h.number >> 8), byte(h.number)},
		Host:    h,
		Segment: s,
		number:  number,
		metric:  metric,
	}
	k.Create()
	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	h.links = append(h.links, k)
	s.links = append(s.links, k)
	return k
}

// Delete removes the link from its host's kernel. Create brings it back.
func (k *Link) Delete() {
	l := k.Host.lab
	l.t.Helper()
	l.Notef("%s: delete the link", k)
	l.must(l.fabric.netlink.LinkDel(k.plug), "delete %s", k)
}

// Create makes the link, under a new index, and waits until it can be used.
func (k *Link) Create() {
	h, l := k.Host, k.Host.lab
	l.t.Helper()
	port := k.Segment.newPort()
	port.PeerName, port.PeerHardwareAddr = k.Name, k.MAC
	port.PeerNamespace = netlink.NsFd(h.ns.net.Fd())
	l.must(l.addCable(port, h), "add %s", k)
	device, err := h.Netlink().LinkByName(k.Name)
	l.must(err, "find %s", k)
	k.port, k.plug, k.line, k.Index = port, port, nil, device.Attrs().Index

	l.must(l.fabric.netlink.LinkSetUp(port), "raise the port of %s", k)
	l.must(h.Netlink().LinkSetUp(device), "raise %s", k)
	k.configure()
}

// newPort describes a veth with one end on the segment's bridge.
func (s *Segment) newPort() *netlink.Veth {
	// The kernel delays carrier news by up to a second where both ends of a veth
	// have the same index, so the ports are numbered far from the hosts' links.
	s.lab.ports++
	attrs := linkAttrs(fmt.Sprint("port", s.lab.ports))
	attrs.Index = 1000 + s.lab.ports
	attrs.MasterIndex = s.bridge.Index
	return netlink.NewVeth(attrs)
}

// configure gives the link its own addresses and its routes.
func (k *Link) configure() {
	h, l := k.Host, k.Host.lab
	l.t.Helper()
	for _, subnet := range k.Segment.subnets() {
		own := kernelAddr(netip.PrefixFrom(nth(subnet, k.number), subnet.Bits()))
		if k.metric != 0 {
			own.Flags |= unix.IFA_F_NOPREFIXROUTE
		}
		l.must(h.Netlink().AddrAdd(k.Device(), own), "add %s to %s", own, k)
		if k.metric != 0 {
			route := &netlink.Route{
				LinkIndex: k.Index, Dst: kernelAddr(subnet).IPNet, Priority: k.metric,
				Scope: netlink.SCOPE_LINK, Protocol: unix.RTPROT_KERNEL,
			}
			l.must(h.Netlink().RouteAdd(route), "add the route to %s on %s", subnet, k)
		}
	}
	k.waitReady()
	for _, subnet := range k.Segment.subnets() {
		h.waitLocal(nth(subnet, k.number))
	}
	k.routeThroughGateway()
}

// waitLocal waits until the host takes packets for an address. The kernel lists one of IPv6 at once,
// but joins its multicast group and then adds its local route in the background.
func (h *Host) waitLocal(addr netip.Addr) {
	h.lab.t.Helper()
	isLocal := func() bool {
		routes, err := h.Netlink().RouteGet(addr.AsSlice())
		return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
	}
	if !poll(Patience, time.Millisecond, isLocal) {
		h.lab.t.Fatalf("lab: %s did not become local on %s", addr, h)
	}
}

// waitReady waits for the work that the kernel does after a link comes up.
func (k *Link) waitReady() {
	l := k.Host.lab
	l.t.Helper()
	ready := func() bool {
		port, err := l.fabric.netlink.LinkByIndex(k.port.Attrs().Index)
		l.must(err, "find the port of %s", k)
		if port.Attrs().OperState != netlink.OperUp || k.Device().Attrs().OperState != netlink.OperUp {
			return false
		}
		return k.Host.ReadSysctl("net/ipv6/conf/"+k.Name+"/disable_ipv6") == "1" ||
			slices.ContainsFunc(k.Host.KernelAddrs(), func(a netlink.Addr) bool {
				return a.LinkIndex == k.Index && a.IP.IsLinkLocalUnicast() && a.Flags&unix.IFA_F_TENTATIVE == 0
			})
	}
	if !poll(Patience, time.Millisecond, ready) {
		l.t.Fatalf("lab: %s did not come up", k)
	}
}

// Gateway adds a router with address number 1 on the given segments, or on the
// LAN. It is the default route of each machine, present or future, whose first
// link is on one of them.
func (l *Lab) Gateway(segments ...*Segment) *Host {
	l.t.Helper()
	router := l.addMachine("gateway", gatewayNumber, segments)
	router.forward()
	for _, own := range router.links {
		own.Segment.gateway = own
		for _, k := range own.Segment.links {
			k.routeThroughGateway()
		}
	}
	return router
}

func (k *Link) routeThroughGateway() {
	h, gateway := k.Host, k.Segment.gateway
	h.lab.t.Helper()
	if gateway == nil || gateway == k || len(h.links) > 0 && h.links[0] != k {
		return
	}
	for _, subnet := range k.Segment.subnets() {
		k.RouteThrough(nth(subnet, gatewayNumber))
	}
}

// RouteThrough makes a router on the link the host's default route, in that
// router's family.
func (k *Link) RouteThrough(router netip.Addr) {
	h := k.Host
	h.lab.t.Helper()
	h.lab.must(h.Netlink().RouteReplace(defaultRoute(k, router)), "add the default route of %s", h)
}

func defaultRoute(k *Link, router netip.Addr) *netlink.Route {
	return &netlink.Route{LinkIndex: k.Index, Gw: router.AsSlice()}
}

// forward makes the host a router.
func (h *Host) forward() {
	h.lab.t.Helper()
	h.Sysctl("net.ipv4.ip_forward", "1")
	h.Sysctl("net.ipv6.conf.all.forwarding", "1")
}

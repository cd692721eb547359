package session

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/ipv6"

	"vipd/cmd/vipd-bgp/internal/kernel"
)

const (
	// neighbourWait is for the first answer, and neighbourLinger for any others.
	neighbourWait   = time.Second
	neighbourLinger = 50 * time.Millisecond
	maxNeighbours   = 64
	// advertiseEvery is what FRR does on an unnumbered link.
	advertiseEvery = 10 * time.Second
)

var (
	allNodes   = netip.IPv6LinkLocalAllNodes()
	allRouters = netip.IPv6LinkLocalAllRouters()
)

// neighbours finds the router on an unnumbered link. Where several machines answer, each gets a turn.
type neighbours struct {
	// tried have had their turn since the last session.
	tried []netip.Addr
	// proven is the last that had a session.
	proven netip.Addr
}

func (n *neighbours) established(addr netip.Addr) { n.tried, n.proven = nil, addr }

// guessing says that a likelier neighbour than the last one picked has failed.
func (n *neighbours) guessing() bool { return len(n.tried) > 1 }

func (n *neighbours) pick(ctx context.Context, link kernel.Link) (netip.Addr, error) {
	found, err := discover(ctx, link)
	if err != nil {
		return netip.Addr{}, err
	}
	return n.next(found), nil
}

func (n *neighbours) next(found []netip.Addr) netip.Addr {
	if slices.Contains(found, n.proven) {
		found = slices.Insert(found, 0, n.proven)
	}
	i := slices.IndexFunc(found, func(a netip.Addr) bool { return !slices.Contains(n.tried, a) })
	if i < 0 || len(n.tried) >= maxNeighbours {
		i, n.tried = 0, nil
	}
	n.tried = append(n.tried, found[i])
	return found[i]
}

// discover returns at least one link-local address. Those that act as routers come first.
func discover(ctx context.Context, link kernel.Link) ([]netip.Addr, error) {
	conn, err := openICMP()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	const toRouters, toNodes = 1, 2 // an echo's sequence number
	echo := func(sequence byte) []byte {
		return []byte{byte(ipv6.ICMPTypeEchoRequest), 0, 0, 0, 0, 179, 0, sequence}
	}
	if errors.Join(
		send(conn, link, allNodes, advertisement(link)),
		send(conn, link, allRouters, []byte{byte(ipv6.ICMPTypeRouterSolicitation), 7: 0}),
		send(conn, link, allRouters, echo(toRouters)),
		send(conn, link, allNodes, echo(toNodes)),
	) != nil {
		return nil, fmt.Errorf("this host cannot send IPv6 on %s: it needs a link-local address there", link.Name)
	}
	var routers, others []netip.Addr
	_ = conn.SetReadDeadline(time.Now().Add(neighbourWait))
	for buffer := make([]byte, 1500); len(routers)+len(others) < maxNeighbours; {
		size, about, from, err := conn.ReadFrom(buffer)
		if err != nil {
			break
		}
		addr, _ := netip.AddrFromSlice(from.(*net.IPAddr).IP)
		if size < 8 || about == nil || about.IfIndex != link.Index || !addr.IsLinkLocalUnicast() {
			continue
		}
		if routers == nil && others == nil {
			_ = conn.SetReadDeadline(time.Now().Add(neighbourLinger))
		}
		if ipv6.ICMPType(buffer[0]) == ipv6.ICMPTypeEchoReply && buffer[7] != toRouters {
			others = append(others, addr)
		} else {
			routers = append(routers, addr)
		}
	}
	if routers == nil && others == nil {
		return nil, fmt.Errorf("no neighbour answers on %s", link.Name)
	}
	return append(routers, others...), nil
}

// advertise tells FRR this host's address, which it learns in no other way.
func advertise(link kernel.Link) error {
	conn, err := openICMP()
	if err != nil {
		return err
	}
	defer conn.Close()
	return send(conn, link, allNodes, advertisement(link))
}

// advertisement has a router lifetime of 0, so nobody takes this host for a gateway (RFC 4861, 4.2).
func advertisement(link kernel.Link) []byte {
	message := []byte{byte(ipv6.ICMPTypeRouterAdvertisement), 15: 0}
	if len(link.MAC) == 6 {
		const sourceLinkAddress, length = 1, 1
		message = append(append(message, sourceLinkAddress, length), link.MAC...)
	}
	return message
}

func openICMP() (*ipv6.PacketConn, error) {
	raw, err := net.ListenIP("ip6:58", nil)
	if err != nil {
		return nil, fmt.Errorf("look for a neighbour: %w", err)
	}
	conn := ipv6.NewPacketConn(raw)
	var filter ipv6.ICMPFilter
	filter.SetAll(true)
	filter.Accept(ipv6.ICMPTypeEchoReply)
	filter.Accept(ipv6.ICMPTypeRouterAdvertisement)
	if err := errors.Join(conn.SetICMPFilter(&filter), conn.SetMulticastLoopback(false), conn.SetControlMessage(ipv6.FlagInterface, true)); err != nil {
		conn.Close()
		return nil, fmt.Errorf("look for a neighbour: %w", err)
	}
	return conn, nil
}

// send leaves the checksum to the kernel.
func send(conn *ipv6.PacketConn, link kernel.Link, to netip.Addr, message []byte) error {
	_, err := conn.WriteTo(message, &ipv6.ControlMessage{HopLimit: 255, IfIndex: link.Index}, &net.IPAddr{IP: to.AsSlice()})
	return err
}

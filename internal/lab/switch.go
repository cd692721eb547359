package lab

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// dropArriving makes the switch drop the frames from k that meet the conditions,
// until the test ends. Heal does not undo it.
func (k *Link) dropArriving(conditions ...[]expr.Any) {
	l := k.Host.lab
	l.t.Helper()
	l.mu.Lock()
	table := l.filter.AddTable(&nftables.Table{Family: nftables.TableFamilyBridge, Name: "quirks"})
	chain := addChain(l.filter, table, "arriving", nftables.ChainHookPrerouting)
	drop(l.filter, chain, append([][]expr.Any{port(expr.MetaKeyIIF, k)}, conditions...)...)
	err := l.filter.Flush()
	l.mu.Unlock()
	l.must(err, "program the port of %s", k)
}

// frameHas matches bytes of a frame, counted from its start.
func frameHas(offset uint32, value ...byte) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseLLHeader, Offset: offset, Len: uint32(len(value))},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value},
	}
}

// DropVLAN makes the link's switch port drop what it sends on one VLAN.
func (k *Link) DropVLAN(id uint16) {
	k.Host.lab.Notef("%s: drop VLAN %d", k, id)
	k.dropArriving(frameHas(12, binary.BigEndian.AppendUint16([]byte{0x81, 0}, id)...))
}

// Police makes the link's switch port pass only so many ARP packets a second,
// and as many of ICMPv6, after a burst of that size.
func (k *Link) Police(rate uint32) {
	over := []expr.Any{&expr.Limit{Type: expr.LimitTypePkts, Rate: uint64(rate), Burst: rate, Over: true, Unit: expr.LimitTimeSecond}}
	k.dropArriving(frameHas(12, 0x08, 0x06), over)
	k.dropArriving(frameHas(12, 0x86, 0xdd), meta(expr.MetaKeyL4PROTO, expr.CmpOpEq, []byte{unix.IPPROTO_ICMPV6}), over)
}

// NoFlooding keeps from the link the frames for MACs that the switch does not know.
func (k *Link) NoFlooding() {
	l := k.Host.lab
	l.t.Helper()
	l.must(l.fabric.netlink.LinkSetFlood(k.port, false), "stop flooding to %s", k)
}

// Forget makes the switch forget the MACs that it has learned on the link's port.
func (k *Link) Forget() {
	l := k.Host.lab
	l.t.Helper()
	l.Notef("%s: the switch forgets its MAC", k)
	entries, err := dump(func() ([]netlink.Neigh, error) {
		return l.fabric.netlink.NeighList(k.port.Attrs().Index, unix.AF_BRIDGE)
	})
	l.must(err, "list the MACs of %s", k)
	for _, entry := range entries {
		if entry.State&netlink.NUD_PERMANENT == 0 {
			entry.Flags = netlink.NTF_MASTER
			l.must(l.fabric.netlink.NeighDel(&entry), "forget a MAC of %s", k)
		}
	}
}

// Suppress makes the switch answer ARP and NDP requests for addr itself, with the
// MAC that last announced it, as an EVPN fabric does. It answers broadcasts and,
// with unicast set, requests that are sent to that MAC. Requests still pass.
func (l *Lab) Suppress(addr netip.Addr, unicast bool) {
	l.t.Helper()
	socket, err := openRaw(l.fabric, unix.AF_PACKET, 0, &unix.SockaddrLinklayer{Protocol: networkOrder(unix.ETH_P_ALL)})
	l.must(err, "listen on the switch")
	l.t.Cleanup(socket.close)
	ports := map[int]bool{}
	for _, h := range l.Machines() {
		for _, k := range h.links {
			ports[k.port.Attrs().Index] = true
		}
	}

	var known net.HardwareAddr
	socket.watch(func() {
		socket.drain(func(data []byte, _ []unix.SocketControlMessage, from unix.Sockaddr) {
			at := from.(*unix.SockaddrLinklayer)
			if at.Pkttype == unix.PACKET_OUTGOING || !ports[at.Ifindex] || l.portIsMute(at.Ifindex) {
				return
			}
			switch f := decode(data); {
			case f.Announces(addr):
				known = slices.Clone(f.Src)
			case known != nil && f.Asks(addr) && (f.Dst[0]&1 == 1 || unicast && slices.Equal(f.Dst, known)):
				_ = socket.conn.Control(func(fd uintptr) {
					_ = unix.Sendto(int(fd), answer(f, addr, known), 0, &unix.SockaddrLinklayer{Ifindex: at.Ifindex})
				})
			}
		})
	})
}

func (l *Lab) portIsMute(index int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.machines, func(h *Host) bool {
		return slices.ContainsFunc(h.links, func(k *Link) bool { return k.port.Attrs().Index == index && k.faults.mute })
	})
}

// answer builds the frame with which the kernel at mac would answer a request for addr.
func answer(request Frame, addr netip.Addr, mac net.HardwareAddr) []byte {
	if addr.Is4() {
		return slices.Concat[[]byte](request.Src, mac, []byte{0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 2},
			mac, addr.AsSlice(), request.Src, request.From.AsSlice())
	}
	const solicitedOverride = 0x60
	body := slices.Concat[[]byte]([]byte{136, 0, 0, 0, solicitedOverride, 0, 0, 0}, addr.AsSlice(), []byte{2, 1}, mac)
	return slices.Concat[[]byte](request.Src, mac, ndpPacket(addr, request.From, body))
}

// PlugInBlocked gives an unplugged link its carrier back, on a port that forwards
// nothing until Heal.
func (k *Link) PlugInBlocked() {
	l := k.Host.lab
	l.t.Helper()
	l.changeLinks([]*Link{k}, "plug into a blocked port", func(f *linkFaults) { *f = linkFaults{mute: true, deaf: true} })
	l.must(l.fabric.netlink.LinkSetUp(k.plug), "plug in %s", k)
}

// Package flows reads, makes and deletes the kernel's connection tracking entries.
//
// It streams the table. The library's own calls hold all of it in memory, which
// is tens of megabytes on a busy balancer.
package flows

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/nldump"
	"vipd/internal/sysctl"
)

// Flow is one tracked connection.
type Flow struct {
	Protocol uint8
	// Client sent the first packet to Front. Replies come from Server and go to
	// ReplyTo, which differ from those two where NAT applies.
	Client, Front, Server, ReplyTo netip.AddrPort
	// Open is false for a TCP connection that is not established.
	Open bool
	// Ended is true for one that both ends have closed, or that was reset.
	Ended bool
	// Zone is 0 unless some program keeps the flow apart from the host's own.
	Zone uint16
	Mark uint32

	halfClosed, endUnconfirmed bool
}

// CarriesData is like Open, but is also true while only one end has finished sending.
func (f Flow) CarriesData() bool { return f.Open || f.halfClosed }

// EndIsUnconfirmed reports whether the last packet was a reset or the second FIN. Its receiver may
// have missed it: the kernel tracks a packet when it comes in, whatever becomes of it.
func (f Flow) EndIsUnconfirmed() bool { return f.endUnconfirmed }

// Tracked reports whether the kernel tracks any flow. Unlike a listing, it loads no module.
func Tracked() bool {
	count := sysctl.Read("netfilter/nf_conntrack_count")
	return count != "" && count != "0"
}

// Each calls visit for every flow.
func Each(visit func(Flow)) error {
	return dump([]Target{{}}, func(f Flow, _ []byte) { visit(f) })
}

// EachTo calls visit for every flow to one of the targets, and perhaps for others.
func EachTo(targets []Target, visit func(Flow)) error {
	return dump(passesFor(targets), func(f Flow, _ []byte) { visit(f) })
}

// Delete removes the flows that stale picks, and returns their number. The next
// packet of such a flow is treated as its first. stale sees the flows that EachTo would give.
func Delete(targets []Target, stale func(Flow) bool) (int, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return 0, fmt.Errorf("open conntrack: %w", err)
	}
	defer conn.Close()
	deleted := 0
	var failure error
	err = dump(passesFor(targets), func(f Flow, message []byte) {
		if !stale(f) {
			return
		}
		// A dumped entry names itself, with its zone and its id.
		_, err := conn.Execute(netlink.Message{
			Header: netlink.Header{Type: unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_DELETE, Flags: netlink.Request | netlink.Acknowledge},
			Data:   slices.Clone(message),
		})
		if err == nil {
			deleted++
		} else if !errors.Is(err, unix.ENOENT) {
			failure = fmt.Errorf("delete the flow from %s to %s: %w", f.Client, f.Front, err)
		}
	})
	return deleted, errors.Join(err, failure)
}

func parse(message []byte) (Flow, bool) {
	if len(message) < nl.SizeofNfgenmsg {
		return Flow{}, false
	}
	attrs := message[nl.SizeofNfgenmsg:]
	original := nldump.Find(attrs, nl.CTA_TUPLE_ORIG)
	protocol := nldump.Find(original, nl.CTA_TUPLE_PROTO, nl.CTA_PROTO_NUM)
	if len(protocol) != 1 {
		return Flow{}, false
	}
	f := Flow{Protocol: protocol[0], Open: true}
	f.Client, f.Front = ends(original)
	f.Server, f.ReplyTo = ends(nldump.Find(attrs, nl.CTA_TUPLE_REPLY))
	if state := nldump.Find(attrs, nl.CTA_PROTOINFO, nl.CTA_PROTOINFO_TCP, nl.CTA_PROTOINFO_TCP_STATE); len(state) == 1 {
		f.Open = state[0] == nl.TCP_CONNTRACK_ESTABLISHED
		f.halfClosed = state[0] == nl.TCP_CONNTRACK_FIN_WAIT || state[0] == nl.TCP_CONNTRACK_CLOSE_WAIT
		f.endUnconfirmed = state[0] == nl.TCP_CONNTRACK_LAST_ACK || state[0] == nl.TCP_CONNTRACK_CLOSE
		f.Ended = state[0] == nl.TCP_CONNTRACK_TIME_WAIT || state[0] == nl.TCP_CONNTRACK_CLOSE
	}
	if zone := nldump.Find(attrs, nl.CTA_ZONE); len(zone) == 2 {
		f.Zone = binary.BigEndian.Uint16(zone)
	}
	if mark := nldump.Find(attrs, nl.CTA_MARK); len(mark) == 4 {
		f.Mark = binary.BigEndian.Uint32(mark)
	}
	return f, f.Front.IsValid() && f.Server.IsValid()
}

func ends(tuple []byte) (source, dest netip.AddrPort) {
	end := func(v4, v6, portAttr uint16) netip.AddrPort {
		raw := nldump.Find(tuple, nl.CTA_TUPLE_IP, v4)
		if raw == nil {
			raw = nldump.Find(tuple, nl.CTA_TUPLE_IP, v6)
		}
		addr, ok := netip.AddrFromSlice(raw)
		port := nldump.Find(tuple, nl.CTA_TUPLE_PROTO, portAttr)
		if !ok || len(port) != 2 {
			return netip.AddrPort{}
		}
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(port))
	}
	return end(nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC, nl.CTA_PROTO_SRC_PORT), end(nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST, nl.CTA_PROTO_DST_PORT)
}

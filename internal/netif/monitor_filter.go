package netif

import (
	"encoding/binary"
	"reflect"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"vipd/internal/nlwatch"
)

// maxFilterSubnets keeps the filter short, and its jumps within their range.
const maxFilterSubnets = 64

// routeFilter says which of the main table's routes through a gateway wake the monitor. A routing
// daemon changes thousands a second. Default routes, and those with no gateway, always do.
type routeFilter struct {
	all       bool
	operators bool // those that no routing daemon made
	// replacing has the first four bytes of each on-link subnet. A route that replaces another
	// passes if it begins like one.
	replacing []uint32
}

// refilter needs the lock.
func (m *Monitor) refilter() {
	if m.conn == nil {
		return // a sweep hears nothing
	}
	next := routeFilter{all: m.egress.needsEveryRoute(), operators: m.holdsMore}
	for subnet := range m.last.ways.subnets {
		next.replacing = append(next.replacing, binary.BigEndian.Uint32(subnet.Addr().AsSlice()))
	}
	slices.Sort(next.replacing)
	if next.replacing = slices.Compact(next.replacing); len(next.replacing) > maxFilterSubnets {
		next = routeFilter{all: true}
	}
	if reflect.DeepEqual(next, m.filter) {
		return
	}
	if m.filter = next; next.attach(m.conn, m.mark) != nil {
		_ = m.conn.RemoveBPF() // it then hears too much, which only costs time
	}
}

// program is a part of a filter. If it gives no verdict, the next part runs.
type program = []bpf.Instruction

var (
	keepMessage = program{bpf.RetConstant{Val: 1 << 16}}
	dropMessage = program{bpf.RetConstant{}}
)

// when runs then if the loaded value passes a test.
func when(test bpf.JumpTest, value uint32, then ...program) program {
	steps := slices.Concat(then...)
	return append(program{bpf.JumpIf{Cond: test, Val: value, SkipFalse: uint8(len(steps))}}, steps...)
}

func loadByte(offset uint32) program {
	return program{bpf.LoadAbsolute{Off: unix.SizeofNlMsghdr + offset, Size: 1}}
}

// findAttr loads the offset of an attribute, or 0.
func findAttr(headerSize, kind uint32) program {
	return program{
		bpf.LoadConstant{Dst: bpf.RegA, Val: unix.SizeofNlMsghdr + headerSize},
		bpf.LoadConstant{Dst: bpf.RegX, Val: kind},
		bpf.LoadExtension{Num: bpf.ExtNetlinkAttr},
	}
}

// loadFound loads the first four bytes of the attribute that findAttr has found.
var loadFound = program{bpf.TAX{}, bpf.LoadIndirect{Off: unix.SizeofNlAttr, Size: 4}}

func (f routeFilter) attach(conn *netlink.Conn, mark Mark) error {
	newAddr := nlwatch.Loaded16(unix.RTM_NEWADDR)
	newRoute, delRoute := nlwatch.Loaded16(unix.RTM_NEWROUTE), nlwatch.Loaded16(unix.RTM_DELROUTE)
	loadType := program{bpf.LoadAbsolute{Off: 4, Size: 2}}
	return nlwatch.Filter(conn, slices.Concat(
		loadType,
		when(bpf.JumpEqual, newAddr, newAddresses(mark)),
		when(bpf.JumpEqual, newRoute, newAdverts, loadType),
		when(bpf.JumpNotEqual, newRoute, when(bpf.JumpNotEqual, delRoute, keepMessage)),
		f.routes(mark),
	))
}

// newAddresses drops the echo of our own adds and renewals.
func newAddresses(mark Mark) program {
	const flags = 2
	return slices.Concat(
		loadByte(flags), when(bpf.JumpBitsSet, unix.IFA_F_PERMANENT, keepMessage),
		findAttr(unix.SizeofIfAddrmsg, unix.IFA_RT_PRIORITY),
		when(bpf.JumpNotEqual, 0, loadFound, when(bpf.JumpEqual, nlwatch.Loaded32(uint32(mark)), dropMessage)),
		keepMessage,
	)
}

// routeProtocol is an offset in a route's header.
const routeProtocol = 5

// newAdverts drops the echo of the routes that vipd adds for routed addresses.
var newAdverts = slices.Concat(loadByte(routeProtocol), when(bpf.JumpEqual, AdvertProtocol, dropMessage))

// routes keeps only our own routes of the other tables than the main one.
func (f routeFilter) routes(mark Mark) program {
	const length, table = 1, 4
	p := slices.Concat(
		loadByte(routeProtocol), when(bpf.JumpEqual, uint32(mark.protocol()), keepMessage), when(bpf.JumpEqual, AdvertProtocol, keepMessage),
		loadByte(table), when(bpf.JumpNotEqual, unix.RT_TABLE_MAIN, dropMessage),
	)
	if f.all {
		return slices.Concat(p, keepMessage)
	}
	if f.operators {
		p = slices.Concat(p, loadByte(routeProtocol), when(bpf.JumpLessOrEqual, unix.RTPROT_STATIC, keepMessage))
	}
	var subnets program
	for _, start := range f.replacing {
		subnets = append(subnets, when(bpf.JumpEqual, start, keepMessage)...)
	}
	p = slices.Concat(p,
		loadByte(length), when(bpf.JumpEqual, 0, keepMessage),
		program{bpf.LoadAbsolute{Off: 6, Size: 2}}, // the message's flags
		when(bpf.JumpBitsSet, nlwatch.Loaded16(unix.NLM_F_REPLACE), findAttr(unix.SizeofRtMsg, unix.RTA_DST), loadFound, subnets),
	)
	for _, indirect := range []uint32{unix.RTA_GATEWAY, unix.RTA_VIA, unix.RTA_MULTIPATH} {
		p = slices.Concat(p, findAttr(unix.SizeofRtMsg, indirect), when(bpf.JumpNotEqual, 0, dropMessage))
	}
	return slices.Concat(p, findAttr(unix.SizeofRtMsg, unix.RTA_OIF), when(bpf.JumpEqual, 0, dropMessage), keepMessage)
}

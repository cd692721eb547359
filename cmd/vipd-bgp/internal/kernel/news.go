package kernel

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"vipd/internal/nldump"
	"vipd/internal/nlwatch"
	"vipd/internal/sockbuf"
)

// news is a socket that hears of links, addresses and routes.
type news struct {
	conn   *netlink.Conn
	raw    syscall.RawConn
	buffer []byte
}

func subscribe(filter program) (*news, error) {
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: groups})
	if err != nil {
		return nil, fmt.Errorf("listen to the kernel: %w", err)
	}
	n := &news{conn: conn, buffer: make([]byte, nldump.BufferSize)}
	if n.raw, err = conn.SyscallConn(); err != nil {
		conn.Close()
		return nil, fmt.Errorf("listen to the kernel: %w", err)
	}
	_ = n.raw.Control(func(fd uintptr) { sockbuf.GrowReceive(int(fd), 8<<20) })
	n.filter(filter)
	return n, nil
}

func (n *news) filter(p program) {
	if nlwatch.Filter(n.conn, p) != nil {
		_ = n.conn.RemoveBPF() // it then hears too much, which only costs time
	}
}

// drain visits the messages that are queued, and says whether the kernel has dropped any.
// With wait, it first waits for one.
func (n *news) drain(wait bool, visit func(nldump.Message)) (lost bool, err error) {
	// A flood must not keep the caller from acting on what it has.
	const most = 20_000
	var readErr error
	err = n.raw.Read(func(fd uintptr) bool {
		for range most {
			size, err := unix.Read(int(fd), n.buffer)
			switch {
			case errors.Is(err, unix.EAGAIN):
				return !wait
			case errors.Is(err, unix.ENOBUFS):
				lost, wait = true, false
			case errors.Is(err, unix.EINTR):
			case err != nil:
				readErr = os.NewSyscallError("read", err)
				return true
			default:
				wait = false
				for m, rest := nldump.Next(n.buffer[:size]); m.Body != nil; m, rest = nldump.Next(rest) {
					visit(m)
				}
			}
		}
		return true
	})
	return lost, errors.Join(err, readErr)
}

// program is a filter, or a part of one. If a part gives no verdict, the next runs.
type program = []bpf.Instruction

var (
	keep = program{bpf.RetConstant{Val: 1 << 16}}
	drop = program{bpf.RetConstant{}}
)

// ifEqual runs then if the loaded value is the given one.
func ifEqual(value uint32, then ...program) program {
	steps := slices.Concat(then...)
	return append(program{bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipFalse: uint8(len(steps))}}, steps...)
}

func load(offset uint32, size int) program {
	return program{bpf.LoadAbsolute{Off: unix.SizeofNlMsghdr + offset, Size: size}}
}

// loadAttr loads the first four bytes of an attribute, and drops a message that lacks it.
func loadAttr(headerSize, kind uint32) program {
	return slices.Concat(
		program{
			bpf.LoadConstant{Dst: bpf.RegA, Val: unix.SizeofNlMsghdr + headerSize},
			bpf.LoadConstant{Dst: bpf.RegX, Val: kind},
			bpf.LoadExtension{Num: bpf.ExtNetlinkAttr},
		},
		ifEqual(0, drop),
		program{bpf.TAX{}, bpf.LoadIndirect{Off: unix.SizeofNlAttr, Size: 4}},
	)
}

// byKind keeps all news of links, and leaves routes and addresses to their own programs.
func byKind(routes, newAddresses, oldAddresses program) program {
	return slices.Concat(
		program{bpf.LoadAbsolute{Off: 4, Size: 2}}, // the message's type
		ifEqual(nlwatch.Loaded16(unix.RTM_NEWROUTE), routes),
		ifEqual(nlwatch.Loaded16(unix.RTM_DELROUTE), routes),
		ifEqual(nlwatch.Loaded16(unix.RTM_NEWADDR), newAddresses),
		ifEqual(nlwatch.Loaded16(unix.RTM_DELADDR), oldAddresses),
		keep,
	)
}

// onLink keeps the news of links, and of the routes and addresses of one.
func onLink(index int) program {
	isIt := slices.Concat(ifEqual(nlwatch.Loaded32(uint32(index)), keep), drop)
	addresses := slices.Concat(load(4, 4), isIt)
	return byKind(slices.Concat(loadAttr(unix.SizeofRtMsg, unix.RTA_OIF), isIt), addresses, addresses)
}

// ofWays keeps the news of links and of default routes. An IPv4 route goes with its link's last
// address, and the kernel does not say so. So it also keeps the removal of IPv4 addresses.
func ofWays() program {
	const family, length = 0, 1
	return byKind(
		slices.Concat(load(length, 1), ifEqual(0, keep), drop),
		drop,
		slices.Concat(load(family, 1), ifEqual(unix.AF_INET, keep), drop),
	)
}

// Package sockets lists and ends the TCP connections of this host's programs.
//
// It streams the list. The library's own calls hold every socket in memory, with its
// statistics, and cannot end one of IPv6.
package sockets

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"vipd/internal/nlbatch"
	"vipd/internal/nldump"
)

// Socket is one end of a connection. Its addresses are never IPv4-mapped.
type Socket struct {
	Local, Remote netip.AddrPort
	// Connecting says that the other end has not answered yet.
	Connecting bool

	// remnant says that the kernel only waits out a timer, as in TIME-WAIT. Older kernels cannot end that.
	remnant bool
	family  uint8
	id      [idSize]byte // the kernel's struct inet_diag_sockid
}

const (
	idSize = 48
	// idOffset is where struct inet_diag_msg has the id.
	idOffset = 4
	// waiting are the states in which one end may still wait for the other.
	waiting uint32 = 1<<netlink.TCP_ESTABLISHED | 1<<netlink.TCP_SYN_SENT |
		1<<netlink.TCP_FIN_WAIT1 | 1<<netlink.TCP_FIN_WAIT2 | 1<<netlink.TCP_CLOSE_WAIT | 1<<netlink.TCP_LAST_ACK
)

// Each calls visit for every connection that is not yet over.
func Each(visit func(Socket)) error { return list(waiting, nil, visit) }

// EachAt is Each for the connections whose local end is one of some addresses, and perhaps others.
func EachAt(local []netip.Addr, visit func(Socket)) error {
	const attrFilter, most = 1, 256 // INET_DIAG_REQ_BYTECODE
	if len(local) == 0 {
		return nil
	} else if len(local) > most {
		return Each(visit)
	}
	return list(waiting, nl.NewRtAttr(attrFilter, filterFor(local)).Serialize(), visit)
}

// EachUnfinished calls visit for every connection that could still send or take data. Unlike Each,
// that includes a handshake that this host has answered, and a connection that both ends are closing.
func EachUnfinished(visit func(Socket)) error {
	return list(waiting|1<<netlink.TCP_SYN_RECV|1<<netlink.TCP_CLOSING, nil, func(s Socket) {
		if !s.remnant {
			visit(s)
		}
	})
}

// TryList lists no socket, to see whether the kernel could.
func TryList() error { return list(0, nil, func(Socket) {}) }

// filterFor writes a program of inet_diag.h, in which each step says how far to jump if it holds, and
// if not. A jump to the very end accepts the socket. An IPv4 address also matches its mapped form.
func filterFor(local []netip.Addr) (program []byte) {
	const jump, sourceIs, stepSize, anyPort = 1, 7, 4, math.MaxUint32
	step := func(code uint8, yes, no int) []byte {
		return binary.NativeEndian.AppendUint16([]byte{code, byte(yes)}, uint16(no))
	}
	for _, addr := range local { // from the last step to the first
		condition := []byte{unix.AF_INET6, byte(addr.BitLen()), 0, 0}
		if addr.Is4() {
			condition[0] = unix.AF_INET
		}
		condition = append(binary.NativeEndian.AppendUint32(condition, anyPort), addr.AsSlice()...)
		if program != nil {
			program = append(step(jump, stepSize, stepSize+len(program)), program...)
		}
		size := stepSize + len(condition)
		program = slices.Concat(step(sourceIs, size, size+stepSize), condition, program)
	}
	return program
}

func list(states uint32, filter []byte, visit func(Socket)) error {
	// The older form of the request lists both families in one pass over the kernel's table.
	// An IPv4 connection may be on an IPv6 socket, so both are always needed.
	const getSockets = 18 // TCPDIAG_GETSOCK
	body := make([]byte, idOffset+idSize+8)
	binary.NativeEndian.PutUint32(body[idOffset+idSize:], states)
	request := nldump.Request{Family: unix.NETLINK_SOCK_DIAG, Type: getSockets, Body: append(body, filter...)}
	err := nldump.Each(request, func(m nldump.Message) bool {
		if len(m.Body) >= idOffset+idSize {
			visit(parse(m.Body))
		}
		return true
	})
	if err != nil && !errors.Is(err, nldump.ErrInterrupted) {
		return fmt.Errorf("list the TCP sockets (module tcp_diag): %w", err)
	}
	return nil
}

func parse(message []byte) Socket {
	s := Socket{family: message[0], Connecting: message[1] == netlink.TCP_SYN_SENT, id: [idSize]byte(message[idOffset:])}
	const timeWaitTimer = 3
	s.remnant = message[2] == timeWaitTimer
	end := func(port, addr []byte) netip.AddrPort {
		ip := netip.AddrFrom16([16]byte(addr)).Unmap()
		if s.family == unix.AF_INET {
			ip = netip.AddrFrom4([4]byte(addr))
		}
		return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port))
	}
	s.Local, s.Remote = end(s.id[0:], s.id[4:]), end(s.id[2:], s.id[20:])
	return s
}

// Destroy ends sockets that Each has listed. Each one's program gets an error, and its other
// end a reset, if the host can still send from its address.
func Destroy(list []Socket) error {
	requests := make([]nlbatch.Request, len(list))
	for i, s := range list {
		head := []byte{s.family, unix.IPPROTO_TCP, 0, 0, 0, 0, 0, 0} // of struct inet_diag_req_v2
		requests[i] = nlbatch.Request{Type: nl.SOCK_DESTROY, Body: slices.Concat(head, s.id[:])}
	}
	results, err := nlbatch.Send(unix.NETLINK_SOCK_DIAG, requests)
	for _, r := range results {
		if gone := errors.Is(r.Err, unix.ENOENT) || errors.Is(r.Err, unix.ESTALE); r.Err != nil && !gone {
			err = r.Err
		}
	}
	if err != nil {
		return fmt.Errorf("end TCP sockets (kernel option INET_DIAG_DESTROY): %w", err)
	}
	return nil
}

// TryDestroy returns the error that Destroy would. It names a socket with port 0, which none has.
func TryDestroy() error { return Destroy([]Socket{{family: unix.AF_INET}}) }

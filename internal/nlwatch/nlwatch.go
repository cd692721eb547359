// Package nlwatch filters and hears the notifications of a netlink socket.
package nlwatch

import (
	"encoding/binary"
	"errors"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Loaded16 is what a filter loads from a field that holds v. Netlink is in host order,
// and BPF loads in network order.
func Loaded16(v uint16) uint32 {
	return uint32(binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, v)))
}

// Loaded32 is Loaded16 for a field of four bytes.
func Loaded32(v uint32) uint32 {
	return binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, v))
}

// Filter has the kernel run a program on each message for conn, in place of any earlier one.
func Filter(conn *netlink.Conn, program []bpf.Instruction) error {
	filter, err := bpf.Assemble(program)
	if err != nil {
		return err
	}
	return conn.SetBPF(filter)
}

// Listen calls heard whenever conn has had messages, or has lost some. It returns when conn is closed.
func Listen(conn *netlink.Conn, heard func()) {
	for {
		if _, err := conn.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
		heard()
	}
}

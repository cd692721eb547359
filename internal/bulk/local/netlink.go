package local

import (
	"encoding/binary"
	"errors"
	"iter"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// dump visits each message of a listing. From Linux 4.20 the kernel leaves out what does not
// match the filter. It keeps no message, so an older kernel's whole table costs no memory.
func dump(kind uint16, filter []byte, visit func([]byte)) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	_ = unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1) // the callers filter too
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(filter)), Type: kind, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP}
	request, err := binary.Append(nil, binary.NativeEndian, header)
	if err != nil {
		return err
	}
	if err := unix.Sendto(fd, append(request, filter...), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return os.NewSyscallError("sendto", err)
	}
	for buffer := make([]byte, 16<<10); ; {
		n, err := unix.Read(fd, buffer)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return os.NewSyscallError("read", err)
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return err
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				return endOfDump(m.Data)
			}
			visit(m.Data)
		}
	}
}

// endOfDump takes a table or link that does not exist for an empty one.
func endOfDump(data []byte) error {
	errno := unix.Errno(-int32(binary.NativeEndian.Uint32(data)))
	if errno == 0 || errno == unix.ENOENT || errno == unix.ENODEV {
		return nil
	}
	return errno
}

// attributes yields the type and value of each, with no allocation.
func attributes(b []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(b) >= unix.SizeofRtAttr {
			size := int(binary.NativeEndian.Uint16(b))
			if size < unix.SizeofRtAttr || size > len(b) || !yield(binary.NativeEndian.Uint16(b[2:]), b[unix.SizeofRtAttr:size]) {
				return
			}
			b = b[min((size+3)&^3, len(b)):]
		}
	}
}

// appendAttribute needs a value whose length is a multiple of 4.
func appendAttribute(b []byte, kind uint16, value []byte) []byte {
	b = binary.NativeEndian.AppendUint16(b, uint16(unix.SizeofRtAttr+len(value)))
	return append(binary.NativeEndian.AppendUint16(b, kind), value...)
}

func appendNumber(b []byte, kind uint16, value uint32) []byte {
	return appendAttribute(b, kind, binary.NativeEndian.AppendUint32(make([]byte, 0, 4), value))
}

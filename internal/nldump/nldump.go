// Package nldump streams the kernel's tables through one buffer. The libraries allocate for
// each entry, cannot stop early, and most hold the whole table in memory.
package nldump

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ErrInterrupted says that the table changed while it was read, so entries may be missing or repeated.
var ErrInterrupted = nl.ErrDumpInterrupted

// Request asks for a table.
type Request struct {
	Family int // of netlink
	Type   uint16
	Body   []byte
	// Strict has the kernel apply the filters in a request for routes. Linux before 4.20
	// ignores them, so the caller must check each entry too.
	Strict bool
}

// Message is an entry of a table, or news of one.
type Message struct {
	Type, Flags uint16
	Body        []byte
}

// BufferSize is the most that the kernel sends at once.
const BufferSize = 32 << 10

var buffers = sync.Pool{New: func() any { return new([BufferSize]byte) }}

// Each calls visit for each entry, until that returns false. An entry's Body is valid only during the call.
func Each(r Request, visit func(Message) bool) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, r.Family)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	if r.Strict {
		_ = unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1) // see Request
	}
	if err := unix.Sendto(fd, r.encode(), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return os.NewSyscallError("sendto", err)
	}
	buffer := buffers.Get().(*[BufferSize]byte)
	defer buffers.Put(buffer)
	var interrupted error
	for {
		n, err := unix.Read(fd, buffer[:])
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return os.NewSyscallError("read", err)
		}
		for rest := buffer[:n]; len(rest) > 0; {
			var m Message
			if m, rest = Next(rest); m.Flags&unix.NLM_F_DUMP_INTR != 0 {
				interrupted = ErrInterrupted
			}
			switch {
			case m.Body == nil:
				return unix.EMSGSIZE
			case m.Type == unix.NLMSG_DONE || m.Type == unix.NLMSG_ERROR:
				if len(m.Body) >= 4 && binary.NativeEndian.Uint32(m.Body) != 0 {
					return unix.Errno(-int32(binary.NativeEndian.Uint32(m.Body)))
				}
				return interrupted
			case !visit(m):
				return nil
			}
		}
	}
}

func (r Request) encode() []byte {
	out := binary.NativeEndian.AppendUint32(nil, uint32(unix.SizeofNlMsghdr+len(r.Body)))
	out = binary.NativeEndian.AppendUint16(out, r.Type)
	out = binary.NativeEndian.AppendUint16(out, unix.NLM_F_REQUEST|unix.NLM_F_DUMP)
	out = binary.NativeEndian.AppendUint64(out, 0) // the sequence number and the sender's port
	return append(out, r.Body...)
}

// Next parts the first message from those after it. One that is cut short has a nil Body.
func Next(b []byte) (m Message, rest []byte) {
	if len(b) < unix.SizeofNlMsghdr {
		return m, nil
	}
	size := int(binary.NativeEndian.Uint32(b))
	if size < unix.SizeofNlMsghdr || size > len(b) {
		return m, nil
	}
	m = Message{Type: binary.NativeEndian.Uint16(b[4:]), Flags: binary.NativeEndian.Uint16(b[6:]), Body: b[unix.SizeofNlMsghdr:size]}
	return m, b[min(len(b), (size+3)&^3):]
}

// Find follows a path through nested attributes without allocating, and returns
// nil if there is no such value.
func Find(attrs []byte, path ...uint16) []byte {
	if len(path) == 0 {
		return attrs
	}
	for len(attrs) >= unix.SizeofNlAttr {
		size := int(binary.NativeEndian.Uint16(attrs))
		if size < unix.SizeofNlAttr || size > len(attrs) {
			break
		}
		if binary.NativeEndian.Uint16(attrs[2:])&nl.NLA_TYPE_MASK == path[0] {
			return Find(attrs[unix.SizeofNlAttr:size], path[1:]...)
		}
		attrs = attrs[min(len(attrs), (size+3)&^3):]
	}
	return nil
}

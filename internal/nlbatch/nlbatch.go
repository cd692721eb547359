// Package nlbatch sends many netlink requests in few system calls. Unlike the libraries, it
// tells which request each failure belongs to without an acknowledgement for all the others.
package nlbatch

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Size is how many requests go together. Their answers must fit a socket's default buffer.
const Size = 64

// Request is one message, without its netlink header.
type Request struct {
	Type, Flags uint16
	Body        []byte
}

// Result is the kernel's answer to a request. Most that succeed have no Body.
type Result struct {
	Err  error
	Body []byte
}

// Send returns a result for each request, in their order. The family must be one whose
// requests the kernel answers before the call that sends them returns.
func Send(family int, requests []Request) ([]Result, error) {
	if len(requests) == 0 {
		return nil, nil
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, family)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	results, answer := make([]Result, len(requests)), make([]byte, 8<<10)
	var out []byte
	for i, r := range requests {
		if out = appendMessage(out, r, i); (i+1)%Size != 0 && i+1 < len(requests) {
			continue
		}
		if err := unix.Sendto(fd, out, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
			return nil, os.NewSyscallError("sendto", err)
		}
		if err := collect(fd, answer, results); err != nil {
			return nil, err
		}
		out = out[:0]
	}
	return results, nil
}

func appendMessage(out []byte, r Request, sequence int) []byte {
	out = binary.NativeEndian.AppendUint32(out, uint32(unix.SizeofNlMsghdr+len(r.Body)))
	out = binary.NativeEndian.AppendUint16(out, r.Type)
	out = binary.NativeEndian.AppendUint16(out, r.Flags|unix.NLM_F_REQUEST)
	out = binary.NativeEndian.AppendUint32(out, uint32(sequence))
	out = binary.NativeEndian.AppendUint32(out, 0) // the sender's port
	return append(out, r.Body...)
}

// collect reads the answers that are waiting.
func collect(fd int, buffer []byte, results []Result) error {
	for {
		n, _, err := unix.Recvfrom(fd, buffer, unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return os.NewSyscallError("recvfrom", err)
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return err
		}
		for _, m := range messages {
			if result := &results[m.Header.Seq]; m.Header.Type == unix.NLMSG_ERROR {
				result.Err = unix.Errno(-int32(binary.NativeEndian.Uint32(m.Data)))
			} else {
				result.Body = slices.Clone(m.Data)
			}
		}
	}
}

package quiet

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// burst is how many packets a Receiver reads with no pause before it counts as busy.
const burst = 8

// Send sends a datagram. It never waits: with the buffer full, it fails.
func Send(socket syscall.RawConn, b []byte, to Address) error {
	var errno syscall.Errno
	err := socket.Control(func(fd uintptr) {
		_, _, errno = unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)),
			unix.MSG_DONTWAIT, uintptr(unsafe.Pointer(&to.raw)), uintptr(to.size))
	})
	if errno != 0 {
		return errno
	}
	return err
}

// SendWith is Send with control messages.
func SendWith(socket syscall.RawConn, b, control []byte, to Address) error {
	data := unix.Iovec{Base: unsafe.SliceData(b)}
	data.SetLen(len(b))
	msg := unix.Msghdr{Name: (*byte)(unsafe.Pointer(&to.raw)), Namelen: to.size, Iov: &data, Control: unsafe.SliceData(control)}
	msg.SetIovlen(1)
	msg.SetControllen(len(control))
	var errno syscall.Errno
	err := socket.Control(func(fd uintptr) {
		_, _, errno = unix.RawSyscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&msg)), unix.MSG_DONTWAIT)
	})
	if errno != 0 {
		return errno
	}
	return err
}

// Receiver reads a socket's datagrams. It is for one goroutine.
type Receiver struct {
	socket syscall.RawConn
	try    func(fd uintptr) bool // tryOnce, bound once to spare an allocation for each packet
	buf    []byte
	inARow int

	// The result of the last try.
	size  int
	from  Address
	errno syscall.Errno
}

// NewReceiver returns a receiver that cuts datagrams to size.
func NewReceiver(socket syscall.RawConn, size int) *Receiver {
	r := &Receiver{socket: socket, buf: make([]byte, size)}
	r.try = r.tryOnce
	return r
}

// Next waits for a datagram, which is valid until the next call. It fails with the
// kernel's error, or when the socket is closed or its deadline passes.
func (r *Receiver) Next() ([]byte, Address, error) {
	if r.inARow++; r.inARow%burst == 0 {
		Busy() // or a flood would keep every other goroutine from running
	}
	if err := r.socket.Read(r.try); err != nil {
		return nil, Address{}, err
	}
	if r.errno != 0 {
		return nil, Address{}, r.errno
	}
	return r.buf[:r.size], r.from, nil
}

func (r *Receiver) tryOnce(fd uintptr) (done bool) {
	r.from = Address{size: unix.SizeofSockaddrAny}
	size, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(unsafe.SliceData(r.buf))), uintptr(len(r.buf)),
		unix.MSG_DONTWAIT, uintptr(unsafe.Pointer(&r.from.raw)), uintptr(unsafe.Pointer(&r.from.size)))
	if errno == unix.EAGAIN {
		r.inARow = 0
		return false
	}
	r.size, r.errno = int(size), errno
	return true
}

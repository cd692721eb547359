package lab

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// rawSocket is a netlink, packet or UDP socket whose queue is read in the background,
// and also on demand, so that a report covers all that has happened.
type rawSocket struct {
	file    *os.File
	conn    syscall.RawConn
	reading sync.WaitGroup

	buf, control []byte
}

func openRaw(ns *namespace, domain, protocol int, bind unix.Sockaddr, options ...socketOption) (*rawSocket, error) {
	return openSocket(ns, domain, unix.SOCK_RAW, protocol, bind, options...)
}

func openSocket(ns *namespace, domain, kind, protocol int, bind unix.Sockaddr, options ...socketOption) (*rawSocket, error) {
	var fd int
	if err := ns.do(func() (err error) {
		fd, err = unix.Socket(domain, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
		return err
	}); err != nil {
		return nil, err
	}
	growBuffers(fd)
	s := &rawSocket{file: os.NewFile(uintptr(fd), "socket"), buf: make([]byte, 1<<16), control: make([]byte, 256)}
	var err error
	s.conn, err = s.file.SyscallConn()
	for _, option := range options {
		err = errors.Join(err, unix.SetsockoptInt(fd, option.level, option.name, 1))
	}
	if err = errors.Join(err, unix.Bind(fd, bind)); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// watch calls ready whenever there may be something to drain, until close.
func (s *rawSocket) watch(ready func()) {
	s.reading.Go(func() {
		_ = s.conn.Read(func(uintptr) bool { ready(); return false })
	})
}

// drain passes each queued message to handle, and reports whether the kernel
// had to drop any. Calls must not overlap.
func (s *rawSocket) drain(handle func(data []byte, control []unix.SocketControlMessage, from unix.Sockaddr)) (overflowed bool) {
	_ = s.conn.Control(func(fd uintptr) {
		for {
			n, controlLen, _, from, err := unix.Recvmsg(int(fd), s.buf, s.control, 0)
			switch {
			case err == nil:
				control, _ := unix.ParseSocketControlMessage(s.control[:controlLen])
				handle(s.buf[:n], control, from)
			case errors.Is(err, unix.ENOBUFS):
				overflowed = true
			case !errors.Is(err, unix.EINTR):
				return
			}
		}
	})
	return overflowed
}

func (s *rawSocket) close() {
	_ = s.file.Close()
	s.reading.Wait()
}

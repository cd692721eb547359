package lab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"vipd/internal/sockbuf"
)

// EchoPort is the UDP port on which every machine answers.
const EchoPort = 7

// A request is a sequence number. The reply repeats it, then gives the time at
// which the request reached the server's kernel, then the host's name.
const (
	requestSize = 8
	replyHeader = 16
)

// ServeEcho answers Ask and Stream on one more UDP port, until stop is called or
// the test ends. A reply comes from the address that was asked.
func (h *Host) ServeEcho(port uint16) (stop func()) {
	h.lab.t.Helper()
	var (
		conns   []*net.UDPConn
		serving sync.WaitGroup
	)
	// "Transparent" lets a reply leave from an address that was released while the
	// request lay in the queue. That delay is the lab's, and must not count as loss.
	for network, options := range map[string][]socketOption{
		"udp4": {{unix.SOL_IP, unix.IP_PKTINFO}, {unix.SOL_IP, unix.IP_TRANSPARENT}},
		"udp6": {{unix.SOL_IPV6, unix.IPV6_RECVPKTINFO}, {unix.SOL_IPV6, unix.IPV6_TRANSPARENT}},
	} {
		conn := h.ListenUDP(network, fmt.Sprint(":", port))
		options = append(options, socketOption{unix.SOL_SOCKET, unix.SO_TIMESTAMPNS})
		h.lab.must(tune(conn, options...), "set up the echo server of %s", h)
		conns = append(conns, conn)
		serving.Go(func() { echo(conn, h.Name) })
	}
	stop = func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
		serving.Wait()
	}
	h.lab.t.Cleanup(stop)
	return stop
}

func echo(conn *net.UDPConn, name string) {
	reply := append(make([]byte, replyHeader), name...)
	control := make([]byte, 256)
	for {
		_, n, _, client, err := conn.ReadMsgUDPAddrPort(reply[:requestSize], control)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		messages, _ := unix.ParseSocketControlMessage(control[:n])
		var source []byte
		for _, m := range messages {
			switch (socketOption{int(m.Header.Level), int(m.Header.Type)}) {
			case socketOption{unix.SOL_IP, unix.IP_PKTINFO}:
				source = unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: [4]byte(m.Data[8:])})
			case socketOption{unix.SOL_IPV6, unix.IPV6_PKTINFO}:
				source = unix.PktInfo6(&unix.Inet6Pktinfo{Addr: [16]byte(m.Data)})
			}
		}
		binary.BigEndian.PutUint64(reply[requestSize:], uint64(arrival(messages).UnixNano()))
		_, _, _ = conn.WriteMsgUDPAddrPort(reply, source, client) // the client counts the loss
	}
}

// arrival returns the time that the kernel stamped on a packet.
func arrival(messages []unix.SocketControlMessage) time.Time {
	for _, m := range messages {
		if m.Header.Level == unix.SOL_SOCKET && m.Header.Type == unix.SCM_TIMESTAMPNS {
			return time.Unix((*unix.Timespec)(unsafe.Pointer(&m.Data[0])).Unix())
		}
	}
	return time.Now()
}

type socketOption struct{ level, name int }

// tune turns options on, and makes the socket's buffers large.
func tune(conn syscall.Conn, options ...socketOption) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var failed error
	err = raw.Control(func(fd uintptr) {
		growBuffers(int(fd))
		for _, option := range options {
			failed = errors.Join(failed, unix.SetsockoptInt(int(fd), option.level, option.name, 1))
		}
	})
	return errors.Join(err, failed)
}

// growBuffers lets a socket keep its packets during a stall of the lab.
func growBuffers(fd int) { sockbuf.GrowBoth(fd, 32<<20) }

// Ask sends one request to addr, and returns the name of the machine that
// answered, or "" if none did within a quarter of a second, plus the time that a
// slow network needs.
func (h *Host) Ask(addr netip.Addr) string {
	h.lab.t.Helper()
	return h.AskPort(netip.AddrPortFrom(addr, EchoPort))
}

// AskPort is Ask for another port. Each call is a new UDP flow.
func (h *Host) AskPort(target netip.AddrPort) string {
	h.lab.t.Helper()
	var conn *net.UDPConn
	if h.Do(func() (err error) {
		conn, err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(target))
		return err
	}) != nil {
		return ""
	}
	defer conn.Close()
	buf := make([]byte, 512)
	if _, err := conn.Write(buf[:requestSize]); err != nil {
		return ""
	}
	// Several short waits, so that one stall of the lab cannot use up the time.
	const wait = 25 * time.Millisecond
	for range 10 + 2*h.lab.transit()/wait {
		_ = conn.SetReadDeadline(time.Now().Add(wait))
		if n, _ := conn.Read(buf); n > replyHeader {
			return string(buf[replyHeader:n])
		}
	}
	return ""
}

// WaitServed waits until addr answers this host, and returns who answered.
func (h *Host) WaitServed(addr netip.Addr) *Host {
	h.lab.t.Helper()
	var name string
	Eventually(h.lab.t, fmt.Sprintf("%s to answer %s", addr, h), func() bool {
		name = h.Ask(addr)
		return name != ""
	})
	return h.lab.Machines().Named(name)
}

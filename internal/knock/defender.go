package knock

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// Anyone who can ping a host can ask it. A member with many groups may ask 64 times in a window.
const (
	window = 100 * time.Millisecond
	// A flood from one host leaves room for the others' questions.
	answersToEach = 80
	answersInAll  = 400
	// readsInAll bounds the cost of a flood. The kernel drops the rest.
	readsInAll = 2000
)

// Defender answers the questions to one daemon.
type Defender struct {
	conns   []*net.IPConn
	readers sync.WaitGroup
}

// Defend listens for questions to a gossip port, on all of the host's addresses, until Close. It
// answers those about an address for which holds, which may block, reports true.
func Defend(port uint16, holds func(netip.Addr) bool) (*Defender, error) {
	d := new(Defender)
	for _, f := range []family{icmp4, icmp6} {
		conn, err := f.listen(port)
		if errors.Is(err, syscall.EAFNOSUPPORT) {
			continue
		} else if err != nil {
			d.Close()
			return nil, fmt.Errorf("listen for ICMP: %w", err)
		}
		d.conns = append(d.conns, conn)
		d.readers.Go(func() { f.answer(conn, port, holds) })
	}
	return d, nil
}

// Close returns once holds is no longer being called.
func (d *Defender) Close() {
	for _, conn := range d.conns {
		conn.Close()
	}
	d.readers.Wait()
}

func (f family) listen(port uint16) (*net.IPConn, error) {
	conn, err := net.ListenIP(f.network(), nil)
	if err != nil {
		return nil, err
	}
	if err = f.prepare(conn, question, port); err == nil && f == icmp6 {
		err = ipv6.NewPacketConn(conn).SetControlMessage(ipv6.FlagDst, true)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// answer runs until the socket is closed. It is not connected, so the kernel reports no ICMP error to it.
func (f family) answer(conn *net.IPConn, port uint16, holds func(netip.Addr) bool) {
	buf, control := make([]byte, maxPacket), ipv6.NewControlMessage(ipv6.FlagDst)
	var limit limit
	for {
		n, controlLen, _, from, err := conn.ReadMsgIP(buf, control)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(window)
			continue
		}
		sender, _ := netip.AddrFromSlice(from.IP)
		asked, ok := f.decode(question, buf[:n])
		if !limit.allows(sender) || !ok || asked.port != port || !holds(asked.addr) {
			continue
		}
		if reply, err := f.encode(defence, asked); err == nil {
			_, _, _ = conn.WriteMsgIP(reply, f.fromDestination(buf[:n], control[:controlLen]), from) // it is asked again
		}
	}
}

// fromDestination returns a control message that makes a packet's destination the source of
// its reply. The kernel refuses a broadcast or multicast address there, so those get no reply.
func (f family) fromDestination(packet, control []byte) []byte {
	if f == icmp4 {
		const destination = 16 // in the IP header
		return (&ipv4.ControlMessage{Src: packet[destination : destination+4]}).Marshal()
	}
	var received ipv6.ControlMessage
	_ = received.Parse(control) // without it, the routes choose the source
	return (&ipv6.ControlMessage{Src: received.Dst}).Marshal()
}

// limit counts the packets of the present window.
type limit struct {
	began          time.Time
	reads, answers int
	answersTo      map[netip.Addr]int
}

// allows counts a packet. After too many, it waits for the next window.
func (l *limit) allows(sender netip.Addr) bool {
	if l.reads >= readsInAll {
		time.Sleep(window - time.Since(l.began))
	}
	if time.Since(l.began) >= window {
		*l = limit{began: time.Now(), answersTo: map[netip.Addr]int{}}
	}
	if l.reads++; l.answers == answersInAll || l.answersTo[sender] == answersToEach {
		return false
	}
	l.answers++
	l.answersTo[sender]++
	return true
}

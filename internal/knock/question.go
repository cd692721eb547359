package knock

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"

	"vipd/election"
	"vipd/internal/qos"
)

// questionID is the same in all questions, so connection tracking has one entry for each host.
var questionID = uint16(rand.Uint32())

// Ask sends a question, and waits. It reports whether the daemon that was asked has defended the address.
func Ask(ctx context.Context, q election.Question) bool {
	ctx, cancel := context.WithTimeout(ctx, q.Wait)
	defer cancel()
	f := family(q.Host.Addr().Is6())
	conn, err := new(net.Dialer).DialIP(ctx, f.network(), netip.Addr{}, q.Host.Addr())
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = f.prepare(conn, defence, q.Host.Port()) // without that it only reads more
	asked := packet{id: questionID, seq: uint16(rand.Uint32()), port: q.Host.Port(), nonce: rand.Uint64(), addr: q.Addr}
	request, err := f.encode(question, asked)
	if err == nil {
		_, err = conn.Write(request)
	}
	for buf := make([]byte, maxPacket); err == nil; {
		var n int
		n, err = conn.Read(buf)
		// Only that host has seen the random number, and a connected socket hears no other.
		if answer, ok := f.decode(defence, buf[:n]); ok && answer == asked {
			return true
		}
	}
	return false
}

// prepare has a socket hear only one kind of packet, and send its own as network control.
func (f family) prepare(conn *net.IPConn, hears kind, port uint16) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return errors.Join(f.filter(conn, hears, port), raw.Control(func(fd uintptr) { qos.MarkIP(int(fd), f == icmp6) }))
}

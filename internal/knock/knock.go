// Package knock asks another host's kernel for a sign of life, by ICMP and TCP. A kernel
// answers both with no help from any program. It also asks a daemon, by ICMP, whether it holds
// an address, and answers such questions.
package knock

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"vipd/election"
	"vipd/internal/shortage"
)

// Send tries all of a knock's ways at once, and waits for them. It returns the event for the
// election, or nil if nothing answered.
func Send(k election.Knock) election.Event {
	ctx, cancel := context.WithTimeout(context.Background(), k.Wait)
	defer cancel()
	results := make(chan error, len(k.Echo)+len(k.Connect))
	var tries sync.WaitGroup
	for _, addr := range k.Echo {
		tries.Go(func() { results <- echo(ctx, addr) })
	}
	for _, port := range k.Connect {
		tries.Go(func() { results <- connect(ctx, port) })
	}
	defer tries.Wait()
	defer cancel()
	for range cap(results) {
		switch err := <-results; {
		case err == nil:
			return election.KnockAnswered{Host: k.Host}
		case shortage.Is(err):
			return election.KnockNotSent{Host: k.Host}
		}
	}
	return nil
}

// connect counts a refusal as an answer. It does not count an ICMP error: a router sends
// the same for a host that is gone.
func connect(ctx context.Context, to netip.AddrPort) error {
	conn, err := (&net.Dialer{KeepAlive: -1}).DialTCP(ctx, "tcp", netip.AddrPort{}, to)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil
	} else if err != nil {
		return err
	}
	conn.Close()
	return nil
}

func echo(ctx context.Context, to netip.Addr) error {
	network, request, reply := "ip4:1", icmp.Type(ipv4.ICMPTypeEcho), icmp.Type(ipv4.ICMPTypeEchoReply)
	if to.Is6() {
		network, request, reply = "ip6:58", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	conn, err := new(net.Dialer).DialIP(ctx, network, netip.Addr{}, to)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	packet, err := (&icmp.Message{Type: request, Body: &icmp.Echo{ID: rand.IntN(1 << 16)}}).Marshal(nil)
	if err != nil {
		return err
	}
	if _, err := conn.Write(packet); err != nil {
		return err
	}
	for buf := make([]byte, 128); ; {
		n, from, err := conn.ReadFromIP(buf)
		if err != nil {
			return err
		}
		// Until it was connected, the socket got what any host sent.
		if m, err := icmp.ParseMessage(reply.Protocol(), buf[:n]); err == nil && m.Type == reply && from.IP.Equal(to.AsSlice()) {
			return nil
		}
	}
}

package session

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"vipd/cmd/vipd-bgp/internal/kernel"
	"vipd/election"
	"vipd/internal/bgp"
	"vipd/internal/knock"
	"vipd/internal/qos"
)

// target is a router, and the way to it.
type target struct {
	addr netip.Addr
	kernel.Way
}

// zoned gives a link-local address its link, by number: Go remembers names for a minute.
func (t target) zoned() netip.Addr {
	if t.addr.IsLinkLocalUnicast() {
		return t.addr.WithZone(strconv.Itoa(t.Link.Index))
	}
	return t.addr
}

// locate finds the router.
func (s *Session) locate(ctx context.Context) (t target, f *fault) {
	var err error
	if t.addr = s.settings.Addr; s.settings.Interface != "" {
		t.Direct = true
		t.Link, err = kernel.LinkByName(s.settings.Interface)
	} else {
		t.Way, err = kernel.WayTo(t.addr)
	}
	if err == nil {
		err = t.Link.Check()
	}
	if err == nil && !t.addr.IsValid() {
		t.addr, err = s.neighbours.pick(ctx, t.Link)
	}
	if err == nil && t.Source.IsValid() {
		t.Source, err = ownSource(t.Way, s.offer.Load())
	}
	if err != nil {
		return t, noRoute(err)
	}
	return t, nil
}

// ownSource keeps a session off an address that can move to another host.
func ownSource(way kernel.Way, o *Offer) (source netip.Addr, err error) {
	own, err := kernel.OwnAddresses()
	if err != nil || !way.Source.IsGlobalUnicast() {
		return way.Source, err
	}
	onLink := false
	for _, a := range own {
		switch _, virtual := o.Attributes[a.Addr]; {
		case virtual || a.Addr.Is4() != way.Source.Is4():
		case a.Addr == way.Source:
			return a.Addr, nil
		case !source.IsValid() || !onLink && a.Link == way.Link.Index:
			source, onLink = a.Addr, a.Link == way.Link.Index
		}
	}
	if !source.IsValid() {
		return source, fmt.Errorf("this host has no address of its own to send from, only %s", way.Source)
	}
	return source, nil
}

// dial connects, or says why it cannot.
func dial(ctx context.Context, s Settings, t target) (*net.TCPConn, *fault) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	signs := make(chan signsOfLife, 1)
	knocking := time.AfterFunc(knockAfter, func() { signs <- lookForLife(ctx, s, t) })
	conn, err := connect(ctx, s, t, s.Password)
	knocked := !knocking.Stop()
	timedOut := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
	switch {
	case err == nil:
		return conn, nil
	case timedOut && knocked:
		return nil, (<-signs).fault(s, t)
	case errors.Is(err, unix.ECONNREFUSED):
		return nil, notListening(s)
	case errors.Is(err, unix.ECONNRESET):
		return nil, faultOf(s, heard{})
	case errors.Is(err, unix.EHOSTUNREACH) || timedOut:
		return nil, signsOfLife{}.fault(s, t)
	case errors.Is(err, unix.ENOPROTOOPT):
		return nil, faultf(bgp.WrongPassword, "this kernel has no TCP MD5")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno // the rest names a port that changes with each try
	}
	return nil, faultf(bgp.NoRoute, "this host cannot send to it: %v", err)
}

func notListening(s Settings) *fault {
	return faultf(bgp.Refused, "nothing listens on the router's port %d", s.Port)
}

func connect(ctx context.Context, s Settings, t target, password string) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		var optionErr error
		err := raw.Control(func(fd uintptr) { optionErr = prepare(int(fd), t.addr, s.ttl(), password) })
		return errors.Join(err, optionErr)
	}}
	var from netip.AddrPort
	if t.Source.IsGlobalUnicast() {
		from = netip.AddrPortFrom(t.Source, 0)
	}
	return dialer.DialTCP(ctx, "tcp", from, netip.AddrPortFrom(t.zoned(), s.Port))
}

// ttl is 0 for the host's usual one.
func (s Settings) ttl() int {
	if s.Multihop == 0 && !s.internal() {
		return 1
	}
	return int(s.Multihop)
}

func prepare(fd int, to netip.Addr, ttl int, password string) error {
	qos.MarkIP(fd, to.Is6())
	level, option := unix.IPPROTO_IP, unix.IP_TTL
	key := unix.TCPMD5Sig{Keylen: uint16(len(password))}
	copy(key.Key[:], password)
	// Data is a socket address without its family: the port, and in IPv6 the flow label, come first.
	if to.Is4() {
		key.Addr.Family = unix.AF_INET
		copy(key.Addr.Data[2:], to.AsSlice())
	} else {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS
		key.Addr.Family = unix.AF_INET6
		copy(key.Addr.Data[6:], to.AsSlice())
	}
	if ttl != 0 {
		if err := unix.SetsockoptInt(fd, level, option, ttl); err != nil {
			return err
		}
	}
	if password == "" {
		return nil
	}
	return unix.SetsockoptTCPMD5Sig(fd, unix.IPPROTO_TCP, unix.TCP_MD5SIG, &key)
}

// signsOfLife are what a router gives that does not answer the dial. A kernel drops
// a packet with the wrong signature in silence, and signs no refusal.
type signsOfLife struct {
	alive           bool // it answers a ping, or on another port
	acceptsUnsigned bool
	refusesUnsigned bool
}

func lookForLife(ctx context.Context, s Settings, t target) (signs signsOfLife) {
	const otherPort = 9 // discard
	ctx, cancel := context.WithTimeout(ctx, knockWait)
	defer cancel()
	answer := make(chan election.Event, 1)
	go func() {
		answer <- knock.Send(election.Knock{Echo: []netip.Addr{t.zoned()}, Connect: []netip.AddrPort{netip.AddrPortFrom(t.zoned(), otherPort)}, Wait: knockWait})
	}()
	if s.Password != "" {
		conn, err := connect(ctx, s, t, "")
		if signs.acceptsUnsigned, signs.refusesUnsigned = err == nil, errors.Is(err, unix.ECONNREFUSED); err == nil {
			conn.Close()
		}
	}
	_, signs.alive = (<-answer).(election.KnockAnswered)
	return signs
}

func (signs signsOfLife) fault(s Settings, t target) *fault {
	switch {
	case signs.refusesUnsigned:
		return notListening(s)
	case signs.acceptsUnsigned:
		return faultf(bgp.WrongPassword, "the router has no password for this host, and the file has one")
	case !t.Direct && s.ttl() == 1:
		return faultf(bgp.NoAnswer, "the router is not on a link of this host; set multihop")
	case signs.alive && s.Password != "":
		return faultf(bgp.WrongPassword, "the router is up, and ignores this password; or a firewall drops port %d", s.Port)
	case signs.alive:
		return faultf(bgp.WrongPassword, "the router is up, and ignores this host: it wants a password, or a firewall drops port %d", s.Port)
	}
	return faultf(bgp.NoAnswer, "the router answers neither on port %d nor to a ping", s.Port)
}

package fence

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/internal/flows"
	"vipd/internal/lab"
)

func (s *site) listen(h *lab.Host, addr netip.Addr) (l *net.TCPListener) {
	s.on(h, func() (err error) {
		l, err = net.ListenTCP("tcp", &net.TCPAddr{IP: addr.AsSlice()})
		return err
	})
	s.Cleanup(func() { l.Close() })
	return l
}

// connect dials the listener's port on an address, and returns both ends.
func (s *site) connect(from *lab.Host, l *net.TCPListener, to netip.Addr) (client, server net.Conn) {
	s.Helper()
	s.on(from, func() (err error) {
		dialer := net.Dialer{Timeout: lab.Patience}
		if from == nil {
			dialer.LocalAddr = &net.TCPAddr{IP: s.addr(front, own).AsSlice()}
		}
		client, err = dialer.Dial("tcp", netip.AddrPortFrom(to, l.Addr().(*net.TCPAddr).AddrPort().Port()).String())
		return err
	})
	server, err := l.Accept()
	s.must(err)
	s.Cleanup(func() {
		for _, conn := range []net.Conn{client, server} {
			_ = conn.(*net.TCPConn).SetLinger(0)
			conn.Close()
		}
	})
	return client, server
}

func read(conn net.Conn, wait time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(wait))
	_, err := conn.Read(make([]byte, 64))
	return err
}

func (s *site) wantAlive(conn net.Conn) {
	s.Helper()
	_, err := io.WriteString(conn, "x")
	s.must(err)
	if err := read(conn, silence); !errors.Is(err, os.ErrDeadlineExceeded) {
		s.Errorf("a connection has ended: %v", err)
	}
}

func (s *site) wantEnded(what string, conn net.Conn) {
	s.Helper()
	if err := read(conn, 5*time.Second); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		s.Errorf("%s has not ended: a read gives %v", what, err)
	}
}

func TestNoOldWriteArrivesWhenTheAddressComesBack(t *testing.T) {
	eachFamily(t, func(s *site) {
		// Another program forwards these, to a server that sees the client or the host, and to one on the host.
		plain, masked, inward := s.addr(front, 11), s.addr(front, 12), s.addr(front, 13)
		server, hidden, host := s.addr(back, far), s.addr(back, 3), s.addr(back, own)
		link, err := s.server.Netlink().LinkByName("far")
		s.must(err)
		s.must(s.server.Netlink().AddrAdd(link, onLink(hidden)))
		for addr, to := range map[netip.Addr]netip.Addr{plain: server, masked: hidden, inward: host} {
			s.addAddr(addr)
			s.translate(nftables.ChainHookPrerouting, addr, expr.NATTypeDestNAT, to)
		}
		s.translate(nftables.ChainHookPostrouting, hidden, expr.NATTypeSourceNAT, host)
		bystander, _ := s.connect(s.client, s.listen(nil, s.addr(front, own)), s.addr(front, own))
		all := []netip.Addr{s.vip, plain, masked, inward}
		s.run()
		s.renew(long, all...)

		listener := s.listen(nil, s.vip)
		clients, servers := map[string]net.Conn{}, map[string]net.Conn{}
		clients["remote"], servers["remote"] = s.connect(s.client, listener, s.vip)
		clients["local"], servers["local"] = s.connect(nil, listener, s.vip)
		clients["plain"], servers["plain"] = s.connect(s.client, s.listen(s.server, server), plain)
		clients["masked"], servers["masked"] = s.connect(s.client, s.listen(s.server, hidden), masked)
		clients["inward"], servers["inward"] = s.connect(s.client, s.listen(nil, host), inward)
		s.do(closing(all...))
		for _, conn := range clients {
			_, err := io.WriteString(conn, "old")
			s.must(err)
		}
		s.removeAddrs(all...)
		s.do(dropping(all...))
		s.must(flows.Each(func(f flows.Flow) {
			if f.Front.Addr() == s.vip || f.Front.Addr() == plain {
				s.Errorf("%+v is still tracked", f)
			}
		}))
		s.renew(long, all...)
		for _, addr := range all {
			s.addAddr(addr)
		}

		for name, conn := range clients {
			s.wantEnded("the client "+name, conn)
		}
		for _, name := range []string{"remote", "local", "masked", "inward"} {
			s.wantEnded("the server "+name, servers[name])
		}
		if read(servers["plain"], silence) == nil {
			s.Error("an old write reached the server behind the host")
		}
		s.wantAlive(bystander)
		fresh, _ := s.connect(s.client, listener, s.vip)
		s.wantAlive(fresh)
		fresh, _ = s.connect(s.client, s.listen(s.server, server), plain)
		s.wantAlive(fresh)
	})
}

// The client believes that it is connected, and its first write would complete the handshake.
func TestAHalfOpenConnectionEndsToo(t *testing.T) {
	eachFamily(t, func(s *site) {
		s.run()
		s.renew(long, s.vip)
		listener := s.listen(nil, s.vip)
		raw, err := listener.SyscallConn()
		s.must(err)
		s.must(raw.Control(func(fd uintptr) { // the listener now ignores the last packet of the handshake
			s.must(unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 60))
		}))
		var client net.Conn
		s.on(s.client, func() (err error) {
			client, err = net.DialTimeout("tcp", listener.Addr().String(), lab.Patience)
			return err
		})
		defer client.Close()
		s.do(dropping(s.vip))
		s.renew(long, s.vip)
		_, err = io.WriteString(client, "old")
		s.must(err)
		s.wantEnded("the client", client)
	})
}

package ndp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/packet"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/lab"
	"vipd/internal/sysctl"
)

func TestMain(m *testing.M) { lab.Main(m) }

const longLease = time.Minute

var (
	vip       = netip.MustParseAddr("2001:db8::12:3456")
	otherVIP  = netip.MustParseAddr("2001:db8::77")
	asker     = netip.MustParseAddr("fe80::99")
	marker    = netip.MustParseAddr("2001:db8::ffff")
	askerMAC  = []byte{2, 0, 0, 0, 0, 0x99}
	askerOpt  = append([]byte{1, 1}, askerMAC...)
	nonceOpt  = []byte{14, 1, 1, 2, 3, 4, 5, 6}
	sitesMade atomic.Uint32
)

// site is a cable in the test's own namespace. The host is at one end, and a client's packet socket at the other.
type site struct {
	testing.TB
	port         uint16
	cable, link  netlink.Link // the host's end, and the link on it that has the addresses
	tag          []byte       // of the link's VLAN
	client, host *packet.Conn
	sentinel     *Responder // answers for marker, which shows that an earlier question has been dealt with

	mu      sync.Mutex
	gone    []netip.Addr
	problem error
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) byName(name string) netlink.Link {
	l, err := netlink.LinkByName(name)
	s.must(err)
	return l
}

// newSite takes a function that makes a link on top of the cable, or nil.
func newSite(t testing.TB, upper func(s *site, attrs netlink.LinkAttrs) netlink.Link) *site {
	s := &site{TB: t, port: uint16(10 * sitesMade.Add(1))}
	cable, far, top := fmt.Sprint("host", s.port), fmt.Sprint("far", s.port), fmt.Sprint("top", s.port)
	s.must(netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: cable, TxQLen: -1}, PeerName: far}))
	s.must(sysctl.Set(slog.New(slog.DiscardHandler), "ipv6/conf/"+far+"/disable_ipv6", "1"))
	s.cable, s.link = s.byName(cable), s.byName(cable)
	if upper != nil {
		s.must(netlink.LinkAdd(upper(s, netlink.LinkAttrs{Name: top, TxQLen: -1})))
		if s.link = s.byName(top); s.tag == nil {
			s.must(netlink.LinkSetMaster(s.cable, s.link))
		}
	}
	for _, l := range []netlink.Link{s.byName(far), s.cable, s.link} {
		s.must(netlink.LinkSetUp(l))
	}
	s.client, s.host = s.listen(s.byName(far), unix.ETH_P_ALL), s.listen(s.link, unix.ETH_P_IPV6)
	s.sentinel = s.responder(s.port + 9)
	s.must(s.sentinel.Acquire(s.bindings(marker), longLease))
	lab.Eventually(t, "the link to carry frames", func() bool {
		s.send(s.ask(marker))
		_, ok := s.read(s.client, 20*time.Millisecond, marker)
		return ok
	})
	return s
}

func (s *site) listen(l netlink.Link, protocol int) *packet.Conn {
	conn, err := packet.Listen(&net.Interface{Index: l.Attrs().Index}, packet.Raw, protocol, nil)
	s.must(err)
	s.Cleanup(func() { go conn.Close() })
	return conn
}

// responder starts one, as a daemon that adopts the given leases does.
func (s *site) responder(port uint16, adopted ...election.Lease) *Responder {
	r := New(Options{
		Port: port, Log: slog.New(slog.DiscardHandler),
		Report: func(table, groups error) { s.mu.Lock(); s.problem = errors.Join(table, groups); s.mu.Unlock() },
		Gone:   func(gone []netip.Addr) { s.gone = append(s.gone, gone...) },
	})
	r.Adopt(adopted)
	s.Cleanup(func() { s.must(r.Remove()) })
	return r
}

func (s *site) holding(lease time.Duration, addrs ...netip.Addr) *Responder {
	r := s.responder(s.port)
	r.Expect(s.bindings(addrs...))
	s.must(r.Acquire(s.bindings(addrs...), lease))
	return r
}

func (s *site) bindings(addrs ...netip.Addr) (set []election.Binding) {
	for _, a := range addrs {
		set = append(set, election.Binding{Prefix: netip.PrefixFrom(a, a.BitLen()), Link: s.link.Attrs().Index})
	}
	return set
}

func (s *site) mac() []byte {
	l, err := netlink.LinkByIndex(s.link.Attrs().Index)
	s.must(err)
	return l.Attrs().HardwareAddr
}

// frame is a solicitation or an advertisement.
type frame struct {
	toMAC, fromMAC, tag   []byte
	from, to, target      netip.Addr
	hops, kind, code, top byte // top has the flags
	options               []byte
}

func (f frame) bytes() []byte {
	body := slices.Concat([]byte{f.kind, f.code, 0, 0, f.top, 0, 0, 0}, f.target.AsSlice(), f.options)
	header := slices.Concat([]byte{0x60, 0, 0, 0}, bigEndian(uint16(len(body))), []byte{unix.IPPROTO_ICMPV6, f.hops}, f.from.AsSlice(), f.to.AsSlice())
	sum := uint32(len(body) + unix.IPPROTO_ICMPV6)
	for pair := range slices.Chunk(slices.Concat(header[8:], body), 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	binary.BigEndian.PutUint16(body[2:], ^uint16((sum-1)%0xffff+1))
	return slices.Concat(f.toMAC, f.fromMAC, f.tag, []byte{0x86, 0xdd}, header, body)
}

// ask is what a client with an empty cache sends.
func (s *site) ask(target netip.Addr) frame {
	a := target.As16()
	return frame{
		toMAC: []byte{0x33, 0x33, 0xff, a[13], a[14], a[15]}, fromMAC: askerMAC, tag: s.tag,
		from: asker, to: netip.AddrFrom16([16]byte{0xff, 2, 11: 1, 0xff, a[13], a[14], a[15]}), target: target,
		hops: 255, kind: 135, options: askerOpt,
	}
}

// reply is the answer to ask.
func (s *site) reply(target netip.Addr) frame {
	return frame{
		toMAC: askerMAC, fromMAC: s.mac(), from: target, to: asker, target: target,
		hops: 255, kind: 136, top: 0x60, options: append([]byte{2, 1}, s.mac()...),
	}
}

func (s *site) send(f frame) { s.sendBytes(f.bytes()) }

func (s *site) sendBytes(b []byte) {
	_, err := s.client.WriteTo(b, &packet.Addr{HardwareAddr: b[:6]})
	s.must(err)
}

// read returns the frames about addresses of 2001:db8::/32 that come before one about last.
func (s *site) read(conn *packet.Conn, limit time.Duration, last netip.Addr) (frames [][]byte, ok bool) {
	s.must(conn.SetReadDeadline(time.Now().Add(limit)))
	for {
		b := make([]byte, 256)
		n, _, err := conn.ReadFrom(b)
		switch {
		case err != nil:
			return frames, false
		case n < 78 || b[20] != unix.IPPROTO_ICMPV6 || !bytes.Equal(b[62:66], vip.AsSlice()[:4]):
		case bytes.Equal(b[62:78], last.AsSlice()):
			return frames, true
		default:
			frames = append(frames, b[:n])
		}
	}
}

// empty drops the frames that wait. A short deadline could pass before the first is read.
func (s *site) empty(conn *packet.Conn) {
	raw, err := conn.SyscallConn()
	s.must(err)
	s.must(raw.Control(func(fd uintptr) {
		for err == nil {
			_, _, err = unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_DONTWAIT)
		}
	}))
}

// exchange returns the answers to a frame, and what a socket like the daemon's saw of it.
func (s *site) exchange(question []byte) (answers, seen [][]byte) {
	s.Helper()
	s.empty(s.client)
	s.empty(s.host)
	s.sendBytes(question)
	s.send(s.ask(marker))
	answers, answered := s.read(s.client, lab.Patience, marker)
	seen, arrived := s.read(s.host, lab.Patience, marker)
	if !answered || !arrived {
		s.Fatalf("the question after the test's own: answered %v, seen by the host %v", answered, arrived)
	}
	return answers, seen
}

func (s *site) answers(addr netip.Addr) bool {
	s.Helper()
	got, _ := s.exchange(s.ask(addr).bytes())
	return len(got) > 0
}

func (s *site) wantAnswers(when string, want map[netip.Addr]bool) {
	s.Helper()
	for addr, answered := range want {
		if got := s.answers(addr); got != answered {
			s.Errorf("%s: %s is answered: %v, want %v", when, addr, got, answered)
		}
	}
}

// repliesWith does not rely on the sentinel, whose table may be under repair too.
func (s *site) repliesWith(want frame) bool {
	s.send(s.ask(want.target))
	s.send(s.ask(marker))
	got, _ := s.read(s.client, 50*time.Millisecond, marker)
	return slices.ContainsFunc(got, func(b []byte) bool { return bytes.Equal(b, want.bytes()) })
}

func (s *site) waitReply(what string, want frame) {
	s.Helper()
	lab.Eventually(s, what, func() bool { return s.repliesWith(want) })
}

func (s *site) table() *nftables.Table {
	return &nftables.Table{Name: fmt.Sprint("vipd-ndp-", s.port), Family: nftables.TableFamilyNetdev}
}

func (s *site) hasTable() bool {
	tables, err := (&nftables.Conn{}).ListTables()
	s.must(err)
	return slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == s.table().Name })
}

// member reports whether the link is in the address's multicast group.
func (s *site) member(addr netip.Addr) bool {
	groups, err := (&net.Interface{Index: s.link.Attrs().Index, Name: s.link.Attrs().Name}).MulticastAddrs()
	s.must(err)
	return slices.ContainsFunc(groups, func(g net.Addr) bool { return g.String() == s.ask(addr).to.String() })
}

package fence

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/lab"
	"vipd/internal/problem"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	port = 7947
	// long outlasts any test.
	long = time.Minute
	// silence is how long nothing must arrive. The kernel delivers within the sender's system call.
	silence = 20 * time.Millisecond
)

// short is waited out. The guest needs more.
var short = 100 * time.Millisecond

// site has the fenced host in the test's own namespace, and a cable to a client and one to a server.
// The tests share that namespace, so they run one at a time.
type site struct {
	testing.TB
	v6             bool
	client, server *lab.Host
	link           netlink.Link // to the client
	vip            netip.Addr

	worker   *Worker
	problems problem.Board
	done     chan election.GatesDone
	stop     func()
	serial   uint64
}

// The networks, and the numbers on each.
const (
	front, back = 1, 2
	own, far    = 1, 2
)

func (s *site) addr(network, n int) netip.Addr {
	if s.v6 {
		return netip.MustParseAddr(fmt.Sprintf("fd00:%d::%d", network, n))
	}
	return netip.AddrFrom4([4]byte{10, 77, byte(network), byte(n)})
}

func eachFamily(t *testing.T, story func(*site)) {
	t.Run("IPv4", func(t *testing.T) { story(newSite(t, false)) })
	t.Run("IPv6", func(t *testing.T) { story(newSite(t, true)) })
}

func newSite(t testing.TB, v6 bool) *site {
	s := &site{TB: t, v6: v6, client: lab.Single(t), server: lab.Single(t)}
	s.vip = s.addr(front, 10)
	s.link = s.cable(front, s.client)
	s.cable(back, s.server)
	s.addAddr(s.vip)
	t.Cleanup(func() {
		if s.stop != nil {
			s.stop()
		}
		s.nft((*nftables.Conn).FlushRuleset)
		s.must(netlink.ConntrackTableFlush(netlink.ConntrackTable))
	})
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func onLink(addr netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen()-8, addr.BitLen())}, Flags: unix.IFA_F_NODAD}
}

func (s *site) cable(network int, to *lab.Host) netlink.Link {
	name := fmt.Sprint("cable", network)
	s.must(netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name, TxQLen: -1}, PeerName: "far", PeerNamespace: netlink.NsFd(to.Namespace())}))
	near, err := netlink.LinkByName(name)
	s.must(err)
	s.Cleanup(func() { s.must(netlink.LinkDel(near)) })
	other, err := to.Netlink().LinkByName("far")
	s.must(err)
	s.must(os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/accept_dad", []byte("0"), 0))
	to.Sysctl("net.ipv6.conf.far.accept_dad", "0")
	s.must(errors.Join(netlink.LinkSetUp(near), to.Netlink().LinkSetUp(other)))
	lab.Eventually(s, "the cable to come up", func() bool {
		a, _ := netlink.LinkByName(name)
		b, _ := to.Netlink().LinkByName("far")
		return a.Attrs().OperState == netlink.OperUp && b.Attrs().OperState == netlink.OperUp
	})
	s.must(errors.Join(netlink.AddrAdd(near, onLink(s.addr(network, own))), to.Netlink().AddrAdd(other, onLink(s.addr(network, far)))))
	beyond := onLink(s.addr(front+back-network, 0)).IPNet
	s.must(to.Netlink().RouteAdd(&netlink.Route{Dst: beyond, Gw: s.addr(network, own).AsSlice()}))
	s.awaitLocal(s.addr(network, own))
	return near
}

func (s *site) addAddr(addr netip.Addr) {
	entry := onLink(addr)
	entry.ValidLft, entry.PreferedLft = 600, 0 // so that the host does not send from it unasked
	s.must(netlink.AddrAdd(s.link, entry))
	s.awaitLocal(addr)
}

func (s *site) removeAddrs(addrs ...netip.Addr) {
	for _, addr := range addrs {
		s.must(netlink.AddrDel(s.link, onLink(addr)))
	}
}

// awaitLocal waits for the local route, which IPv6 adds a moment after the address.
func (s *site) awaitLocal(addr netip.Addr) {
	lab.Eventually(s, "a local route", func() bool {
		routes, err := netlink.RouteGet(addr.AsSlice())
		return err == nil && routes[0].Type == unix.RTN_LOCAL
	})
}

func (s *site) nft(edit func(*nftables.Conn)) {
	s.Helper()
	conn := &nftables.Conn{}
	edit(conn)
	s.must(conn.Flush())
}

func (s *site) hasTables() bool {
	exist, err := tablesExist(tableName(port))
	s.must(err)
	return exist
}

// run ends the last worker, as an exit would, and starts another. It returns what that has adopted.
func (s *site) run(prepare ...func(*Worker)) []election.Gate {
	s.Helper()
	if s.stop != nil {
		s.stop()
	}
	worker, adopted, err := Adopt(Options{Port: port, Log: slog.New(slog.DiscardHandler), Problems: &s.problems, Services: func() []netip.Addr { return nil }})
	s.must(err)
	for _, change := range prepare {
		change(worker)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan election.GatesDone, 16)
	var running sync.WaitGroup
	running.Go(func() { _ = worker.Run(ctx, func(e election.Event) { done <- e.(election.GatesDone) }) })
	s.worker, s.done, s.stop = worker, done, func() {
		cancel()
		running.Wait()
		worker.Close()
	}
	return adopted
}

func oldKernel(w *Worker) { w.gates.tables.cannotOwn = true }

func (s *site) next() election.GatesDone {
	s.Helper()
	select {
	case done := <-s.done:
		return done
	case <-time.After(lab.Patience):
		s.Fatal("an order was not reported:", s.problems.List())
		panic("not reached")
	}
}

// try returns the order's error.
func (s *site) try(order election.GateOrder) string {
	s.Helper()
	s.worker.Submit([]election.GateOrder{order})
	done := s.next()
	if done.Order.Step != order.Step || done.Order.Serial != order.Serial {
		s.Fatalf("%+v was reported for %+v", done, order)
	}
	return done.Error
}

func (s *site) do(order election.GateOrder) {
	s.Helper()
	if failure := s.try(order); failure != "" {
		s.Fatalf("%+v: %s", order, failure)
	}
}

// start starts tickets, and returns the order that opens onto them.
func (s *site) start(life time.Duration, addrs ...netip.Addr) election.GateOrder {
	s.Helper()
	s.serial++
	s.do(election.GateOrder{Step: election.StartTickets, Addrs: addrs, Serial: s.serial, For: life})
	return election.GateOrder{Step: election.OpenGates, Addrs: addrs, Serial: s.serial}
}

func (s *site) renew(life time.Duration, addrs ...netip.Addr) {
	s.Helper()
	s.do(s.start(life, addrs...))
}

// lapse leaves the gates pointing at tickets that have run out.
func (s *site) lapse(addrs ...netip.Addr) {
	s.Helper()
	s.renew(short, addrs...)
	time.Sleep(short + 20*time.Millisecond) // a kernel's timer may be two ticks late
}

func closing(addrs ...netip.Addr) election.GateOrder {
	return election.GateOrder{Step: election.CloseGates, Addrs: addrs}
}

func dropping(addrs ...netip.Addr) election.GateOrder {
	return election.GateOrder{Step: election.DropGates, Addrs: addrs}
}

// on runs open on a host, or on the fenced one if that is nil.
func (s *site) on(h *lab.Host, open func() error) {
	s.Helper()
	if h == nil {
		s.must(open())
	} else {
		s.must(h.Do(open))
	}
}

func (s *site) udp(h *lab.Host, addr netip.Addr, port uint16) (conn *net.UDPConn) {
	s.Helper()
	s.on(h, func() (err error) {
		conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, port)))
		return err
	})
	s.Cleanup(func() { conn.Close() })
	return conn
}

// path is one way that a datagram can take.
type path struct {
	from *net.UDPConn
	to   netip.AddrPort
	end  *net.UDPConn
}

func between(from, end *net.UDPConn) path {
	return path{from, end.LocalAddr().(*net.UDPAddr).AddrPort(), end}
}

func (p path) carries(wait time.Duration) bool {
	_, _ = p.from.WriteToUDPAddrPort([]byte("x"), p.to) // a gate makes it fail on the sender's own host
	_ = p.end.SetReadDeadline(time.Now().Add(wait))
	_, err := p.end.Read(make([]byte, 1))
	return err == nil
}

func (s *site) inbound(addr netip.Addr) path {
	return between(s.udp(s.client, s.addr(front, far), 0), s.udp(nil, addr, 0))
}

func (s *site) wantOpen(what string, p path) {
	s.Helper()
	if !p.carries(5 * time.Second) {
		s.Fatalf("%s: no packet passes", what)
	}
}

func (s *site) wantShut(what string, p path) {
	s.Helper()
	if p.carries(silence) {
		s.Fatalf("%s: a packet passes", what)
	}
}

package fence

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/lab"
	"vipd/internal/problem"
)

// translate adds a rule of another program's: packets for an address get a new destination or source.
func (s *site) translate(at *nftables.ChainHook, dest netip.Addr, kind expr.NATType, to netip.Addr) {
	f := ipv4
	if s.v6 {
		f = ipv6
	}
	s.must(errors.Join(
		os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
		os.WriteFile("/proc/sys/net/ipv6/conf/all/forwarding", []byte("1"), 0)))
	s.nft(func(c *nftables.Conn) {
		table := c.AddTable(&nftables.Table{Name: "other", Family: nftables.TableFamily(f.proto)})
		chain := c.AddChain(&nftables.Chain{
			Name: string(rune('a' + *at)), Table: table, Type: nftables.ChainTypeNAT, Hooknum: at, Priority: nftables.ChainPriorityNATDest,
		})
		var isLocal rule
		if kind == expr.NATTypeDestNAT { // as in Docker's rules
			isLocal = rule{
				&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true},
				&expr.Cmp{Register: 1, Data: binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)},
			}
		}
		c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append(isLocal,
			f.toGate(f.dest)[0], &expr.Cmp{Register: 1, Data: dest.AsSlice()},
			&expr.Immediate{Register: 1, Data: to.AsSlice()}, &expr.NAT{Type: kind, Family: uint32(f.proto), RegAddrMin: 1},
		)})
	})
}

// In each of the translated paths, only one hook sees the address.
func TestEveryPathEndsWithTheTicket(t *testing.T) {
	eachFamily(t, func(s *site) {
		forwarded, source, alias := s.addr(front, 11), s.addr(front, 12), s.addr(front, 13)
		for _, addr := range []netip.Addr{forwarded, source, alias} {
			s.addAddr(addr)
		}
		server := s.addr(back, far)
		s.translate(nftables.ChainHookPrerouting, forwarded, expr.NATTypeDestNAT, server)
		s.translate(nftables.ChainHookOutput, forwarded, expr.NATTypeDestNAT, server)
		s.translate(nftables.ChainHookPrerouting, alias, expr.NATTypeDestNAT, s.vip)
		s.translate(nftables.ChainHookPostrouting, s.addr(front, far), expr.NATTypeSourceNAT, source)
		client := func() *net.UDPConn { return s.udp(s.client, s.addr(front, far), 0) }
		local := func() *net.UDPConn { return s.udp(nil, s.addr(back, own), 0) }
		paths := map[string]path{
			"to the address":        s.inbound(s.vip),
			"from the address":      between(s.udp(nil, s.vip, 0), s.udp(s.server, server, 0)),
			"from a local client":   between(local(), s.udp(nil, s.vip, 0)),
			"only prerouting sees":  {client(), netip.AddrPortFrom(forwarded, 1001), s.udp(s.server, server, 1001)},
			"only output sees":      {local(), netip.AddrPortFrom(forwarded, 1002), s.udp(s.server, server, 1002)},
			"only input sees":       {client(), netip.AddrPortFrom(alias, 1003), s.udp(nil, s.vip, 1003)},
			"only postrouting sees": between(s.udp(s.server, server, 0), client()),
		}
		other, all := s.inbound(s.addr(front, own)), []netip.Addr{s.vip, forwarded, source}

		s.run()
		s.renew(long, all...)
		for what, p := range paths {
			s.wantOpen(what, p)
		}
		s.lapse(all...)
		for what, p := range paths {
			s.wantShut(what, p)
		}
		s.wantOpen("the host's own address", other)
	})
}

func TestNoNeighbourLearnsOfAShutAddress(t *testing.T) {
	eachFamily(t, func(s *site) {
		p := s.inbound(s.vip)
		learns := func() bool { return s.client.Neighbours()[s.vip] != nil }
		s.run()
		s.renew(long, s.vip)
		if s.wantOpen("open", p); !learns() {
			s.Fatal("the client has no entry for an open address")
		}
		s.lapse(s.vip)
		s.client.FlushNeighbours()
		s.wantShut("lapsed", p)
		lab.Consistently(s, silence, "the client has no answer", func() bool { return !learns() })
	})
}

func TestALapsedGateStaysShutUntilItIsDropped(t *testing.T) {
	eachFamily(t, func(s *site) {
		second := s.addr(front, 11)
		s.addAddr(second)
		p, q := s.inbound(s.vip), s.inbound(second)
		s.run()
		s.renew(long, s.vip, second)
		s.wantOpen("at first", p)
		s.lapse(s.vip) // a newer ticket replaces a longer one
		if s.try(s.start(long, second, s.vip)) == "" {
			s.Fatal("a lapsed gate was opened")
		}
		s.wantShut("after the refusal", p)
		s.renew(long, second)
		s.wantOpen("the other address", q)

		s.do(closing(s.vip))
		s.do(dropping(s.vip))
		s.renew(long, s.vip)
		s.wantOpen("a new gate", p)
		s.do(dropping(s.vip, second))
		if s.hasTables() {
			s.Error("the tables outlast the last address")
		}
	})
}

func TestARenewalLosesNoPacket(t *testing.T) {
	s := newSite(t, false)
	p := between(s.udp(nil, s.addr(back, own), 0), s.udp(nil, s.vip, 0))
	s.run()
	s.renew(long, s.vip)
	var renewed atomic.Bool
	defer renewed.Store(true)
	lost := make(chan bool, 1)
	go func() {
		passes := true
		for passes && !renewed.Load() {
			passes = p.carries(5 * time.Second)
		}
		lost <- !passes
	}()
	for range 500 {
		s.renew(long, s.vip)
	}
	if renewed.Store(true); <-lost {
		t.Error("a packet was lost")
	}
}

func TestWhichTicketsOpenAGate(t *testing.T) {
	s := newSite(t, false)
	p := s.inbound(s.vip)
	refused := func(what string, order election.GateOrder) {
		t.Helper()
		if s.try(order) == "" {
			t.Fatalf("%s was taken", what)
		}
	}
	s.run()
	refused("an unknown serial", election.GateOrder{Step: election.OpenGates, Addrs: []netip.Addr{s.vip}, Serial: 99})
	refused("a ticket with no end", election.GateOrder{Step: election.StartTickets, Addrs: []netip.Addr{s.vip}, For: time.Microsecond})
	first, second, third, fourth := s.start(long, s.vip), s.start(long, s.vip), s.start(long, s.vip), s.start(long, s.vip)
	s.do(first)
	s.do(third)
	refused("an older ticket", second)
	s.wantOpen("after an older ticket", p)
	s.do(closing(s.vip))
	s.wantShut("closed", p)
	refused("a ticket from before the close", fourth)
	refused("a ticket from after the close", s.start(long, s.vip))
	s.wantShut("closed", p)
}

func TestTicketsAloneFenceNothing(t *testing.T) {
	s := newSite(t, false)
	if s.run(); s.hasTables() {
		t.Fatal("there are tables before any order")
	}
	conn, _ := s.connect(s.client, s.listen(nil, s.vip), s.vip)
	s.start(long, s.vip)
	s.do(closing(s.vip))
	s.wantOpen("with no gate", s.inbound(s.vip))
	s.do(dropping(s.vip))
	if s.hasTables() {
		t.Error("the tables outlast the last ticket")
	}
	s.wantAlive(conn)
}

func TestNumbersThatComeRoundSkipALapsedGate(t *testing.T) {
	s := newSite(t, false)
	s.run()
	s.lapse(s.vip)
	s.stop()
	s.run(func(w *Worker) { w.gates.numbers.last = math.MaxUint32 - 1 })
	for range 3 {
		s.renew(long, s.addr(front, 11))
	}
	s.wantShut("lapsed", s.inbound(s.vip))
	if c := (counter{last: math.MaxUint32}); c.next(map[uint32]bool{1: true}) != 2 {
		t.Error("a gate's number was used again")
	}
}

func TestTheNextWorkerAdoptsTheGates(t *testing.T) {
	for name, kernel := range map[string]func(*Worker){"owned": func(*Worker) {}, "without flags": oldKernel} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, false)
			lapsed, closed, v6 := s.addr(front, 11), s.addr(front, 12), netip.MustParseAddr("fd00::1")
			s.addAddr(lapsed)
			p, q := s.inbound(s.vip), s.inbound(lapsed)
			s.run(kernel)
			s.renew(long, s.vip, lapsed, closed, v6)
			s.wantOpen("at first", q)
			s.do(closing(closed))
			s.lapse(lapsed)
			s.stop()
			s.wantOpen("with no worker", p)
			// Nobody guards the tables now.
			s.nft(func(c *nftables.Conn) {
				for _, h := range ipLayer.hooks {
					c.FlushChain(&nftables.Chain{Name: h.name, Table: &nftables.Table{Name: tableName(port), Family: ipLayer.kind}})
				}
			})

			got := s.run()
			if len(got) != 4 || got[1] != (election.Gate{Addr: lapsed}) || got[2] != (election.Gate{Addr: closed}) {
				t.Fatalf("adopted %v", got)
			}
			for i, addr := range map[int]netip.Addr{0: s.vip, 3: v6} {
				if got[i].Addr != addr || got[i].Left > long-short || got[i].Left < long/2 {
					t.Errorf("adopted %v", got[i])
				}
			}
			s.wantOpen("adopted", p)
			if s.try(s.start(long, lapsed)) == "" {
				t.Error("a gate that was adopted shut was opened")
			}
			s.wantShut("adopted shut", q)
			s.lapse(s.vip, v6)
			s.wantShut("on the new worker's ticket", p)
		})
	}
}

func TestOwnedTablesResistAFlush(t *testing.T) {
	s := newSite(t, false)
	p := s.inbound(s.vip)
	s.run()
	s.renew(long, s.vip)
	s.run()                           // the next worker owns them too
	if !s.worker.gates.tables.owned { // the next test is for such a kernel
		var major, minor int
		release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
		if _, err := fmt.Sscanf(string(release), "%d.%d", &major, &minor); err != nil || major > 6 || major == 6 && minor >= 9 {
			t.Errorf("the tables are not owned on Linux %s", release)
		}
		return
	}
	s.lapse(s.vip)
	s.try(s.start(long, s.vip)) // a refusal does not give them away
	s.nft((*nftables.Conn).FlushRuleset)
	if !s.hasTables() {
		t.Fatal("the tables were flushed")
	}
	s.wantShut("after a flush", p)
	if _, _, err := Adopt(Options{Port: port, Log: slog.New(slog.DiscardHandler), Optional: true}); !errors.Is(err, unix.EPERM) {
		t.Errorf("a second worker got %v", err)
	}
}

func TestTablesWithoutFlagsAreRestoredShut(t *testing.T) {
	for name, damage := range map[string]func(*nftables.Conn){
		"flush ruleset": (*nftables.Conn).FlushRuleset,
		"flush table":   func(c *nftables.Conn) { c.FlushTable(&nftables.Table{Name: tableName(port), Family: ipLayer.kind}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, false)
			lapsed := s.addr(front, 11)
			p := s.inbound(s.vip)
			s.run(oldKernel)
			s.renew(long, s.vip)
			s.wantOpen("at first", p)
			s.lapse(lapsed)
			s.nft(damage)
			lab.Eventually(t, "the gate to be back, with no order", func() bool { return !p.carries(silence) })
			s.renew(long, s.vip)
			s.wantOpen("on the next ticket", p)
			if s.try(s.start(long, lapsed)) == "" {
				t.Error("the flush let a lapsed gate open")
			}
		})
	}
}

func TestADropThatFailsHoldsUpOnlyItsOwnAddress(t *testing.T) {
	s := newSite(t, false)
	p, other := s.inbound(s.vip), s.addr(front, 11)
	var tries atomic.Int32
	proceed := make(chan struct{})
	s.run(func(w *Worker) {
		w.endConnections = func(context.Context, []netip.Addr, func() []netip.Addr) error {
			if tries.Add(1) == 1 {
				return errors.New("not now")
			}
			<-proceed
			return nil
		}
	})
	s.renew(long, s.vip, other)
	s.wantOpen("at first", p)
	s.worker.Submit([]election.GateOrder{dropping(s.vip), {Step: election.StartTickets, Addrs: []netip.Addr{s.vip}, Serial: 99, For: long}})
	lab.Eventually(t, "a second try", func() bool { return tries.Load() == 2 })
	s.renew(long, other)
	s.wantShut("while its connections are ended", p)
	if s.problems.Err(problem.FenceFailed) == nil {
		t.Error("no problem is shown")
	}
	close(proceed)
	if first, second := s.next(), s.next(); first.Order.Step != election.DropGates || first.Error != "" || second.Order.Serial != 99 {
		t.Errorf("reported %+v, then %+v", first, second)
	}
	lab.Eventually(t, "the problem to end", func() bool { return s.problems.Err(problem.FenceFailed) == nil })
}

func TestAGateStaysWhileIPVSHasItsService(t *testing.T) {
	s := newSite(t, false)
	p := s.inbound(s.vip)
	var removed atomic.Bool
	s.run(func(w *Worker) {
		w.Services = func() []netip.Addr {
			if removed.Load() {
				return nil
			}
			return []netip.Addr{s.vip}
		}
	})
	s.renew(long, s.vip)
	s.do(closing(s.vip))
	s.worker.Submit([]election.GateOrder{dropping(s.vip)})
	lab.Consistently(t, short, "the gate stays", func() bool { return !p.carries(silence) && len(s.done) == 0 })
	removed.Store(true)
	if s.next(); s.hasTables() {
		t.Error("the gate outlasts the service")
	}
}

func BenchmarkRenewal(b *testing.B) {
	for name, count := range map[string]int{"1 address": 1, "256 addresses": 256} {
		b.Run(name, func(b *testing.B) {
			s := newSite(b, false)
			var addrs []netip.Addr
			for n := range count {
				addrs = append(addrs, s.addr(9, n))
			}
			s.run()
			s.renew(time.Second, addrs...)
			for b.Loop() {
				s.renew(time.Second, addrs...)
			}
		})
	}
}

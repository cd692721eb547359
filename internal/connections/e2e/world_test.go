package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"vipd/internal/config"
	"vipd/internal/control"
	"vipd/internal/lab"
	"vipd/internal/sockets"
)

const port = 80

// atOnce is how many stories run together. They mostly wait.
var atOnce = "8"

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", atOnce)
	lab.Main(m)
}

// balanced are the stories that run on each engine.
var balanced = map[string]func(*world){
	"BalancedAreReset":          balancedAreReset,
	"BackendsThatMissedTheEnd":  backendsThatMissedTheEnd,
	"KeptThroughLosses":         keptThroughLosses,
	"KeptOnTheGroupsOwnHosts":   keptOnTheGroupsOwnHosts,
	"KeptBehindTheBalancer":     keptBehindTheBalancer,
	"AFormerHolderNeedsNoList":  aFormerHolderNeedsNoList,
	"WhatCannotBeKeptIsReset":   whatCannotBeKeptIsReset,
	"StandbysRepairTheirCopies": standbysRepairTheirCopies,
}

func TestNftables(t *testing.T) {
	t.Parallel()
	runBalanced(t, config.EngineNftables)
}

func runBalanced(t *testing.T, engine config.Engine) {
	for name, story := range balanced {
		t.Run(name, func(t *testing.T) { story(newWorld(t, engine)) })
	}
}

// world is a lab with both families, and one group with an address of each.
type world struct {
	*lab.Lab
	t      *testing.T
	engine config.Engine
	vips   []netip.Addr
	// slow stretches time limits in the emulated guest.
	slow int
	bulk bool
}

func newWorld(t *testing.T, engine config.Engine) *world {
	t.Parallel()
	l := lab.New(t, lab.Dual)
	w := &world{Lab: l, t: t, engine: engine, vips: []netip.Addr{l.LAN.Addr4(10), l.LAN.Addr6(10)}, slow: 1}
	if engine == config.EngineIPVS {
		w.slow = 10
	}
	return w
}

func (w *world) withBulk() *world {
	w.bulk = true
	return w
}

func (w *world) ms(n int) time.Duration { return time.Duration(n*w.slow) * time.Millisecond }

// configure gives the hosts the group web, with more keys. The first host ranks highest, then
// the second. $HOST becomes that host's backends in both families.
func (w *world) configure(hosts lab.Hosts, keys string, moreAddrs ...netip.Addr) {
	var fill, ranks []string
	for _, h := range w.Machines() {
		fill = append(fill, "$"+h.Name, fmt.Sprintf(`"%s:%d", "[%s]:%[2]d"`, h.Addr4(), port, h.Addr6()))
	}
	for i, h := range hosts {
		ranks = append(ranks, fmt.Sprintf("%s: %d", h.Name, 100-i))
	}
	keys = strings.Join(strings.Fields(strings.NewReplacer(fill...).Replace(keys)), " ")
	if w.bulk {
		keys = "bulk: true, " + keys
	}
	hosts.Configure(lab.Config{Peers: hosts, Failover: w.ms(300), Body: fmt.Sprintf(
		"balancer: {engine: %s}\nmetrics: {listen: 9947}\ngroups:\n  web: {addresses: %s, priority: {%s}, %s}\n",
		w.engine, lab.List(append(moreAddrs, w.vips...)...), strings.Join(ranks, ", "), keys)})
}

// start is configure, and then waits until the first host holds.
func (w *world) start(hosts lab.Hosts, keys string, moreAddrs ...netip.Addr) {
	w.t.Helper()
	w.configure(hosts, keys, moreAddrs...)
	hosts.Start()
	w.waitHolder(hosts[0])
}

func (w *world) waitHolder(want *lab.Host) {
	w.t.Helper()
	for _, vip := range w.vips {
		lab.Eventually(w.t, fmt.Sprintf("%s alone to hold %s", want, vip), func() bool { return w.WaitHolder(vip) == want })
	}
}

func (w *world) status(h *lab.Host) (st control.Status) {
	w.t.Helper()
	time.Sleep(w.ms(20)) // each look starts a process
	if err := json.Unmarshal([]byte(h.Status().JSON), &st); err != nil {
		w.t.Fatal(err)
	}
	return st
}

// waitBackends waits until each of the hosts has n backends up, over both families.
func (w *world) waitBackends(hosts lab.Hosts, n int) {
	w.t.Helper()
	for _, h := range hosts {
		lab.Eventually(w.t, fmt.Sprintf("%s to find %d backends up", h, n), func() bool {
			up := 0
			for _, p := range w.status(h).Ports {
				for _, b := range p.Backends {
					if b.State == "up" {
						up++
					}
				}
			}
			return up == n
		})
	}
}

// known is how many connections the status of asked shows for a standby, or -1.
func (w *world) known(asked, standby *lab.Host) int {
	if c := w.status(asked).Groups[0].Connections; c != nil {
		for _, copied := range c.Copies {
			if copied.Node == standby.Name {
				return copied.Known
			}
		}
	}
	return -1
}

// waitKnown waits until each standby has a copy of n connections, which is younger than the call.
func (w *world) waitKnown(n int, standbys ...*lab.Host) {
	w.t.Helper()
	began := time.Now()
	for _, h := range standbys {
		lab.Eventually(w.t, fmt.Sprintf("%s to know %d connections", h, n), func() bool {
			waited := time.Since(began)
			c := w.status(h).Groups[0].Connections
			return c != nil && len(c.Copies) == 1 && c.Copies[0].Known == n && c.Copies[0].BehindSeconds < waited.Seconds()
		})
	}
}

// crowds are open connections.
type crowds []*lab.Crowd

// connect opens n connections from each of the machines to each of the addresses.
func (w *world) connect(n int, addrs []netip.Addr, from ...*lab.Host) (all crowds) {
	w.t.Helper()
	for _, h := range from {
		for _, addr := range addrs {
			all = append(all, h.Connect(netip.AddrPortFrom(addr, port), n))
		}
	}
	return all
}

func (cs crowds) ask() {
	for _, c := range cs {
		c.Ask()
	}
}

func (cs crowds) waitEnded() {
	for _, c := range cs {
		c.WaitEnded()
	}
}

func ownAddrs(h *lab.Host) []netip.Addr { return []netip.Addr{h.Addr4(), h.Addr6()} }

// served counts the connections that a host's talker has.
func (w *world) served(h *lab.Host) (n int) {
	w.t.Helper()
	if err := h.Do(func() error {
		return sockets.Each(func(s sockets.Socket) {
			if s.Local.Port() == port {
				n++
			}
		})
	}); err != nil {
		w.t.Fatal(err)
	}
	return n
}

// udpServer answers with its name and the client's address.
type udpServer struct {
	conn *net.UDPConn
	name string
}

func serveUDP(hosts ...*lab.Host) (servers []*udpServer) {
	for _, h := range hosts {
		for _, addr := range ownAddrs(h) {
			s := &udpServer{conn: h.ListenUDP("udp", netip.AddrPortFrom(addr, port).String()), name: h.Name}
			servers = append(servers, s)
			go func() {
				for {
					_, from, err := s.conn.ReadFromUDPAddrPort(make([]byte, 1))
					if err != nil {
						return
					}
					s.answer(from)
				}
			}()
		}
	}
	return servers
}

func (s *udpServer) answer(to netip.AddrPort) {
	_, _ = s.conn.WriteToUDPAddrPort(fmt.Append(nil, s.name, " ", to), to)
}

// udpFlows are flows that must stay with their servers, and keep the address that those see.
type udpFlows struct {
	w       *world
	servers []*udpServer
	first   map[net.Conn]string
}

func (w *world) openUDP(from *lab.Host, addrs []netip.Addr, n int, servers []*udpServer) udpFlows {
	w.t.Helper()
	u := udpFlows{w, servers, map[net.Conn]string{}}
	for _, addr := range addrs {
		for range n {
			conn, err := from.DialContext(w.t.Context(), "udp", netip.AddrPortFrom(addr, port).String())
			if err != nil {
				w.t.Fatal(err)
			}
			w.t.Cleanup(func() { conn.Close() })
			u.first[conn] = u.receive(conn, func() { _, _ = conn.Write([]byte{0}) })
		}
	}
	return u
}

// receive drops what is waiting, and repeats send until an answer comes.
func (u udpFlows) receive(conn net.Conn, send func()) string {
	u.w.t.Helper()
	buffer, n := make([]byte, 100), 0
	read := func(wait time.Duration) (err error) {
		_ = conn.SetReadDeadline(time.Now().Add(wait))
		n, err = conn.Read(buffer)
		return err
	}
	for read(time.Millisecond) == nil {
		continue
	}
	lab.Eventually(u.w.t, fmt.Sprintf("a datagram for %s from %s", conn.LocalAddr(), conn.RemoteAddr()), func() bool {
		send()
		return read(u.w.ms(100)) == nil
	})
	return string(buffer[:n])
}

// wantUnchanged has the servers speak first, and then the clients.
func (u udpFlows) wantUnchanged() {
	u.w.t.Helper()
	for conn, first := range u.first {
		heard := u.receive(conn, func() {
			for _, s := range u.servers {
				if seenAs, ours := strings.CutPrefix(first, s.name+" "); ours {
					s.answer(netip.MustParseAddrPort(seenAs)) // it fails in the other family
				}
			}
		})
		if answer := u.receive(conn, func() { _, _ = conn.Write([]byte{0}) }); heard != first || answer != first {
			u.w.t.Fatalf("a UDP flow began as %q, then heard %q, and was answered with %q", first, heard, answer)
		}
	}
}

package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

func init() {
	register(row{
		name: "balance", order: 80, needs: []string{"haproxy"}, run: balanceRow,
		about: "connection rate, throughput and CPU of a balanced port",
	})
}

const (
	frontPort   = 1999
	backendPort = 8000 // and the next

	askByte, askStream = 'b', 's'
)

// A route is one way from a client to a server. Each has a lab of its own, in
// which the balancer is the router between the two.
type route struct {
	name             string
	client, balancer *lab.Host
	server           netip.Addr
	front            netip.AddrPort
	rate, bulk       []load
}

// load is what one burst of traffic achieved.
type load struct {
	units float64 // connections or GiB
	took  time.Duration
	cpu   time.Duration // of the whole machine, since the kernel forwards in no process
}

func (l load) perSecond() float64 { return l.units / l.took.Seconds() }
func (l load) cpuEach() float64   { return l.cpu.Seconds() / l.units }

func medianOf(loads []load, figure func(load) float64) float64 {
	var all []float64
	for _, l := range loads {
		all = append(all, figure(l))
	}
	slices.Sort(all)
	return (all[(len(all)-1)/2] + all[len(all)/2]) / 2
}

func balanceRow(b *bench) error {
	return lab.Run(func(t lab.T) {
		plain := newRoute(t, "no balancer", func(r *route) { r.front = netip.AddrPortFrom(r.server, backendPort) })
		bare := newRoute(t, "bare DNAT", (*route).addBareRule)
		proxy := newRoute(t, "haproxy", (*route).startHaproxy)
		one := newRoute(t, "1 port", func(r *route) { r.startVipd(1) })
		many := newRoute(t, "1,000 ports", func(r *route) { r.startVipd(1000) })
		routes := []*route{plain, bare, proxy, one, many}

		// Many short turns, so that a slow period of the machine affects all equally.
		turn := pick(b, 500*time.Millisecond, 200*time.Millisecond)
		for round := range pick(b, 15, 2) {
			for i := range routes {
				r := routes[(i+round)%len(routes)]
				r.rate = append(r.rate, r.drive(t, 8, turn, oneConnection))
				r.bulk = append(r.bulk, r.drive(t, 2, turn, oneStream))
			}
		}

		_, engine, _ := strings.Cut(strings.Join(one.balancer.LogLines("forwarding ports"), ""), "engine=")
		for _, m := range []struct {
			measure, format string
			figure          func(*route) float64
			judged          bool
		}{
			{"Connections a second", "%.0f", func(r *route) float64 { return medianOf(r.rate, load.perSecond) }, true},
			{"Throughput", "%.2f GiB/s", func(r *route) float64 { return medianOf(r.bulk, load.perSecond) }, true},
			{"CPU for a connection", "%.0f µs", func(r *route) float64 { return 1e6 * medianOf(r.rate, load.cpuEach) }, false},
			{"CPU for a GiB", "%.0f ms", func(r *route) float64 { return 1e3 * medianOf(r.bulk, load.cpuEach) }, false},
		} {
			show := func(r *route) string { return r.name + " " + fmt.Sprintf(m.format, m.figure(r)) }
			for _, ours := range []*route{one, many} {
				toProxy, toBare := m.figure(ours)/m.figure(proxy), m.figure(ours)/m.figure(bare)
				res := result{
					Measure: m.measure + ", " + ours.name, Rival: show(proxy),
					Vipd: fmt.Sprintf(m.format+" (%.2fx, %.0f%% of bare)", m.figure(ours), toProxy, 100*toBare),
				}
				if m.judged {
					res.Target, res.Pass = "over haproxy, 90% of bare DNAT", toProxy > 1 && toBare >= 0.9
				}
				if ours == one {
					res.Note = fmt.Sprintf("%s, %s; engine %s", show(bare), show(plain), engine)
				}
				b.report(res)
			}
		}
	})
}

func newRoute(t lab.T, name string, setUp func(*route)) *route {
	l := lab.New(t, lab.IPv4)
	behind := l.Segment()
	server := l.Host("server", behind)
	r := &route{name: name, client: l.Client(), balancer: l.Gateway(l.LAN, behind), server: server.Addr()}
	r.front = netip.AddrPortFrom(l.Addr(10), frontPort)
	for port := range 2 {
		go serveLoad(server.Listen("tcp", fmt.Sprintf(":%d", backendPort+port)))
	}
	setUp(r)
	lab.Eventually(t, name+" to serve", func() bool {
		return r.client.Do(func() error {
			_, err := oneConnection(r.front, time.Now())
			return err
		}) == nil
	})
	return r
}

// addBareRule is the least that forwards a port: one DNAT, and no masquerade.
func (r *route) addBareRule() {
	r.balancer.Link(0).AddAddr(netip.PrefixFrom(r.front.Addr(), 32))
	r.balancer.Nftables(func(c *nftables.Conn) {
		table := c.AddTable(&nftables.Table{Name: "bare", Family: nftables.TableFamilyIPv4})
		chain := c.AddChain(&nftables.Chain{
			Table: table, Name: "prerouting", Type: nftables.ChainTypeNAT,
			Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest,
		})
		c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.BigEndian.AppendUint16(nil, frontPort)},
			&expr.Immediate{Register: 1, Data: r.server.AsSlice()},
			&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, backendPort)},
			&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegProtoMin: 2},
		}})
	})
}

func (r *route) startHaproxy() {
	r.balancer.Link(0).AddAddr(netip.PrefixFrom(r.front.Addr(), 32))
	r.balancer.Spawn("haproxy", "-db", "-f", r.balancer.WriteFile("haproxy.cfg", fmt.Sprintf(`global
  maxconn 400
listen bench
  mode tcp
  bind %s
  timeout connect 5s
  timeout client 30s
  timeout server 30s
  balance roundrobin
  server one %s:%d check
  server two %[2]s:%[4]d check
`, r.front, r.server, backendPort, backendPort+1)))
}

// startVipd configures that many ports, of which the measured one is the last.
func (r *route) startVipd(ports int) {
	body := lab.Group("bench", r.front.Addr()) + "    ports:\n"
	for port := frontPort - ports + 1; port <= frontPort; port++ {
		body += fmt.Sprintf("      - {port: %d, backends: [\"%s:%d\", \"%[2]s:%[4]d\"]}\n", port, r.server, backendPort, backendPort+1)
	}
	r.balancer.Configure(lab.Config{Body: body})
	r.balancer.Start()
}

// serveLoad sends a byte, or sends until the client hangs up.
func serveLoad(listener net.Listener) {
	block := make([]byte, 256<<10)
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			var ask [1]byte
			_, err := conn.Read(ask[:])
			for err == nil && ask[0] == askStream {
				_, err = conn.Write(block)
			}
			if err == nil {
				_, _ = conn.Write(ask[:])
			}
		}()
	}
}

func request(to netip.AddrPort, ask byte) (net.Conn, error) {
	const patience = 5 * time.Second
	conn, err := (&net.Dialer{Timeout: patience, KeepAlive: -1}).Dial("tcp", to.String())
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, _ = conn.Write([]byte{ask}) // a failure shows in the read
	return conn, nil
}

// oneConnection lets the server close first, so that TIME_WAIT does not use up
// the client's ports.
func oneConnection(to netip.AddrPort, _ time.Time) (float64, error) {
	conn, err := request(to, askByte)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if n, err := io.ReadFull(conn, make([]byte, 2)); n != 1 || !errors.Is(err, io.ErrUnexpectedEOF) {
		return 0, fmt.Errorf("got %d bytes: %w", n, err)
	}
	return 1, nil
}

func oneStream(to netip.AddrPort, until time.Time) (gib float64, err error) {
	conn, err := request(to, askStream)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	for block := make([]byte, 256<<10); err == nil && time.Now().Before(until); {
		var n int
		n, err = conn.Read(block)
		gib += float64(n) / (1 << 30)
	}
	return gib, err
}

// drive has several workers on the client repeat a job for a while.
func (r *route) drive(t lab.T, workers int, period time.Duration, job func(netip.AddrPort, time.Time) (float64, error)) load {
	var tasks sync.WaitGroup
	var failure atomic.Pointer[error]
	done := make([]float64, workers)
	start, cpu := time.Now(), machineCPU(t)
	for i := range workers {
		tasks.Go(func() {
			err := r.client.Do(func() error {
				for until := start.Add(period); time.Now().Before(until); {
					units, err := job(r.front, until)
					if err != nil {
						return err
					}
					done[i] += units
				}
				return nil
			})
			if err != nil {
				failure.Store(&err)
			}
		})
	}
	tasks.Wait()
	l := load{took: time.Since(start), cpu: machineCPU(t) - cpu}
	if err := failure.Load(); err != nil {
		t.Fatalf("%s: %v", r.name, *err)
	}
	for _, units := range done {
		l.units += units
	}
	return l
}

// machineCPU is the time that all cores have been busy.
func machineCPU(t lab.T) (busy time.Duration) {
	stat, err := os.ReadFile("/proc/stat")
	fields := strings.Fields(firstLine(string(stat)))
	if len(fields) < 8 {
		t.Fatalf("read /proc/stat: %v", err)
	}
	for _, i := range []int{1, 2, 3, 6, 7} { // user, nice, system, irq and softirq
		ticks, _ := strconv.Atoi(fields[i])
		busy += time.Duration(ticks) * 10 * time.Millisecond
	}
	return busy
}

package e2e

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"vipd/internal/config"
	"vipd/internal/flows"
	"vipd/internal/lab"
	"vipd/internal/problem"
)

// traffic is connections of every kind, in both families.
type traffic struct {
	w         *world
	idle      crowds
	talkers   []*lab.Talker
	udp       udpFlows
	downloads []*lab.Download
}

// trafficSize is how many connections and flows openTraffic makes.
const trafficSize = 2 * (12 + 6 + 1)

func (w *world) openTraffic(client *lab.Host, addrs []netip.Addr, talkers []*lab.Talker, udp []*udpServer) traffic {
	tr := traffic{w: w, idle: w.connect(12, addrs, client), talkers: talkers, udp: w.openUDP(client, addrs, 6, udp)}
	for _, addr := range addrs {
		tr.downloads = append(tr.downloads, client.Download(netip.AddrPortFrom(addr, port)))
	}
	tr.flowing()
	return tr
}

func (tr traffic) flowing() {
	for _, d := range tr.downloads {
		d.WaitFlowing()
	}
}

func (tr traffic) clientsSpeakFirst() {
	tr.idle.ask()
	tr.udp.wantUnchanged()
	tr.flowing()
}

func (tr traffic) serversSpeakFirst() {
	lab.Hear(tr.talkers, tr.idle...)
	tr.clientsSpeakFirst()
}

func keptThroughLosses(w *world) {
	hosts, backends, client := w.Hosts("a", "b", "c"), w.Hosts("x", "y"), w.Client()
	a, b, c := hosts[0], hosts[1], hosts[2]
	client.OnlyOutbound()
	talkers, udp := backends.Talk(port), serveUDP(backends...)
	w.configure(hosts, `connections: keep, ports: [{port: 80, backends: [$x, $y]}, {port: 80, protocol: udp, backends: [$x, $y]}]`)
	lab.Hosts{a, b}.Start()
	w.waitHolder(a)
	w.waitBackends(lab.Hosts{a, b}, 4)
	tr := w.openTraffic(client, w.vips, talkers, udp)
	for i, crowd := range tr.idle {
		if got := crowd.SeenAs(w.vips[i]); got != 12 {
			w.t.Errorf("the backends see %d of 12 connections come from %s", got, w.vips[i])
		}
	}

	w.waitKnown(trafficSize, b)
	a.PowerOff()
	w.waitHolder(b)
	tr.serversSpeakFirst()

	c.Start() // late
	w.waitKnown(trafficSize, c)
	b.Cut() // its kernel keeps its entries, which go stale
	w.waitHolder(c)
	tr.clientsSpeakFirst()

	b.Heal()
	w.waitHolder(c)
	w.waitKnown(trafficSize, b)
	c.PowerOff()
	w.waitHolder(b)
	tr.serversSpeakFirst()
}

func keptOnTheGroupsOwnHosts(w *world) {
	hosts, client := w.Hosts("a", "b", "c"), w.Client()
	a, b, c := hosts[0], hosts[1], hosts[2]
	talkers, udp := hosts.Talk(port), serveUDP(hosts...)
	w.start(hosts, "connections: keep, ports: [80, {port: 80, protocol: udp}]")
	w.waitBackends(hosts, 6)
	tr := w.openTraffic(client, w.vips, talkers, udp)

	// The young ones reach the successor only in the list that the holder makes as it hands over.
	tr.idle = append(tr.idle, w.connect(6, w.vips, client)...)
	a.MustVipd("move", "web", "--to", "b")
	w.waitHolder(b)
	tr.serversSpeakFirst()
	b.MustVipd("move", "web", "--to", "a")
	w.waitHolder(a)
	tr.clientsSpeakFirst()
	for _, to := range []*lab.Host{c, a, b, c, b, a} { // each at once
		a.MustVipd("move", "web", "--to", to.Name)
	}
	w.waitHolder(a)
	tr.serversSpeakFirst()

	// A drain takes its host's backend out, which moves UDP flows, and leaves TCP connections alone.
	a.MustVipd("drain")
	w.waitHolder(b)
	lab.Hear(talkers, tr.idle...)
	tr.flowing()
	w.wantNoProblems(hosts...)
}

// keptBehindTheBalancer has the backends on a subnet of their own. One port shows them the clients.
func keptBehindTheBalancer(w *world) {
	inside := w.Segment()
	hosts, client := lab.Hosts{w.Host("a", w.LAN, inside), w.Host("b", w.LAN, inside)}, w.Client()
	a, b, backend := hosts[0], hosts[1], w.Host("x", inside)
	gateways := []netip.Addr{inside.Addr4(10), inside.Addr6(10)}
	talkers := lab.Hosts{backend}.Talk(port)
	const ports = "connections: keep, ports: [{port: 80, backends: [$x]}, {port: 81, masquerade: false, backends: [$x]}]"

	w.start(hosts, ports)
	w.waitProblem(a, problem.BackendNotMovable)
	w.waitBackends(hosts, 4)
	masqueraded := w.connect(3, w.vips, client)

	w.configure(hosts, ports, gateways...)
	for _, h := range hosts {
		h.MustVipd("reload")
	}
	w.WaitPlacement(gateways...)
	w.wantNoProblems(hosts...)
	var open crowds
	for i, vip := range w.vips {
		backend.Link(0).RouteThrough(gateways[i])
		hidden, seen := client.Connect(netip.AddrPortFrom(vip, 80), 3), client.Connect(netip.AddrPortFrom(vip, 81), 3)
		if hidden.SeenAs(gateways[i]) != 3 || seen.SeenAs(ownAddrs(client)[i]) != 3 {
			w.t.Errorf("the backend does not see %s on one port, and the client on the other", gateways[i])
		}
		open = append(open, hidden, seen)
	}
	w.waitKnown(18, b)
	a.PowerOff()
	masqueraded.waitEnded()
	lab.Hear(talkers, open...)
}

func (w *world) waitProblem(h *lab.Host, kind problem.Kind) {
	w.t.Helper()
	lab.Eventually(w.t, h.Name+" to report "+string(kind), func() bool {
		return slices.ContainsFunc(w.status(h).Problems, func(p problem.Problem) bool { return p.Kind == kind })
	})
}

func whatCannotBeKeptIsReset(w *world) {
	hosts, backend, client := w.Hosts("a", "b", "c"), w.Host("x"), w.Client()
	a, b, c := hosts[0], hosts[1], hosts[2]
	hosts.Talk(22)
	lab.Hosts{a, b, backend}.Talk(port)
	w.start(hosts, "connections: keep, ports: [{port: 80, backends: [$a, $b, $x]}, {port: 81, masquerade: false, backends: [$a]}]")
	w.waitBackends(hosts, 8)
	open := func(holder, successor *lab.Host) (lost, kept crowds) {
		for _, vip := range w.vips {
			lost = append(lost, client.Connect(netip.AddrPortFrom(vip, 22), 3)) // it ends on the holder
		}
		return append(lost, w.connect(3, w.vips, holder, successor)...), w.connect(3, w.vips, client)
	}
	lost, kept := open(a, b)
	for i, vip := range w.vips {
		seen := client.Connect(netip.AddrPortFrom(vip, 81), 3)
		if lost = append(lost, seen); seen.SeenAs(ownAddrs(client)[i]) != 3 {
			w.t.Errorf("the holder's own backend does not see the client on a port with no masquerade")
		}
	}
	a.MustVipd("drain")
	lost.waitEnded()
	kept.ask()

	lost, _ = open(b, c)
	known := 6 + 6 + 6 + 6 // the holder's own clients are on no list
	if w.bulk {
		known += 3 // except in IPv6, where they come from its own address
	}
	w.waitKnown(known, c)
	b.PowerOff()
	slices.Concat(lost[:2], lost[4:]).waitEnded()
	for _, crowd := range kept {
		lab.Eventually(w.t, "the clients of the lost host's backend to be reset", func() bool { return crowd.Ended() >= crowd.ServedBy(b) })
		if crowd.Ended() != 1 {
			w.t.Errorf("%d of 3 connections have ended, want only the one to the lost backend", crowd.Ended())
		}
	}
}

// copiesIn counts the entries that a host's kernel has for the group's addresses.
func (w *world) copiesIn(h *lab.Host) (n int) {
	w.t.Helper()
	if err := h.Do(func() error {
		return flows.Each(func(f flows.Flow) {
			if slices.Contains(w.vips, f.Front.Addr()) && f.Server != f.Front {
				n++
			}
		})
	}); err != nil {
		w.t.Fatal(err)
	}
	return n
}

func standbysRepairTheirCopies(w *world) {
	hosts, backend, client := w.Hosts("a", "b"), w.Host("x"), w.Client()
	a, b := hosts[0], hosts[1]
	talkers := lab.Hosts{backend}.Talk(port)
	const ports = "ports: [{port: 80, backends: [$x]}]"
	w.start(hosts, "connections: keep, "+ports)
	w.waitBackends(hosts, 2)
	waitCopies := func(when string, n int) {
		w.t.Helper()
		lab.Eventually(w.t, "the standby's kernel to have the connections "+when, func() bool { return w.copiesIn(b) == n })
	}
	reload := func(keys string) {
		w.configure(hosts, keys)
		b.MustVipd("reload")
	}

	wire := b.Sniff()
	open, brief := w.connect(10, w.vips, client), w.connect(5, w.vips, client)
	waitCopies("at first", 30)
	for _, f := range wire.Frames(func(f lab.Frame) bool { return f.DstPort == lab.GossipPort }) {
		if strings.Contains(string(f.Data), string(client.Addr6().AsSlice())) {
			w.t.Fatalf("the client's address travels in the clear, in %x", f.Data)
		}
	}
	if got := w.status(b).Ports[0].Backends[0].Open; got != 0 {
		w.t.Errorf("the standby counts %d copies as connections that it has forwarded", got)
	}

	brief[0].Close()
	waitCopies("that are still open", 25)
	if err := b.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }); err != nil {
		w.t.Fatal(err)
	}
	waitCopies("after a flush", 25)
	b.Kill()
	brief[1].Close()
	b.Start()
	waitCopies("after a restart", 20)
	reload(ports)
	waitCopies("no more, once they are not to be kept", 0)
	reload("connections: keep, " + ports)
	waitCopies("again", 20)

	a.Restart()
	w.waitKnown(20, b)
	a.PowerOff()
	w.waitHolder(b)
	lab.Hear(talkers, open...)
}

func TestAGatewaysNATIsKept(t *testing.T) {
	w := newWorld(t, config.EngineNftables)
	outside := w.Segment()
	hosts, client := lab.Hosts{w.Host("a", w.LAN, outside), w.Host("b", w.LAN, outside)}, w.Client()
	a, b, server := hosts[0], hosts[1], w.Host("x", outside)
	public := []netip.Addr{outside.Addr4(10), outside.Addr6(10)}
	for i, vip := range w.vips {
		client.Link(0).RouteThrough(vip)
		a.Link(1).TranslateSource(public[i])
		b.Link(1).TranslateSource(public[i])
	}
	w.start(hosts, "connections: keep", public...)
	w.WaitPlacement(public...)
	tr := w.openTraffic(client, ownAddrs(server), lab.Hosts{server}.Talk(port), serveUDP(server))

	a.MustVipd("drain")
	w.waitHolder(b)
	tr.serversSpeakFirst()
	a.MustVipd("resume")
	a.MustVipd("move", "web", "--to", "a")
	w.waitHolder(a)
	tr.clientsSpeakFirst()
	w.waitKnown(trafficSize, b)
	w.wantNoProblems(hosts...)
	a.PowerOff()
	w.waitHolder(b)
	tr.serversSpeakFirst()
}

func TestAGatewayThatMasqueradesIsAProblem(t *testing.T) {
	w := newWorld(t, config.EngineNftables)
	outside := w.Segment()
	hosts, client := lab.Hosts{w.Host("a", w.LAN, outside), w.Host("b", w.LAN, outside)}, w.Client()
	server, uplink := w.Host("x", outside), hosts[0].Link(1)
	server.Talk(port)
	uplink.TranslateSource(uplink.Addr6())
	client.Link(0).RouteThrough(w.vips[1])
	w.start(hosts, "connections: keep")
	w.connect(1, ownAddrs(server)[1:], client)
	w.waitProblem(hosts[0], problem.GatewayMasquerades)
}

// Another program forwards the port, on each host. The container is behind a link of the first host's own.
func TestAForwardedPortIsKeptOnlyIfItsServerOutlastsTheHolder(t *testing.T) {
	w := newWorld(t, config.EngineNftables)
	inside, bridge := w.Segment(), w.Segment()
	a, b, client := w.Host("a", w.LAN, inside, bridge), w.Host("b", w.LAN, inside), w.Client()
	server, container := w.Host("x", inside), w.Host("y", bridge)
	hosts, gateways := lab.Hosts{a, b}, []netip.Addr{inside.Addr4(10), inside.Addr6(10)}
	talkers := lab.Hosts{server, container}.Talk(port)
	for i := range w.vips {
		server.Link(0).RouteThrough(gateways[i])
		container.Link(0).RouteThrough([]netip.Addr{a.Link(2).Addr4(), a.Link(2).Addr6()}[i])
		for _, h := range hosts {
			h.ForwardPort(1080, netip.AddrPortFrom(ownAddrs(server)[i], port))
			h.ForwardPort(2080, netip.AddrPortFrom(ownAddrs(container)[i], port))
		}
	}
	w.start(hosts, "connections: keep", gateways...)
	w.WaitPlacement(gateways...)
	var kept, lost, closed crowds
	for _, vip := range w.vips {
		kept, lost = append(kept, client.Connect(netip.AddrPortFrom(vip, 1080), 3)), append(lost, client.Connect(netip.AddrPortFrom(vip, 2080), 3))
		closed = append(closed, client.Connect(netip.AddrPortFrom(vip, 1080), 5))
	}
	w.waitKnown(22, b)
	for _, c := range closed {
		c.Close()
	}
	a.MustVipd("drain")
	lost.waitEnded()
	lab.Hear(talkers, kept...)
	lab.Eventually(t, "the new holder to have only the open connections", func() bool { return w.copiesIn(b) == 6 })
}

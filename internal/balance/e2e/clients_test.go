package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"vipd/internal/lab"
)

// wantSeen connects to each front, and checks whose address the backend sees.
func (w *world) wantSeen(from *lab.Host, fronts []netip.AddrPort, as *lab.Host) []*session {
	w.t.Helper()
	sessions := w.open(from, fronts, 2)
	for _, s := range sessions {
		if !slices.Contains(as.Addresses(), s.seenAs) {
			w.t.Errorf("from %s to %s: %s saw %s, want an address of %s", from, s.RemoteAddr(), s.server, s.seenAs, as)
		}
	}
	return sessions
}

// serveUDP answers each datagram with its sender's address.
func serveUDP(h *lab.Host, port uint16) {
	conn := h.ListenUDP("udp", fmt.Sprintf(":%d", port))
	go func() {
		for {
			_, from, err := conn.ReadFromUDPAddrPort(make([]byte, 1))
			if err != nil {
				return
			}
			_, _ = conn.WriteToUDPAddrPort(from.Addr().Unmap().AsSlice(), from)
		}
	}()
}

// flows opens one UDP flow to each front.
func (w *world) flows(from *lab.Host, fronts []netip.AddrPort) (all []net.Conn) {
	for _, front := range fronts {
		conn, err := from.DialContext(w.t.Context(), "udp", front.String())
		if err != nil {
			w.t.Fatal(err)
		}
		w.t.Cleanup(func() { conn.Close() })
		all = append(all, conn)
	}
	return all
}

// waitFlowsSeen waits until serveUDP says that each flow comes from a host.
func (w *world) waitFlowsSeen(flows []net.Conn, as *lab.Host) {
	w.t.Helper()
	for _, conn := range flows {
		lab.Eventually(w.t, fmt.Sprintf("the flow from %s to be seen as from %s", conn.LocalAddr(), as), func() bool {
			reply := make([]byte, net.IPv6len)
			_ = conn.SetDeadline(time.Now().Add(w.ms(250)))
			_, _ = conn.Write([]byte{0})
			n, _ := conn.Read(reply)
			seen, _ := netip.AddrFromSlice(reply[:n])
			return slices.Contains(as.Addresses(), seen)
		})
	}
}

func routeThrough(backends lab.Hosts, routers ...netip.Addr) {
	for _, h := range backends {
		for _, router := range routers {
			h.Link(0).RouteThrough(router)
		}
	}
}

// The balancer, its backend and the client's router share a link, so the balancer's
// kernel has reason to send redirects.
func clientKeptOnOneLink(w *world) {
	far := w.Segment()
	lb, x, neighbour, client := w.Host("lb"), w.Host("x"), w.Client(), w.Client(far)
	router := netip.MustParsePrefix("fe80::99/64") // IPv6 redirects only to a link-local address
	w.Gateway(w.LAN, far).Link(0).AddAddr(router)
	routeThrough(lab.Hosts{lb}, router.Addr())
	routeThrough(lab.Hosts{x}, w.vips...)
	serve(x, 80)
	serve(lb, 8080)
	serveUDP(x, 80)
	configure := func(masquerade bool) {
		w.configure(lab.Hosts{lb}, fmt.Sprintf(`nodes: [lb], interface: eth0, addresses: [%s, "%s", "fe80::1"], ports: [
			{port: 80, masquerade: %t, backends: [$x:80], check: {tcp: 80, $CHECK}},
			{port: 80, protocol: udp, masquerade: %[3]t, backends: [$x:80]},
			{port: 81, backends: [$x:80], check: {tcp: 80, $CHECK}},
			{port: 82, masquerade: false, backends: {port: 8080}, check: none}]`, w.vips[0], w.vips[1], masquerade))
	}
	configure(false)
	lb.Start()
	w.holder()
	w.waitUp(lab.Hosts{lb}, 80, 2)
	sniffer := x.Sniff()
	sessions := w.wantSeen(client, w.fronts(80), client)
	w.wantSeen(client, w.fronts(81), lb)
	w.wantSeen(client, w.fronts(82), client)
	for _, near := range []*lab.Host{lb, x, neighbour} {
		w.wantSeen(near, w.fronts(80), lb)
		w.waitFlowsSeen(w.flows(near, w.fronts(80)), lb)
	}
	flows := w.flows(client, w.fronts(80))
	w.waitFlowsSeen(flows, client)
	if len(sniffer.Frames(func(f lab.Frame) bool { return isRedirect(f) && slices.Equal(f.Dst, x.MAC()) })) > 0 {
		w.t.Error("the backend was told to send its replies past the balancer")
	}
	status := lb.Status()
	if len(status.Warnings) > 0 || strings.Count(status.JSON, `"masquerade"`) != 3 || !strings.Contains(lb.MustVipd("status"), "no masquerade") {
		w.t.Errorf("status warns, or does not show the three ports with no masquerade:\n%s", status.JSON)
	}

	for _, seen := range []*lab.Host{lb, client} {
		configure(seen == lb)
		lb.MustVipd("reload")
		w.waitFlowsSeen(flows, seen)
		sessions = append(sessions, w.wantSeen(client, w.fronts(80), seen)...)
		w.stillOpen("after masquerade changed", sessions)
	}
	if lines := lb.LogLines("restored"); len(lines) > 0 {
		w.t.Errorf("a change rewrote the whole table: %v", lines)
	}

	routeThrough(lab.Hosts{x}, lb.Addr4(), lb.Addr6())
	w.configure(lab.Hosts{lb}, `mode: host, nodes: [lb], ports: [{port: 80, masquerade: false, backends: [$x:80], check: none}]`)
	lb.MustVipd("reload")
	w.waitTally(w.tcp, client, own(lb, 80), even(1, x))
	w.wantSeen(client, own(lb, 80), client)
}

func isRedirect(f lab.Frame) bool {
	const ip = 14 // the header's offset
	if len(f.Data) <= ip+40 || !f.From.IsValid() || f.Kind != lab.OtherFrame {
		return false
	}
	if f.From.Is4() {
		return f.Data[ip+9] == 1 && f.Data[ip+20] == 5
	}
	return f.Data[ip+6] == 58 && f.Data[ip+40] == 137
}

// The backend x balances port 80 on its own address, and would pass on to y what
// came with a client's address.
func clientKeptBalancedOnce(w *world) {
	far := w.Segment()
	hosts, y, client := w.Hosts("lb", "x"), w.Host("y"), w.Client(far)
	lb, x := hosts[0], hosts[1]
	w.Gateway(w.LAN, far)
	routeThrough(lab.Hosts{x}, w.vips...)
	serveAll(lab.Hosts{x, y}, 80)
	serve(x, 81)
	for _, h := range hosts {
		c := w.config(hosts, `nodes: [lb], addresses: $VIPS, ports: [
			{port: 80, masquerade: false, backends: {nodes: [x]}, check: none},
			{port: 81, masquerade: false, backends: {nodes: [x]}, check: none}]`)
		c.Body += fmt.Sprintf("  own: {mode: host, nodes: [x], ports: [{port: 80, check: none, backends: %s}]}\n", lab.List(y.Addr4(), y.Addr6()))
		h.Configure(c)
	}
	hosts.Start()
	w.waitTally(w.tcp, client, own(x, 80), even(1, y))
	w.waitTally(w.tcp, client, w.fronts(80), even(3, x))
	w.wantSeen(client, w.fronts(80), lb)
	w.wantSeen(client, w.fronts(81), client)
}

func recipeBackendsSeeTheClient(w *world) {
	inside := w.Segment()
	hosts := lab.Hosts{w.Host("a", w.LAN, inside), w.Host("b", w.LAN, inside)}
	backends, client := lab.Hosts{w.Host("x", inside), w.Host("y", inside)}, w.Client()
	routeThrough(backends, inside.Addr4(10), inside.Addr6(10))
	listeners := serveAll(backends, 80)
	serveAll(hosts, 8080)
	serveUDP(backends[0], 53)
	w.recipe(hosts, "Backends that see the client",
		"198.51.100.10]", fmt.Sprintf(`198.51.100.10, "%s", "%s"]`, w.vips[1], inside.Addr6(10)),
		"ports:\n", fmt.Sprintf("ports:\n      - {port: 53, protocol: udp, masquerade: false, backends: %s}\n", lab.List(backends[0].Addr4(), backends[0].Addr6())),
		"backends:\n", fmt.Sprintf("backends:\n          - %s\n          - %s\n          - {address: '::1', port: 8080, backup: true}\n", backends[0].Addr6(), backends[1].Addr6()))
	hosts.Start()
	first := w.holder()
	w.waitTally(w.tcp, client, w.fronts(80), even(2, backends...))
	w.wantSeen(client, w.fronts(80), client)
	w.wantSeen(backends[0], w.fronts(80), first)
	flows := w.flows(client, w.fronts(53))
	w.waitFlowsSeen(flows, client)

	first.PowerOff()
	second := w.holder()
	w.waitTally(w.tcp, client, w.fronts(80), even(2, backends...))
	w.wantSeen(client, w.fronts(80), client)
	w.waitFlowsSeen(flows, client)
	for _, l := range listeners {
		l.Close()
	}
	w.waitTally(w.tcp, client, w.fronts(80), even(3, second))
	w.wantSeen(client, w.fronts(80), client)
}

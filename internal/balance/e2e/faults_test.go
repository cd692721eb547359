package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/nftables"

	"vipd/internal/config"
	"vipd/internal/lab"
)

func backendDiesAndRecovers(w *world) {
	lb, backends, client := w.Host("lb"), w.Hosts("x", "y"), w.Client()
	listeners := serveAll(backends, 80)
	for _, h := range backends {
		h.ServeEcho(80)
	}
	w.configure(lab.Hosts{lb}, `addresses: $VIPS, ports: [
		{port: 80, backends: [$x:80, $y:80], check: {tcp: 80, $CHECK}},
		{port: 80, protocol: udp, backends: [$x:80, $y:80], check: {tcp: 80, $CHECK}}]`)
	lb.Start()
	w.waitTally(w.tcp, client, w.fronts(80), even(3, backends...))
	var flows []*lab.Stream
	for _, front := range slices.Repeat(w.fronts(80), 2) {
		flows = append(flows, client.StreamTo(front, w.ms(10)))
	}
	allFlowsAt := func(h *lab.Host) {
		for _, flow := range flows {
			flow.WaitServedBy(h)
		}
	}
	x, y := backends[0], backends[1]
	sessions := w.open(client, w.fronts(80), 2)

	// Its UDP port still answers, so only the balancer can make the flows move.
	listeners[x].Close()
	w.waitTally(w.tcp, client, w.fronts(80), even(6, y))
	allFlowsAt(y)

	listeners[y].Close()
	w.waitUp(lab.Hosts{lb}, 80, 0)
	lb.WaitStatus("a warning", func(s lab.Status) bool { return s.Warns("80/tcp", "no live backend") })
	serve(lb, 80) // refusal must not depend on the port being closed here
	for _, front := range w.fronts(80) {
		for _, from := range slices.Repeat(lab.Hosts{client, lb}, 20) {
			if _, err := w.dial(from, front); !errors.Is(err, syscall.ECONNREFUSED) {
				w.t.Fatalf("with no backend, %s to %s got %v", from, front, err)
			}
		}
		// Not the client, whose flows use up its ration of ICMP errors.
		lab.Eventually(w.t, "a UDP client to be refused", func() bool { return udpRefused(x, front) })
	}
	w.stillOpen("with both backends out", sessions)

	serve(x, 80)
	w.waitTally(w.tcp, client, w.fronts(80), even(6, x))
	allFlowsAt(x)
	serve(y, 80)
	w.waitTally(w.tcp, client, w.fronts(80), even(3, x, y))
}

func udpRefused(from *lab.Host, to netip.AddrPort) bool {
	conn, err := from.DialContext(context.Background(), "udp", to.String())
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = conn.Write([]byte{0})
	_, err = conn.Read(make([]byte, 1))
	return errors.Is(err, syscall.ECONNREFUSED)
}

func flowsOlderThanTheRules(w *world) {
	lb, x, client := w.Host("lb"), w.Host("x"), w.Client()
	x.ServeEcho(80)
	lb.ServeEcho(53)
	// The first port has the kernel track and translate flows, as a firewall would.
	const first = `mode: host, ports: [{port: 52, protocol: udp, backends: [$x:80]}`
	w.configure(lab.Hosts{lb}, first+`]`)
	lb.Start()
	w.waitTally(udp, client, own(lb, 52), even(1, x))
	var flows []*lab.Stream
	for _, front := range own(lb, 53) {
		flows = append(flows, client.StreamTo(front, w.ms(10)))
	}
	for _, apply := range []func(){func() { lb.MustVipd("reload") }, lb.Restart} {
		for _, step := range []struct {
			ports string
			want  *lab.Host
		}{{`, {port: 53, protocol: udp, backends: [$x:80]}]`, x}, {`]`, lb}} {
			w.configure(lab.Hosts{lb}, first+step.ports)
			apply()
			for _, flow := range flows {
				flow.WaitServedBy(step.want)
			}
		}
	}

	// Here the kernel first sees a packet from the server, and takes it for the client.
	server, sender, receiver := lb.ListenUDP("udp4", ":55"), client.ListenUDP("udp4", ":5000"), x.ListenUDP("udp4", ":55")
	if _, err := server.WriteToUDPAddrPort([]byte{0}, own(client, 5000)[0]); err != nil {
		w.t.Fatal(err)
	}
	w.configure(lab.Hosts{lb}, first+`, {port: 55, protocol: udp, backends: [$x4]}]`)
	lb.MustVipd("reload")
	lab.Eventually(w.t, "a flow tracked backwards to reach the backend", func() bool {
		_, _ = sender.WriteToUDPAddrPort([]byte{0}, own(lb, 55)[0])
		_ = receiver.SetDeadline(time.Now().Add(w.ms(20)))
		_, err := receiver.Read(make([]byte, 1))
		return err == nil
	})
}

func removedRulesReturn(w *world) {
	lb, backends, client := w.Host("lb"), w.Hosts("x", "y"), w.Client()
	serveAll(backends, 80)
	w.configure(lab.Hosts{lb}, `addresses: $VIPS, ports: [{port: 80, backends: [$x:80, $y:80]}]`)
	lb.Start()
	w.waitTally(w.tcp, client, w.fronts(80), even(2, backends...))

	theirs := &nftables.Table{Name: "theirs", Family: nftables.TableFamilyINet}
	edit := func(change func(*nftables.Conn)) func() { return func() { lb.Nftables(change) } }
	faults := []func(){
		edit(func(c *nftables.Conn) { c.FlushRuleset(); c.AddTable(theirs) }),
		edit(func(c *nftables.Conn) { c.FlushTable(ourTable) }),
		edit(func(c *nftables.Conn) { c.FlushChain(&nftables.Chain{Table: ourTable, Name: "postrouting"}) }),
		edit(func(c *nftables.Conn) { c.FlushSet(&nftables.Set{Table: ourTable, Name: "backends6"}) }),
		edit(func(c *nftables.Conn) { // a stranger under one of our names
			c.DelTable(ourTable)
			_ = c.AddSet(&nftables.Set{Table: c.AddTable(ourTable), Name: "ports4", KeyType: nftables.TypeMark}, nil)
		}),
	}
	const theirService = "-A -t 192.0.2.99:80 -s rr\n"
	if w.engine == config.EngineIPVS {
		for _, args := range []string{"-C", "-D -t $FRONT", "-d -t $FRONT -r $BACKEND", "-e -t $FRONT -r $BACKEND -m -w 0", "-E -t $FRONT -s sh"} {
			args = strings.NewReplacer("$FRONT", w.fronts(80)[0].String(), "$BACKEND", backends[0].Addr4().String()).Replace(args)
			faults = append(faults, func() {
				if w.ipvsadm(lb, args); args == "-C" {
					w.ipvsadm(lb, theirService)
				}
			})
		}
	}
	intact := w.kernelRules(lb)
	for i, fault := range faults {
		fault()
		lab.Within(w.t, min(w.ms(1000), 5*time.Second), fmt.Sprint("the repair of fault ", i), func() bool {
			return strings.Replace(w.kernelRules(lb), theirService, "", 1) == intact
		})
		w.waitTally(w.tcp, client, w.fronts(80), even(2, backends...))
	}
	lb.Stop()
	if !w.hasTable(lb, "theirs") || w.hasTable(lb, "vipd") {
		w.t.Error("after the stop, another's table is gone or ours is not")
	}
	if w.engine == config.EngineIPVS && w.ipvsadm(lb, "-Sn") != theirService {
		w.t.Errorf("after the stop, IPVS has %q, want %q", w.ipvsadm(lb, "-Sn"), theirService)
	}
}

// A host can be in two clusters, with a daemon for each.
func anotherDaemonLeavesRules(w *world) {
	lb, x, client := w.Host("lb"), w.Host("x"), w.Client()
	serve(x, 80)
	w.configure(lab.Hosts{lb}, `addresses: $VIPS, ports: [{port: 80, backends: [$x:80]}]`)
	lb.Start()
	w.waitTally(w.tcp, client, w.fronts(80), even(1, x))
	sessions := w.open(client, w.fronts(80), 1)

	addr, dir := w.LAN.Addr4(9), filepath.Dir(lb.Socket)
	file := lb.WriteFile("other.yaml", fmt.Sprintf("cluster: {name: other, port: 7948, key: %s}\n%s", lab.Key, lab.Group("other", addr)))
	other := lb.Spawn(lab.Binary(w.t), "run", "--config", file, "--socket", filepath.Join(dir, "other.sock"), "--state-dir", w.t.TempDir())
	lab.Eventually(w.t, "the other daemon to hold its address", func() bool { return lb.Holds(addr) })
	other.Signal(syscall.SIGTERM)
	if r := other.Wait(); r.Code != 0 {
		w.t.Fatal(r)
	}
	w.stillOpen("after another daemon came and went", sessions)
	if lines := lb.LogLines("restored"); len(lines) > 0 {
		w.t.Errorf("a daemon with no ports removed the rules: %v", lines)
	}
}

func restartKeepsConnections(w *world) {
	hosts, client := w.Hosts("a", "b", "c"), w.Client()
	serveAll(hosts, 80)
	// The slow check leaves the new process a while without verdicts. It is seldom
	// repeated, because starting 18 programs a second would swamp the guest.
	w.configure(hosts, `addresses: $VIPS, checks: [{tcp: "127.0.0.1:80"}], ports: [
		{port: 80, check: {exec: [sleep, "0.5"], timeout: 10s, interval: 20s}}, {port: 81, backends: {port: 80}, persistence: 60}]`)
	hosts.Start()
	holder := w.holder()
	w.waitUp(hosts, 80, 6)
	w.waitUp(hosts, 81, 6)
	sessions := w.open(client, w.fronts(80), 3)
	w.open(holder, w.fronts(81)[:1], 1) // so that the client's is not the first backend
	sticky := w.tcp(client, w.fronts(81)[0])

	stop, result := make(chan struct{}), make(chan tally)
	go func() {
		got := tally{}
		for {
			select {
			case <-stop:
				result <- got
				return
			case <-time.After(w.ms(5)):
				got[w.tcp(client, w.fronts(80)[0])]++
			}
		}
	}()
	for _, restarted := range []lab.Hosts{{holder}, hosts} {
		restarted.Restart()
		w.stillOpen("after a restart", sessions)
		w.waitUp(hosts, 80, 6)
	}
	close(stop)
	got := <-result
	if least := got.sum()/3 - 4; got[""] > 0 || got["a"] < least || got["b"] < least || got["c"] < least {
		w.t.Errorf("answers across the restarts: %v", got)
	}
	w.stillOpen("after the restarts", sessions)
	w.wantTally(w.tcp, client, w.fronts(81)[:1], tally{sticky: 5})
}

func backendsFollowGossip(w *world) {
	hosts, client := w.Hosts("lb", "x", "y", "z"), w.Client()
	lb, x, y, z := hosts[0], hosts[1], hosts[2], hosts[3]
	serveAll(hosts, 8080)
	for _, h := range hosts {
		c := w.config(hosts[:3], `nodes: [lb], addresses: $VIPS, ports: [{port: 80, backends: {role: server, port: 8080}}]`)
		if h != lb {
			c.Role = "server"
		}
		h.Configure(c)
	}
	hosts[:3].Start()
	w.waitTally(w.tcp, client, w.fronts(80), even(3, x, y))
	z.Start()
	w.waitTally(w.tcp, client, w.fronts(80), even(3, x, y, z))
	sessions := w.open(client, w.fronts(80), 3)
	if w.hasTable(x, "vipd") || len(w.backends(x, "tcp", 80)) != 6 {
		w.t.Error("a backend that does not balance should have no table, and still list the backends")
	}

	x.MustVipd("drain")
	w.waitTally(w.tcp, client, w.fronts(80), even(3, y, z))
	y.Stop()
	w.waitTally(w.tcp, client, w.fronts(80), even(6, z))
	w.stillOpen("after a drain and a leave", sessions)
	x.MustVipd("resume")
	w.waitTally(w.tcp, client, w.fronts(80), even(3, x, z))
}

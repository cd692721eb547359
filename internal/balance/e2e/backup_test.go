package e2e

import (
	"slices"
	"strings"

	"vipd/internal/lab"
)

func usesBackup(s lab.Status) bool { return strings.Contains(s.JSON, `"backup-in-use"`) }

func backupStandsIn(w *world) {
	lb, x, spare, client := w.Host("lb"), w.Host("x"), w.Host("spare"), w.Client()
	listeners := serveAll(lab.Hosts{x, spare}, 80)
	x.ServeEcho(80)
	spare.ServeEcho(80)
	const backends = `check: {tcp: 80, $CHECK}, backends: [$x:80, {address: $spare4, port: 80, backup: true}, {address: $spare6, port: 80, backup: true}]`
	w.configure(lab.Hosts{lb}, `addresses: $VIPS, ports: [{port: 80, `+backends+`}, {port: 80, protocol: udp, `+backends+`},
		{port: 81, persistence: 60, `+backends+`}, {port: 82, scheduler: sh, `+backends+`}]`)
	lb.Start()
	w.holder()
	w.waitUp(lab.Hosts{lb}, 80, 4)
	fronts := slices.Concat(w.fronts(80), w.fronts(81), w.fronts(82))
	w.wantTally(w.tcp, client, fronts, even(3, x))
	var flows []*lab.Stream
	for _, front := range w.fronts(80) {
		flows = append(flows, client.StreamTo(front, w.ms(10)))
	}
	servedBy := func(h *lab.Host, detail string) {
		w.t.Helper()
		w.waitTally(w.tcp, client, fronts, even(3, h))
		for _, flow := range flows {
			flow.WaitServedBy(h)
		}
		lb.WaitStatus("the problem to match", func(s lab.Status) bool { return usesBackup(s) == (h == spare) })
		for _, b := range w.backends(lb, "tcp", 80) {
			if isSpare := slices.Contains(own(spare, 80), b.Address); b.Backup != isSpare || isSpare && b.Detail != detail {
				w.t.Errorf("while %s serves, status has %+v", h, b)
			}
		}
		if text := lb.MustVipd("status"); !strings.Contains(text, "up (backup): "+detail) {
			w.t.Errorf("while %s serves, status is:\n%s", h, text)
		}
	}
	servedBy(x, "not in use")

	listeners[x].Close()
	servedBy(spare, "in use")
	sessions := w.open(client, fronts, 1)
	lb.Restart()
	w.wantTally(w.tcp, client, fronts, even(1, spare))

	serve(x, 80)
	servedBy(x, "not in use")
	w.stillOpen("after the backup went out", sessions)
}

// The balancer has no IPv6 address of its own, so there the virtual address stands for it.
func backupOnLoopback(w *world) {
	lb, x, client := w.Host("lb"), w.Host("x"), w.Client()
	lb.Link(0).RemoveAddr(lb.Addr6())
	backup := serve(lb, 80)
	serve(lb, 8080)
	lb.ServeEcho(8080)
	lb.ServeEcho(80)
	x.ServeEcho(80)
	port := func(number, backupPort string) string {
		return `{port: ` + number + `, check: {tcp: ` + backupPort + `, $CHECK}, backends: [$x:80,
			{address: "127.0.0.1:` + backupPort + `", backup: true}, {address: "[::1]:` + backupPort + `", backup: true}]}`
	}
	c := w.config(nil, `interface: eth0, addresses: [`+w.vips[0].String()+`, "`+w.vips[1].String()+`/64"], ports: [`+
		port("80", "80")+`, `+port("81", "8080")+`, `+port("80, protocol: udp", "80")+`, `+port("81, protocol: udp", "8080")+`]`)
	lb.Configure(c)
	lb.Start()
	for _, from := range []*lab.Host{client, lb} {
		w.waitTally(w.tcp, from, slices.Concat(w.fronts(80), w.fronts(81)), even(2, lb))
		w.waitTally(udp, from, w.fronts(81), even(2, lb))
	}
	w.wantSeen(client, w.fronts(81), client)
	if got := lb.ReadSysctl("net.ipv4.conf.all.route_localnet") + lb.ReadSysctl("net.ipv4.conf.eth0.route_localnet"); got != "00" {
		w.t.Errorf("route_localnet is %s", got)
	}
	flows := []*lab.Stream{client.StreamTo(w.fronts(80)[0], w.ms(10)), client.StreamTo(w.fronts(80)[1], w.ms(10))}
	backend := serve(x, 80)
	w.waitTally(w.tcp, client, w.fronts(80), even(2, x))
	for _, flow := range flows {
		flow.WaitServedBy(x)
		flow.Stop()
	}

	// In mode host the backup's address and port are the balanced ones.
	c = w.config(nil, `mode: host, ports: [`+port("80", "80")+`]`)
	c.Cluster = "bind: " + lb.Addr4().String()
	lb.Configure(c)
	lb.Restart()
	front := own(lb, 80)[:1]
	for _, from := range []*lab.Host{client, x} {
		w.waitTally(w.tcp, from, front, even(2, x))
	}
	backend.Close()
	for _, from := range []*lab.Host{client, lb} {
		w.waitTally(w.tcp, from, front, even(2, lb))
	}
	backup.Close()
	lb.WaitStatus("the backup's check to fail", func(s lab.Status) bool { return s.Warns("80/tcp", "no live backend") && !usesBackup(s) })
}

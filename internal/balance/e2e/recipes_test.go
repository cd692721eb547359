package e2e

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"vipd/internal/config"
	"vipd/internal/lab"
)

// recipe gives the hosts the YAML under a heading of the manual, with pairs of
// old and new text replaced.
func (w *world) recipe(hosts lab.Hosts, heading string, edits ...string) {
	w.t.Helper()
	page, err := os.ReadFile("testdata/balancing.md")
	if err != nil {
		w.t.Fatal(err)
	}
	_, text, found := strings.Cut(string(page), "### "+heading+"\n")
	_, text, _ = strings.Cut(text, "```yaml\n")
	text, _, _ = strings.Cut(text, "```")
	if !found {
		w.t.Fatalf("the manual has no recipe %q", heading)
	}
	key := fmt.Sprintf("%s\n  failover: %v", lab.Key, w.ms(300))
	text = strings.NewReplacer(append(edits, "<output of vipd keygen>", key)...).Replace(text)
	if w.engine == config.EngineNftables { // on a kernel with IPVS too
		text += "balancer: {engine: nftables}\n"
	}
	if w.slow > 1 { // the guest can need more than the default second for a check
		text = regexp.MustCompile(`(?m)^      - port: .*$`).ReplaceAllString(text, "$0\n        check: {interval: 2s, timeout: 10s}")
		text = regexp.MustCompile(`(?m)^      - (tcp|http): .*$`).ReplaceAllString(text, "$0\n        interval: 2s\n        timeout: 10s")
	}
	for _, h := range hosts {
		h.WriteConfig(text)
	}
}

// twoSubnets returns four syslog receivers, and a client on each subnet.
func (w *world) twoSubnets() (hosts, clients lab.Hosts) {
	far := w.Segment()
	hosts = lab.Hosts{w.Host("a"), w.Host("b"), w.Host("c", far), w.Host("d", far)}
	clients = lab.Hosts{w.Client(), w.Client(far)}
	w.Gateway(w.LAN, far)
	return hosts, clients
}

func recipeNoSpareAddress(w *world) {
	hosts, clients := w.twoSubnets()
	listeners := serveAll(hosts, 31378)
	w.recipe(hosts, "No spare address")
	hosts.Start()
	w.waitUp(hosts, 6514, 8)
	for _, h := range hosts {
		for _, client := range clients {
			w.wantTally(w.tcp, client, own(h, 6514), even(2, hosts...))
		}
	}
	listeners[hosts[2]].Close()
	for _, h := range hosts {
		w.waitTally(w.tcp, clients[0], own(h, 6514), even(2, hosts.Without(hosts[2])...))
	}
}

func recipeOneBalancer(w *world) {
	hosts, clients := w.twoSubnets()
	serveAll(hosts, 31378)
	w.recipe(hosts, "No spare address", "mode: host", "mode: host\n    nodes: [a]", "{port: 31378}", `{nodes: ["*"], port: 31378}`)
	hosts.Start()
	w.waitTally(w.tcp, clients[1], own(hosts[0], 6514), even(2, hosts...))
	for _, h := range hosts[1:] {
		w.wantTally(w.tcp, clients[1], own(h, 6514), tally{"": 1})
	}
}

// resolve returns the sorted answers of an authoritative server, or nil.
func resolve(client, server *lab.Host, network, name string) (addrs []netip.Addr) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	for i, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		conn, err := client.DialContext(ctx, network, own(server, 53)[i].String())
		if err != nil {
			return nil
		}
		reply, _, err := new(dns.Client).ExchangeWithConnContext(ctx, new(dns.Msg).SetQuestion(name, kind), &dns.Conn{Conn: conn})
		conn.Close()
		if err != nil || !reply.Authoritative || reply.RecursionAvailable {
			return nil
		}
		for _, rr := range reply.Answer {
			addrs = append(addrs, netip.MustParseAddr(dns.Field(rr, 1)))
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs
}

func (w *world) waitResolved(client *lab.Host, servers lab.Hosts, name string, want []netip.Addr) {
	w.t.Helper()
	slices.SortFunc(want, netip.Addr.Compare)
	for _, server := range servers {
		for _, network := range []string{"udp", "tcp"} {
			lab.Eventually(w.t, fmt.Sprintf("%s to answer %s with %v over %s", server, name, want, network), func() bool {
				return slices.Equal(resolve(client, server, network, name), want)
			})
		}
	}
}

func recipeClientsFindLiveHosts(w *world) {
	hosts, clients := w.twoSubnets()
	listeners := serveAll(hosts, 31378)
	w.recipe(hosts, "Clients find the live hosts", "groups:\n", "groups:\n  vip: {addresses: "+lab.List(w.vips...)+"}\n")
	hosts.Start()
	expect := func(servers, live lab.Hosts) {
		w.t.Helper()
		var want []netip.Addr
		for _, h := range live {
			want = append(want, h.Addr4(), h.Addr6())
		}
		w.waitResolved(clients[0], servers, "syslog.vip.example.com.", want)
		for _, addr := range want {
			w.waitTally(w.tcp, clients[1], []netip.AddrPort{netip.AddrPortFrom(addr, 6514)}, even(2, live...))
		}
	}
	expect(hosts, hosts)
	w.waitResolved(clients[1], hosts, "vip.vip.example.com.", w.vips)
	listeners[hosts[0]].Close()
	hosts[3].PowerOff()
	expect(hosts[:3], hosts[1:3])
	serve(hosts[0], 31378)
	expect(hosts[:3], hosts[:3])
}

// Resolvers cache "no address" for the whole TTL, which far outlasts a restart
// or a failover.
func nameOutlastsRestartAndMove(w *world) {
	hosts, client := w.Hosts("a", "b", "c"), w.Client()
	server := hosts[2]
	for _, h := range hosts {
		c := w.config(hosts, `nodes: [a, b], addresses: $VIPS`)
		c.Body += "  own: {mode: host, checks: [{exec: sleep 0.2, timeout: 10s}]}\ndns: {listen: 53, zone: example}\n"
		h.Configure(c)
	}
	hosts.Start()
	settled := func(live lab.Hosts) {
		w.t.Helper()
		var want []netip.Addr
		for _, h := range live {
			want = append(want, h.Addr4(), h.Addr6())
		}
		w.holder()
		w.waitResolved(client, lab.Hosts{server}, "web.example.", w.vips)
		w.waitResolved(client, lab.Hosts{server}, "own.example.", want)
	}
	settled(hosts)

	ctx, stop := context.WithCancel(w.t.Context())
	var asking sync.WaitGroup
	defer asking.Wait()
	defer stop()
	for _, name := range []string{"web.example.", "own.example."} {
		conn, err := client.DialContext(ctx, "udp", own(server, 53)[0].String())
		if err != nil {
			w.t.Fatal(err)
		}
		asking.Go(func() {
			defer conn.Close()
			for ; ctx.Err() == nil; time.Sleep(w.ms(5)) {
				reply, _, err := (&dns.Client{Timeout: w.ms(50)}).ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: conn})
				if err == nil && reply.Rcode != dns.RcodeServerFailure && len(reply.Answer) == 0 {
					w.t.Errorf("%s was said to have no address", name)
					return
				}
			}
		})
	}
	for _, restarted := range []lab.Hosts{{server}, hosts} {
		restarted.Restart()
		settled(hosts)
	}
	lost := w.holder()
	lost.PowerOff()
	settled(hosts.Without(lost))
	stop()
	asking.Wait()

	// With nobody left to hold them, the addresses do go, as does a drained host.
	hosts[:2].Without(lost)[0].MustVipd("drain", "--force")
	w.waitResolved(client, lab.Hosts{server}, "own.example.", []netip.Addr{server.Addr4(), server.Addr6()})
	w.waitResolved(client, lab.Hosts{server}, "web.example.", nil)
}

func recipeControlPlane(w *world) {
	masters, worker := w.Hosts("m1", "m2", "m3"), w.Host("w1")
	unready := map[*lab.Host]*atomic.Bool{}
	var caFile string
	for _, h := range masters {
		unready[h] = new(atomic.Bool)
		api := httptest.NewUnstartedServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/readyz" && unready[h].Load() {
				rw.WriteHeader(http.StatusInternalServerError)
			}
			fmt.Fprint(rw, h.Name)
		}))
		api.Listener.Close()
		api.Listener, api.Config.ErrorLog = h.Listen("tcp", ":6443"), log.New(io.Discard, "", 0)
		api.StartTLS()
		w.t.Cleanup(api.Close)
		caFile = h.WriteFile("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})))
		h.WriteFile("vipd.d/node.yaml", "node: {role: master}\n")
	}
	ask := func(from *lab.Host, to netip.AddrPort) string {
		client := http.Client{Timeout: w.ms(1000), Transport: &http.Transport{
			DialContext: from.DialContext, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		}}
		resp, err := client.Get("https://" + to.String())
		if err != nil {
			return ""
		}
		defer resp.Body.Close()
		name, _ := io.ReadAll(resp.Body)
		return string(name)
	}
	all := append(slices.Clone(masters), worker)
	w.vips = w.vips[:1]
	front := []netip.AddrPort{netip.AddrPortFrom(w.vips[0], 6443)}
	w.recipe(all, "A balanced control plane", "/etc/kubernetes/pki/ca.crt", caFile)
	all.Start()
	for _, from := range all {
		w.waitTally(ask, from, front, even(2, masters...))
	}

	sick := masters.Without(w.holder())[0]
	unready[sick].Store(true)
	w.waitTally(ask, worker, front, even(3, masters.Without(sick)...))
	unready[sick].Store(false)
	lost := w.holder()
	lost.PowerOff()
	for _, from := range all.Without(lost) {
		w.waitTally(ask, from, front, even(3, masters.Without(lost)...))
	}
}

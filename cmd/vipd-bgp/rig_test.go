//go:build bgp

package main

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"vipd/internal/bgp"
	"vipd/internal/control"
	"vipd/internal/lab"
)

// asSpeaker makes the test binary be vipd-bgp, which spares linking gobgp twice.
const asSpeaker = "VIPD_TEST_AS_SPEAKER"

func TestMain(m *testing.M) {
	if os.Getenv(asSpeaker) != "" {
		main()
	}
	_ = flag.Set("test.parallel", "12") // these tests mostly wait
	lab.Main(m)
}

const routeLink = "vipd-route7947"

var (
	vip4, vip6 = lab.Routed4(10), lab.Routed6(10)
	vips       = []netip.Addr{vip4, vip6}
)

// rig is a host in a rack, its router, and a client beyond that. The test plays the
// daemon: it writes the routes, and hears the reports.
type rig struct {
	*lab.Racks
	t       *testing.T
	lab     *lab.Lab
	host    *lab.Host
	speaker *lab.Process

	mu      sync.Mutex
	reports []bgp.Report
	loaded  uint64
}

// The addresses in the rack.
const (
	host4, router4 = "10.0.1.11", "10.0.1.1"
	host6, router6 = "2001:db8:1::b", "2001:db8:1::1"
)

func newRig(t *testing.T) *rig {
	t.Parallel()
	l := lab.New(t, lab.Dual)
	r := &rig{t: t, lab: l, Racks: l.Racks("a"), loaded: 1}
	r.host = r.Hosts[0]
	r.host.Env = append(r.host.Env, asSpeaker+"=1")
	r.makeLink()
	return r
}

func (r *rig) makeLink() {
	r.ip(r.host, "link add "+routeLink+" type bridge", "link set "+routeLink+" addrgenmode none arp off", "link set "+routeLink+" up")
}

// ip runs commands of ip.
func (r *rig) ip(h *lab.Host, commands ...string) {
	r.t.Helper()
	if result := h.Run("ip", "-batch", h.WriteFile("batch", strings.Join(commands, "\n")+"\n")); result.Code != 0 {
		r.t.Fatalf("ip on %s: %v", h, result)
	}
}

func addAddress(addr netip.Addr) string {
	return fmt.Sprintf("address add %s dev %s metric 1007947 noprefixroute", addr, routeLink)
}

func route(verb string, addr netip.Addr, metric int) string {
	return fmt.Sprintf("route %s %s dev %s table 198 metric %d", verb, addr, routeLink, metric)
}

// hold does what the daemon does when it takes addresses.
func (r *rig) hold(metric int, addrs ...netip.Addr) {
	r.t.Helper()
	var commands []string
	for _, addr := range addrs {
		commands = append(commands, addAddress(addr), route("add", addr, metric))
	}
	r.ip(r.host, commands...)
}

func (r *rig) release(addrs ...netip.Addr) {
	r.t.Helper()
	var commands []string
	for _, addr := range addrs {
		commands = append(commands, fmt.Sprintf("route del %s table 198", addr), fmt.Sprintf("address del %s/%d dev %s", addr, addr.BitLen(), routeLink))
	}
	r.ip(r.host, commands...)
}

// configure writes a file with these keys in bgp, and any others for the group.
func (r *rig) configure(bgpKeys string, groupKeys ...string) {
	r.host.WriteConfig(fmt.Sprintf("cluster: {key: %s, peers: [%s]}\nbgp: {%s}\ngroups:\n  web: {%s}\n", lab.Key, host4, bgpKeys,
		strings.Join(append(groupKeys, "routed: true", "addresses: "+lab.List(vips...)), ", ")))
}

// peers are the keys for a host in AS 65001. A peer is in AS 65000, unless it says otherwise.
func peers(entries ...string) string {
	for i, entry := range entries {
		if !strings.Contains(entry, "asn:") {
			entries[i] += ", asn: 65000"
		}
	}
	return "asn: 65001, peers: [{" + strings.Join(entries, "}, {") + "}]"
}

// listen opens the daemon's socket.
func (r *rig) listen() {
	r.t.Helper()
	server, err := control.Listen(r.host.Socket)
	if err != nil {
		r.t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		_ = server.Serve(r.t.Context(), func(_ context.Context, request control.Request, _ func(control.Update)) (any, error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.reports = append(r.reports, *request.BGP)
			return bgp.Reply{Loaded: r.loaded}, nil
		})
	})
	r.t.Cleanup(func() {
		serving.Wait()
		server.Close()
	})
}

// launch starts vipd-bgp with the one capability that its unit allows.
func (r *rig) launch() {
	r.t.Helper()
	self, err := os.Executable()
	if err != nil {
		r.t.Fatal(err)
	}
	r.speaker = r.host.Spawn("setpriv", "--bounding-set=-all,+net_raw", self, "--config", r.host.ConfigPath, "--socket", r.host.Socket)
}

func (r *rig) start(bgpKeys string, groupKeys ...string) {
	r.t.Helper()
	r.configure(bgpKeys, groupKeys...)
	r.listen()
	r.launch()
}

func (r *rig) end(signal syscall.Signal) {
	r.t.Helper()
	r.speaker.Signal(signal)
	if result := r.speaker.Wait(); result.Code != 0 && signal != syscall.SIGKILL {
		r.t.Fatalf("after %v: %v", signal, result)
	}
}

func (r *rig) heard() []bgp.Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.reports)
}

// waitReport waits for a report that comes from now on.
func (r *rig) waitReport(what string, ok func(bgp.Report) bool) (report bgp.Report) {
	r.t.Helper()
	defer func() {
		if r.t.Failed() {
			r.t.Logf("the last report: %+v", report)
		}
	}()
	before := len(r.heard())
	lab.Eventually(r.t, "a report of "+what, func() bool {
		all := r.heard()
		if len(all) == before {
			return false
		}
		report = all[len(all)-1]
		return ok(report)
	})
	return report
}

// waitAll waits until there are that many sessions, and ok accepts each.
func (r *rig) waitAll(n int, what string, ok func(bgp.Session) bool) []bgp.Session {
	r.t.Helper()
	return r.waitReport(fmt.Sprint(n, " sessions: ", what), func(report bgp.Report) bool {
		return len(report.Sessions) == n && !slices.ContainsFunc(report.Sessions, func(s bgp.Session) bool { return !ok(s) })
	}).Sessions
}

func (r *rig) waitUp(n int) []bgp.Session {
	r.t.Helper()
	return r.waitAll(n, "up", func(s bgp.Session) bool { return s.Up })
}

func (r *rig) waitFault(n int, fault bgp.Fault, detail string) {
	r.t.Helper()
	r.waitAll(n, fmt.Sprint(fault, ", ", detail), func(s bgp.Session) bool {
		return !s.Up && s.Fault == fault && strings.Contains(s.Detail, detail) && len(s.Advertised) == 0
	})
}

func (r *rig) waitTrouble(text string) bgp.Report {
	r.t.Helper()
	return r.waitReport(text, func(report bgp.Report) bool { return strings.Contains(strings.Join(report.Troubles, "\n"), text) })
}

// waitRouted waits until the router's kernel has routes to exactly these addresses.
func (r *rig) waitRouted(addrs ...netip.Addr) {
	r.t.Helper()
	lab.Eventually(r.t, fmt.Sprintf("routes to %d addresses, such as %v", len(addrs), addrs[:min(3, len(addrs))]), func() bool {
		hops := r.AllNextHops()
		return len(hops) == len(addrs) && !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return hops[a] == nil })
	})
}

// waitShown waits until a router's answer to a command has all the texts.
func (r *rig) waitShown(router *lab.Routing, command string, texts ...string) {
	r.t.Helper()
	var shown string
	defer func() {
		if r.t.Failed() {
			r.t.Log(shown)
		}
	}()
	lab.Eventually(r.t, fmt.Sprintf("%q to show %q", command, texts), func() bool {
		shown = router.Command(command)
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(shown, text) })
	})
}

// The channels of a BIRD that only listens.
const (
	takes4 = "ipv4 { import all; export none; };"
	takes6 = "ipv6 { import all; export none; };"
)

func birdFile(id string, protocols ...string) string {
	return "router id " + id + `;
		log stderr all;
		protocol device {}
		protocol kernel { ipv4 { export where source = RTS_BGP; }; }
		protocol kernel { ipv6 { export where source = RTS_BGP; }; }
		template bgp host { local as 65000; passive; error wait time 1, 2; }
	` + strings.Join(protocols, "\n")
}

func (r *rig) bird(protocols ...string) *lab.Routing {
	r.t.Helper()
	return r.Router.StartRouting(lab.BIRD, birdFile(router4, protocols...))
}

// birdSessions has the sessions v4 and v6 with the host, each with more options.
func birdSessions(asn int, options string) string {
	return fmt.Sprintf("protocol bgp v4 from host { neighbor %s as %d; %s %s }\nprotocol bgp v6 from host { neighbor %s as %[2]d; %[3]s %[6]s }",
		host4, asn, options, takes4, host6, takes6)
}

// frr starts an FRR with a peer group, hosts, that the lines fill.
func (r *rig) frr(lines ...string) *lab.Routing {
	r.t.Helper()
	return r.Router.StartRouting(lab.FRR, `router bgp 65000
 bgp router-id `+router4+`
 no bgp ebgp-requires-policy
 neighbor hosts peer-group
 neighbor hosts remote-as 65001
 `+strings.Join(lines, "\n ")+`
 address-family ipv6 unicast
  neighbor hosts activate
 exit-address-family
`)
}

// router starts either suite with a session in each family.
func (r *rig) router(suite lab.Suite, bfd bool) *lab.Routing {
	r.t.Helper()
	frrLines := []string{"neighbor " + host4 + " peer-group hosts", "neighbor " + host6 + " peer-group hosts"}
	switch {
	case suite == lab.BIRD && bfd:
		return r.bird(`protocol bfd { interface "*" { interval 100 ms; multiplier 10; }; }`, birdSessions(65001, "bfd on;"))
	case suite == lab.BIRD:
		return r.bird(birdSessions(65001, ""))
	case bfd:
		frrLines = append(frrLines, "neighbor hosts bfd")
	}
	return r.frr(frrLines...)
}

func eachSuite(t *testing.T, story func(*testing.T, *rig, lab.Suite)) {
	t.Parallel()
	for _, suite := range []lab.Suite{lab.BIRD, lab.FRR} {
		t.Run(string(suite), func(t *testing.T) { story(t, newRig(t), suite) })
	}
}

// lossless fails the test if a client loses a packet to the addresses while do runs.
func (r *rig) lossless(do func()) {
	r.t.Helper()
	streams := []*lab.Stream{r.Client.Stream(vip4), r.Client.Stream(vip6)}
	do()
	for _, stream := range streams {
		stream.WaitServedBy(r.host)
		if traffic := stream.Stop(); traffic.Lost > 0 {
			r.t.Errorf("packets were lost: %v", traffic)
		}
	}
}

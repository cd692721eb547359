package routed

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	// streamEvery lets a dozen labs share two cores. A route that comes late, or goes early, costs many times as long.
	streamEvery = 5 * time.Millisecond
	// handover is a little longer than a host keeps an address after another has taken it.
	handover = 2500 * time.Millisecond
)

// site is three racks that serve one group, with an address in each family.
type site struct {
	*lab.Racks
	t       *testing.T
	lab     *lab.Lab
	addrs   []netip.Addr
	anycast bool
	// checkPort is the one that the group's check connects to.
	checkPort int

	services map[*lab.Host]net.Listener
	out      lab.Hosts // those that must not serve
	servers  lab.Hosts // as of the last settle
	streams  []*lab.Stream
}

// newSite gives every host the file, which is a recipe or made from one. It starts no daemon.
func newSite(t *testing.T, file string) *site {
	l := lab.New(t, lab.Dual)
	s := &site{
		Racks: l.Racks("a", "b", "c"), t: t, lab: l, addrs: l.Routed(10), checkPort: 6443,
		anycast: strings.Contains(file, "mode: anycast"), services: map[*lab.Host]net.Listener{},
	}
	if strings.Contains(file, "  web:\n") {
		s.addrs, s.checkPort = l.Routed(80), 8080
	}
	for _, h := range s.Hosts {
		h.WriteConfig(file)
		s.startService(h)
	}
	return s
}

// edit replaces a piece of a file, which must be there.
func edit(t *testing.T, file, old, with string) string {
	t.Helper()
	if !strings.Contains(file, old) {
		t.Fatalf("the recipe lacks %q:\n%s", old, file)
	}
	return strings.Replace(file, old, with, 1)
}

// withGroupKeys adds lines to the recipe's group.
func withGroupKeys(t *testing.T, file string, keys ...string) string {
	t.Helper()
	const routed = "    routed: true\n"
	return edit(t, file, routed, routed+"    "+strings.Join(keys, "\n    ")+"\n")
}

func (s *site) startService(h *lab.Host) {
	listener := h.Listen("tcp", fmt.Sprint("127.0.0.1:", s.checkPort))
	s.services[h] = listener
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
}

func (s *site) stopService(h *lab.Host) {
	s.lab.Notef("%s: stop the service", h)
	_ = s.services[h].Close()
}

// step names what follows, in the log and in the timeline.
func (s *site) step(format string, args ...any) {
	s.t.Helper()
	s.t.Logf("%s "+format, append([]any{time.Now().Format("15:04:05.000")}, args...)...)
	s.lab.Notef("=== "+format, args...)
}

// settle waits until the router sends both addresses to the same hosts, which have them: to
// one of those that are not out or, in anycast, to them all.
func (s *site) settle() {
	s.t.Helper()
	fit := s.Hosts.Without(s.out...)
	var hops map[netip.Addr]lab.Hosts
	settled := func() bool {
		hops = s.AllNextHops()
		s.servers = hops[s.addrs[0]]
		right := len(s.servers) == 1 && slices.Contains(fit, s.servers[0])
		if s.anycast {
			right = slices.Equal(s.servers, fit)
		}
		return right && !slices.ContainsFunc(s.addrs, func(addr netip.Addr) bool {
			return !slices.Equal(hops[addr], s.servers) || !slices.Equal(s.lab.Holders(addr).Without(s.out...), s.servers)
		})
	}
	defer func() {
		if s.t.Failed() {
			s.t.Logf("the router has %v; the holders are %v and %v", hops, s.lab.Holders(s.addrs[0]), s.lab.Holders(s.addrs[1]))
		}
	}()
	lab.Eventually(s.t, fmt.Sprintf("the router and the kernels to agree on servers among %v", fit), settled)
}

// flow replaces the client's streams with one to each server in each family. That the router's
// hash finds them all shows that it spreads traffic.
func (s *site) flow() {
	s.t.Helper()
	for _, stream := range s.streams {
		stream.Stop()
	}
	s.streams = nil
	for _, addr := range s.addrs {
		missing := s.servers
		// One of three hosts gets none of 60 flows once in ten billion times.
		for range 60 {
			stream := s.Client.StreamEvery(addr, streamEvery)
			if server := stream.WaitServedBy(); slices.Contains(missing, server) {
				s.streams, missing = append(s.streams, stream), missing.Without(server)
			} else {
				stream.Stop()
			}
			if len(missing) == 0 {
				break
			}
		}
		if len(missing) > 0 {
			s.t.Fatalf("no flow to %s reached %v", addr, missing)
		}
	}
}

// lap waits until the servers answer every stream, and returns what each has seen since the last lap.
func (s *site) lap() (seen []lab.Traffic) {
	s.t.Helper()
	for _, stream := range s.streams {
		stream.WaitServedBy(s.servers...)
	}
	for _, stream := range s.streams {
		seen = append(seen, stream.Lap())
	}
	return seen
}

func (s *site) expectNoLoss(during string) {
	s.t.Helper()
	if seen := s.lap(); slices.ContainsFunc(seen, func(t lab.Traffic) bool { return t.Lost > 0 }) {
		s.t.Fatalf("%s lost packets; the IPv4 streams come first:\n%v", during, seen)
	}
}

// expectOutage fails unless the fault cost packets in both families, and so hit a server.
func (s *site) expectOutage(during string) {
	s.t.Helper()
	seen := s.lap()
	for _, family := range [][]lab.Traffic{seen[:len(seen)/2], seen[len(seen)/2:]} {
		if !slices.ContainsFunc(family, func(t lab.Traffic) bool { return t.Lost > 0 }) {
			s.t.Fatalf("%s cost nothing, so it missed: %v", during, seen)
		}
	}
	s.t.Log(seen)
}

// takeOut does something to a server that must end its service, and waits for the others to carry on.
func (s *site) takeOut(what string, do func(*lab.Host)) *lab.Host {
	s.t.Helper()
	h := s.servers[0]
	s.step("%s: %s", h, what)
	do(h)
	s.out = append(s.out, h)
	s.settle()
	return h
}

// waitReleased waits until the host's kernel has neither address.
func (s *site) waitReleased(h *lab.Host) {
	s.t.Helper()
	lab.Eventually(s.t, h.Name+" to give its addresses up", func() bool { return len(h.Held()) == 0 })
}

// bringBack repairs a host. That must cost no packet. In anycast it serves again, and otherwise nothing moves.
func (s *site) bringBack(h *lab.Host, do func(*lab.Host)) {
	s.t.Helper()
	s.step("%s: return", h)
	before := s.servers
	do(h)
	s.out = s.out.Without(h)
	s.waitCandidates()
	s.settle()
	s.expectNoLoss("the return of " + h.Name)
	if s.anycast {
		s.flow()
	} else if !slices.Equal(s.servers, before) {
		s.t.Fatalf("the return of %s moved the addresses from %v to %v", h, before, s.servers)
	}
}

// waitCandidates waits until each host that is not out knows that all those are eligible and healthy.
func (s *site) waitCandidates() {
	s.t.Helper()
	fit := s.Hosts.Without(s.out...)
	for _, h := range fit {
		s.waitPrints(h, []string{"why", s.addrs[0].String(), "--json"}, fmt.Sprint(fit, " as healthy candidates"), func(text string) bool {
			var why struct {
				Hosts []struct {
					Name, Reason string
					Eligible     bool
				}
			}
			if err := json.Unmarshal([]byte(text), &why); err != nil {
				s.t.Fatalf("%v: %s", err, text)
			}
			missing := fit
			for _, host := range why.Hosts {
				if host.Eligible && host.Reason == "" {
					missing = missing.Without(fit.Named(host.Name))
				}
			}
			return len(missing) == 0
		})
	}
}

// waitPrints runs a command of vipd on the host, until ok accepts its output.
func (s *site) waitPrints(h *lab.Host, command []string, what string, ok func(string) bool) {
	s.t.Helper()
	// Each look starts a process, so look less often than at the kernel.
	for deadline := time.Now().Add(lab.Patience); ; time.Sleep(200 * time.Millisecond) {
		text := h.Run(lab.Binary(s.t), append(command, "--socket", h.Socket)...).Stdout
		if ok(text) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %v for vipd %s on %s to show %s; it shows\n%s", lab.Patience, command[0], h, what, text)
		}
	}
}

// begin starts the daemons, and then the traffic.
func (s *site) begin() {
	s.t.Helper()
	s.step("start")
	s.Hosts.Start()
	s.waitCandidates()
	s.settle()
	s.flow()
}

// undisturbed fails if an address comes or goes, or a packet is lost or goes to another host, during
// something and for a time after it. Each server has a stream, so any change of next hops shows.
func (s *site) undisturbed(what string, after time.Duration, do func()) {
	s.t.Helper()
	s.step("%s", what)
	observer := s.lab.Observe(s.addrs...)
	do()
	lab.Consistently(s.t, after, fmt.Sprint("the router sent everything to ", s.servers), func() bool {
		hops := s.AllNextHops()
		return slices.Equal(hops[s.addrs[0]], s.servers) && slices.Equal(hops[s.addrs[1]], s.servers)
	})
	if holding := observer.Stop(); len(holding.Changes) > 0 {
		s.t.Fatalf("%s disturbed the holders: %v", what, holding)
	}
	if seen := s.lap(); slices.ContainsFunc(seen, func(t lab.Traffic) bool { return t.Lost > 0 || len(t.Servers) > 1 }) {
		s.t.Fatalf("%s disturbed the traffic; the IPv4 streams come first:\n%v", what, seen)
	}
}

func drain(h *lab.Host)  { h.MustVipd("drain") }
func resume(h *lab.Host) { h.MustVipd("resume") }

// cutAndReturn cuts a server off. The router keeps that host's route, so another must beat it.
func (s *site) cutAndReturn(whileCut func(*lab.Host)) {
	s.t.Helper()
	h := s.takeOut("cut", (*lab.Host).Cut)
	s.expectOutage("the cut")
	whileCut(h)
	s.expectNoLoss("the time after the cut")
	s.bringBack(h, (*lab.Host).Heal)
}

// waitAlone waits until a host has noticed that it hears no other.
func (s *site) waitAlone(h *lab.Host) {
	s.t.Helper()
	h.WaitStatus("no other member alive", func(status lab.Status) bool { return status.Alive() == 1 })
}

// leaveAndReturn takes a server out in a way that must cost no packet.
func (s *site) leaveAndReturn(what string, leave, comeBack func(*lab.Host)) {
	s.t.Helper()
	h := s.takeOut(what, leave)
	s.waitReleased(h)
	s.expectNoLoss(what)
	s.bringBack(h, comeBack)
}

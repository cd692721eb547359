//go:build soak

package chaos

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	lease       = 2 * time.Second
	metricsPort = 9100
	packetEvery = 10 * time.Millisecond
	// recoverWithin is loose, yet below the time in which a client corrects its own cache.
	recoverWithin = 10 * time.Second
	// A cluster has recovered once all has been well for calmFor.
	calmFor = 200 * time.Millisecond
)

// allowance is the growth that is noise. A leak of one goroutine or descriptor for
// each fault of one kind is well above it.
var allowance = lab.Usage{MemoryKiB: 3 << 10, Goroutines: 3, Descriptors: 2}

// site is the cluster under test.
type site struct {
	*lab.Lab
	t     *testing.T
	rand  *rand.Rand
	hosts lab.Hosts
	// longRunning's daemon is never ended, so that its growth means something.
	longRunning *lab.Host
	// client sends the traffic. roamer goes with the far side of each split.
	client, roamer   *lab.Host
	together, spread []netip.Addr
	peers            []netip.Addr
	observer         *lab.Observer
	streams          []*lab.Stream
}

func TestChaos(t *testing.T) {
	faults, seed := setting(t, "VIPD_CHAOS_FAULTS", 300), setting(t, "VIPD_CHAOS_SEED", rand.Uint64N(1e6))
	t.Logf("VIPD_CHAOS_SEED=%d VIPD_CHAOS_FAULTS=%d", seed, faults)
	s := startSite(t, seed)
	r := newReport()
	defer r.print(t)

	var warm *lab.Usage
	for r.faults < int(faults) {
		// The heap needs a while to reach its working size.
		if warm == nil && r.faults >= int(faults)/3 {
			warm = new(s.longRunning.Usage(metricsPort))
		}
		e := s.plan(int(faults) - r.faults)
		// Addresses do not come back by themselves, and most faults would hit idle hosts.
		if h := e.faults[0].host; len(h.Held()) == 0 {
			s.play(&episode{site: s, faults: []*fault{{kind: rebalance, host: h}}}, r)
		}
		s.play(e, r)
		r.faults += len(e.faults)
	}
	if warm == nil {
		t.Fatal("the run is too short to measure growth")
	}
	end := s.longRunning.Usage(metricsPort)
	r.growth = fmt.Sprintf("from %v after a third of the faults to %v", *warm, end)
	if end.MemoryKiB > warm.MemoryKiB+allowance.MemoryKiB || end.Goroutines > warm.Goroutines+allowance.Goroutines ||
		end.Descriptors > warm.Descriptors+allowance.Descriptors {
		t.Errorf("%s grew by more than %v: %s", s.longRunning.Daemon(), allowance, r.growth)
	}
}

func setting(t *testing.T, name string, usual uint64) uint64 {
	text := os.Getenv(name)
	if text == "" {
		return usual
	}
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		t.Fatalf("read %s: %v", name, err)
	}
	return n
}

func startSite(t *testing.T, seed uint64) *site {
	l := lab.New(t, lab.Dual)
	l.Gateway()
	s := &site{Lab: l, t: t, rand: rand.New(rand.NewPCG(seed, 0)), hosts: l.Hosts("a", "b", "c", "d", "e"), client: l.Client(), roamer: l.Client()}
	s.longRunning = s.hosts[s.rand.IntN(len(s.hosts))]
	s.together = []netip.Addr{l.LAN.Addr4(10), l.LAN.Addr6(10)}
	for n := 100; n < 103; n++ {
		s.spread = append(s.spread, l.LAN.Addr4(n), l.LAN.Addr6(n))
	}
	for _, h := range s.hosts {
		s.peers = append(s.peers, []netip.Addr{h.Addr6(), h.Addr4()}[seed%2])
	}
	s.hosts.Configure(s.config(s.spread))
	s.hosts.Start()
	lab.Eventually(t, "the cluster to serve", func() bool { return s.firstProblem() == "" })
	s.observer = l.Observe(s.addrs()...)
	for _, a := range s.addrs() {
		s.streams = append(s.streams, s.client.StreamEvery(a, packetEvery))
	}
	return s
}

func (s *site) config(spread []netip.Addr) lab.Config {
	return lab.Config{Lease: lease, Cluster: "peers: " + lab.List(s.peers...), Body: fmt.Sprintf(`
		metrics: {listen: "127.0.0.1:%d"}
		groups:
		  pair: {addresses: %s}
		  pool: {mode: spread, addresses: %s}`, metricsPort, lab.List(s.together...), lab.List(spread...))}
}

func (s *site) addrs() []netip.Addr { return slices.Concat(s.together, s.spread) }

// holders asks the kernels.
func (s *site) holders() map[netip.Addr]lab.Hosts {
	holders := map[netip.Addr]lab.Hosts{}
	for _, h := range s.hosts {
		for _, a := range h.Held() {
			holders[a] = append(holders[a], h)
		}
	}
	return holders
}

// play runs one episode, from a healthy cluster to a healthy cluster.
func (s *site) play(e *episode, r *report) {
	logged := map[*lab.Host]int{}
	for _, h := range s.hosts {
		logged[h] = len(h.Log())
	}
	e.number, e.before = r.faults+1, s.holders()
	e.run()
	healed := time.Now()
	firstProblem := s.recover()
	e.recovery = time.Since(healed)
	holding := s.observer.Lap()
	problems := r.add(e, holding, s.streams)
	if firstProblem != "" {
		problems = append(problems, fmt.Sprintf("no recovery within %v: %s", recoverWithin, firstProblem))
	}
	if len(problems) == 0 {
		return
	}
	evidence := fmt.Sprintf("%s\n%s\nheld before: %v\n%v", strings.Join(problems, "\n"), e.timeline(), e.before, holding)
	for _, h := range s.hosts {
		evidence += fmt.Sprintf("\n--- %s\n%s", h, h.Log()[logged[h]:])
	}
	s.t.Errorf("%v:\n%s", e, evidence)
	if firstProblem != "" {
		s.t.FailNow()
	}
}

// recover waits until all is well, and otherwise says what is not.
func (s *site) recover() string {
	for deadline := time.Now().Add(recoverWithin); ; time.Sleep(20 * time.Millisecond) {
		late, before := time.Now().After(deadline), fmt.Sprint(s.holders())
		calm := time.After(calmFor)
		firstProblem := s.firstProblem()
		if firstProblem == "" {
			if <-calm; before == fmt.Sprint(s.holders()) {
				return ""
			}
			firstProblem = "addresses still move"
		}
		if late {
			return firstProblem
		}
	}
}

// firstProblem is the first thing that is wrong with a cluster with no fault, or "".
func (s *site) firstProblem() string {
	holders := s.holders()
	for _, a := range s.addrs() {
		if len(holders[a]) != 1 {
			return fmt.Sprintf("%s has the holders %v", a, holders[a])
		}
	}
	if four, six := holders[s.together[0]][0], holders[s.together[1]][0]; four != six {
		return fmt.Sprintf("the together group is split between %s and %s", four, six)
	}
	for _, client := range (lab.Hosts{s.client, s.roamer}) {
		for _, a := range s.addrs() {
			if got := client.Ask(a); got != holders[a][0].Name {
				return fmt.Sprintf("%s holds %s, but %s is answered by %q", holders[a][0], a, client, got)
			}
		}
	}
	for _, h := range s.hosts {
		if !h.Daemon().Running() {
			return fmt.Sprintf("%s has ended", h.Daemon())
		}
		status := h.Status()
		if status.Alive() != len(s.hosts) {
			return fmt.Sprintf("%s counts %d members alive: %q", h, status.Alive(), status.Warnings)
		}
		for _, a := range s.addrs() {
			if got := status.Holder(a); got != holders[a][0].Name {
				return fmt.Sprintf("%s holds %s, but %s says %q", holders[a][0], a, h, got)
			}
		}
	}
	return ""
}

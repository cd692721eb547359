package quorum

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	// Both fences are above the default, since a busy machine can stall a daemon for a second.
	// The longer one is for tests in which nothing may be lost.
	usualFence = 2 * time.Second
	longFence  = 3 * time.Second
	// twoTicks is how late a kernel's timer may be.
	twoTicks    = 20 * time.Millisecond
	packetEvery = 20 * time.Millisecond
	storePort   = 5432
)

// site is a cluster with one group, named db. Its fields may be changed before start.
type site struct {
	*lab.Lab
	t *testing.T

	candidates, witnesses lab.Hosts
	voters                lab.Hosts
	fence                 time.Duration
	roundEvery            time.Duration // of the survey
	addrs                 []netip.Addr
	gossipFrom            func(*lab.Host) netip.Addr
	groupKeys             string // more keys, indented by four spaces
	unfenced              bool   // the group has no quorum
	// store is on the candidates, unless a test puts it elsewhere.
	store *lab.Store

	// client follows announcements, as any client does.
	client *lab.Host
	// loyal has a client for each candidate, which sends everything to that host.
	loyal  map[*lab.Host]*lab.Host
	survey *lab.Survey
}

// dual makes a lab with both families. One cluster for both needs half the processor time of two.
func dual(t *testing.T) *lab.Lab {
	t.Parallel()
	return lab.New(t, lab.Dual)
}

// addrsOf returns address number n in each of the lab's families.
func addrsOf(l *lab.Lab, n int) []netip.Addr {
	if l.Family == lab.Dual {
		return []netip.Addr{l.LAN.Addr4(n), l.LAN.Addr6(n)}
	}
	return []netip.Addr{l.Addr(n)}
}

// newSite has three voters. Those that are not candidates are witnesses, with no group in their files.
func newSite(t *testing.T, l *lab.Lab, candidates int) *site {
	l.Gateway()
	hosts := l.Hosts("a", "b", "c")
	return &site{
		Lab: l, t: t, candidates: hosts[:candidates:candidates], witnesses: hosts[candidates:], voters: hosts,
		fence: usualFence, roundEvery: packetEvery, addrs: addrsOf(l, 100), gossipFrom: (*lab.Host).Addr,
		client: l.Client(), loyal: map[*lab.Host]*lab.Host{},
	}
}

func (s *site) hosts() lab.Hosts { return slices.Concat(s.candidates, s.witnesses) }

func (s *site) config(h *lab.Host) lab.Config {
	var names []string
	for _, voter := range s.voters {
		names = append(names, voter.Name)
	}
	var peers []netip.Addr
	for _, peer := range s.hosts() {
		peers = append(peers, s.gossipFrom(peer))
	}
	c := lab.Config{Cluster: fmt.Sprintf("voters: [%s]\nfence: %v\npeers: %s", strings.Join(names, ", "), s.fence, lab.List(peers...))}
	if slices.Contains(s.candidates, h) {
		c.Body = lab.Group("db", s.addrs...) + fmt.Sprintf("    quorum: %t\n", !s.unfenced) + s.groupKeys
		for _, hook := range []string{"acquire", "release"} {
			c.Body += fmt.Sprintf("    on_%s: 'echo %[1]s $VIPD_REASON >> %s/hooks'\n", hook, h.Dir)
		}
	}
	return c
}

// start runs the daemons and the clients, and returns the holder of all the addresses.
func (s *site) start() *lab.Host {
	s.t.Helper()
	s.launch()
	return s.waitServedBy(s.candidates...)
}

func (s *site) launch() {
	s.t.Helper()
	for _, h := range s.hosts() {
		h.Configure(s.config(h))
	}
	s.hosts().Start()
	for _, addr := range s.addrs {
		s.client.WaitServed(addr) // this costs far less than to ask the kernels, for the 5 s that it takes
	}
	s.startClients()
	s.t.Cleanup(s.wantPromiseKept)
}

func (s *site) startClients() {
	if s.store == nil {
		s.store = s.candidates.Store(storePort)
	}
	var clients lab.Hosts
	for _, h := range s.candidates {
		client := s.Client()
		s.loyal[h], clients = client, append(clients, client)
		for _, addr := range s.addrs {
			client.PinNeighbour(addr, h.MAC())
		}
		s.addWriter(client)
	}
	s.survey = s.Survey(clients, s.candidates, s.roundEvery, s.addrs...)
}

func (s *site) wantPromiseKept() {
	service := s.survey.Service()
	for _, pair := range service.Overlaps() {
		s.t.Errorf("two hosts served at once:\n%v\n%v", pair[0], pair[1])
	}
	for h, client := range s.loyal {
		for _, c := range service.Late(h, s.store.Connections(client)) {
			s.t.Errorf("a write passed %s after its fence: %v", h, c)
		}
	}
	if s.t.Failed() {
		s.t.Logf("--- turns\n%v", service)
	}
}

// waitServedBy waits until one of the hosts serves all the addresses, and takes writes.
func (s *site) waitServedBy(hosts ...*lab.Host) (server *lab.Host) {
	s.t.Helper()
	lab.Eventually(s.t, fmt.Sprintf("one of %v to serve", hosts), func() bool {
		serving := s.serving()
		server = cmp.Or(serving...)
		return slices.Contains(hosts, server) && slices.Equal(serving, slices.Repeat(lab.Hosts{server}, len(s.addrs)))
	})
	s.waitWritten(s.loyal[server])
	return server
}

// serving lists the hosts that serve now, once for each address.
func (s *site) serving() (hosts lab.Hosts) {
	service := s.survey.Service()
	for _, addr := range s.addrs {
		hosts = append(hosts, service.Serving(addr)...)
	}
	return hosts
}

func (s *site) addWriter(client *lab.Host) {
	for _, addr := range s.addrs {
		s.store.AddClient(client, netip.AddrPortFrom(addr, storePort))
	}
}

func (s *site) waitWritten(client *lab.Host) {
	s.t.Helper()
	for _, addr := range s.addrs {
		s.store.WaitWritten(client, addr)
	}
}

// streams go from the ordinary client to each address.
type streams []*lab.Stream

func (s *site) stream() (all streams) {
	s.t.Helper()
	for _, addr := range s.addrs {
		all = append(all, s.client.StreamEvery(addr, packetEvery))
	}
	return all
}

func (all streams) waitServedBy(h *lab.Host) {
	for _, stream := range all {
		stream.WaitServedBy(h)
	}
}

func (s *site) wantAllAnswered() {
	s.t.Helper()
	for addr, holder := range s.WaitPlacement(s.addrs...) {
		if server := s.client.WaitServed(addr); server != holder {
			s.t.Errorf("%s holds %s, but %s answers", holder, addr, server)
		}
	}
}

// other returns a candidate that is not h.
func (s *site) other(h *lab.Host) *lab.Host { return s.candidates.Without(h)[0] }

// splitOff puts a candidate and its client on a side of their own.
func (s *site) splitOff(h *lab.Host) { s.Split(lab.Hosts{h, s.loyal[h]}) }

// waitFenced waits until h serves nothing, and fails unless that began within the fence from now.
// It returns the end of that time.
func (s *site) waitFenced(h *lab.Host) (deadline time.Time) {
	s.t.Helper()
	deadline = time.Now().Add(s.fence + twoTicks)
	lab.Eventually(s.t, h.Name+" to stop serving", func() bool { return !slices.Contains(s.serving(), h) })
	s.wantSilentSince(h, deadline)
	return deadline
}

func (s *site) wantSilentSince(h *lab.Host, since time.Time) {
	s.t.Helper()
	for _, turn := range s.survey.Service().Turns {
		if turn.Host == h && turn.To.After(since) {
			s.t.Fatalf("%v, which is %v too long", turn, turn.To.Sub(since))
		}
	}
}

// wantNobodyServes watches for longer than a failover takes.
func (s *site) wantNobodyServes() {
	s.t.Helper()
	lab.Eventually(s.t, "the service to end", func() bool { return len(s.serving()) == 0 })
	turns := len(s.survey.Service().Turns)
	lab.Consistently(s.t, 3*s.fence/2, "nobody serves", func() bool { return len(s.survey.Service().Turns) == turns })
}

// waitStuck waits until the client's kernel is repeating a write on each connection that it still has.
func (s *site) waitStuck(client *lab.Host) {
	s.t.Helper()
	lab.Eventually(s.t, "each connection of "+client.Name+" to be stuck or reset", func() bool {
		return !slices.ContainsFunc(s.store.Connections(client), func(c lab.Connection) bool { return !c.Stuck && !c.Ended })
	})
}

// waitNoneStuck waits until each write that the client's kernel was repeating is refused or delivered.
func (s *site) waitNoneStuck(client *lab.Host) {
	s.t.Helper()
	lab.Eventually(s.t, "the old connections of "+client.Name+" to end", func() bool {
		return !slices.ContainsFunc(s.store.Connections(client), func(c lab.Connection) bool { return c.Stuck && !c.Ended })
	})
}

// wantHooks waits for that many runs of the host's hooks, and compares how their lines begin.
func wantHooks(t *testing.T, h *lab.Host, want ...string) {
	t.Helper()
	var got []string
	lab.Eventually(t, fmt.Sprintf("the hooks of %s to write %q", h, want), func() bool {
		text, _ := os.ReadFile(filepath.Join(h.Dir, "hooks")) // missing until the first run
		got = slices.Collect(strings.Lines(string(text)))
		return len(got) >= len(want)
	})
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Fatalf("the hooks of %s wrote %q, want %q", h, got, want)
	}
}

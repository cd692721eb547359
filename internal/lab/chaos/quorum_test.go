//go:build soak

package chaos

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

const (
	fence      = 300 * time.Millisecond
	roundEvery = 2 * time.Millisecond
	storePort  = 5432
	// faultsPerChange bounds the faults for each change of holder. A run with fewer changes shows too little.
	faultsPerChange = 4
)

// votingSite is three candidates and two witnesses, with one address of each family.
type votingSite struct {
	*lab.Lab
	t                 *testing.T
	rand              *rand.Rand
	hosts, candidates lab.Hosts
	gateway           *lab.Host
	addrs             []netip.Addr
	// loyal has a client for each candidate. It is always on that host's side, and writes only to it.
	loyal map[*lab.Host]*lab.Host
	// client follows announcements, and shows that the cluster has recovered.
	client *lab.Host
	survey *lab.Survey
	store  *lab.Store
}

func TestQuorumChaos(t *testing.T) {
	faults, seed := int(setting(t, "VIPD_CHAOS_FAULTS", 300)), setting(t, "VIPD_CHAOS_SEED", rand.Uint64N(1e6))
	t.Logf("VIPD_CHAOS_SEED=%d VIPD_CHAOS_FAULTS=%d", seed, faults)
	s := startVotingSite(t, seed, true)
	began, counts, done := time.Now(), map[string]int{}, 0
	defer func() {
		t.Logf("%d faults in %v: %v\n%s", done, time.Since(began).Round(time.Second), counts, s.summary())
	}()

	for done < faults {
		logged := s.logLengths()
		plan := s.planBlows(faults - done)
		story := s.strike(plan)
		for _, b := range plan.blows {
			counts[b.name]++
			done++
		}
		recovered := s.recovers()
		problems := s.violations()
		if !recovered {
			problems = append(problems, fmt.Sprintf("no recovery within %v", lab.Patience))
		}
		if len(problems) > 0 {
			t.Fatalf("fault %d:\n%s\n%s\n%v%s", done, strings.Join(problems, "\n"), story, s.survey.Service(), s.logsSince(logged))
		}
	}
	for _, addr := range s.addrs {
		if changes, _ := changesOfHolder(s.survey.Service().Of(addr)); changes < faults/faultsPerChange {
			t.Errorf("%s changed its holder only %d times", addr, changes)
		}
	}
}

// The same faults must make the judge see two hosts at once, in each family, where nothing prevents that.
func TestQuorumChaosFailsWithoutAQuorum(t *testing.T) {
	const mostEpisodes = 30
	s := startVotingSite(t, 1, false)
	for i := range mostEpisodes {
		s.strike(s.planBlows(1))
		s.recovers()
		service := s.survey.Service()
		overlapsAt := func(addr netip.Addr) bool {
			return slices.ContainsFunc(service.Overlaps(), func(pair [2]lab.Turn) bool { return pair[0].Addr == addr })
		}
		if overlapsAt(s.addrs[0]) && overlapsAt(s.addrs[1]) {
			t.Logf("after %d faults:\n%s", i+1, strings.Join(s.violations(), "\n"))
			return
		}
	}
	t.Errorf("%d faults showed no two hosts that served at once:\n%v", mostEpisodes, s.survey.Service())
}

func startVotingSite(t *testing.T, seed uint64, quorum bool) *votingSite {
	l := lab.New(t, lab.Dual)
	s := &votingSite{
		Lab: l, t: t, rand: rand.New(rand.NewPCG(seed, 0)), gateway: l.Gateway(), hosts: l.Hosts("a", "b", "c", "d", "e"),
		addrs: []netip.Addr{l.LAN.Addr4(10), l.LAN.Addr6(10)}, client: l.Client(), loyal: map[*lab.Host]*lab.Host{},
	}
	s.candidates = s.hosts[:3]
	var peers []netip.Addr
	for _, h := range s.hosts {
		peers = append(peers, []netip.Addr{h.Addr6(), h.Addr4()}[seed%2])
	}
	s.hosts.Configure(lab.Config{
		Cluster: fmt.Sprintf("peers: %s\nvoters: [a, b, c, d, e]\nfence: %v", lab.List(peers...), fence),
		Body:    lab.Group("db", s.addrs...) + fmt.Sprintf("    nodes: [a, b, c]\n    quorum: %t\n", quorum),
	})
	s.startClients()
	s.hosts.Start()
	if !s.recovers() {
		t.Fatal("the cluster does not serve")
	}
	return s
}

func (s *votingSite) startClients() {
	s.store = s.candidates.Store(storePort)
	var clients lab.Hosts
	for _, h := range s.candidates {
		client := s.Client()
		s.loyal[h], clients = client, append(clients, client)
		for _, addr := range s.addrs {
			client.PinNeighbour(addr, h.MAC())
			s.store.AddClient(client, netip.AddrPortFrom(addr, storePort))
		}
	}
	s.survey = s.Survey(clients, s.candidates, roundEvery, s.addrs...)
}

// holder returns the one host that serves both addresses, or nil.
func (s *votingSite) holder() *lab.Host {
	service := s.survey.Service()
	if four := service.Serving(s.addrs[0]); len(four) == 1 && slices.Equal(four, service.Serving(s.addrs[1])) {
		return four[0]
	}
	return nil
}

// recovers waits until one host answers an ordinary client, and takes writes. It does not wait for
// restarted voters, so the next faults may meet some that cannot vote yet.
func (s *votingSite) recovers() bool {
	healed := time.Now()
	for ; time.Since(healed) < lab.Patience; time.Sleep(20 * time.Millisecond) {
		holder := s.holder()
		fails := func(addr netip.Addr) bool {
			written := func(c lab.Connection) bool { return c.Addr == addr && c.Delivered.After(healed) }
			return s.client.Ask(addr) != holder.Name || !slices.ContainsFunc(s.store.Connections(s.loyal[holder]), written)
		}
		if holder != nil && !slices.ContainsFunc(s.addrs, fails) {
			return true
		}
	}
	return false
}

// violations is the judge.
func (s *votingSite) violations() (found []string) {
	service := s.survey.Service()
	for _, pair := range service.Overlaps() {
		found = append(found, fmt.Sprintf("two hosts served at once: %v, and %v", pair[0], pair[1]))
	}
	for _, h := range s.candidates {
		for _, c := range service.Late(h, s.store.Connections(s.loyal[h])) {
			found = append(found, fmt.Sprintf("a write arrived after the fence: %v", c))
		}
	}
	return found
}

// changesOfHolder also returns the shortest time from one host's turn to another's.
func changesOfHolder(turns []lab.Turn) (changes int, closest time.Duration) {
	for i := 1; i < len(turns); i++ {
		if turns[i].Host == turns[i-1].Host {
			continue
		}
		if gap := turns[i].From.Sub(turns[i-1].To); changes == 0 || gap < closest {
			closest = gap
		}
		changes++
	}
	return changes, closest
}

func (s *votingSite) summary() string {
	service := s.survey.Service()
	text := fmt.Sprintf("%d rounds of probes; %d violations", service.Rounds(), len(s.violations()))
	for _, addr := range s.addrs {
		turns := service.Of(addr)
		changes, closest := changesOfHolder(turns)
		text += fmt.Sprintf("\n%s: %d turns, %d changes of holder, at least %v apart", addr, len(turns), changes, closest.Round(100*time.Microsecond))
	}
	var opened, stuck, refused int
	for _, client := range s.loyal {
		for _, c := range s.store.Connections(client) {
			if opened++; c.Stuck {
				stuck++
			}
			if c.Stuck && c.Ended {
				refused++
			}
		}
	}
	return text + fmt.Sprintf("\n%d connections; %d had a write stuck at a fence, and %d of those were reset", opened, stuck, refused)
}

func (s *votingSite) logLengths() map[*lab.Host]int {
	lengths := map[*lab.Host]int{}
	for _, h := range s.hosts {
		lengths[h] = len(h.Log())
	}
	return lengths
}

func (s *votingSite) logsSince(lengths map[*lab.Host]int) (text string) {
	for _, h := range s.hosts {
		text += fmt.Sprintf("\n--- %s\n%s", h, h.Log()[lengths[h]:])
	}
	return text
}

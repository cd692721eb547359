package sim

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"vipd/election"
)

// scenario is a cluster and what happens to it. Its text form is one line for the
// cluster and one for each fault: when, what, for how long, and to which hosts.
type scenario struct {
	seed            uint64 // of delays and losses
	hosts           int
	addresses       int // in each group
	mode            election.Mode
	failover, lease time.Duration
	gateway         bool
	preempt         bool
	faults          []fault
}

type fault struct {
	at, lasts time.Duration
	kind      string
	a, b      int
}

// forever is a fault that is not mended.
const forever = time.Hour

var kinds = []string{
	"cut", "carrier", "deaf", "mute", "split", "partial", "firewall", "loss", "delay",
	"power", "crash", "pause", "restart", "stop", "file", "unhealthy", "drain", "remove", "rebalance",
}

func generate(seed uint64) scenario {
	r := rand.New(rand.NewPCG(seed, 1))
	between := func(low, high time.Duration) time.Duration {
		return (low + time.Duration(r.Int64N(int64(high-low)))).Round(time.Millisecond)
	}
	s := scenario{
		seed: seed, hosts: 1 + r.IntN(5), addresses: 1 + r.IntN(5),
		mode:     []election.Mode{election.Together, election.Spread, election.Spread, election.PerNode}[r.IntN(4)],
		failover: 300 * time.Millisecond, lease: time.Duration(2+r.IntN(2)) * time.Second,
		gateway: r.IntN(2) == 0, preempt: r.IntN(6) == 0,
	}
	switch n := r.IntN(1000); {
	case seed%1000 == 0:
		s.hosts, s.addresses = 50, 60
	case n < 2:
		s.hosts, s.addresses = 13+r.IntN(37), 1+r.IntN(60)
	case n < 40:
		s.hosts, s.addresses = 6+r.IntN(7), 1+r.IntN(20)
	case n < 50:
		s.failover = 20 * time.Millisecond
	case n < 90:
		s.failover = 100 * time.Millisecond
	case n < 120:
		s.failover = time.Second
	}
	for range 1 + r.IntN(5) {
		f := fault{at: between(1500*time.Millisecond, 5*time.Second), kind: kinds[r.IntN(len(kinds))], a: r.IntN(s.hosts), b: r.IntN(s.hosts)}
		f.lasts = between(time.Millisecond, []time.Duration{400 * time.Millisecond, 2 * time.Second, 5 * time.Second}[r.IntN(3)])
		switch n := r.IntN(10); {
		case n == 0:
			f.at = between(0, 1500*time.Millisecond) // during the cold start
		case n <= 2 && len(s.faults) > 0:
			f.at = s.faults[len(s.faults)-1].at + between(0, s.failover) // on top of the last
		}
		if slices.Contains([]string{"power", "crash", "stop"}, f.kind) && r.IntN(4) == 0 {
			f.lasts = forever
		}
		s.faults = append(s.faults, f)
	}
	return s
}

const clusterLine = "seed %d hosts %d addresses %d mode %s failover %s lease %s gateway %t preempt %t"

func (s scenario) String() string {
	text := fmt.Sprintf(clusterLine+"\n", s.seed, s.hosts, s.addresses, s.mode, s.failover, s.lease, s.gateway, s.preempt)
	for _, f := range s.faults {
		text += fmt.Sprintf("%s %s %s %d %d\n", f.at, f.kind, f.lasts, f.a, f.b)
	}
	return text
}

func parse(text string) (s scenario, err error) {
	for line := range strings.Lines(text) {
		var first, second string
		durations := func(a, b *time.Duration) {
			if err == nil {
				*a, err = time.ParseDuration(first)
			}
			if err == nil {
				*b, err = time.ParseDuration(second)
			}
		}
		switch {
		case strings.HasPrefix(line, "#") || strings.TrimSpace(line) == "":
		case strings.HasPrefix(line, "seed"):
			_, err = fmt.Sscanf(line, clusterLine, &s.seed, &s.hosts, &s.addresses, &s.mode, &first, &second, &s.gateway, &s.preempt)
			durations(&s.failover, &s.lease)
		default:
			var f fault
			if _, err = fmt.Sscan(line, &first, &f.kind, &second, &f.a, &f.b); err == nil && !slices.Contains(kinds, f.kind) {
				err = fmt.Errorf("no such fault")
			}
			durations(&f.at, &f.lasts)
			s.faults = append(s.faults, f)
		}
		if err != nil {
			return s, fmt.Errorf("read %q: %w", line, err)
		}
	}
	return s, nil
}

// vip is address i. Every third is IPv6.
func vip(i int) netip.Addr {
	if i%3 == 2 {
		return netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 14: 1, byte(i)})
	}
	return netip.AddrFrom4([4]byte{192, 0, 2, byte(100 + i)})
}

// file is host h's settings. Group "main" selects every host but each fourth, and
// "extra" is one address for the odd hosts. The variants are the ways in which a
// file differs during a roll-out.
func (s scenario) file(h, variant int) election.Settings {
	main := election.Group{Name: "main", Mode: s.mode, Checked: true, Preempts: s.preempt, Preempt: time.Second}
	extra := election.Group{Name: "extra", Mode: election.Together, Addresses: []election.Address{{Addr: vip(s.addresses)}}}
	for i := range s.addresses {
		main.Addresses = append(main.Addresses, election.Address{Addr: vip(i)})
	}
	if s.preempt {
		main.Priority = h % 2
	}
	if h%4 == 3 || variant == 1 {
		main.Excluded, main.Checked = "its role", false
	}
	if h%2 == 0 {
		extra.Excluded = "its role"
	}
	switch variant {
	case 2: // an address is dropped
		main.Addresses = main.Addresses[1:]
	case 3: // an address is in the other group
		extra.Addresses, main.Addresses = append(extra.Addresses, main.Addresses[0]), main.Addresses[1:]
	case 4:
		main.Name = "renamed"
	case 5:
		if main.Mode = election.Spread; s.mode == election.Spread {
			main.Mode = election.Together
		}
	}
	return election.Settings{Name: fmt.Sprintf("h%d", h), Failover: s.failover, Lease: s.lease, Refresh: time.Minute, Groups: []election.Group{extra, main}}
}

package sim

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
)

// scenario is a cluster and what happens to it. Its text form is one line for the
// cluster and one for each fault: when, what, for how long, and to which hosts.
// Options may follow on either kind of line, each as a name and a value.
type scenario struct {
	seed            uint64 // of delays and losses
	hosts           int
	addresses       int // in each group
	mode            election.Mode
	failover, lease time.Duration
	gateway         bool
	preempt         bool
	faults          []fault

	// The options, which are off by default.
	second  layout
	rate    int  // announce.rate
	release bool // if_all_fail: release, in the main group
	wiring  wiring
	talks   bool // a client uses the addresses, so their holders know it
	pool    bool // the main group follows its endpoints
	macs    bool // each address has a virtual MAC
	ports   bool // the main group has a port, and every host is a backend
	primary bool // the main group has primary: true
	routed  bool // all groups are, and each host has a subnet of its own
	checks  bool // the main group has a weighted check, and one for its holder
	voters  int  // with some, both groups have a quorum
	fence   time.Duration
}

// layout says which addresses are on a second link. With none, there is no such link.
type layout string

const (
	oneLink       layout = ""
	mainOnSecond  layout = "main"
	extraOnSecond layout = "extra"
	oddOnSecond   layout = "odd" // so the main group is on both links
)

var secondLinks = []layout{mainOnSecond, extraOnSecond, oddOnSecond}

type fault struct {
	at, lasts time.Duration
	kind      string
	a, b      int

	// The options.
	link    int // 1 or 2, for a fault of the wire that strikes only that link
	address int // what move-address moves
}

const everyLink = 0

// forever is a fault that never ends.
const forever = time.Hour

var (
	kinds = []string{
		"cut", "carrier", "deaf", "mute", "split", "partial", "firewall", "loss", "delay",
		"power", "crash", "pause", "restart", "stop", "file", "unhealthy", "drain", "remove", "rebalance",
	}
	// These can strike one link alone.
	wireKinds = []string{"cut", "carrier", "deaf", "mute", "split", "partial", "loss", "delay"}
	// An operator on host a moves the main group, or one address of it, to host b.
	moveKinds = []string{"move", "move-address"}
)

// generatePlain draws a scenario with no option and no move.
func generatePlain(seed uint64) scenario {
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

// vip is address i, if it is on the first link. Every third is IPv6.
func vip(i int) netip.Addr {
	if i%3 == 2 {
		return netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 14: 1, byte(i)})
	}
	return netip.AddrFrom4([4]byte{192, 0, 2, byte(100 + i)})
}

// address is address i. The extra group's follows those of the main group.
func (s scenario) address(i int) netip.Addr {
	var onSecond bool
	switch s.second {
	case mainOnSecond:
		onSecond = i < s.addresses
	case extraOnSecond:
		onSecond = i == s.addresses
	case oddOnSecond:
		onSecond = i%2 == 1
	}
	if onSecond {
		return onSegment(1, vip(i))
	}
	return vip(i)
}

func (s scenario) segmentCount() int {
	if s.second == oneLink {
		return 1
	}
	return 2
}

// file is host h's settings. Group "main" selects every host but each fourth, and
// "extra" is one address for the odd hosts. The variants are the ways in which a
// file differs during a roll-out.
func (s scenario) file(h, variant int) election.Settings {
	main := election.Group{Name: "main", Mode: s.mode, Checked: true, Preempts: s.preempt, Preempt: time.Second, Release: s.release}
	extra := election.Group{Name: "extra", Mode: election.Together, Addresses: []election.Address{{Addr: s.address(s.addresses)}}}
	if s.primary {
		main.Primary, main.Release = true, true
	}
	for i := range s.addresses {
		main.Addresses = append(main.Addresses, election.Address{Addr: s.address(i)})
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
	if s.checks && main.Checked {
		main.WeighEvery, main.OnTrial, main.Grace = checkInterval, true, serviceGrace
	}
	if s.ports {
		main.Backends = everyHost
	}
	main.Pool = s.pool && (main.Mode == election.Spread || main.Mode == election.Anycast)
	main.Routed, extra.Routed = s.routed, s.routed
	return election.Settings{
		Name: fmt.Sprintf("h%d", h), Failover: s.failover, Lease: s.lease, Refresh: time.Minute, Rate: s.rate, Speaker: s.routed,
		Groups: []election.Group{extra, main},
	}
}

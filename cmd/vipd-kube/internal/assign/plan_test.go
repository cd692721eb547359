package assign

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/kube"
)

// addrs reads "100 ::100" as 192.0.2.100 and 2001:db8::100.
func addrs(text string) (out []netip.Addr) {
	for _, word := range strings.Fields(text) {
		if strings.HasPrefix(word, "::") {
			out = append(out, netip.MustParseAddr("2001:db8"+word))
		} else {
			out = append(out, netip.MustParseAddr("192.0.2."+word))
		}
	}
	return out
}

func short(all []netip.Addr) string {
	return strings.NewReplacer("192.0.2.", "", "2001:db8", "", "[", "", "]", "").Replace(fmt.Sprint(all))
}

func set(text string) kube.Addresses { return kube.Addresses{Set: election.NewSet(addrs(text)...)} }

func poolOf(name, text string) kube.Pool {
	return kube.Pool{Name: name, Addresses: set(text), Held: set(text)}
}

func hostPool(states ...kube.HostState) kube.Pool {
	p := kube.Pool{Name: "edge", OnHosts: true}
	for i, state := range states {
		p.Hosts = append(p.Hosts, kube.Host{Node: fmt.Sprint("w", i+1), Addresses: addrs(fmt.Sprint(11 + i)), State: state})
	}
	return p
}

func clusterOf(pools ...kube.Pool) *kube.Cluster {
	return &kube.Cluster{Pools: pools, Own: set("11 12 13"), GossipPort: 7947}
}

type option func(*Service, map[string]string)

func note(key, value string) option { return func(_ *Service, a map[string]string) { a[key] = value } }
func group(name string) option      { return note("vipd/group", name) }
func fixed(text string) option {
	return note("vipd/addresses", strings.Trim(fmt.Sprint(addrs(text)), "[]"))
}
func edit(f func(*Service)) option { return func(s *Service, _ map[string]string) { f(s) } }
func port(n int32) option          { return edit(func(s *Service) { s.Ports = []Port{{n, "TCP"}} }) }
func local(pods string) option     { return edit(func(s *Service) { s.Local, s.Pods = true, pods }) }

func has(text string) option {
	return edit(func(s *Service) { s.Status.Addresses, s.Status.Ports = addrs(text), s.Ports })
}

var (
	share   = note("vipd/share", "k")
	both    = edit(func(s *Service) { s.Families = []Family{IPv4, IPv6} })
	either  = edit(func(s *Service) { s.Families, s.AnyFamily = []Family{IPv4, IPv6}, true })
	foreign = edit(func(s *Service) { s.Ours = false })
	settled = edit(func(s *Service) { s.Status.Reason = Assigned })
	onHosts = edit(func(s *Service) { s.Status.OnHosts = true })
)

func service(options ...option) *Service {
	s := &Service{Ours: true, Request: Request{Families: []Family{IPv4}, Ports: []Port{{80, "TCP"}}}}
	annotations := map[string]string{}
	for _, o := range options {
		o(s, annotations)
	}
	s.Read(annotations, map[string]string{k3sPoolLabel: annotations[k3sPoolLabel]}, annotations["loadBalancerIP"])
	return s
}

func onW2(_, node string) bool { return node == "w2" }

func TestPlan(t *testing.T) {
	type services = []*Service
	type pools = []kube.Pool
	a, b, dual := poolOf("a", "100 101"), poolOf("b", "110 111"), poolOf("dual", "120 ::120")
	hostless, strangers := poolOf("a", "100"), poolOf("a", "100 101")
	hostless.Held, hostless.NoHost, strangers.Held = set(""), "w1: drained", set("101")
	placing := kube.Pool{Name: "a", Addresses: set("100 101 ::100"), Held: set("100"), Placing: true}
	up, kubeVIP := hostPool(kube.Up, kube.Up), note("kube-vip.io/loadbalancerIPs", "192.0.2.101")
	byIP := note("loadBalancerIP", "192.0.2.101")

	for _, c := range []struct {
		name     string
		pools    pools
		services services // oldest first
		want     string   // for each of ours, its addresses and any trouble
	}{
		{"lowest first, then the next pool", pools{a, b}, services{service(), service(), service()}, "100; 101; 110"},
		{"a full pool", pools{a, b}, services{service(group("a")), service(group("A")), service(group("a"))}, "100; 101; PoolFull"},
		{"the default pool alone", pools{a, poolOf("default", "130")}, services{service(), service()}, "130; PoolFull"},
		{"k3s's label", pools{a, b}, services{service(note(k3sPoolLabel, "b"))}, "110"},
		{"MetalLB's pool", pools{a, b}, services{service(note("metallb.io/address-pool", "b")), service(note("metallb.universe.tf/address-pool", "b"))}, "110; 111"},
		{"a mistyped annotation", pools{a}, services{service(note("vipd/pool", "a")), service(note("vipd.io/group", "a"), has("100"))}, "BadRequest; 100 BadRequest"},
		{"no pool", nil, services{service(), service(has("100"))}, "NoSuchGroup; 100 NoSuchGroup"},
		{"an unknown group", pools{a}, services{service(group("x")), service(group("x"), has("100"))}, "NoSuchGroup; 100 NoSuchGroup"},
		{"no host", pools{hostless}, services{service(), service(fixed("100"))}, "NoHost; NoHost"},
		{"no host takes nothing away", pools{hostless}, services{service(has("100"))}, "100"},
		{"a pool with no host is passed over", pools{hostless, b}, services{service(), service(), service()}, "110; 111; NoHost"},
		{"an address that nobody holds", pools{strangers}, services{service(), service()}, "101; NoHost"},
		{"a pool that is being placed", pools{placing}, services{service(both, has("100")), service()}, "100; "},

		{"fixed before any", pools{a}, services{service(), service(fixed("100"))}, "101; 100"},
		{"fixed and taken", pools{a}, services{service(fixed("100"), port(81)), service(has("100"))}, "AddressTaken; 100"},
		{"fixed in no pool", pools{a, b}, services{service(fixed("50")), service(fixed("100"), group("b"))}, "AddressInNoPool; AddressInNoPool"},
		{"a new request", pools{a, b}, services{service(has("100"), fixed("111")), service(has("101"), group("b"))}, "111; 110"},
		{"a settled Service is opened first", pools{a}, services{service(has("100"), fixed("101"), settled), service()}, "100; PoolFull"},
		{"a request that fails loses nothing", pools{a}, services{service(has("100"), fixed("101")), service(has("101"), note("vipd/addresses", "x"))}, "100 AddressTaken; 101 BadRequest"},
		{"an address is free only once its status says so", pools{poolOf("a", "100"), b}, services{service(has("100"), group("b")), service(group("a"))}, "110; PoolFull"},
		{"an address outside the file stays", pools{a}, services{service(has("50")), service(has("51"), group("a")), service(has("52"), fixed("100"))}, "50 AddressInNoPool; 51 AddressInNoPool; 100"},
		{"another class, and externalIPs", pools{a, b}, services{service(foreign, has("100")), service(foreign, edit(func(s *Service) { s.External = addrs("101") })), service()}, "110"},
		{"k3s's addresses are replaced", pools{a}, services{service(has("11 12")), service(has("11 14"), port(81))}, "100; 101"},

		{"sharing", pools{a}, services{service(share), service(share, port(81)), service(share)}, "100; 100; 101"},
		{"sharing needs the key", pools{a}, services{service(byIP), service(byIP, port(81))}, "101; AddressTaken"},
		{"kube-vip's needs none", pools{a}, services{service(kubeVIP), service(kubeVIP, port(81)), service(kubeVIP)}, "101; 101; AddressTaken"},
		{"those that share by loadBalancerIP go on", pools{a}, services{service(byIP, has("101")), service(byIP, port(81), has("101"))}, "101; 101"},
		{"Local shares with the same pods", pools{a}, services{service(share, local("x")), service(share, local("x"), port(81)), service(share, local("y"), port(82))}, "100; 100; 101"},
		{"the one that drops its key leaves", pools{a}, services{service(has("100")), service(share, port(81), has("100"))}, "101; 100"},
		{"the one that changes its ports leaves", pools{a}, services{service(share, port(81), has("100"), port(80)), service(share, has("100"))}, "101; 100"},
		{"of two with one address the newer leaves", pools{a}, services{service(has("101")), service(has("101"))}, "101; 100"},

		{"both families from one pool", pools{a, dual}, services{service(both), service(both), service(either)}, "120 ::120; PoolFull; 100"},
		{"a family is added", pools{dual}, services{service(either, has("120"))}, "120 ::120"},
		{"a family is dropped", pools{dual}, services{service(has("120 ::120"))}, "120"},
		{"one family is fixed", pools{a, dual}, services{service(both, fixed("::120"))}, "120 ::120"},
		{"a second family is lacking", pools{a}, services{service(both, has("100"))}, "100 PoolFull"},

		{"live hosts", pools{hostPool(kube.Up, kube.Down, kube.Up)}, services{service(onHosts, has("11 12 14"))}, "11 13"},
		{"unsure hosts stay as they were", pools{hostPool(kube.Up, kube.Unsure, kube.Unsure)}, services{service(has("12"))}, "11 12"},
		{"no live host", pools{hostPool(kube.Down)}, services{service(onHosts, has("11"))}, "NoHost"},
		{"hosts have each port once", pools{up}, services{service(), service(), service(port(81)), service(port(7947))}, "11 12; AddressTaken; 11 12; AddressTaken"},
		{"a new host goes to the Service that has the port", pools{up}, services{service(), service(onHosts, has("11"))}, "AddressTaken; 11 12"},
		{"Local hosts", pools{up}, services{service(local("x"))}, "12"},
		{"a port stays reserved with no endpoint", pools{hostPool(kube.Up)}, services{service(), service(onHosts, local("x"))}, "AddressTaken; NoHost"},
		{"and so does the pool", pools{a, up}, services{service(onHosts, local("x"))}, "12"},
		{"hosts lack a family", pools{up}, services{service(both), service(either, port(81))}, "NoHost; 11 12"},
		{"hosts are the last choice", pools{poolOf("a", "100"), up}, services{service(), service(), service(onHosts, has("11"))}, "100; PoolFull; 11 12"},
		{"from a pool to the hosts", pools{a, up}, services{service(has("100"), group("edge")), service(has("101"), group("edge"))}, "11 12; 101 AddressTaken"},
	} {
		t.Run(c.name, func(t *testing.T) {
			for i, s := range c.services {
				s.Name, s.Created = fmt.Sprint("default/s", i), time.Unix(int64(i), 0)
			}
			decisions := Plan(clusterOf(c.pools...), c.services, onW2)
			slices.SortFunc(decisions, func(a, b Decision) int { return byAge(a.Service, b.Service) })
			var got []string
			for _, d := range decisions {
				text := short(d.Status.Addresses)
				if d.Status.Reason.Troubled() {
					text = strings.TrimSpace(text + " " + string(d.Status.Reason))
				}
				if got = append(got, text); d.Status.Message == "" || strings.Contains(d.Status.Message, "%!") {
					t.Errorf("%s has the message %q", d.Service.Name, d.Status.Message)
				}
			}
			if strings.Join(got, "; ") != c.want {
				t.Errorf("got %s, want %s", strings.Join(got, "; "), c.want)
			}
		})
	}
}

func TestAddressesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.100":                   "100",
		" 192.0.2.100 , 2001:DB8::1 \n": "100 ::1",
		"192.0.2.100,":                  "100",
		"192.0.2.100/32":                "is not an address",
		"192.0.2.100;2001:db8::1":       "is not an address",
		"::ffff:192.0.2.100":            "is not an address",
		"192.0.2.100,192.0.2.101":       "a second address of its family",
		"0.0.0.0":                       "DHCP",
		strings.Repeat("x\n", 100_000):  "is not an address",
	} {
		s := service(both, note("metallb.io/loadBalancerIPs", text))
		if got := short(s.Fixed) + s.Unreadable; !strings.Contains(got, want) || len(got) > 400 || strings.Contains(got, "\n") {
			t.Errorf("%.40q gives %.500q, want %q", text, got, want)
		}
	}
	if s := service(fixed("::1")); !strings.Contains(s.Unreadable, "lacks the family") {
		t.Errorf("an IPv6 address for an IPv4 Service gives %q", s.Unreadable)
	}
}

// Services come, go and change, and any write may fail. No write may give a Service an address
// that it cannot share, and the plans must come to rest.
func TestNoWriteMakesAClash(t *testing.T) {
	cluster := clusterOf(poolOf("a", "100 101 ::100"), poolOf("b", "110 111"), hostPool(kube.Up, kube.Up))
	options := []option{share, share, both, either, port(81), port(82), local("x"), local("y"),
		group("a"), group("b"), group("edge"), group("x"), fixed("100"), fixed("110"), fixed("50")}
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		services := make([]*Service, 8)
		for step := range 30 {
			i, s := r.IntN(len(services)), service(options[r.IntN(len(options))], options[r.IntN(len(options))])
			if s.Name, s.Created = fmt.Sprint(i), time.Unix(int64(step), 0); services[i] != nil && r.IntN(2) == 0 {
				s.Created, s.Status = services[i].Created, services[i].Status
			}
			services[i] = s
			applyPlan(t, cluster, services, func() bool { return r.IntN(3) > 0 })
		}
		for round := 0; applyPlan(t, cluster, services, func() bool { return true }); round++ {
			if round == 2*len(services) {
				t.Fatalf("seed %d does not come to rest", seed)
			}
		}
	}
}

func applyPlan(t *testing.T, cluster *kube.Cluster, slots []*Service, succeeds func() bool) (wrote bool) {
	services := slices.DeleteFunc(slices.Clone(slots), func(s *Service) bool { return s == nil })
	for _, d := range Plan(cluster, services, onW2) {
		s := d.Service
		if d.Status.Equal(s.Status) || !succeeds() {
			continue
		}
		for _, a := range d.Status.Addresses {
			if !slices.Contains(s.Status.Addresses, a) && !s.Open() {
				t.Fatalf("%s is given to %+v, which a new leader would not fence", a, s)
			}
			for _, o := range services {
				if slices.Contains(s.Status.Addresses, a) || !slices.Contains(o.Status.Addresses, a) {
					continue
				}
				agreed := cluster.Own.Contains(a) || s.ShareKey != "" && s.ShareKey == o.ShareKey
				if !agreed || s.Ports[0] == o.Ports[0] {
					t.Fatalf("%s is given to %+v, and %+v has it", a, s, o)
				}
			}
		}
		s.Status, wrote = d.Status, true
	}
	return wrote
}

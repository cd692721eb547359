package explain_test

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"vipd/election"
	"vipd/internal/balance"
	"vipd/internal/config"
	"vipd/internal/gossip"
	"vipd/internal/health"
	"vipd/internal/hook"
)

// The files in testdata/golden are what the code of the released commit 34e10d6
// made of these fixtures. They stand for what users' scripts have seen, so never
// write them from later code, and never change a fixture. Add a test instead.

const fixtureRelease = "1.2.3"

var fixtureTime = time.Date(2100, 3, 2, 9, 14, 7, 0, time.UTC)

// fixture is all that a daemon knows at one moment. Its own name is a.
type fixture struct {
	name    string
	cfg     *config.Config
	view    election.View
	waiting bool // it has no gossip address, and so no view
	counts  election.Counts

	faults       []given // errors of the daemon's own tasks
	hookFailures map[string]hook.Failure
	troubles     map[netip.Addr]gossip.Drop
	verdicts     map[string]health.State
	engine       config.Engine
	ports        []balance.Port
	balancer     []given
	dns          []given

	why []string // the targets to ask about
}

// given is something wrong that another package reports.
type given struct{ kind, subject, text string }

func ip(n int) netip.Addr    { return netip.AddrFrom4([4]byte{192, 0, 2, byte(n)}) }
func mac(n int) election.MAC { return election.MAC{2, 0, 0, 0, 0, byte(n)} }

func parse(groups string) *config.Config {
	cfg, err := config.Parse("/etc/vipd.yaml", []byte("cluster: {key: "+strings.Repeat("B", 42)+"E=}\nnode: {name: a, role: web, labels: {site: tor1}}\ngroups:\n"+groups))
	if err != nil {
		panic(err)
	}
	return cfg
}

// newFixture is a cluster of healthy hosts with one file, in which nothing is held.
func newFixture(name, hosts, groups string) *fixture {
	f := &fixture{name: name, cfg: parse(groups)}
	for _, host := range strings.Fields(hosts) {
		f.join(host, f.cfg)
	}
	for _, g := range f.cfg.Groups {
		view := election.GroupView{Name: g.Name, Mode: election.Mode(g.Mode)}
		for _, a := range g.Addresses {
			view.Addresses = append(view.Addresses, election.AddressView{Addr: a.Addr, Holder: -1})
		}
		f.view.Groups = append(f.view.Groups, view)
		f.why = append(f.why, g.Name)
	}
	return f
}

func (f *fixture) join(name string, cfg *config.Config) *election.Record {
	n := len(f.view.Members) + 1
	r := &election.Record{
		Name: name, Roles: cfg.Node.Roles, Labels: cfg.Node.Labels, Release: fixtureRelease, Failover: 300 * time.Millisecond,
		Links: []election.LinkRecord{{Name: "eth0", MACs: []election.MAC{mac(n)}, Addrs: []netip.Prefix{netip.PrefixFrom(ip(n), 24)}}},
	}
	for _, g := range cfg.Groups {
		record := election.GroupRecord{Name: g.Name, Mode: election.Mode(g.Mode), Priority: 100}
		var addrs []netip.Addr
		for _, a := range g.Addresses {
			addrs = append(addrs, a.Addr)
		}
		if addrs != nil {
			record.Offers = []election.Offer{{Addrs: election.NewSet(addrs...), Link: "eth0"}}
		}
		r.Groups = append(r.Groups, record)
	}
	f.view.Members = append(f.view.Members, election.MemberView{ID: netip.AddrPortFrom(ip(n), 7947), State: election.Alive, Record: r, Listed: true})
	return r
}

func (f *fixture) index(host string) int {
	return slices.IndexFunc(f.view.Members, func(m election.MemberView) bool { return m.Record != nil && m.Record.Name == host })
}

func (f *fixture) member(host string) *election.MemberView { return &f.view.Members[f.index(host)] }

func (f *fixture) standing(host, group string) *election.GroupRecord {
	return f.member(host).Record.Group(group)
}

func (f *fixture) rank(host, group string, tier election.Tier, code election.Code, detail string) {
	r := f.standing(host, group)
	r.Tier, r.Reason = tier, election.Reason{Code: code, Detail: detail}
}

func (f *fixture) address(n int) *election.AddressView {
	for _, g := range f.view.Groups {
		for i := range g.Addresses {
			if g.Addresses[i].Addr == ip(n) {
				return &g.Addresses[i]
			}
		}
	}
	panic(n)
}

func (f *fixture) hold(host string, addrs ...int) {
	for _, n := range addrs {
		a := f.address(n)
		a.Holder, a.Cause, a.Age, a.Took = f.index(host), election.Unheld, 192*time.Second, 254*time.Millisecond
	}
}

func (f *fixture) ask(addrs ...int) {
	for _, n := range addrs {
		f.why = append(f.why, ip(n).String())
	}
}

func fixtures() []*fixture {
	return []*fixture{
		together(), spread(), perNode(), hostMode(), causes(), obstacles(), reasons(), unserved(),
		members(), differingFiles(), ownFaults(), balanced(), starting(), waiting(), noGroups(),
	}
}

func together() *fixture {
	f := newFixture("together", "a b c d", `
  web: {addresses: [192.0.2.100, 192.0.2.101, "2001:db8::10"]}
  eager: {addresses: 192.0.2.110, preempt: 30s}
  free: {addresses: 192.0.2.120}
  moving: {addresses: 192.0.2.130}`)
	f.hold("b", 100, 101, 110)
	f.address(130).Moving = true
	for _, group := range []string{"web", "eager"} {
		f.standing("c", group).Priority, f.standing("d", group).Priority = 50, 150
	}
	f.ask(100, 110, 120)
	f.why = append(f.why, "WEB", "[2001:db8::10]", "192.0.2.101/24", "192.0.2.99", "nonsense")
	return f
}

func spread() *fixture {
	f := newFixture("spread", "a b c d", `
  pool: {mode: spread, addresses: 192.0.2.100-105}
  orphan: {mode: spread, addresses: 192.0.2.110-111}`)
	f.hold("a", 100, 101, 102)
	f.hold("b", 103, 104)
	f.hold("c", 105)
	f.hold("d", 110, 111)
	f.member("d").State, f.member("d").OnWire = election.Silent, true
	f.ask(100, 103, 105, 110)
	return f
}

func perNode() *fixture {
	f := newFixture("per-node", "a b c", `
  roomy: {mode: per-node, addresses: 192.0.2.100-104}
  short: {mode: per-node, addresses: 192.0.2.110}
  blocked: {mode: per-node, addresses: 192.0.2.120-121}
  filling: {mode: per-node, addresses: 192.0.2.130-133}`)
	f.hold("a", 100, 110, 120, 130)
	f.hold("b", 101)
	f.hold("c", 102)
	f.address(121).Blocker = mac(99)
	f.ask(100, 104, 110, 121)
	return f
}

func hostMode() *fixture {
	f := newFixture("host", "a b c d", `
  each: {mode: host, checks: {link: eth0}}
  sick: {mode: host, checks: {link: eth0}}`)
	f.rank("b", "each", election.Flapped, election.HeldBack, "8s")
	f.rank("c", "each", election.Unsure, election.ChecksPending, "")
	f.rank("d", "each", election.Unfit, election.Unhealthy, "link eth0: it is down")
	for _, host := range []string{"a", "b", "c", "d"} {
		f.rank(host, "sick", election.Unfit, election.Unhealthy, "exec check: the lock is not taken\n  did it start?")
	}
	f.verdicts = map[string]health.State{"each": {Verdict: health.Passing}, "sick": {Verdict: health.Failing}}
	return f
}

func causes() *fixture {
	f := newFixture("causes", "a b", `
  pool: {mode: spread, addresses: 192.0.2.100-115}
  batch: {mode: spread, addresses: 192.0.2.120-123}`)
	for i, cause := range []election.Cause{
		"", election.Adopted, election.Unheld, election.HolderLost, election.LeaseEnded, election.StrangerLeft,
		election.Moved, election.Rebalanced, election.Preempted, election.Regrouped, election.Conflict, election.Vanished,
		election.Cause(election.IsDrained), election.Cause(election.IsStopping), election.Cause(election.Unhealthy), election.HolderLost,
	} {
		f.hold("a", 100+i)
		f.address(100+i).Cause, f.address(100+i).From = cause, "b"
	}
	f.address(105).From, f.address(115).From, f.address(106).Took = mac(99).String(), "", 1234567*time.Nanosecond
	f.hold("b", 120, 121, 122, 123)
	f.address(121).Age, f.address(121).Took = 190*time.Second, 2200*time.Millisecond
	f.address(123).Age = time.Hour
	f.ask(103, 121)
	return f
}

func obstacles() *fixture {
	f := newFixture("obstacles", "a b", `
  web: {mode: spread, addresses: [192.0.2.2, 192.0.2.100-108, 192.0.2.0]}
  block: {mode: spread, addresses: 192.0.2.252/30}
  many: {mode: spread, addresses: 192.0.2.200-225}`)
	bar := func(n int, by string, code election.Code, detail string) {
		f.address(n).Barred, f.address(n).BarredBy = election.Reason{Code: code, Detail: detail}, f.index(by)
	}
	bar(2, "b", election.OwnAddress, "eth0")
	bar(100, "b", election.OtherProgram, "eth0")
	bar(0, "a", election.Reserved, "192.0.2.0/24")
	bar(255, "a", election.Reserved, "192.0.2.0/24")
	f.address(101).Blocker, f.address(101).Defended = mac(98), true
	f.address(102).Blocker = mac(2)
	for _, n := range []int{103, 104, 106, 107} {
		f.address(n).Blocker = mac(99)
	}
	f.hold("a", 105, 107, 108, 252, 253, 254)
	f.view.Intruders = []election.Intruder{{Addr: ip(108), MAC: mac(97)}}
	for n := 200; n < 226; n += 2 {
		f.address(n).Blocker = mac(96)
		f.hold("b", n+1)
	}
	f.ask(2, 0, 255, 100, 101, 102, 103)
	return f
}

func reasons() *fixture {
	f := newFixture("reasons", "a b c d e f g h i j k l m n", "  web: {mode: spread, addresses: 192.0.2.100-101}")
	f.rank("a", "web", election.Unfit, election.Unhealthy, "tcp 127.0.0.1:80: connection refused")
	f.rank("b", "web", election.Barred, election.NotSelected, "label site is fra1, not tor1")
	f.rank("c", "web", election.Barred, election.NoLinkOnSubnet, "192.0.2.100")
	f.rank("d", "web", election.Barred, election.NoSuchLink, "eth9")
	f.rank("e", "web", election.Barred, election.LinkDown, "eth0")
	f.rank("f", "web", election.Barred, election.Connecting, "eth0")
	f.rank("g", "web", election.Barred, election.Disconnected, "eth0")
	f.rank("h", "web", election.Barred, election.IsDrained, "")
	f.rank("i", "web", election.Barred, election.IsStopping, "")
	f.rank("j", "web", election.Unsure, election.ChecksPending, "")
	f.rank("k", "web", election.Flapped, election.HeldBack, "8s")
	f.rank("l", "web", election.Barred, election.CannotAdd, "IPv6 is turned off on the link")
	f.rank("m", "web", election.Barred, "from-a-later-release", "some detail")
	f.standing("n", "web").Offers = []election.Offer{
		{Addrs: election.NewSet(ip(100)), Link: "eth0"},
		{Addrs: election.NewSet(ip(101)), Link: "eth1", Reason: election.Reason{Code: election.LinkDown, Detail: "eth1"}},
	}
	f.member("h").Record.Drained = true
	f.hold("a", 100)
	f.hold("k", 101)
	f.ask(100, 101)
	return f
}

func unserved() *fixture {
	f := newFixture("unserved", "a b", `
  nobody: {role: db, addresses: 192.0.2.100}
  drained: {mode: per-node, addresses: 192.0.2.110}
  sick: {addresses: 192.0.2.120}`)
	for _, host := range []string{"a", "b"} {
		f.rank(host, "nobody", election.Barred, election.NotSelected, "it lacks role db")
		f.rank(host, "drained", election.Barred, election.IsDrained, "")
		f.rank(host, "sick", election.Unfit, election.Unhealthy, "exec false: exit status 1")
	}
	f.hold("b", 120)
	f.member("a").Record.Drained = true
	return f
}

func members() *fixture {
	f := newFixture("members", "a twin key name refused stalled dead left rekeyed twin", "  web: {addresses: 192.0.2.100}")
	f.hold("a", 100)
	for host, state := range map[string]election.MemberState{
		"key": election.Silent, "name": election.Silent, "refused": election.Silent, "stalled": election.Silent,
		"dead": election.Dead, "left": election.Departed, "rekeyed": election.Departed,
	} {
		f.member(host).State = state
	}
	f.member("stalled").OnWire = true
	unheard := func(n int, listed bool, quiet time.Duration) {
		f.view.Members = append(f.view.Members, election.MemberView{ID: netip.AddrPortFrom(ip(n), 7000), State: election.Silent, Listed: listed, Quiet: quiet})
	}
	unheard(20, true, 0)
	unheard(21, false, time.Second)
	unheard(22, false, time.Minute)
	unheard(23, false, time.Minute)
	unheard(24, true, time.Minute)
	f.troubles = map[netip.Addr]gossip.Drop{
		ip(3): gossip.WrongKey, ip(4): gossip.OtherCluster, ip(5): gossip.Refused, ip(7): gossip.Unreachable, ip(8): gossip.Refused,
		ip(9): gossip.WrongKey, ip(23): gossip.Refused, ip(24): gossip.Refused, {}: gossip.WrongKey,
		ip(30): gossip.WrongKey, ip(31): gossip.WrongKey, ip(32): gossip.Unreachable,
	}
	for n := 40; n < 58; n++ {
		f.troubles[ip(n)] = gossip.OtherCluster
	}
	f.view.Unresolved = 2
	return f
}

func differingFiles() *fixture {
	f := newFixture("files-differ", "a", `
  web: {addresses: 192.0.2.100-103}
  db: {addresses: 192.0.2.110}
  gone: {addresses: 192.0.2.120}`)
	other := parse(`
  web: {mode: spread, addresses: [192.0.2.100, 192.0.2.104-105]}
  db: {addresses: [192.0.2.110, 192.0.2.103]}
  extra: {addresses: 192.0.2.130}`)
	f.join("c", other).Failover = time.Second
	f.join("b", other).Group("db").Terms = map[string]string{
		"hosts": "role db", "preempt": "30s", "if_all_fail": "release", "egress": "true", "ports": "80/tcp", "later": "ignored",
	}
	f.standing("a", "web").Terms = map[string]string{"egress": "true"}
	f.hold("a", 100, 101, 102, 103, 110, 120)
	f.ask(101, 103)
	return f
}

func ownFaults() *fixture {
	f := newFixture("own-faults", "a b", `
  web: {addresses: 192.0.2.100, on_acquire: "false"}
  hookless: {addresses: 192.0.2.110}`)
	f.hold("a", 100, 110)
	f.faults = []given{
		{kind: "metrics-not-served", text: "this host does not serve metrics: listen tcp :9947: bind: address already in use"},
		{kind: "egress-failed", text: "cannot set up egress, so connections may come from this host's own address: it would take 5000 routes, and the limit is 4096"},
		{kind: "state-not-written", text: "cannot write the state file: mkdir /var/lib/vipd: read-only file system"},
		{kind: "state-was-corrupt", text: "the state file /var/lib/vipd/state.json was corrupt (it has no format); it is kept as state.json.corrupt, and any drain is forgotten"},
		{kind: "restart-needed", text: "a restart is needed to apply cluster.bind and cluster.port"},
		{kind: "reload-failed", text: "the last reload failed, so the earlier settings are in use: /etc/vipd.yaml:3: unknown key \"matches no host\""},
		{kind: "link-not-heard", text: "listen for ARP and NDP on eth0: too many open files\nlisten for ARP and NDP on eth1: too many open files"},
		{kind: "links-not-listed", text: "list links: no buffer space available"},
	}
	f.cfg.Warnings = []string{
		"/etc/vipd.yaml: others can read the cluster's key (mode 0644); run chmod 600 on it",
		"/etc/vipd.d/40.yaml:7: groups.web: it is unwise\n  did you mean port?",
	}
	failure := hook.Failure{Hook: "on_acquire", Command: "false", Detail: "exit status 1: the lock is not taken"}
	f.hookFailures = map[string]hook.Failure{"web": failure, "hookless": failure, "removed": failure}
	f.dns = []given{{kind: "dns-not-served", text: "This host does not answer DNS: listen udp :53: bind: address already in use."}}
	f.why = nil
	return f
}

func balanced() *fixture {
	f := newFixture("balanced", "a b c", `
  web: {addresses: 192.0.2.100-101, checks: {link: eth0}}
  pool: {mode: per-node, addresses: 192.0.2.110-114}`)
	f.hold("a", 100, 110)
	f.member("c").State = election.Dead
	f.verdicts = map[string]health.State{"web": {Verdict: health.Passing}}
	f.counts = election.Counts{Stale: 3, Conflicts: 2, Restored: 1}
	var backends []balance.Backend
	for i, state := range []balance.State{balance.Up, balance.Unchecked, balance.Checking, balance.Down, balance.Drained, balance.Lost} {
		backends = append(backends, balance.Backend{Addr: netip.AddrPortFrom(ip(50+i), 8080), Weight: i + 1, State: state, Open: uint64(i), Total: uint64(10 * i)})
	}
	backends[0].Node, backends[3].Detail = "b", "connection refused"
	f.engine, f.ports = config.EngineIPVS, []balance.Port{
		{Group: "web", Port: 80, Protocol: config.TCP, Scheduler: "rr", Forward: config.NAT, Role: balance.Serving, Addrs: []netip.Addr{ip(100)}, Backends: backends},
		{Group: "pool", Port: 53, Protocol: config.UDP, Scheduler: "sh", Forward: config.Direct, Role: balance.Standby, Backends: backends[2:4]},
		{Group: "pool", Port: 25, Protocol: config.TCP, Scheduler: "rr", Forward: config.NAT, Role: balance.Elsewhere},
	}
	f.balancer = []given{
		{"modules-unused", "", "balancer.modules has no effect on this host, because its kernel has no IPVS."},
		{"ipvs-service-taken", "web/80/tcp", "Port 80/tcp of group web is not balanced by vipd: another program has made the IPVS service 192.0.2.100:80/tcp."},
		{"persistence-unsupported", "web/80/tcp", "Port 80/tcp of group web is also a backend and has persistence, so IPVS cannot send it to backends on other ports: use the nftables engine."},
		{"sysctl-not-set", "", "Backends on other hosts may be out of reach: set net.ipv4.ip_forward to 1: read-only file system."},
		{"forwarding-failed", "", "Ports are not forwarded as configured: open IPVS: no such file or directory."},
		{"no-live-backend", "pool/53/udp", "Port 53/udp of group pool has no live backend, so its clients are refused."},
		{"no-live-backend", "", "2 more ports have no live backend."},
		{"counters-incomplete", "", "The ports' counters are incomplete: no buffer space available."},
	}
	f.dns = []given{{kind: "dns-not-served", text: "This host does not answer DNS: listen udp :53: bind: permission denied."}}
	f.why = nil
	return f
}

func starting() *fixture {
	f := newFixture("starting", "a", "  web: {addresses: 192.0.2.100}")
	f.member("a").Record.Phase = election.Starting
	f.rank("a", "web", election.Barred, election.Connecting, "eth0")
	f.view.Members = append(f.view.Members, election.MemberView{ID: netip.AddrPortFrom(ip(2), 7947), State: election.Silent, Listed: true})
	return f
}

func waiting() *fixture {
	const unreadable = "cannot read the state file: open /var/lib/vipd/state.json: permission denied"
	return &fixture{name: "waiting", waiting: true, cfg: parse("  web: {addresses: 192.0.2.100}\n  each: {mode: host}"), faults: []given{
		{kind: "no-gossip-address", text: "cluster.bind is eth9, and this host has no such address or link yet"},
		{kind: "state-not-read", text: unreadable},
		{kind: "state-not-written", text: unreadable},
	}}
}

func noGroups() *fixture {
	f := newFixture("no-groups", "a", "  {}")
	f.why = []string{"web"}
	return f
}

package nft

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// everything returns rules that use each feature, on a balancer's addresses. Port 80 goes to
// the backend's echo, and port 81 has no backend.
func everything(lb, x *lab.Host) rules.Set {
	want := rules.Set{Balancers: []netip.Addr{lb.Addr4(), lb.Addr6()}}
	for _, pair := range [][2]netip.Addr{{lb.Addr4(), x.Addr4()}, {lb.Addr6(), x.Addr6()}} {
		front, to := pair[0], pair[1]
		plain := rules.Backend{Addr: netip.AddrPortFrom(to, 80), Weight: 1, Live: true}
		seeing, movable := plain, plain
		seeing.Addr, seeing.SeesClients, seeing.Subnet = netip.AddrPortFrom(to, 82), true, netip.PrefixFrom(to, to.BitLen())
		movable.Addr, movable.Movable = netip.AddrPortFrom(to, 83), true
		add := func(protocol config.Protocol, port uint16, s rules.Service) {
			s.ID = rules.ID{Group: "web", Protocol: protocol, Port: port, IPv6: front.Is6()}
			s.Name, s.Mark, s.Addrs, s.Active = s.String(), rules.MarkBase|uint32(port), []netip.Addr{front}, []netip.Addr{front}
			want.Services = append(want.Services, s)
		}
		add(config.UDP, 80, rules.Service{Scheduler: "rr", Persistence: time.Minute, Backends: []rules.Backend{plain}})
		add(config.UDP, 81, rules.Service{})
		add(config.TCP, 81, rules.Service{})
		add(config.TCP, 82, rules.Service{Scheduler: "sh", Shared: true, Backends: []rules.Backend{plain, seeing}})
		add(config.TCP, 83, rules.Service{Scheduler: "wrr", Direct: true, Backends: []rules.Backend{plain, movable}})
		want.Landings = append(want.Landings, rules.Landing{Front: netip.AddrPortFrom(to, 84), Protocol: config.TCP, To: front})
		want.Retired = append(want.Retired, rules.Retired{Addr: netip.AddrPortFrom(front, 85), Former: rules.Former{Mark: rules.MarkBase | 85, SeesClients: true}})
	}
	return want
}

// tooNew returns why Linux 4.18 would refuse an expression that a hook can reach, or "".
// A kind that is not listed here must be looked up first.
func tooNew(e expr.Any, h *hook, l layout) string {
	switch e := e.(type) {
	case *expr.Reject:
		if *h.at == *nftables.ChainHookPrerouting || *h.at == *nftables.ChainHookPostrouting {
			return "reject works only at input, forward and output"
		}
	case *expr.Meta:
		if e.Key > unix.NFT_META_PRANDOM {
			return "a later key"
		}
	case *expr.Ct:
		if e.Key > unix.NFT_CT_DST_IP6 {
			return "a later key"
		}
	case *expr.NAT, *expr.Masq:
		if l.table.Family == nftables.TableFamilyINet {
			return "NAT in an inet table"
		}
	case *expr.Bitwise, *expr.Byteorder, *expr.Cmp, *expr.Dynset, *expr.Fib, *expr.Hash, *expr.Immediate:
	case *expr.Lookup, *expr.Notrack, *expr.Numgen, *expr.Objref, *expr.Payload, *expr.Verdict:
	default:
		return "not known to be in Linux 4.18"
	}
	return ""
}

// walk visits the expressions of a chain, and of those that it can lead to.
func (l layout) walk(name string, visit func(expr.Any)) {
	for _, e := range slices.Concat(l.chains[name].rules()...) {
		visit(e)
		switch e := e.(type) {
		case *expr.Verdict:
			if e.Chain != "" {
				l.walk(e.Chain, visit)
			}
		case *expr.Lookup:
			if s := l.sets[e.SetName]; s.value == nftables.TypeVerdict {
				for _, target := range s.elements {
					l.walk(target, visit)
				}
			}
		}
	}
}

func TestTableKeepsToLinux418(t *testing.T) {
	hosts := lab.New(t, lab.Dual).Hosts("lb", "x")
	want, rejects := everything(hosts[0], hosts[1]), 0
	want.Passage.Opening = true
	for _, l := range slices.Concat(layAll(want, true, true), layAll(want, false, true)) {
		for name, c := range l.chains {
			if c.hook == nil {
				continue
			}
			l.walk(name, func(e expr.Any) {
				if _, ok := e.(*expr.Reject); ok {
					rejects++
				}
				if why := tooNew(e, c.hook, l); why != "" {
					t.Errorf("chain %s reaches %T: %s", name, e, why)
				}
			})
		}
	}
	if rejects == 0 {
		t.Error("no hook refuses a port that has no backend")
	}
}

func inside(t *testing.T, h *lab.Host, do func() error) {
	t.Helper()
	if err := h.Do(do); err != nil {
		t.Fatal(err)
	}
}

func tablesOf(h *lab.Host) (names []string) {
	h.Nftables(func(c *nftables.Conn) {
		tables, _ := c.ListTables()
		for _, table := range tables {
			names = append(names, fmt.Sprint(table.Family, " ", table.Name))
		}
	})
	return names
}

func refused(from *lab.Host, network string, to netip.AddrPort) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	conn, err := from.DialContext(ctx, network, to.String())
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, _ = conn.Write([]byte{0})
		_, err = conn.Read(make([]byte, 1))
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

func TestOneTableOrOneForEachFamily(t *testing.T) {
	for split, tables := range map[bool]int{false: 1, true: 2} {
		l := lab.New(t, lab.Dual)
		lb, x, client, other := l.Host("lb"), l.Host("x"), l.Client(), l.Client()
		x.ServeEcho(80)
		lb.ServeEcho(81)
		lb.Listen("tcp", ":81")
		lb.Sysctl("net.ipv4.ip_forward", "1")
		lb.Sysctl("net.ipv6.conf.all.forwarding", "1")
		want, table := everything(lb, x), &Table{tampered: func() {}, split: split}
		t.Cleanup(table.Close)
		for _, schedule := range []bool{false, true} {
			inside(t, lb, func() error { _, err := table.Apply(want, schedule); return err })
		}
		if got := tablesOf(lb); len(got) != tables {
			t.Fatalf("split %t: the tables are %v", split, got)
		}
		for _, front := range []netip.Addr{lb.Addr4(), lb.Addr6()} {
			lab.Eventually(t, "the backend to answer", func() bool { return client.AskPort(netip.AddrPortFrom(front, 80)) == "x" })
			// Not the client: redirects have used up its ration of ICMP errors.
			for _, from := range []*lab.Host{other, lb} {
				if empty := netip.AddrPortFrom(front, 81); !refused(from, "tcp", empty) || !refused(from, "udp", empty) {
					t.Errorf("split %t: %s is not refused at %s", split, from, empty)
				}
			}
		}
		inside(t, lb, func() error {
			past, legacy := Past(), Inherit(want.Services)
			first := want.Services[0]
			if len(past.Fronts) != 10 || len(past.Retired) != 2 || len(legacy.Live) == 0 || past.Fronts[first.Front(lb.Addr4())].Name != first.Name {
				return fmt.Errorf("split %t: read back %+v and %+v", split, past, legacy)
			}
			sets, err := (&nftables.Conn{}).GetSets(existing(&nftables.Conn{})[0])
			if slices.ContainsFunc(sets, func(s *nftables.Set) bool { return s.Dynamic }) {
				return errors.New("Linux 4.18 cannot look into a dynamic set")
			}
			return errors.Join(err, table.Remove())
		})
		if got := tablesOf(lb); len(got) > 0 {
			t.Errorf("split %t: %v are left", split, got)
		}
	}
}

func TestATrialChangesNothing(t *testing.T) {
	hosts := lab.New(t, lab.Dual).Hosts("lb", "x")
	lb, want := hosts[0], everything(hosts[0], hosts[1])
	inside(t, lb, func() error {
		if needsSplit() {
			return errors.New("this kernel seems to have no NAT in inet tables")
		}
		return errors.Join(Try(want, true), Try(want, false))
	})
	want.Services[0].Name = strings.Repeat("x", 300) // longer than any kernel allows
	if err := lb.Do(func() error { return Try(want, true) }); err == nil {
		t.Error("a table that the kernel refuses passed its trial")
	}
	if got := tablesOf(lb); len(got) > 0 {
		t.Errorf("trials left %v", got)
	}
}

func TestAStandbyIsReadyAndActsOnNothing(t *testing.T) {
	l := lab.New(t, lab.Dual)
	lb, x, client := l.Host("lb"), l.Host("x"), l.Client()
	lb.ServeEcho(80)
	x.ServeEcho(80)
	holder, standby := everything(lb, x), everything(lb, x)
	for i := range standby.Services {
		standby.Services[i].Active = nil
	}
	for _, f := range families {
		ports := func(want rules.Set) map[string]string { return lay(inet, want, true).sets[setPorts+f.suffix].elements }
		if len(ports(holder)) == 0 || !maps.Equal(ports(holder), ports(standby)) {
			t.Errorf("a takeover changes %s from %d elements to %d", setPorts+f.suffix, len(ports(standby)), len(ports(holder)))
		}
	}

	table := New(func() {})
	t.Cleanup(table.Close)
	inside(t, lb, func() error {
		_, err := table.Apply(standby, true)
		if past := Past(); len(past.Fronts) > 0 {
			return fmt.Errorf("the table seems to act on %v", past.Fronts)
		}
		return err
	})
	for _, front := range []netip.Addr{lb.Addr4(), lb.Addr6()} {
		lab.Eventually(t, "the local server to answer", func() bool { return client.AskPort(netip.AddrPortFrom(front, 80)) == "lb" })
	}
}

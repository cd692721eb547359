package bulk

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/bulk/local"
	"vipd/internal/config"
	"vipd/internal/hold"
	"vipd/internal/lab"
	"vipd/internal/netif"
	"vipd/internal/nftconn"
	"vipd/internal/problem"
)

func TestMain(m *testing.M) { lab.Main(m) }

// rig runs stages on a link of its own, in the namespace that lab.Main has made.
type rig struct {
	t       testing.TB
	mark    netif.Mark
	set     []election.Binding
	missing []netip.Addr
}

var rigs atomic.Uint32

func newRig(t testing.TB, first string, n, step int) *rig {
	id := uint16(rigs.Add(1))
	veth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: fmt.Sprint("rig", id)}, PeerName: fmt.Sprint("peer", id)}
	r := &rig{t: t, mark: netif.MarkFor(id)}
	r.must(netlink.LinkAdd(veth))
	r.must(netlink.LinkSetUp(veth))
	r.must(netlink.LinkSetUp(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: veth.PeerName}}))
	r.set = run(first, n, step, veth.Index)
	t.Cleanup(func() {
		r.must(netlink.LinkDel(veth))
		r.must(Sweep(uint32(r.mark)))
	})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// start stands for a new process, which adopts what the kernel has.
func (r *rig) start() *Stage {
	group := config.Group{Bulk: true}
	for _, a := range hold.Addrs(r.set) {
		group.Addresses = append(group.Addresses, config.Address{Addr: a})
	}
	cfg := &config.Config{Groups: []config.Group{group}}
	monitor, err := netif.Subscribe(r.mark)
	r.must(err)
	k := netif.Keeping{Monitor: monitor, Log: slog.New(slog.DiscardHandler), Problems: new(problem.Board), Progress: func() {}}
	missing := func(addrs []netip.Addr) { r.missing = append(r.missing, addrs...) }
	addresses := netif.NewAddresses(k, missing)
	s := New(Keeping{
		Mark: uint32(r.mark), Log: k.Log, Problems: k.Problems, Config: func() *config.Config { return cfg },
		Progress: k.Progress, Missing: missing, VerifySoon: func() {},
	}, netif.NewVirtualMACs(k, addresses))
	r.must(s.Adopt(r.inKernel()))
	r.t.Cleanup(func() { s.Close(false); addresses.Close() })
	return s
}

func (r *rig) inKernel() (set []election.Binding) {
	_, all, err := netif.List(r.mark)
	r.must(err)
	all, err = WithLeases(uint32(r.mark), all)
	r.must(err)
	for _, l := range all {
		set = append(set, l.Binding)
	}
	return set
}

func (r *rig) acquire(s *Stage, lease time.Duration) {
	var added converted
	if s.Acquire(r.t.Context(), r.set, lease, &added); len(added) != len(r.set) || len(s.plain) > 0 {
		r.t.Fatalf("added %d of %d, and %d are ordinary: %v", len(added), len(r.set), len(s.plain), s.Problems.Err(problem.BulkNotUsed))
	}
}

// renew is one round.
func (r *rig) renew(s *Stage, set []election.Binding, lease time.Duration) {
	for i := 0; i < len(set); i += hold.BatchSize {
		end := min(i+hold.BatchSize, len(set))
		r.must(s.Renew(hold.Renewal{Set: set[i:end], Lease: lease, First: i == 0, Last: end == len(set)}).Cause)
	}
}

func eachFamily(t *testing.T, v4, v6 string, story func(*testing.T, *rig)) {
	t.Parallel()
	for _, first := range []string{v4, v6} {
		t.Run(first, func(t *testing.T) {
			t.Parallel()
			story(t, newRig(t, first, 8, 1))
		})
	}
}

func TestLateOrdersBringNothingBack(t *testing.T) {
	eachFamily(t, "10.1.0.0", "fd00:1::", func(t *testing.T, r *rig) {
		s := r.start()
		r.acquire(s, time.Second)
		lab.Eventually(t, "the lease to end", func() bool { return len(r.inKernel()) == 0 })
		r.must(s.Release(r.set[:1]).Cause) // which would split the prefix
		r.renew(s, r.set[1:], time.Minute)
		if left := r.inKernel(); len(left) > 0 || !slices.Equal(r.missing, hold.Addrs(r.set[1:])) {
			t.Errorf("the kernel has %v, and %v are missing", left, r.missing)
		}
	})
}

// The election does not renew a group whose checks never reach a verdict, while the daemon keeps crashing.
func TestWhatIsNotRenewedExpiresThroughRestarts(t *testing.T) {
	eachFamily(t, "10.2.0.0", "fd00:2::", func(t *testing.T, r *rig) {
		s, renewed := r.start(), r.set[:3]
		r.acquire(s, 3*time.Second)
		lab.Eventually(t, "only the renewed addresses to be left", func() bool {
			s.Close(false)
			s = r.start()
			r.renew(s, renewed, time.Minute)
			s.Verify()
			time.Sleep(250 * time.Millisecond) // the life of this process
			return slices.Equal(r.inKernel(), renewed)
		})
	})
}

// Nor does it renew a primary's address while its checks have no verdict, as after a reload.
func TestWhatIsLeftOutOfABlockExpiresAlone(t *testing.T) {
	eachFamily(t, "10.5.0.0", "fd00:5::", func(t *testing.T, r *rig) {
		s, renewed := r.start(), r.set[1:]
		r.acquire(s, 3*time.Second)
		r.renew(s, renewed[:1], 3*time.Second) // ordered before the rest were added
		if s.Verify(); len(s.plain) > 0 {
			t.Errorf("new addresses were taken for left out: %v", s.plain)
		}
		r.renew(s, renewed, time.Minute)
		lab.Eventually(t, "a lease of its own", func() bool {
			s.Verify()
			return s.ordinary.Holds(r.set[0]) && !s.routes.holds(r.set[0])
		})
		s.Close(false) // from now on, only the kernel acts
		lab.Eventually(t, "only the renewed addresses to be left", func() bool { return slices.Equal(r.inKernel(), renewed) })
	})
}

// refuse has the kernel refuse what routes need, as one that lacks a module does, until undo is called.
func (r *rig) refuse() (undo func()) {
	table := local.Table{Mark: uint32(r.mark)}
	if isIPv4(r.set[0]) {
		namesake := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: table.LinkName()}}
		r.must(netlink.LinkAdd(namesake))
		return func() { r.must(netlink.LinkDel(namesake)) }
	}
	const owned = 2 // NFT_TABLE_F_OWNER: no other socket may change it
	owner, err := nftconn.Dial()
	r.must(err)
	b := nftconn.Batch{Table: &nftables.Table{Name: fmt.Sprint("vipd-ndp-", table.Port()), Family: nftables.TableFamilyNetdev}}
	b.Add(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE, func(a nftconn.Attrs) { a.Uint32(unix.NFTA_TABLE_FLAGS, owned) })
	r.must(b.Send(owner))
	return func() { r.must(owner.Close()) }
}

func TestAKernelThatRefusesRoutesGetsOrdinaryAddresses(t *testing.T) {
	eachFamily(t, "10.6.0.0", "fd00:6::", func(t *testing.T, r *rig) {
		undo := sync.OnceFunc(r.refuse())
		defer undo()
		s := r.start()
		s.answers.Expect(r.set)
		wantOrdinary := func(when string) {
			t.Helper()
			_, onLink, err := netif.List(r.mark)
			r.must(err)
			routed, err := WithLeases(uint32(r.mark), nil)
			r.must(err)
			if warning := s.Problems.Err(problem.BulkNotUsed); len(onLink) != len(r.set) || len(routed) > 0 || warning == nil {
				t.Errorf("%s: %d are ordinary and %d are routes, and status says %v", when, len(onLink), len(routed), warning)
			}
		}
		s.Acquire(t.Context(), r.set, time.Minute, new(converted))
		wantOrdinary("at first")
		r.renew(s, r.set, time.Minute)
		wantOrdinary("after a round")
		s.Verify()
		wantOrdinary("after another try")
		lab.Eventually(t, "a warning about the table", func() bool { return isIPv4(r.set[0]) || s.Problems.Err(problem.BulkNotPrepared) != nil })
		if err := s.Problems.Err(problem.BulkNotAnswered); err != nil {
			t.Errorf("the addresses serve, and status says that they are not answered: %v", err)
		}

		// The next process finds the multicast groups, and so expects a table too.
		lab.Eventually(t, "the groups", func() bool {
			entries, _ := netlink.NeighProxyList(r.set[0].Link, unix.AF_INET6)
			return isIPv4(r.set[0]) || slices.ContainsFunc(entries, func(e netlink.Neigh) bool { return e.LinkIndex == r.set[0].Link })
		})
		s.Close(false)
		s = r.start()
		s.answers.Expect(r.set)
		lab.Consistently(t, 200*time.Millisecond, "a release to work", func() bool { return s.Release(r.set[:1]).Cause == nil })
		r.set = r.set[1:]

		undo()
		lab.Eventually(t, "routes, once the kernel takes them", func() bool {
			r.renew(s, r.set, time.Minute)
			s.Verify()
			return len(s.routes.held) == len(r.set) && s.Problems.Err(problem.BulkNotUsed) == nil
		})
	})
}

func TestARouteServesUntilItsAddressHasItsOwn(t *testing.T) {
	t.Parallel()
	r := newRig(t, "fd00:4::", 1, 1)
	s, addr := r.start(), r.set[0].Prefix.Addr()
	r.acquire(s, time.Minute)
	if awaitOwnRoutes(r.set) {
		t.Error("the route was taken for the address's own")
	}
	s.makePlain(r.set)
	lab.Eventually(t, "the address's own route", func() bool { return !local.Serves(addr) })
}

// BenchmarkStage gives processor time, which a busy machine changes little.
func BenchmarkStage(b *testing.B) {
	for _, first := range []string{"10.3.0.0", "fd00:3::"} {
		for step, shape := range map[int]string{1: "block", 2: "scattered"} {
			b.Run(first+"/"+shape, func(b *testing.B) {
				r := newRig(b, first, 4096, step)
				s, spent := r.start(), map[string]time.Duration{}
				s.answers.Expect(r.set)
				for last := time.Duration(0); cpuTime()-last > 5*time.Millisecond; time.Sleep(time.Second) {
					last = cpuTime() // the groups are being joined
				}
				timed := func(what string, work func()) {
					before := cpuTime()
					work()
					spent[what] += cpuTime() - before
				}
				for b.Loop() {
					timed("acquire", func() { r.acquire(s, time.Minute) })
					timed("renew", func() { r.renew(s, r.set, 2*time.Minute) })
					timed("release", func() { r.must(s.Release(r.set).Cause) })
				}
				for what, sum := range spent {
					b.ReportMetric(sum.Seconds()*1000/float64(b.N), what+"-ms")
				}
			})
		}
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

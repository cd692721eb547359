package ndp

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/lab"
)

const shortLease = 700 * time.Millisecond

func TestOnlyTheHolderAnswers(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	r := s.responder(s.port)
	r.Expect(s.bindings(vip, otherVIP))
	lab.Eventually(t, "a standby's groups and table", func() bool { return s.member(vip) && s.member(otherVIP) && s.hasTable() })
	s.wantAnswers("on a standby", map[netip.Addr]bool{vip: false, otherVIP: false})
	s.must(r.Acquire(s.bindings(vip), longLease))
	s.wantAnswers("holding one", map[netip.Addr]bool{vip: true, otherVIP: false})
	s.must(r.Acquire(s.bindings(vip, otherVIP), longLease))
	s.must(r.Release(s.bindings(vip)))
	s.must(r.Renew(s.bindings(otherVIP), longLease))
	s.wantAnswers("holding the other", map[netip.Addr]bool{vip: false, otherVIP: true})
	s.must(r.Release(s.bindings(vip, otherVIP)))
	s.wantAnswers("released", map[netip.Addr]bool{vip: false, otherVIP: false})

	// The sentinel is a second cluster on the link. It must go on answering.
	s.must(r.Remove())
	if s.hasTable() || s.member(vip) || s.member(otherVIP) || !s.member(marker) || s.answers(vip) {
		t.Errorf("after a stop: table %v, group %v, the other cluster's group %v", s.hasTable(), s.member(vip), s.member(marker))
	}
}

func TestLeaseEndsAndStaysEnded(t *testing.T) { t.Parallel(); checkLease(newSite(t, nil)) }

func checkLease(s *site) {
	r, set := s.holding(longLease, vip, otherVIP), s.bindings(vip, otherVIP)
	s.must(r.Renew(set, shortLease))
	s.must(r.Renew(set, longLease))
	lab.Consistently(s, shortLease+2*slack, "answers after a renewal", func() bool { return s.answers(vip) })
	renewed := time.Now()
	s.must(r.Renew(set, shortLease))
	lab.Eventually(s, "the lease to end", func() bool { return !s.answers(vip) })
	if lasted := time.Since(renewed); lasted < shortLease {
		s.Errorf("the answers lasted %v, want %v", lasted, shortLease)
	}

	// This is what a renewal sends, if the daemon stalls just before sending it.
	r.mu.Lock()
	late := r.table.batch()
	r.extend(&late, renewed, longLease)
	err := r.table.commit(&late)
	r.mu.Unlock()
	if err == nil {
		s.Error("the kernel took a late renewal")
	}
	s.must(r.Renew(set, longLease))
	s.wantAnswers("after a late renewal", map[netip.Addr]bool{vip: false, otherVIP: false})
	if !slices.Equal(s.gone, []netip.Addr{vip, otherVIP}) {
		s.Errorf("gone: %v, want both", s.gone)
	}
	s.must(r.Acquire(s.bindings(otherVIP), longLease))
	s.wantAnswers("after taking one again", map[netip.Addr]bool{vip: false, otherVIP: true})
}

func TestALeaseServesOnlyWhatWasRenewed(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]func(*Responder, []election.Binding, time.Duration) error{"Acquire": (*Responder).Acquire, "Renew": (*Responder).Renew} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, nil)
			r := s.holding(shortLease, vip)
			s.must(r.Acquire(s.bindings(otherVIP), longLease))
			time.Sleep(shortLease)
			s.must(next(r, s.bindings(otherVIP), longLease))
			s.wantAnswers("after one lease", map[netip.Addr]bool{vip: false, otherVIP: true})
		})
	}
}

func TestAdoptionHasNoGap(t *testing.T) { t.Parallel(); checkAdoption(newSite(t, nil)) }

func checkAdoption(s *site) {
	r, set := s.holding(longLease, vip, otherVIP), s.bindings(vip)
	lab.Eventually(s, "the groups", func() bool { return s.member(vip) && s.member(otherVIP) })
	for range 3 {
		r.Close()
		if !s.answers(vip) || !s.member(vip) {
			s.Fatal("no answer, or no group, between two processes")
		}
		r = s.responder(s.port, election.Lease{Binding: set[0], Left: longLease})
		r.Expect(set)
		lab.Consistently(s, 50*time.Millisecond, "answers during adoption", func() bool { return s.answers(vip) })
		s.must(r.Renew(set, longLease))
	}
	s.wantAnswers("adopted", map[netip.Addr]bool{vip: true, otherVIP: false})
	lab.Eventually(s, "the unwanted group to be left", func() bool { return !s.member(otherVIP) })

	r.Close()
	s.responder(s.port).Expect(nil)
	lab.Eventually(s, "a daemon without bulk to clean up", func() bool { return !s.hasTable() && !s.member(vip) })
}

func TestTamperingIsUndone(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	s.holding(longLease, vip)
	held := &nftables.Set{Table: s.table(), Name: setOf(s.link.Attrs().Index)}
	for name, tamper := range map[string]func(*nftables.Conn){
		"the table deleted": func(c *nftables.Conn) { c.DelTable(s.table()) },
		"its rules flushed": func(c *nftables.Conn) { c.FlushTable(s.table()) },
		"its set emptied":   func(c *nftables.Conn) { c.FlushSet(held) },
		"an address added": func(c *nftables.Conn) {
			s.must(c.SetAddElements(held, []nftables.SetElement{{Key: otherVIP.AsSlice()}}))
		},
	} {
		c := &nftables.Conn{}
		tamper(c)
		s.must(c.Flush())
		lab.Eventually(t, "a repair after "+name, func() bool { return s.answers(vip) && !s.answers(otherVIP) })
	}
}

func TestWhatCannotBeAnsweredIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	r := s.holding(longLease, otherVIP)
	for name, edit := range map[string]func(*election.Binding){
		"no such link":  func(b *election.Binding) { b.Link = 99999 },
		"a virtual MAC": func(b *election.Binding) { b.MAC = election.MAC{2, 1} },
	} {
		set := s.bindings(vip)
		if edit(&set[0]); r.Acquire(set, longLease) == nil {
			t.Errorf("%s: no error", name)
		}
	}
	s.wantAnswers("after refusals", map[netip.Addr]bool{vip: false, otherVIP: true})
}

// A table that another program owns cannot be written.
func TestAFailureIsReportedUntilItEnds(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	owner := table{name: s.table().Name, tampered: func() {}}
	b := owner.batch()
	const ownerFlag = 2
	b.Add(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE, func(a attrs) { a.Uint32(unix.NFTA_TABLE_FLAGS, ownerFlag) })
	s.must(owner.commit(&b))
	r := s.responder(s.port)
	r.Expect(s.bindings(vip))
	reported := func() bool { s.mu.Lock(); defer s.mu.Unlock(); return s.problem != nil }
	lab.Eventually(t, "a problem", reported)
	if r.Acquire(s.bindings(vip), longLease) == nil {
		t.Error("Acquire gave no error")
	}
	owner.close()
	lab.Eventually(t, "the problem to end", func() bool { return !reported() })
	s.wantAnswers("after a refusal", map[netip.Addr]bool{vip: false})
}

func scattered(n int) (addrs []netip.Addr) {
	for i := range n {
		r := rand.Uint32()
		addrs = append(addrs, netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 8: byte(r), byte(r >> 8), byte(r >> 16), 13: 1, byte(i >> 8), byte(i)}))
	}
	return addrs
}

// BenchmarkThousands reports the CPU time of the calls, the kernel's included.
func BenchmarkThousands(b *testing.B) {
	r := New(Options{Port: 1, Report: func(_, _ error) {}})
	s := newSite(b, nil)
	s.must(s.sentinel.Remove()) // it would read the news of every element
	set := s.bindings(scattered(4096)...)
	spent := map[string]time.Duration{}
	measure := func(name string, work func() error) {
		var before, after unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &before)
		if err := work(); err != nil {
			b.Fatal(err)
		}
		_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &after)
		spent[name] += time.Duration(after.Nano() - before.Nano())
	}
	inBatches := func(call func([]election.Binding, time.Duration) error, lease time.Duration) func() error {
		return func() (err error) {
			for some := range slices.Chunk(set, 32) {
				err = cmp.Or(err, call(some, lease))
			}
			return err
		}
	}
	r.Expect(set)
	for b.Loop() {
		measure("prepare", r.repairTable)
		measure("join", func() error { return r.groups.set(targets(set), true, nil) })
		measure("acquire", func() error { return r.Acquire(set, longLease) })
		measure("renew", inBatches(r.Renew, 2*longLease))
		measure("rewrite", r.rewrite)
		measure("release", func() error { return r.Release(set) })
		measure("acquire-by-32", inBatches(r.Acquire, longLease))
		measure("release-again", func() error { return r.Release(set) })
		measure("leave", func() error { return r.groups.set(nil, true, nil) })
	}
	for name, total := range spent {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), "ms/"+name)
	}
	if err := r.Remove(); err != nil {
		b.Fatal(err)
	}
}

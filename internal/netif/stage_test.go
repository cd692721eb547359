package netif

import (
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"vipd/election"
	"vipd/internal/hold"
	"vipd/internal/lab"
)

// A round of renewals may still list an address that has been removed meanwhile.
func TestOnlyAHeldAddressCanFailToBeRenewed(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h := newTwoLinks(t, l)
		binding := func(a netip.Addr) election.Binding {
			return election.Binding{Prefix: netip.PrefixFrom(a, a.BitLen()), Link: h.Link(0).Device().Attrs().Index}
		}
		held, removed := binding(h.subnet.Addr().Next()), binding(h.subnet.Addr().Next().Next())
		s := NewAddresses(Keeping{Monitor: &Monitor{mark: testMark}, Log: slog.New(slog.DiscardHandler), Progress: func() {}}, func([]netip.Addr) {})
		h.must(h.Do(func() error { return s.Adopt([]election.Binding{held}) }))
		s.Close() // so that the listing fails

		failed := s.Renew(hold.Renewal{Set: []election.Binding{held, removed}, Lease: 10 * time.Second, First: true})
		if !slices.Equal(failed.Set, []election.Binding{held}) {
			t.Errorf("got a failure for %v, want one for %v", failed.Set, held)
		}
	})
}

// Linux has no request that renews an address without creating it.
func TestAnAddressThatARenewalRecreatesIsReported(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		h := l.Host("a")
		addrs := l.Addrs(100, 2)
		var set []election.Binding
		for _, a := range addrs {
			set = append(set, election.Binding{Prefix: netip.PrefixFrom(a, a.BitLen()), Link: h.Link(0).Device().Attrs().Index})
		}
		var missing []netip.Addr
		afterListing := func() {}
		k := Keeping{Monitor: &Monitor{mark: testMark}, Log: slog.New(slog.DiscardHandler), Progress: func() { afterListing() }}
		s := NewAddresses(k, func(gone []netip.Addr) { missing = append(missing, gone...) })
		if err := h.Do(func() error { return s.Adopt(set) }); err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		if err := s.requestAll(unix.RTM_NEWADDR, netlink.Create|netlink.Excl, set, time.Minute); err != nil {
			t.Fatal(err)
		}
		time.Sleep(30 * time.Millisecond) // stamps are in hundredths of a second

		afterListing = sync.OnceFunc(func() { h.Link(0).RemoveAddr(addrs[0]) })
		for range 3 {
			if failed := s.Renew(hold.Renewal{Set: set, Lease: time.Minute, First: true}); failed.Cause != nil {
				t.Fatal(failed.Cause)
			}
		}
		if !slices.Equal(missing, addrs[:1]) {
			t.Errorf("%v were reported missing, want %s once", missing, addrs[0])
		}
		if failed := s.Release(set); failed.Cause != nil || h.Holds(addrs[0]) {
			t.Errorf("a release left the recreated address: %v", failed.Cause)
		}
	})
}

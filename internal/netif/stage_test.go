package netif

import (
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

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

package bulk

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/bulk/local"
)

// WithLeases adds a cluster's bulk addresses to its ordinary ones. An address that is
// changing its form is listed once.
func WithLeases(mark uint32, ordinary []election.Lease) ([]election.Lease, error) {
	serving, err := newRoutes(mark, func() {}).list(local.Families{V4: true, V6: true})
	for _, l := range ordinary {
		delete(serving, l.Binding)
	}
	all := slices.Clone(ordinary)
	byAddr := func(a, b election.Binding) int { return netip.Addr.Compare(a.Prefix.Addr(), b.Prefix.Addr()) }
	for _, b := range slices.SortedFunc(maps.Keys(serving), byAddr) {
		all = append(all, election.Lease{Binding: b, Left: max(time.Until(serving[b]), 0)})
	}
	return all, err
}

// Sweep removes what a dead daemon has left and no longer serves: the lease link once its
// lease has ended, and IPv6 routes that have expired.
func Sweep(mark uint32) error {
	r := newRoutes(mark, func() {})
	serving, err := r.list(local.Families{V4: true, V6: true})
	if err != nil {
		return err
	}
	r.held = serving
	r.dropExpired()
	if failed := r.write(nil); len(failed.Set) > 0 {
		return failed.Cause
	}
	if r.families().V4 {
		return nil
	}
	return r.table.DeleteLeaseLink()
}

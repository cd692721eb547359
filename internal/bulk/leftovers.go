package bulk

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"vipd/election"
	"vipd/internal/bulk/local"
	"vipd/internal/bulk/ndp"
	"vipd/internal/order"
)

var bothFamilies = local.Families{V4: true, V6: true}

// WithLeases adds a cluster's bulk addresses to its ordinary ones. An address that is
// changing its form is listed once.
func WithLeases(mark uint32, ordinary []election.Lease) ([]election.Lease, error) {
	serving, err := newRoutes(mark, func() {}).list(bothFamilies)
	for _, l := range ordinary {
		delete(serving, l.Binding)
	}
	return slices.Concat(ordinary, serving.remaining()), err
}

// remaining lists the leases in the order of their addresses.
func (l leases) remaining() (all []election.Lease) {
	byAddr := func(a, b election.Binding) int { return a.Prefix.Addr().Compare(b.Prefix.Addr()) }
	for _, b := range order.Sorted(maps.Keys(l), byAddr) {
		all = append(all, election.Lease{Binding: b, Left: max(time.Until(l[b]), 0)})
	}
	return all
}

// Sweep removes all that a dead daemon has left of a cluster's bulk addresses.
func Sweep(mark uint32) error {
	r := newRoutes(mark, func() {})
	if _, err := r.list(bothFamilies); err != nil {
		return err
	}
	return errors.Join(ndp.Sweep(r.table.Port()), r.write(nil).Cause, r.table.DeleteLeaseLink())
}

// SweepAfterLeases waits until they have expired, and then sweeps.
func SweepAfterLeases(ctx context.Context, mark uint32) error {
	for {
		left, err := WithLeases(mark, nil)
		if err == nil && len(left) == 0 {
			return Sweep(mark)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
	}
}

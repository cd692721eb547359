package fence

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"vipd/internal/netif"
)

// sweepPause is the wait between looks at addresses that the host could still serve.
const sweepPause = 100 * time.Millisecond

// Sweeping says which gates Sweep removes.
type Sweeping struct {
	Port uint16 // the dead daemon's cluster.port
	// Fronts lists the addresses that have rules for ports in the kernel.
	Fronts func() []netip.Addr
	// Successor is the mark of a daemon that now runs with another port, or 0. What that one has taken
	// is its own to fence, and an old gate would block it for ever.
	Successor netif.Mark
}

// Sweep removes the gates that a dead daemon has left. It shuts them all at once, and waits with
// each until the host would not serve its address. If ctx ends first, the error names one.
func Sweep(ctx context.Context, s Sweeping) error {
	g := newGates(s.Port, func() {})
	defer func() { g.tables.release()() }()
	if _, err := g.adopt(); err != nil {
		return err
	}
	for len(g.byAddr) > 0 {
		err := s.pass(ctx, g)
		if err == nil {
			break
		}
		select {
		case <-time.After(sweepPause):
		case <-ctx.Done():
			return fmt.Errorf("the nftables tables %s stay in place: %w", g.tables.name, err)
		}
	}
	return nil
}

// pass returns nil if no gate is left.
func (s Sweeping) pass(ctx context.Context, g *gates) error {
	if err := g.shut(g.all()); err != nil {
		return err
	}
	taken, others, err := netif.Owners(s.Successor)
	if err != nil {
		return err
	}
	fronts := s.Fronts()
	free := slices.DeleteFunc(g.all(), func(addr netip.Addr) bool {
		if s.Successor != 0 && taken[addr] && !others[addr] {
			return false
		}
		return taken[addr] || others[addr] || slices.Contains(fronts, addr)
	})
	if len(free) > 0 {
		noServices := func() []netip.Addr { return nil } // any that are left are the successor's
		if err := endConnections(ctx, free, noServices); err != nil {
			return err
		}
		if err := g.remove(free); err != nil {
			return err
		}
	}
	if left := g.all(); len(left) > 0 {
		return fmt.Errorf("this host still has %s, or rules for its ports", left[0])
	}
	return nil
}

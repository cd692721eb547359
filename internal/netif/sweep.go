package netif

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"vipd/internal/config"
	"vipd/internal/problem"
)

// SweepAfterLeases waits until no address carries the mark, and then sweeps. Until then they
// still serve, and need their routes and links.
func SweepAfterLeases(ctx context.Context, mark Mark, log *slog.Logger) error {
	conn, err := dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	for ctx.Err() == nil {
		all, err := listAddresses(conn)
		if err == nil && !slices.ContainsFunc(all, func(a address) bool { return a.ours(mark) }) {
			return Sweep(mark, log)
		}
		pause(ctx, 50*time.Millisecond)
	}
	return ctx.Err()
}

// Sweep removes the routes, rules and links that a dead daemon has left. Unlike its
// addresses, they do not all expire.
func Sweep(mark Mark, log *slog.Logger) error {
	k := Keeping{Monitor: &Monitor{mark: mark}, Log: log, Problems: new(problem.Board), Progress: func() {}}
	addresses := NewAddresses(k, nil)
	defer addresses.Close()
	macs := NewVirtualMACs(k, addresses)
	noFile := func() *config.Config { return new(config.Config) }
	routed, routing := NewRoutedAddresses(k, macs, noFile), NewRouting(k, macs, noFile)
	// Each stage removes what it finds, and was not told to adopt.
	if err := routed.Adopt(nil); err != nil {
		return err
	}
	return errors.Join(routed.failure, routing.Adopt(nil), k.Problems.Err(problem.VirtualMACFailed), k.Problems.Err(problem.RouteFailed))
}

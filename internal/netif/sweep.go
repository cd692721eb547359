package netif

import (
	"errors"
	"log/slog"

	"vipd/internal/config"
	"vipd/internal/problem"
)

// Sweep removes the routes, rules and macvlans that a dead daemon has left. Unlike its
// addresses, they do not all expire.
func Sweep(mark Mark, log *slog.Logger) error {
	k := Keeping{Monitor: &Monitor{mark: mark}, Log: log, Problems: new(problem.Board), Progress: func() {}}
	addresses := NewAddresses(k, nil)
	defer addresses.Close()
	macs := NewVirtualMACs(k, addresses)
	routing := NewRouting(k, macs, func() *config.Config { return new(config.Config) })
	// Each stage removes what it finds, and was not told to adopt.
	if err := macs.Adopt(nil); err != nil {
		return err
	}
	return errors.Join(routing.Adopt(nil), k.Problems.Err(problem.VirtualMACFailed), k.Problems.Err(problem.RouteFailed))
}

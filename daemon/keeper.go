package daemon

import (
	"context"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"vipd/election"
	"vipd/internal/bulk"
	"vipd/internal/connections"
	"vipd/internal/hold"
	"vipd/internal/netif"
	"vipd/internal/problem"
	"vipd/internal/snapshot"
)

const (
	// keeperWait is how long the end of a session waits for the keeper.
	keeperWait = 500 * time.Millisecond
	// cleanUpWait is how long a stop then waits for the stages to close. Leaving thousands
	// of multicast groups takes a while on a busy host, and they would never expire.
	cleanUpWait = 10 * time.Second
)

// newKeeper puts the stages of holding in their order.
func (s *session) newKeeper(ctx context.Context, from origin) stages {
	keeping := netif.Keeping{Monitor: from.monitor, Log: s.log, Problems: s.problems, Progress: func() { s.keeper.Progress() }}
	missing := func(gone []netip.Addr) { s.Emit(election.Missing{Addrs: gone}) }
	addresses := netif.NewAddresses(keeping, missing)
	onTheirMACs := netif.NewVirtualMACs(keeping, addresses)
	onAnyLink := netif.NewRoutedAddresses(keeping, onTheirMACs, s.inputs.cfg.Load)
	inEitherForm := bulk.New(bulk.Keeping{
		Mark: uint32(from.mark), Log: s.log, Problems: s.problems, Config: s.inputs.cfg.Load,
		Progress: keeping.Progress, Missing: missing, VerifySoon: func() { signal(from.monitor.Ours) },
	}, onAnyLink)
	routing := netif.NewRouting(keeping, onTheirMACs, s.inputs.cfg.Load)
	adverts := netif.NewAdverts(keeping, onAnyLink, routing)
	outer, inner := s.connections.Stages(connections.Keeping{
		Progress: keeping.Progress,
		Snapshot: func() (*snapshot.Snapshot, error) { return s.newSnapshot(ctx) },
	})
	s.keeper = hold.NewKeeper(s.log, s.problems, s.Emit, portsStage{s}, outer, routing.Ahead(), inEitherForm, inner, adverts, routing)
	return stages{addresses, onAnyLink, inEitherForm}
}

// stages are those that the session must close.
type stages struct {
	addresses *netif.Addresses
	routed    *netif.RoutedAddresses
	bulk      *bulk.Stage
}

// listHost reads the links, and the cluster's addresses in both forms.
func listHost(mark netif.Mark, list func() ([]election.Link, []election.Lease, error)) ([]election.Link, []election.Lease, error) {
	links, leases, err := list()
	if err == nil {
		leases, err = bulk.WithLeases(uint32(mark), leases)
	}
	return links, leases, err
}

// verifyAfterReload returns a follower that has the keeper look at each new file. A change
// of routes moves no address, so no order would tell it.
func verifyAfterReload(from origin) func(*snapshot.Snapshot) {
	known := from.cfg
	return func(snap *snapshot.Snapshot) {
		if snap.Config != known {
			known = snap.Config
			signal(from.monitor.Ours)
		}
	}
}

// keeperProblems are those that end with the keeper.
var keeperProblems = []problem.Kind{
	problem.KernelStuck, problem.RemovalFailed, problem.RenewalFailed, problem.RouteFailed, problem.RoutesLost, problem.VirtualMACFailed,
	problem.BulkNotUsed, problem.BulkNotPrepared, problem.BulkNotAnswered,
}

// keep runs the keeper. One that is stuck is left behind, so that a stop or restart
// still ends. Whatever it adds after that is not renewed.
func (s *session) keep(ctx context.Context, from origin, open stages) error {
	defer func() {
		for _, kind := range keeperProblems {
			s.problems.Set(kind, nil)
		}
	}()
	ended := make(chan error, 1)
	var cleaningUp atomic.Bool
	go func() {
		err := s.keeper.Run(ctx, from.Leases, from.monitor.Ours)
		cleaningUp.Store(s.inputs.wanted() == stopping)
		open.bulk.Close(cleaningUp.Load())
		open.routed.Close(cleaningUp.Load())
		open.addresses.Close()
		ended <- err
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	for _, wait := range []time.Duration{keeperWait, cleanUpWait} {
		select {
		case err := <-ended:
			return err
		case <-time.After(wait):
		}
		if !cleaningUp.Load() {
			break
		}
	}
	s.log.Warn("not waiting for the kernel any longer")
	return nil
}

var errKernelStuck = errors.New("the kernel does not answer orders to add, renew or remove addresses")

// feedWatchdog tells systemd that the loop has turned, unless the keeper is stuck.
// A new process may do better, and adopts the addresses if it comes in time.
func (s *session) feedWatchdog() {
	stuck := s.machine.KernelStuck()
	if !stuck {
		s.notifier.Progress()
	}
	if stuck == s.stuck {
		return
	}
	if s.stuck = stuck; stuck {
		s.problems.Set(problem.KernelStuck, errKernelStuck)
	} else {
		s.problems.Set(problem.KernelStuck, nil)
	}
	s.feed.Changed()
}

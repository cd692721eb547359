package balance

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/flows"
	"vipd/internal/nudge"
)

const (
	// nudgeAgain is the wait before a reset is repeated, for lost packets and for an address that
	// had not yet arrived. Linux answers one nudge in 500 ms.
	nudgeAgain   = 600 * time.Millisecond
	nudgeRepeats = 2
	// ipvsForgets is how long IPVS takes to drop the connections of a destination that is removed.
	ipvsForgets = 20 * time.Millisecond
)

// A lostPath leads from a front that this host serves to a backend whose host is lost.
type lostPath struct{ front, backend netip.AddrPort }

// resetter ends the TCP connections to lost backends. Their clients would otherwise wait for
// a timeout, or for ever if they are idle. It reads all of the kernel's connections, so it has
// a goroutine of its own.
//
// IPVS forgets the clients of a destination as soon as that is removed. So there a lost backend
// first stays at weight 0, until they have been listed.
type resetter struct {
	log    *slog.Logger
	wake   signal
	listed func() // asks for a new round, in which those backends can go

	mu      sync.Mutex
	lost    map[lostPath]bool         // in the plan
	clients map[lostPath][]nudge.Pair // of those that have been listed in IPVS; nil under nftables
	closed  map[lostPath]bool         // the kernel's rules no longer lead there
}

// prepare returns the rules to apply now. Call follow once they are in the kernel.
func (r *resetter) prepare(want rules.Set, ipvs bool) rules.Set {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lost = lostPaths(want.Services); len(r.lost) == 0 || !ipvs {
		r.clients = nil
		return want
	}
	if r.clients == nil {
		r.clients = map[lostPath][]nudge.Pair{}
	}
	maps.DeleteFunc(r.clients, func(path lostPath, _ []nudge.Pair) bool { return !r.lost[path] })
	want.Services = slices.Clone(want.Services)
	for i := range want.Services {
		s := &want.Services[i]
		s.Backends = slices.Clone(s.Backends)
		for j, b := range s.Backends {
			s.Backends[j].Lost = b.Lost && !slices.ContainsFunc(pathsTo(b, *s), r.unlisted)
		}
	}
	return want
}

func (r *resetter) unlisted(path lostPath) bool {
	_, listed := r.clients[path]
	return r.clients != nil && !listed
}

// follow takes the rules now in the kernel, and has the work done that they call for.
func (r *resetter) follow(now rules.Set) {
	closed := lostPaths(now.Services)
	r.mu.Lock()
	defer r.mu.Unlock()
	for path := range r.lost {
		if !r.closed[path] || !closed[path] {
			r.wake.raise()
		}
	}
	r.closed = closed
}

func lostPaths(services []rules.Service) map[lostPath]bool {
	paths := map[lostPath]bool{}
	for _, s := range services {
		for _, b := range s.Backends {
			for _, path := range pathsTo(b, s) {
				paths[path] = true
			}
		}
	}
	return paths
}

func pathsTo(b rules.Backend, s rules.Service) (paths []lostPath) {
	if !b.Lost || s.Protocol != config.TCP {
		return nil
	}
	for _, a := range s.Active {
		paths = append(paths, lostPath{netip.AddrPortFrom(a, s.Port), b.Addr})
	}
	return paths
}

func (r *resetter) run(ctx context.Context) {
	var again <-chan time.Time
	var failed bool
	owed := map[nudge.Pair]int{} // how many nudges each client is still to get
	for repeats := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
			repeats = nudgeRepeats
		case <-again:
			repeats--
		}
		listErr := r.listIPVS()
		ended, err := r.forget()
		for pair := range ended {
			owed[pair] = 1 + nudgeRepeats
		}
		err = errors.Join(listErr, err, nudge.Send(slices.Collect(maps.Keys(owed))))
		if err != nil && !failed {
			r.log.Warn("clients of a lost backend may hang", "error", err)
		} else if len(ended) > 0 {
			r.log.Info("reset the clients of a lost backend", "connections", len(ended))
		}
		for pair := range owed {
			if owed[pair]--; owed[pair] == 0 {
				delete(owed, pair)
			}
		}
		if again, failed = nil, err != nil; failed || repeats > 0 || len(owed) > 0 {
			again = time.After(nudgeAgain)
		}
	}
}

// listIPVS notes the clients on the lost paths that are new.
func (r *resetter) listIPVS() error {
	found := map[lostPath][]nudge.Pair{}
	r.mu.Lock()
	for path := range r.lost {
		if r.unlisted(path) {
			found[path] = nil
		}
	}
	r.mu.Unlock()
	if len(found) == 0 {
		return nil
	}
	err := flows.EachOfIPVS(func(f flows.Flow) {
		path := lostPath{f.Front, f.Server}
		if pairs, wanted := found[path]; wanted {
			found[path] = append(pairs, nudge.Pair{Local: f.Front, Remote: f.Client})
		}
	})
	if err != nil {
		return err
	}
	r.mu.Lock()
	if r.clients != nil {
		maps.Copy(r.clients, found)
	}
	r.mu.Unlock()
	r.listed()
	return nil
}

// forget deletes the tracked connections on closed paths. It returns those whose client may
// be waiting. One that is still connecting tries again by itself, and gets another backend.
func (r *resetter) forget() (map[nudge.Pair]bool, error) {
	ended := map[nudge.Pair]bool{}
	r.mu.Lock()
	closed := r.closed
	for path, pairs := range r.clients {
		if closed[path] {
			r.clients[path] = nil
			for _, pair := range pairs {
				ended[pair] = true
			}
		}
	}
	r.mu.Unlock()
	if len(closed) == 0 {
		return nil, nil
	}
	if len(ended) > 0 {
		time.Sleep(ipvsForgets)
	}
	var targets []flows.Target
	for path := range closed {
		targets = append(targets, tcpTo(path.front))
	}
	_, err := flows.Delete(targets, func(f flows.Flow) bool {
		lost := f.Protocol == unix.IPPROTO_TCP && closed[lostPath{f.Front, f.Server}]
		if lost && f.CarriesData() {
			ended[nudge.Pair{Local: f.Front, Remote: f.Client}] = true
		}
		return lost
	})
	return ended, err
}

package balance

import (
	"context"
	"log/slog"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/balance/ipvs"
	"vipd/internal/balance/rules"
	"vipd/internal/flows"
)

const (
	// The waits between looks at retired ports double between these.
	firstLook, lastLook = 200 * time.Millisecond, 5 * time.Second
	// lookShare keeps the looks to one part in so many of a processor. A connection can last for days.
	lookShare = 100
)

// retirer finds the retired ports whose last connection has ended. A look reads the
// whole conntrack table, so it has a goroutine of its own.
type retirer struct {
	log   *slog.Logger
	wake  signal
	found func()

	mu      sync.Mutex
	retired []rules.Retired
	changes int // of retired
	ended   map[rules.Retired]bool
}

// follow takes the retired ports, once their rules take no new connections.
func (r *retirer) follow(retired []rules.Retired) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(retired, r.retired) {
		r.retired, r.ended = retired, nil
		r.changes++
		r.wake.raise()
	}
}

func (r *retirer) hasEnded(port rules.Retired) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended[port]
}

func (r *retirer) run(ctx context.Context) {
	var again <-chan time.Time
	for wait := firstLook; ; {
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
			wait = firstLook
		case <-again:
			wait = min(2*wait, lastLook)
		}
		var more bool
		cost := cpuTime(func() { more = r.look() })
		if again = nil; more {
			again = time.After(max(wait, lookShare*cost))
		}
	}
}

// cpuTime returns what work costs, the kernel's part included. The time that passes would
// also count a wait for a busy processor, or a pause of the machine.
func cpuTime(work func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	used := func() time.Duration {
		var t unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) // every Linux has that clock
		return time.Duration(t.Nano())
	}
	before := used()
	work()
	return used() - before
}

// look reports whether there was anything to look for.
func (r *retirer) look() bool {
	r.mu.Lock()
	retired, changes := r.retired, r.changes
	r.mu.Unlock()
	if len(retired) == 0 {
		return false
	}
	ended, err := withoutConnections(retired)
	if err != nil {
		r.log.Warn("cannot tell whether ports that have left the file still have connections", "error", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(ended) > 0 && changes == r.changes { // otherwise one may have been balanced again meanwhile
		r.ended = ended
		r.found()
	}
	return true
}

func withoutConnections(retired []rules.Retired) (map[rules.Retired]bool, error) {
	direct, err := ipvs.InUse(retired)
	if err != nil {
		return nil, err
	}
	translated := map[netip.AddrPort]bool{}
	var targets []flows.Target
	for _, r := range retired {
		translated[r.Addr], targets = false, append(targets, tcpTo(r.Addr))
	}
	err = flows.EachTo(targets, func(f flows.Flow) {
		needsRules := f.Protocol == unix.IPPROTO_TCP && f.Server != f.Front && !f.Ended
		if _, ours := translated[f.Front]; ours && needsRules {
			translated[f.Front] = true
		}
	})
	if err != nil {
		return nil, err
	}
	ended := map[rules.Retired]bool{}
	for _, r := range retired {
		if !direct[r] && !translated[r.Addr] {
			ended[r] = true
		}
	}
	return ended, nil
}
